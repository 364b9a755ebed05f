package fsm

import (
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
)

// A Command is one entry of the log. Exactly one of its pointers, or else Group or Mail, is set.
type Command struct {
	// Term, when not 0, is the term of the leader that made the command. The
	// state refuses it with CodeUnavailable in any other.
	Term uint64 `json:"term,omitempty"`
	// At is the leader's clock. The state has no clock of its own.
	At time.Time `json:"at,omitzero"`
	// By names who asked for an admin change.
	By string `json:"by,omitempty"`

	Begin        *Begin        `json:"begin,omitempty"`
	RaiseLevel   *RaiseLevel   `json:"raise_level,omitempty"`
	PutApps      *PutApps      `json:"put_apps,omitempty"`
	DeleteApp    *DeleteApp    `json:"delete_app,omitempty"`
	PutMailbox   *PutMailbox   `json:"put_mailbox,omitempty"`
	NameServices *NameServices `json:"name_services,omitempty"`
	FreeServices *FreeServices `json:"free_services,omitempty"`
	PutBans      *PutBans      `json:"put_bans,omitempty"`
	Login        *Login        `json:"login,omitempty"`
	EndSessions  *EndSessions  `json:"end_sessions,omitempty"`
	Leave        *Leave        `json:"leave,omitempty"`
	AdvanceEpoch *AdvanceEpoch `json:"advance_epoch,omitempty"`
	Note         *Note         `json:"note,omitempty"`
	// Group, in place of a pointer, has up to MaxGroup commands with only a Login, a Leave
	// or an EndSessions for ReasonLogout. They make one Change. It needs Level1.
	Group []Command `json:"-"`
	// Mail, in place of a pointer, is an encoded command for the mailboxes.
	Mail []byte `json:"-"`
}

// Begin is a new leader's first command. Its log entry's term becomes the
// state's term. At Level1 it begins an epoch, so that the calls of earlier terms have a lower one.
type Begin struct{}

// RaiseLevel raises the state's [Level]. Every member must support the new one.
type RaiseLevel struct {
	To Level `json:"to"`
}

// PutApps creates or updates apps by name, all or none.
type PutApps struct {
	Apps []AppSpec `json:"apps"`
	// CreateOnly makes an existing name a conflict, and UpdateOnly makes a
	// missing one CodeNotFound.
	CreateOnly bool `json:"create_only,omitempty"`
	UpdateOnly bool `json:"update_only,omitempty"`
}

// An AppSpec is what an admin can set of an app. In an update, a nil PublicKey
// or MayCall keeps what the app has; an empty MayCall clears it.
type AppSpec struct {
	Name string `json:"name"`
	// ID is assigned in rotation when 0. It cannot be changed.
	ID        uint16 `json:"id,omitempty"`
	PublicKey []byte `json:"public_key,omitempty"`
	// When PublicKey replaces another and PreviousUntil is set, the replaced key
	// is the default for PreviousKey. When it replaces another and PreviousUntil
	// is not set, no previous key remains.
	PreviousKey   []byte    `json:"previous_key,omitempty"`
	PreviousUntil time.Time `json:"previous_until,omitzero"`
	MayCall       []string  `json:"may_call"`

	// The fields below need Level1.

	// IfVersion, if not 0, is the [Snapshot.Version] that the app must have.
	IfVersion uint64 `json:"if_version,omitempty"`
	// Split keeps what the app has if it is nil, and removes that if it is empty.
	Split *Split `json:"split,omitempty"`
	// Mailbox changes those limits of the app's mailbox that are not 0, and EndpointMailbox
	// those of each endpoint that has none of its own.
	Mailbox         mailbox.Limits `json:"mailbox,omitzero"`
	EndpointMailbox mailbox.Limits `json:"endpoint_mailbox,omitzero"`
}

// DeleteApp removes an app and ends its sessions with ReasonRevoked.
type DeleteApp struct {
	Name string `json:"name"`
	// IfVersion is as in AppSpec.
	IfVersion uint64 `json:"if_version,omitempty"`
	// Waiting and Parked count the app's messages for the audit record, and need Level1. The
	// leader counts them, since a node's mailboxes may be ahead of the rest of its state.
	Waiting int64 `json:"waiting,omitempty"`
	Parked  int64 `json:"parked,omitempty"`
}

// PutMailbox changes those limits of a mailbox that are not 0, and gives its app a new
// version. It needs Level1. Below that, such a change is a Mail.
type PutMailbox struct {
	App string `json:"app"`
	// Endpoint is empty for the app's own limits, or else a name, or "*" for those of
	// each endpoint that has none of its own. Reset first drops those of the last two.
	Endpoint string         `json:"endpoint,omitempty"`
	Reset    bool           `json:"reset,omitempty"`
	Limits   mailbox.Limits `json:"limits"`
	// IfVersion is as in AppSpec.
	IfVersion uint64 `json:"if_version,omitempty"`
}

// NameServices gives ids to those of an app's service names that have none.
type NameServices struct {
	App   string   `json:"app"`
	Names []string `json:"names"`
}

// FreeServices forgets the names of those of the services that no instance offers,
// and retires their ids. It needs Level1. The leader must have made sure that they
// have no messages, since a node's mailboxes may be ahead of the rest of its state.
type FreeServices struct {
	App uint16  `json:"app"`
	IDs []int16 `json:"ids"`
}

// PutBans removes and then adds bans, and drops those that have expired.
type PutBans struct {
	Add    []Ban `json:"add,omitempty"`
	Remove []Ban `json:"remove,omitempty"`
	// Expect, if not nil, has the bans that must be in force, exactly as they are. The
	// other targets in Add and Remove must have none. It needs Level1.
	Expect []Ban `json:"expect,omitzero"`
}

// Login starts a session, or finds the one that the app has for the token. An
// endpoint's ends those that it cannot stand beside, with ReasonReplaced.
type Login struct {
	// Session is what the client asks for. The state gives ids to services that pin none, and
	// the lowest free Sn when there are services and Sn is 0.
	Session Session `json:"session"`
	// Evict is the session that may be ended, with ReasonExpired, if it has the
	// wanted Sn. Any other holder is a conflict.
	Evict uint64 `json:"evict,omitempty"`
	// MaxSessions limits the app's sessions of this kind: those with an Endpoint, or
	// those without. It travels with the command because nodes may be configured differently.
	MaxSessions int `json:"max_sessions"`
}

// EndSessions ends those of the sessions that still exist.
type EndSessions struct {
	IDs    []uint64 `json:"ids"`
	Reason string   `json:"reason"`
	// LastSeen has, by id, when sessions of endpoints were last seen, if that was before At.
	LastSeen map[uint64]time.Time `json:"last_seen,omitempty"`
}

// Leave ends a session with services, if it still exists, with ReasonLogout. Its
// departure counts only for the callers that may lack one of its answers
// (failover rule 11). It needs Level1.
type Leave struct {
	ID uint64 `json:"id"`
	// Unconfirmed are the sessions of those callers. More than MaxUnconfirmed stand for all.
	Unconfirmed []uint64 `json:"unconfirmed,omitempty"`
	// Before makes the departure count also for every call with a lower epoch.
	Before uint32 `json:"before,omitempty"`
}

// AdvanceEpoch begins the next epoch, if [Snapshot.EpochDue] says that one is needed.
type AdvanceEpoch struct{}

// Note records an admin change that happened outside the state, such as the
// removal of a node.
type Note struct {
	Action string `json:"action"`
	Target string `json:"target"`
	Detail string `json:"detail,omitempty"`
}

// Why a session ended. Except for a logout, the client hears it as a GOAWAY code.
const (
	ReasonLogout  = "logout"
	ReasonExpired = "expired"
	ReasonKicked  = "kicked"
	ReasonBanned  = "banned"
	ReasonRevoked = "revoked"
	// These two are for endpoints.
	ReasonReplaced   = "replaced"
	ReasonKeyExpired = "key_expired"
)

// A Result is what a command that succeeded answers.
type Result struct {
	Apps    []*App          // PutApps, in the order given; NameServices
	Bans    []Ban           // PutBans: the whole list
	Session *Session        // Login
	Ended   int             // EndSessions, DeleteApp: how many sessions ended
	Group   []Outcome       // Group, in the order given
	Mail    mailbox.Outcome // Mail
}
