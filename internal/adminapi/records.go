package adminapi

// This file is copied into the public package client/admin, comments included.

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// An App is an entry of the registry. An update keeps the key, the permissions
// and the settings that it leaves out; an empty, non-nil MayCall clears them.
type App struct {
	Name string `json:"name"`
	// ID stands for the app in frames. The cluster chooses one if it is 0.
	ID uint16 `json:"id,omitempty"`
	// PublicKey is the Ed25519 public key that is derived from the app's key.
	PublicKey []byte `json:"public_key,omitempty"`
	// PreviousKey is the public key from before a rotation. It is accepted
	// until PreviousUntil.
	PreviousKey   []byte    `json:"previous_key,omitempty"`
	PreviousUntil time.Time `json:"previous_until,omitzero"`
	// MayCall lists what the app may call: "billing", "billing/invoice.*", "shop-*" or "*".
	MayCall []string `json:"may_call,omitzero"`
	// Split is nil if the app has none. In an update, an empty Split removes it.
	Split *Split `json:"split,omitempty"`
	// Mailbox has those settings of the app's mailbox that are not the defaults, and
	// EndpointMailbox those that were set for the queue of each of its endpoints.
	Mailbox         *MailboxLimits `json:"mailbox,omitempty"`
	EndpointMailbox *MailboxLimits `json:"endpoint_mailbox,omitempty"`
	// Version changes whenever an admin changes the app or the settings of its mailbox. It
	// is 0 until every node has been upgraded from the first release. An update ignores it.
	Version uint64 `json:"version,omitempty"`
}

// A Split gives a share of the calls to an app to the instances that have a label, and
// the rest to the others.
type Split struct {
	// Label is written NAME=VALUE, such as "version=2".
	Label string `json:"label"`
	// Percent is from 0 to 100, with up to two decimal places.
	Percent float64 `json:"percent"`
}

// An AppStatus is an app together with the leader's statistics for it.
type AppStatus struct {
	App
	// Added is when the app was added, which tells it from an earlier one with its name.
	// It is zero if the cluster did not record that yet.
	Added time.Time `json:"added,omitzero"`
	// MoreMayCall counts the entries that a brief list of apps leaves out of MayCall.
	MoreMayCall int `json:"more_may_call,omitempty"`
	Stats
	// Services, Instances, Labels and Callers are filled in when one app is asked for,
	// and not in a list of apps.
	Services  []ServiceStats  `json:"services,omitempty"`
	Instances []InstanceStats `json:"instances,omitempty"`
	Labels    []LabelStats    `json:"labels,omitempty"`
	Callers   []CallerStats   `json:"callers,omitempty"`
}

// LabelStats add up the statistics of an app's instances that have one label. The counts
// include the instances that have left since the present leader took over.
type LabelStats struct {
	// Value is empty for the instances that have no label of this Name.
	Name  string `json:"name"`
	Value string `json:"value"`
	// Instances counts those that are logged in. Standby and SetAside count those of
	// them that are a standby, and that are set aside for any service.
	Instances int `json:"instances"`
	Standby   int `json:"standby"`
	SetAside  int `json:"set_aside"`
	// These are as in InstanceStats.
	Calls      uint64    `json:"calls"`
	Errors     uint64    `json:"errors"`
	Failures   uint64    `json:"failures"`
	Latency    Histogram `json:"latency,omitempty"`
	LatencySum uint64    `json:"latency_sum_us,omitempty"`
}

// A Ban shuts out an app with its endpoints, one endpoint, or an address or range of addresses.
type Ban struct {
	// App is an app's name or "NAME@APP", and CIDR an IP address or a range such as
	// "10.0.0.0/8". A ban has one of the two.
	App  string `json:"app,omitempty"`
	CIDR string `json:"cidr,omitempty"`
	// Reason is the operator's note on the ban.
	Reason string `json:"reason,omitempty"`
	// Expires is when the ban ends, or zero if it lasts until it is removed.
	Expires time.Time `json:"expires,omitzero"`
}

// A SessionQuery selects sessions, in order of id. The zero value selects all.
type SessionQuery struct {
	// App, if set, keeps only the sessions of that app, or with "NAME@APP" of that endpoint.
	App string `json:"app,omitempty"`
	// Search is text to find in "NAME@APP" or the app, or in the name, SDK, address or id.
	Search string `json:"search,omitempty"`
	// CIDR keeps the sessions that a ban of this address or range would end.
	CIDR string `json:"cidr,omitempty"`
	// Instances keeps only the sessions that have an instance number. A leader of an
	// older release ignores it.
	Instances bool `json:"instances,omitempty"`
	// WithoutEndpoints leaves out the sessions of endpoints.
	WithoutEndpoints bool `json:"without_endpoints,omitempty"`
	// After is the last id of the previous page, or 0 for the first page.
	After uint64 `json:"after,omitempty"`
	// Limit is the most sessions that a page may have.
	Limit int `json:"limit,omitempty"`
	// Closed asks instead for the connections that closed last, newest first.
	Closed bool `json:"closed,omitempty"`
}

// A SessionPage is one page of the answer to a SessionQuery.
type SessionPage struct {
	Sessions []Session `json:"sessions"`
	// Total counts the matching sessions on all pages.
	Total int `json:"total"`
	// More says that another page follows.
	More bool `json:"more"`
}

// A Session is one login as the leader sees it.
type Session struct {
	ID  uint64 `json:"session"`
	App string `json:"app"`
	// Endpoint is the session's name within the app, if it has one.
	Endpoint string `json:"endpoint,omitempty"`
	// Sn is the instance number within the app, or 0 if it is an endpoint or provides nothing.
	Sn uint8 `json:"sn"`
	// Name and SDK are the label and the library that the client gave at login.
	Name string `json:"name,omitempty"`
	SDK  string `json:"sdk,omitempty"`
	// Address is the client's network address.
	Address string `json:"address"`
	// Via names the node that relays the connection, if one does.
	Via string `json:"via,omitempty"`
	// Services are the names of the services that the session provides.
	Services []string `json:"services,omitempty"`
	// Labels and Standby are as the client gave them at login.
	Labels  map[string]string `json:"labels,omitempty"`
	Standby bool              `json:"standby,omitempty"`
	// Connected is false while the session waits for its client to come back.
	Connected     bool      `json:"connected"`
	Started       time.Time `json:"started"`
	LastHeartbeat time.Time `json:"last_heartbeat,omitzero"`
	// SendBacklog is the bytes that wait in the router to be sent to the client.
	SendBacklog int `json:"send_backlog"`
	// ReceiveBacklog is the bytes from the client that the router has not yet handled.
	ReceiveBacklog int `json:"receive_backlog"`
	// Closed and Reason say when and why the connection closed. They are set in
	// the answer to a query with Closed.
	Closed time.Time `json:"closed,omitzero"`
	Reason string    `json:"reason,omitempty"`
}

// An EndpointQuery selects endpoints, in order of app and then of name. The zero value selects all.
type EndpointQuery struct {
	// App, if set, keeps only the endpoints of that app.
	App string `json:"app,omitempty"`
	// Search is text to find in "NAME@APP", in any case.
	Search string `json:"search,omitempty"`
	// State is "online", which includes those that are reconnecting, "offline" or empty for both.
	State string `json:"state,omitempty"`
	// After is that of the previous page, or empty for the first page.
	After string `json:"after,omitempty"`
	// Limit is the most endpoints that a page may have.
	Limit int `json:"limit,omitempty"`
}

// An EndpointPage is one page of the answer to an EndpointQuery.
type EndpointPage struct {
	Endpoints []Endpoint `json:"endpoints"`
	// Online and Offline count the endpoints that have ever logged in, of the query's App
	// or of all apps, whatever its Search and State are.
	Online  int `json:"online"`
	Offline int `json:"offline"`
	// After asks for the next page. Only an empty After marks the end, since a page of a
	// search among many endpoints may be short or empty.
	After string `json:"after,omitempty"`
}

// An Endpoint is a device or a user with a name within an app.
type Endpoint struct {
	App  string `json:"app"`
	Name string `json:"name"`
	// State is "online", "offline", or "reconnecting" while none of its sessions has a connection.
	State string `json:"state"`
	// Sessions counts its logins, other than those that only make calls.
	Sessions int `json:"sessions"`
	// These four are of its newest session, preferring one that is connected. Node holds
	// the connection, and KeyExpires is zero if it has logged in with the app's own key.
	Node       string    `json:"node,omitempty"`
	Address    string    `json:"address,omitempty"`
	Services   []string  `json:"services,omitempty"`
	KeyExpires time.Time `json:"key_expires,omitzero"`
	// Since is when it came online, and is zero while it is offline.
	Since time.Time `json:"since,omitzero"`
	// LastSeen is when it was last heard from, or zero if it has never logged in.
	LastSeen time.Time `json:"last_seen,omitzero"`
	// Waiting and Parked count the messages in its queue.
	Waiting int64 `json:"waiting"`
	Parked  int64 `json:"parked"`
	// Banned says that a ban of the endpoint or of its app is in force.
	Banned bool `json:"banned,omitempty"`
}

// Status is the state of the cluster.
type Status struct {
	// Cluster is the cluster's id, which a restore or a recovery changes.
	Cluster string `json:"cluster,omitempty"`
	// Leader is the leader's name, or empty if there is none.
	Leader string `json:"leader"`
	// Term is the current Raft term.
	Term  uint64       `json:"term"`
	Nodes []NodeStatus `json:"nodes"`
}

// A NodeStatus is a member of the cluster, with what it reports about itself if
// it answers.
type NodeStatus struct {
	wire.Member
	// PeerAddress is where the other nodes reach it.
	PeerAddress string `json:"peer_address,omitempty"`
	// Version is the release of SOE that it runs.
	Version string `json:"version,omitempty"`
	// Gossip is its state in the gossip: "alive", "left" or "failed".
	Gossip string `json:"gossip,omitempty"`
	// Connections counts the client connections that it has.
	Connections int `json:"connections"`
	// Endpoints counts those of them that are endpoints.
	Endpoints int `json:"endpoints,omitempty"`
	// Capacity is how many connections it can hold, or 0 while it is not ready.
	Capacity int `json:"capacity,omitempty"`
	// Busy says that it is behind with its work, so that new endpoints go to other nodes.
	Busy bool `json:"busy,omitempty"`
	// Applied is the Raft index of the last command in its state, and Lag is how
	// far that is behind the most advanced node.
	Applied uint64 `json:"applied,omitempty"`
	Lag     uint64 `json:"lag"`
	// Hash is a digest of its state at the Raft index HashIndex. Nodes with the
	// same HashIndex must have the same Hash.
	Hash      string `json:"hash,omitempty"`
	HashIndex uint64 `json:"hash_index,omitempty"`
	// StoreError says why it cannot write to its disk, if it cannot.
	StoreError string `json:"store_error,omitempty"`
}

// An AuditEntry is one admin change.
type AuditEntry struct {
	// Index is the change's position in the Raft log.
	Index uint64    `json:"index"`
	At    time.Time `json:"at"`
	// By is the name and address of the session that made the change.
	By string `json:"by,omitempty"`
	// Action is what was done, and Target what it was done to.
	Action string `json:"action"`
	Target string `json:"target"`
	Detail string `json:"detail,omitempty"`
}

// A SessionEvent reports a change in a session.
type SessionEvent struct {
	// Event is "login", "logout", "reload", "expired" or "kicked".
	Event string `json:"event"`
	App   string `json:"app"`
	// Endpoint is the session's name within the app, if it has one.
	Endpoint string `json:"endpoint,omitempty"`
	// Sn is the instance number within the app, or 0 if it is an endpoint or provides nothing.
	Sn      uint8  `json:"sn"`
	Session uint64 `json:"session"`
	// Address is the client's network address.
	Address string `json:"address"`
	// Reason is "banned", "revoked", "replaced" or "key_expired", if that is why the
	// session was kicked.
	Reason string `json:"reason,omitempty"`
}

// Heartbeats lists the sessions that sent a heartbeat since the previous list.
type Heartbeats struct {
	Time     time.Time `json:"time"`
	Sessions []uint64  `json:"sessions"`
}

// An Alert says that an app has fallen behind, has a full mailbox or runs a dispatcher that is
// in trouble, or that this is over.
type Alert struct {
	// App is NAME@APP if the alert is about the queue of an endpoint.
	App string `json:"app"`
	// Kind is "mailbox_backlog", "mailbox_full", "queue_full" or "dispatcher".
	Kind string `json:"kind"`
	// Raised is true while the trouble lasts, and false once it is over.
	Raised  bool      `json:"raised"`
	Since   time.Time `json:"since"`
	Message string    `json:"message"`
}

// MailboxLimits are the settings of one app's mailbox, or of an endpoint's part of it.
// In a change, zero keeps the present value.
type MailboxLimits struct {
	// MaxMessages and MaxBytes cover waiting and parked messages together.
	MaxMessages int64 `json:"max_messages,omitempty"`
	MaxBytes    int64 `json:"max_bytes,omitempty"`
	// MaxAgeMS is how many milliseconds a message waits before it is parked.
	MaxAgeMS int64 `json:"max_age_ms,omitempty"`
	// TimeoutMS is how many milliseconds a handler has for one attempt.
	TimeoutMS int64 `json:"timeout_ms,omitempty"`
	// BackoffMS is the wait before the second attempt, in milliseconds. Each later wait
	// is five times as long as the one before, up to 10 minutes or the second wait.
	BackoffMS int64 `json:"backoff_ms,omitempty"`
	// Attempts is how often a message is tried before it is parked, from 1 to 100.
	Attempts int `json:"attempts,omitempty"`
	// HoldKey, if true, has a message that is parked from now on hold back the later ones
	// with its key, until it is retried or purged. In a Mailbox it is nil unless it is true.
	HoldKey *bool `json:"hold_key,omitempty"`
}

// A Mailbox describes the messages that were posted to one app and its endpoints, to
// one endpoint, or to any of an app's endpoints.
type Mailbox struct {
	// App is APP, NAME@APP or *@APP, respectively.
	App string `json:"app"`
	// Version is that of the app. Only an admin is told it.
	Version uint64 `json:"version,omitempty"`
	// Waiting counts the messages still to be delivered, including those that a
	// handler is working on.
	Waiting int64 `json:"waiting"`
	// Parked counts the messages that failed or waited too long. They stay until
	// they are retried or purged.
	Parked int64 `json:"parked"`
	// HeldKeys counts the keys that a parked message holds back. A key counts once for
	// each service and endpoint.
	HeldKeys int64 `json:"held_keys,omitempty"`
	// Bytes is the size of the waiting and the parked messages together.
	Bytes int64 `json:"bytes"`
	// Full says that it is at a limit, or has refused a post and has had little room since.
	Full bool `json:"full,omitempty"`
	// AsOf stands for the moment at which it was read, for use in a Selection. It is empty
	// in a list, and from a leader of the first release.
	AsOf string `json:"as_of,omitempty"`
	// Oldest is when the oldest waiting message began to wait, or zero.
	Oldest time.Time `json:"oldest,omitzero"`
	// Online says that an instance of the app is connected, or that the endpoint, or any
	// endpoint, is online.
	Online bool `json:"online"`
	// Endpoints counts the endpoints that have messages, and EndpointsOnline all those of
	// the app that are online. Both are 0 for a single one.
	Endpoints       int64 `json:"endpoints,omitempty"`
	EndpointsOnline int   `json:"endpoints_online,omitempty"`

	// Posted, Delivered, Failures and Refused count the messages stored, the
	// messages handled, the attempts that failed and the posts that found the
	// mailbox full. They run from the app's creation, across leaders. They are kept
	// only for the whole mailbox, and so is FellBack. An endpoint's queue that is Full has the
	// Refused that the present leader has counted since then.
	Posted    uint64 `json:"posted"`
	Delivered uint64 `json:"delivered"`
	Failures  uint64 `json:"failures"`
	Refused   uint64 `json:"refused"`
	// FellBack counts the messages for endpoints that went to their fallback.
	FellBack uint64 `json:"fell_back,omitempty"`

	// Limits are, for *@APP, those of each endpoint that has none of its own.
	Limits MailboxLimits `json:"limits"`
	// Services lists the services that have waiting messages.
	Services []ServiceBacklog `json:"services,omitempty"`
}

// A ServiceBacklog counts the messages that wait for one service.
type ServiceBacklog struct {
	Name    string `json:"name"`
	Waiting int64  `json:"waiting"`
	// ForEndpoints is the part of Waiting that is for endpoints. It is 0 in the queue of a single one.
	ForEndpoints int64 `json:"for_endpoints,omitempty"`
	// Provider says who can take the rest: "online" if a provider takes calls, "paused" if
	// each is reconnecting or takes none, or "none". It is empty if unknown.
	Provider string `json:"provider,omitempty"`
}

// A Selection picks messages in one app's mailbox.
type Selection struct {
	// App is APP for the whole mailbox, NAME@APP for one endpoint's messages, or *@APP
	// for those of all endpoints.
	App string `json:"app"`
	// Parked picks the parked messages instead of the waiting ones.
	Parked bool `json:"parked,omitempty"`
	// Service and IDs, if set, narrow the choice.
	Service string   `json:"service,omitempty"`
	IDs     []uint64 `json:"ids,omitempty"`
	// AsOf, if set to that of a Mailbox, leaves out the messages that were posted, parked or
	// retried after that Mailbox was read.
	AsOf string `json:"as_of,omitempty"`
}

// A MessageQuery reads messages without changing them.
type MessageQuery struct {
	Selection
	// Cursor is that of the previous page, or empty for the first page.
	Cursor string `json:"cursor,omitempty"`
	// Skip is how many matching messages to pass over first.
	Skip int `json:"skip,omitempty"`
	// Limit is the most messages that a page may have.
	Limit int `json:"limit,omitempty"`
	// MaxPayload, if not 0, cuts each payload to that many bytes.
	MaxPayload int `json:"max_payload,omitempty"`
}

// A MessagePage is one page of the answer to a MessageQuery.
type MessagePage struct {
	Messages []Message `json:"messages"`
	// Skipped counts the messages that were passed over for the query's Skip.
	Skipped int `json:"skipped,omitempty"`
	// Cursor asks for the next page. Only an empty Cursor marks the end.
	Cursor string `json:"cursor,omitempty"`
}

// A Message is a message in a mailbox.
type Message struct {
	// ID is unique in the mailbox.
	ID      uint64 `json:"id"`
	Service string `json:"service"`
	// Endpoint is the name of the endpoint that it is for, if any.
	Endpoint string `json:"endpoint,omitempty"`
	// Fallback is its fallback, as APP/SERVICE, and FallbackAt when a waiting message is
	// due to go there.
	Fallback   string    `json:"fallback,omitempty"`
	FallbackAt time.Time `json:"fallback_at,omitzero"`
	// For is set once it has gone there, to the address of the endpoint that did not take it.
	For string `json:"for,omitempty"`
	// From is the app that posted it, and FromEndpoint the endpoint of that app, if any.
	From         string    `json:"from"`
	FromEndpoint string    `json:"from_endpoint,omitempty"`
	Posted       time.Time `json:"posted"`
	// Failures counts the attempts to deliver it that have failed.
	Failures int `json:"failures"`
	// Running says that a handler has it now. NextAttempt is set while it waits after a failure.
	Running     bool      `json:"running,omitempty"`
	NextAttempt time.Time `json:"next_attempt,omitzero"`
	// Parked and Reason say when and why it was parked, if it is.
	Parked time.Time `json:"parked,omitzero"`
	Reason string    `json:"reason,omitempty"`
	// HoldsKey says that it is parked, and holds back the later messages with its key.
	// In such a later message, HeldBy is the ID of the first that holds it.
	HoldsKey bool   `json:"holds_key,omitempty"`
	HeldBy   uint64 `json:"held_by,omitempty"`
	// Key is its order key.
	Key     string            `json:"key,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	// Size is the length of the whole payload, even if Payload was cut.
	Size    int    `json:"size"`
	Payload []byte `json:"payload"`
}

// A DispatcherList has the dispatchers that the leader has heard from, in order
// of app and name.
type DispatcherList struct {
	Dispatchers []Dispatcher `json:"dispatchers"`
	// Total counts them all. A leader of an older release lists only those that fit
	// in a frame.
	Total int `json:"total"`
}

// A Dispatcher is the last report of one "soe dispatch", with what the router
// knows about its sender.
type Dispatcher struct {
	Report
	// App, Session and Address identify the login that sent the report.
	App     string `json:"app"`
	Session uint64 `json:"session"`
	Address string `json:"address"`
	// Reported is when the report arrived.
	Reported time.Time `json:"reported"`
	// Stale says that the reports have ceased without a last one, so this one is not current.
	Stale bool `json:"stale"`
	// Warning says why the messages of a running dispatcher do not get through, if they do not.
	// One that has stopped has a warning if it could not read its source at the end.
	Warning string `json:"warning,omitempty"`
}

// A Report is what a dispatcher says about itself. Its counts run from Started.
type Report struct {
	Name string `json:"name"`
	// Source describes the queue or file that it reads.
	Source  string    `json:"source"`
	Started time.Time `json:"started"`
	// Stopping marks the last report of a dispatcher that exits. It has the final counts.
	Stopping bool `json:"stopping,omitempty"`
	// Paused says why it has stopped reading, if it has.
	Paused string `json:"paused,omitempty"`
	// SourceError says why it cannot read, if it cannot.
	SourceError string `json:"source_error,omitempty"`
	// Script is nil if it has no routing script.
	Script *ScriptStatus `json:"script,omitempty"`

	// Posted counts the messages that mailboxes have stored.
	Posted uint64 `json:"posted"`
	// Dropped counts the messages that the script chose to post nowhere.
	Dropped uint64 `json:"dropped"`
	// Invalid counts the messages that were set aside, and LastInvalid says what
	// was wrong with the last of them.
	Invalid     uint64 `json:"invalid"`
	LastInvalid string `json:"last_invalid,omitempty"`
	// Feeds has an entry for each app that it posts to.
	Feeds []Feed `json:"feeds"`
}

// ScriptStatus describes a dispatcher's routing script.
type ScriptStatus struct {
	Name string `json:"name"`
	// Loaded is when the running version was loaded.
	Loaded time.Time `json:"loaded"`
	// Refused says why a newer version was not loaded, if one was not.
	Refused string `json:"refused,omitempty"`
}

// A Feed is what one dispatcher posts to one app.
type Feed struct {
	App string `json:"app"`
	// Risk is "normal", "backlog_growing" or "paused". The router changes it to "no_app" if
	// the app does not exist, and "normal" to "parked" if it has been posted to and has parked messages.
	Risk string `json:"risk"`
	// Posted and Invalid count the messages for this app that were stored, and
	// that were set aside.
	Posted  uint64 `json:"posted"`
	Invalid uint64 `json:"invalid"`
	// Backlog counts the messages that wait in the mailbox, and is nil if unknown.
	Backlog *int64 `json:"backlog,omitempty"`
	// Parked counts the parked messages in the mailbox, from any sender. The router fills it in.
	Parked int64 `json:"parked,omitempty"`
	// Online and Offline cover the last 10 s, split by whether the app was connected.
	Online  Flow `json:"online"`
	Offline Flow `json:"offline"`
	// Instances counts the app's instances, and Addresses has the addresses of
	// the first few. The router fills both in.
	Instances int      `json:"instances,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
}

// A Flow is the rate and the latency of posts.
type Flow struct {
	PerSecond float64 `json:"per_second"`
	// LatencyMS is the mean time in milliseconds from reading a message to the
	// mailbox's acknowledgement. It is 0 if nothing was posted.
	LatencyMS float64 `json:"latency_ms,omitempty"`
}
