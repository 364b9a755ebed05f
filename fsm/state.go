package fsm

import (
	"net/netip"
	"time"

	"github.com/soe-router/soe/internal/names"
)

// The built-in app exists in every state. Its key is configuration, so the
// state holds none for it.
const (
	ConsoleID   = names.ConsoleAppID
	ConsoleName = names.ConsoleApp
)

// Values reached through a pointer or slice in this file are never changed
// once the state has handed them out: a change replaces them. That lets
// watchers and snapshots keep them without a lock.

// An App is an entry of the registry.
type App struct {
	Name          string    `json:"name"`
	ID            uint16    `json:"id"`
	PublicKey     []byte    `json:"public_key,omitempty"`
	PreviousKey   []byte    `json:"previous_key,omitempty"`
	PreviousUntil time.Time `json:"previous_until,omitzero"`
	MayCall       []string  `json:"may_call,omitempty"`
	Services      []Service `json:"services,omitempty"`
	// LastDeparture is the epoch that began when a session of this app with
	// services last ended. A new app starts with the current epoch.
	LastDeparture uint32 `json:"last_departure"`
}

// A Service is a name with the id that it got at first use.
type Service struct {
	Name string `json:"name"`
	ID   int16  `json:"id"`
}

// An Offer is a service as one session provides it.
type Offer struct {
	Name       string `json:"name"`
	ID         int16  `json:"id,omitempty"`
	Idempotent bool   `json:"idempotent,omitempty"`
}

// A Session is one login. It outlives connections and leaders.
type Session struct {
	ID    uint64 `json:"id"`
	AppID uint16 `json:"app_id"`
	Sn    uint8  `json:"sn,omitempty"`
	// Token is a digest of the client's token, unique within the app.
	Token     string        `json:"token"`
	Services  []Offer       `json:"services,omitempty"`
	Name      string        `json:"name,omitempty"`
	SDK       string        `json:"sdk,omitempty"`
	Address   string        `json:"address,omitempty"`
	Heartbeat time.Duration `json:"heartbeat"`
	Grace     time.Duration `json:"grace"`
	Started   time.Time     `json:"started"`
}

// A Ban shuts out an app or a range of addresses. Exactly one of App and CIDR
// is set, and that is the ban's identity.
type Ban struct {
	App     string       `json:"app,omitempty"`
	CIDR    netip.Prefix `json:"cidr,omitzero"`
	Reason  string       `json:"reason,omitempty"`
	Expires time.Time    `json:"expires,omitzero"`
}

// An AuditEntry records one admin change.
type AuditEntry struct {
	Index  uint64    `json:"index"`
	At     time.Time `json:"at"`
	By     string    `json:"by,omitempty"`
	Action string    `json:"action"`
	Target string    `json:"target"`
	Detail string    `json:"detail,omitempty"`
}

// An Ending is a session that has ended, and why.
type Ending struct {
	Session *Session
	Reason  string
}

// A Change is what one command did. A watcher handles its fields in the order
// in which they are declared.
type Change struct {
	// Term is that of the newest Begin.
	Term uint64
	// Apps were created or changed, by a departure or a new service too.
	Apps        []*App
	Ended       []Ending
	RemovedApps []*App
	Started     []*Session
	// Bans is the whole list if BansChanged.
	Bans        []Ban
	BansChanged bool
	// Epoch is the epoch after the command.
	Epoch uint32
}
