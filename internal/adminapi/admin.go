// Package adminapi holds the requests, answers and events with which a cluster
// is run. They travel as JSON in control frames.
package adminapi

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// The ServiceIds of requests that only the app console may make, each with its
// body and its answer's.
const (
	OpPutApps     int16 = -50 // PutApps, PutApps
	OpPutApp      int16 = -52 // PutApp, App
	OpGetApps     int16 = -54 // PageQuery, AppPage
	OpGetApp      int16 = -56 // Name, AppStatus
	OpPutBans     int16 = -58 // PutBans, Bans
	OpDeleteApp   int16 = -60 // Name
	OpGetSessions int16 = -62 // SessionQuery, SessionPage
	OpKick        int16 = -64 // Kick
	OpGetStatus   int16 = -66 // nothing, Status
	OpTransfer    int16 = -68 // Name, which may be empty
	OpRemoveNode  int16 = -70 // Name
	OpBackup      int16 = -72 // Backup, raw bytes
	OpGetAudit    int16 = -74 // nothing, Audit

	firstAdmin int16 = -50
	lastAdmin  int16 = -99
)

// IsAdmin reports whether op is reserved for the built-in app.
func IsAdmin(op int16) bool { return op <= firstAdmin && op >= lastAdmin }

// Name is the body of a request about one app or node.
type Name struct {
	Name string `json:"name"`
}

// An App is an entry of the registry. An update keeps the key and the
// permissions that it leaves out; an empty, non-nil MayCall clears them.
type App struct {
	Name          string    `json:"name"`
	ID            uint16    `json:"id,omitempty"`
	PublicKey     []byte    `json:"public_key,omitempty"`
	PreviousKey   []byte    `json:"previous_key,omitempty"`
	PreviousUntil time.Time `json:"previous_until,omitzero"`
	MayCall       []string  `json:"may_call,omitzero"`
}

// PutApp creates or updates one app.
type PutApp struct {
	App
	// CreateOnly makes an existing name a conflict, and UpdateOnly makes a
	// missing one not_found.
	CreateOnly bool `json:"create_only,omitempty"`
	UpdateOnly bool `json:"update_only,omitempty"`
}

// PutApps creates or updates several apps, all or none.
type PutApps struct {
	Apps []App `json:"apps"`
}

// PageQuery asks for a page of the registry, in order of name.
type PageQuery struct {
	After string `json:"after,omitempty"`
	Limit int    `json:"limit,omitempty"`
}

// An AppPage answers PageQuery.
type AppPage struct {
	Apps []AppStatus `json:"apps"`
	More bool        `json:"more"`
}

// An AppStatus is an app with what the leader has seen of it. Only GETAPP
// fills in Services, Instances and Callers.
type AppStatus struct {
	App
	Stats
	Services  []ServiceStats  `json:"services,omitempty"`
	Instances []InstanceStats `json:"instances,omitempty"`
	Callers   []CallerStats   `json:"callers,omitempty"`
}

// A Ban shuts out an app, or an address or range.
type Ban struct {
	App     string    `json:"app,omitempty"`
	CIDR    string    `json:"cidr,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// PutBans changes the blacklist. With nothing to change, it only reads it.
type PutBans struct {
	Add    []Ban `json:"add,omitempty"`
	Remove []Ban `json:"remove,omitempty"`
}

// Bans is the whole blacklist.
type Bans struct {
	Bans []Ban `json:"bans"`
}

// SessionQuery asks for a page of sessions, in order of id.
type SessionQuery struct {
	App string `json:"app,omitempty"`
	// Search is text to find in the app, name, SDK, address or id.
	Search string `json:"search,omitempty"`
	// CIDR keeps the sessions that a ban of it would cut.
	CIDR  string `json:"cidr,omitempty"`
	After uint64 `json:"after,omitempty"`
	Limit int    `json:"limit,omitempty"`
	// Closed asks for the connections that closed last, newest first, instead.
	Closed bool `json:"closed,omitempty"`
}

// A SessionPage answers SessionQuery. Total counts all that match.
type SessionPage struct {
	Sessions []Session `json:"sessions"`
	Total    int       `json:"total"`
	More     bool      `json:"more"`
}

// A Session is one login as the leader sees it.
type Session struct {
	ID            uint64    `json:"session"`
	App           string    `json:"app"`
	Sn            uint8     `json:"sn"`
	Name          string    `json:"name,omitempty"`
	SDK           string    `json:"sdk,omitempty"`
	Address       string    `json:"address"`
	Via           string    `json:"via,omitempty"`
	Services      []string  `json:"services,omitempty"`
	Connected     bool      `json:"connected"`
	Started       time.Time `json:"started"`
	LastHeartbeat time.Time `json:"last_heartbeat,omitzero"`
	// The backlogs are the bytes that wait in the router to be sent to the
	// client, and that it has received from the client and not yet handled.
	SendBacklog    int       `json:"send_backlog"`
	ReceiveBacklog int       `json:"receive_backlog"`
	Closed         time.Time `json:"closed,omitzero"`
	Reason         string    `json:"reason,omitempty"`
}

// Kick ends a session.
type Kick struct {
	Session uint64 `json:"session"`
}

// Status is the state of the cluster.
type Status struct {
	Cluster string       `json:"cluster,omitempty"`
	Leader  string       `json:"leader"`
	Term    uint64       `json:"term"`
	Nodes   []NodeStatus `json:"nodes"`
}

// A NodeStatus is a member with what it says of itself, if it answers.
type NodeStatus struct {
	wire.Member
	PeerAddress string `json:"peer_address,omitempty"`
	Version     string `json:"version,omitempty"`
	Gossip      string `json:"gossip,omitempty"` // alive, left or failed
	Connections int    `json:"connections"`
	Applied     uint64 `json:"applied,omitempty"`
	Lag         uint64 `json:"lag"`
	// Hash is equal on nodes whose HashIndex is.
	Hash       string `json:"hash,omitempty"`
	HashIndex  uint64 `json:"hash_index,omitempty"`
	StoreError string `json:"store_error,omitempty"`
}

// Backup asks for the next piece of a backup. Offset 0 starts a new one on this
// connection, and an empty answer is its end.
type Backup struct {
	Offset int64 `json:"offset"`
}

// Audit is the replicated record of admin changes, oldest first.
type Audit struct {
	Entries []AuditEntry `json:"entries"`
}

// An AuditEntry is one admin change.
type AuditEntry struct {
	Index  uint64    `json:"index"`
	At     time.Time `json:"at"`
	By     string    `json:"by,omitempty"`
	Action string    `json:"action"`
	Target string    `json:"target"`
	Detail string    `json:"detail,omitempty"`
}
