package fsm

import (
	"net/netip"
	"time"

	"github.com/soe-router/soe/internal/names"
)

// ConsoleID is the id of the built-in app, as which admins log in. It exists in
// every state. Its key is configuration, so the state holds none for it.
const ConsoleID = names.ConsoleAppID

// A record is never modified once the state has handed it out: a change replaces
// it. The JSON of these types is part of the log and snapshot formats.

// An App is an entry of the registry.
type App struct {
	Name string `json:"name"`
	ID   uint16 `json:"id"`
	// Added tells the app from an earlier one with its name, which may have had its id too.
	// It is zero if the app was added at Level0.
	Added time.Time `json:"added,omitzero"`
	// PublicKey is the Ed25519 key that logins are checked against. During a
	// rotation, PreviousKey also works until PreviousUntil.
	PublicKey     []byte    `json:"public_key,omitempty"`
	PreviousKey   []byte    `json:"previous_key,omitempty"`
	PreviousUntil time.Time `json:"previous_until,omitzero"`
	// MayCall holds its permissions: "app" or "app/service", where a * in either part stands for any text.
	MayCall []string `json:"may_call,omitempty"`
	// Split, if set, divides the calls to it between two sides of its instances. That needs Level1.
	Split *Split `json:"split,omitempty"`
	// Version is 0 until an admin changes the app at Level1. Read it with [Snapshot.Version].
	Version uint64 `json:"version,omitempty"`
	// Services has the names that have an id, oldest first.
	Services []Service `json:"services,omitempty"`
	// Retired has the service ids that a client may have cached for another name:
	// a freed one, or one of an earlier app with this id. They are never used again.
	Retired IDSet `json:"retired,omitempty"`
	// IDFreed is when an app of another name that had this id was removed, if one was.
	IDFreed time.Time `json:"id_freed,omitzero"`
	// LastDeparture is the epoch that began when a session of this app with
	// services last ended, other than by a Leave. A new app starts with the current epoch.
	LastDeparture uint32 `json:"last_departure"`
	// Unconfirmed has the later departures that count only for some callers. For
	// each such session, it has the epoch that began with the last of them.
	Unconfirmed map[uint64]uint32 `json:"unconfirmed,omitempty"`
	// ForgottenDeparture stands in for the LastDeparture of the endpoints that have no record.
	ForgottenDeparture uint32 `json:"forgotten_departure,omitempty"`
}

// A Split gives a share of an app's calls to the instances whose Label has the Value, and
// the rest to the others.
type Split struct {
	Label string `json:"label"`
	Value string `json:"value"`
	// Share is in hundredths of a percent, from 0 to WholeShare.
	Share int `json:"share"`
}

// WholeShare is the Share that stands for all calls.
const WholeShare = 10_000

// A Service is a name with the id that it got at first use.
type Service struct {
	Name string `json:"name"`
	ID   int16  `json:"id"`
}

// An Offer is a service as one session provides it.
type Offer struct {
	Name string `json:"name"`
	ID   int16  `json:"id,omitempty"`
	// Idempotent says that a call may safely run twice.
	Idempotent bool `json:"idempotent,omitempty"`
}

// A Session is one login. It outlives connections and leaders.
type Session struct {
	ID    uint64 `json:"id"`
	AppID uint16 `json:"app_id"`
	// Sn is the instance number, or 0 for an endpoint or a session without services.
	Sn uint8 `json:"sn,omitempty"`
	// Endpoint is the session's name within its app, if it has one. That needs Level1.
	Endpoint string `json:"endpoint,omitempty"`
	// Several lets it stand beside other sessions of its endpoint that say so too.
	Several bool `json:"several,omitempty"`
	// CallOnly says that it makes calls under the endpoint's name, but is not one of its Sessions.
	CallOnly bool `json:"call_only,omitempty"`
	// Token is a digest of the client's token, unique within the app and Endpoint.
	Token    string  `json:"token"`
	Services []Offer `json:"services,omitempty"`
	// Labels, Standby and SlowStart bear on which instance gets a call. They need Level1.
	Labels    map[string]string `json:"labels,omitempty"`
	Standby   bool              `json:"standby,omitempty"`
	SlowStart time.Duration     `json:"slow_start,omitempty"`
	// Name and SDK are what the client says of itself.
	Name string `json:"name,omitempty"`
	SDK  string `json:"sdk,omitempty"`
	// Address is where its first login came from.
	Address string `json:"address,omitempty"`
	// Heartbeat is the interval between its heartbeats, and Grace how long it
	// lasts without a connection.
	Heartbeat time.Duration `json:"heartbeat"`
	Grace     time.Duration `json:"grace"`
	Started   time.Time     `json:"started"`
}

// An Endpoint is a name that has had a session. It is online while it has one, with
// or without a connection.
type Endpoint struct {
	AppID uint16 `json:"app_id"`
	Name  string `json:"name"`
	// Sessions has their ids, oldest first.
	Sessions []uint64 `json:"sessions,omitempty"`
	// Since is when it came online, or else when it was last seen, and Revision is that
	// of the [PresenceChange].
	Since    time.Time `json:"since"`
	Revision uint64    `json:"revision"`
	// These two are as in [App], for this endpoint's sessions with services.
	LastDeparture uint32            `json:"last_departure,omitempty"`
	Unconfirmed   map[uint64]uint32 `json:"unconfirmed,omitempty"`
	// LastLeave is the epoch of the last departure that counts only for some calls. It
	// counts for every broadcast.
	LastLeave uint32 `json:"last_leave,omitempty"`
}

// A PresenceChange records that an endpoint came online or went offline. The changes
// of one app have consecutive revisions.
type PresenceChange struct {
	AppID    uint16    `json:"app_id"`
	Revision uint64    `json:"revision"`
	Name     string    `json:"name"`
	Online   bool      `json:"online,omitempty"`
	At       time.Time `json:"at"`
}

// A Ban shuts out an app, one endpoint or a range of addresses. Exactly one of App
// and CIDR is set, and that is the ban's identity. For an endpoint, App is "NAME@APP".
type Ban struct {
	App    string       `json:"app,omitempty"`
	CIDR   netip.Prefix `json:"cidr,omitzero"`
	Reason string       `json:"reason,omitempty"`
	// Expires is zero for a ban without an end.
	Expires time.Time `json:"expires,omitzero"`
}

// An AuditEntry records one admin change.
type AuditEntry struct {
	// Index is that of the command that made the change.
	Index uint64    `json:"index"`
	At    time.Time `json:"at"`
	By    string    `json:"by,omitempty"`
	// Action is a name such as "app.add", and Target is what it was done to.
	Action string `json:"action"`
	Target string `json:"target"`
	Detail string `json:"detail,omitempty"`
}
