package adminapi

import "time"

// Name is the body of a request about one app or node.
type Name struct {
	Name string `json:"name"`
}

// PutApp creates or updates one app.
type PutApp struct {
	App
	// CreateOnly makes an existing name a conflict, and UpdateOnly makes a
	// missing one not_found.
	CreateOnly bool `json:"create_only,omitempty"`
	UpdateOnly bool `json:"update_only,omitempty"`
	Condition
}

// PutApps creates or updates several apps, all or none.
type PutApps struct {
	Apps []App `json:"apps"`
}

// A PageQuery asks for a page of apps or of mailboxes, in order of name.
type PageQuery struct {
	// After is the last name of the previous page, or empty for the first page.
	After string `json:"after,omitempty"`
	Limit int    `json:"limit,omitempty"`
}

// An AppQuery asks for a page of apps.
type AppQuery struct {
	PageQuery
	// Brief asks for no more than BriefMayCall entries of each MayCall.
	Brief bool `json:"brief,omitempty"`
}

// BriefMayCall is how many entries of MayCall a brief AppQuery gets.
const BriefMayCall = 4

// A Continuation marks a place in a list. An answer has a Cursor if the list goes on,
// and the request for the rest repeats it. A leader of the first release never gives one.
type Continuation struct {
	Cursor string `json:"cursor,omitempty"`
}

// An AppPage is one page of the registry.
type AppPage struct {
	Apps []AppStatus `json:"apps"`
	// More says that another page follows.
	More bool `json:"more"`
}

// PutBans changes the blacklist. With nothing to change, it only reads it.
type PutBans struct {
	Add    []Ban `json:"add,omitempty"`
	Remove []Ban `json:"remove,omitempty"`
	// Expect, if not nil, makes the change a conflict unless these bans are in force exactly
	// as they are given, and the other targets in Add and Remove have none.
	Expect []Ban `json:"expect,omitzero"`
	// Limit, if not 0, asks for a page of at most so many bans, and not for all.
	Limit int `json:"limit,omitempty"`
	Continuation
}

// Bans is the blacklist, or a page of it, in order of app or CIDR.
type Bans struct {
	Bans []Ban `json:"bans"`
	Continuation
}

// GetSessions asks for a page of sessions. The Cursor is for a query with Closed.
type GetSessions struct {
	SessionQuery
	Continuation
}

// Sessions answers a GetSessions.
type Sessions struct {
	SessionPage
	Continuation
}

// A DispatcherQuery asks for one page of the dispatchers.
type DispatcherQuery struct {
	// Stopped includes those that have sent their last report.
	Stopped bool `json:"stopped,omitempty"`
	Continuation
}

// Dispatchers is one page of the dispatchers.
type Dispatchers struct {
	DispatcherList
	Continuation
}

// Kick ends a session.
type Kick struct {
	Session uint64 `json:"session"`
}

// Backup asks for the next piece of a backup. Offset 0 starts a new backup on
// this connection, and an empty answer marks its end.
type Backup struct {
	Offset int64 `json:"offset"`
}

// Audit is one page of the replicated record of admin changes, oldest first. The
// first page has the newest entries, and its Cursor leads to older ones.
type Audit struct {
	Entries []AuditEntry `json:"entries"`
	Continuation
}

// PutMailboxLimits changes the settings of an app's mailbox, or of endpoints' parts of it.
type PutMailboxLimits struct {
	App string `json:"app"`
	// Reset first drops what was set before. It is only for NAME@APP and *@APP.
	Reset bool `json:"reset,omitempty"`
	MailboxLimits
	Condition
}

// A MailboxQuery asks for a page of mailboxes. Its Cursor is a place in the alerts.
type MailboxQuery struct {
	// Endpoints, if set, names the app whose endpoints to list in place of the apps.
	// After is then the name of an endpoint.
	Endpoints string `json:"endpoints,omitempty"`
	PageQuery
	Continuation
}

// A MailboxPage is one page of the mailboxes that were ever used or configured.
type MailboxPage struct {
	Mailboxes []Mailbox `json:"mailboxes"`
	// Alerts are the alerts that are raised. Only the first page has them, with
	// a Cursor if they did not all fit.
	Alerts []Alert `json:"alerts,omitempty"`
	Continuation
	// More says that another page follows.
	More bool `json:"more"`
}

// A BulkStep asks for one step of a retry or a purge. These work in steps so
// that no single Raft entry has to cover a whole mailbox.
type BulkStep struct {
	Selection
	// Cursor is that of the previous step's result, or empty for the first step.
	Cursor string `json:"cursor,omitempty"`
}

// A BulkResult answers a BulkStep.
type BulkResult struct {
	// Count is how many messages this step retried or deleted.
	Count int `json:"count"`
	// Cursor is empty after the last step.
	Cursor string `json:"cursor,omitempty"`
}

// The values of Endpoint.State.
const (
	EndpointOnline       = "online"
	EndpointReconnecting = "reconnecting"
	EndpointOffline      = "offline"
)

// The values of Alert.Kind.
const (
	AlertBacklog    = "mailbox_backlog"
	AlertFull       = "mailbox_full"
	AlertQueueFull  = "queue_full"
	AlertDispatcher = "dispatcher"
)

// The values of ServiceBacklog.Provider.
const (
	ProviderOnline = "online"
	ProviderPaused = "paused"
	ProviderNone   = "none"
)

// The values of Feed.Risk.
const (
	RiskNormal  = "normal"
	RiskGrowing = "backlog_growing"
	RiskPaused  = "paused"
	RiskNoApp   = "no_app"
	RiskParked  = "parked"
)

const (
	// MaxReportSize is the most bytes that a Report may take as JSON.
	MaxReportSize = 64 << 10
	// MaxReportApps is the most feeds that a Report may have.
	MaxReportApps = 100
	// ReportInterval is how often a dispatcher reports.
	ReportInterval = time.Second
)
