// Package adminapi declares the requests, answers and events with which a
// cluster is managed. They travel as JSON in control frames, whose ServiceId
// says which request or event a frame carries.
//
// The types in records.go, stats.go and calls.go are also part of the public API. The
// router may not import the client, and an alias would hide their fields from
// go doc, so package client/admin has a generated copy of those files.
// After a change to any, run:
//
//	go generate ./internal/adminapi
//
// A new admin request needs a ServiceId in this file, a body in requests.go, a
// handler in package router, a method in package client/admin, and an entry in
// docs/protocol.md.
package adminapi

//go:generate go test -run TestThePublicCopyIsUpToDate -update

// The ServiceIds of the admin requests, which only the built-in app "console"
// may make. Each is even, because the answer to request n has the id n-1. The
// comments give the body of the request and that of its answer.
const (
	OpPutApps        int16 = -50 // PutApps -> PutApps
	OpPutApp         int16 = -52 // PutApp -> App
	OpGetApps        int16 = -54 // AppQuery -> AppPage
	OpGetApp         int16 = -56 // Name -> AppStatus
	OpPutBans        int16 = -58 // PutBans -> Bans
	OpDeleteApp      int16 = -60 // DeleteApp -> empty
	OpGetSessions    int16 = -62 // GetSessions -> Sessions
	OpKick           int16 = -64 // Kick -> empty
	OpGetStatus      int16 = -66 // empty -> Status
	OpTransfer       int16 = -68 // Name, which may be "" -> empty
	OpRemoveNode     int16 = -70 // Name -> empty
	OpBackup         int16 = -72 // Backup -> raw bytes
	OpGetAudit       int16 = -74 // Continuation -> Audit
	OpGetMailboxes   int16 = -76 // MailboxQuery -> MailboxPage
	OpPeek           int16 = -78 // MessageQuery -> MessagePage
	OpRetry          int16 = -80 // BulkStep -> BulkResult
	OpPurge          int16 = -82 // BulkStep -> BulkResult
	OpMailboxLimits  int16 = -84 // PutMailboxLimits -> Mailbox
	OpGetDispatchers int16 = -86 // DispatcherQuery -> Dispatchers
	OpGetEndpoints   int16 = -88 // EndpointQuery -> EndpointPage
	OpKickEndpoint   int16 = -90 // Name, which is "NAME@APP" -> empty
	OpGetCalls       int16 = -92 // CallQuery -> Calls

	firstAdmin int16 = -50
	lastAdmin  int16 = -99
)

// IsAdmin reports whether op is in the range that is reserved for admin requests.
func IsAdmin(op int16) bool { return op <= firstAdmin && op >= lastAdmin }

// The ServiceIds of the requests that ordinary apps may make too.
const (
	OpBacklog int16 = -16 // Name -> Mailbox; the sender must be that app or be allowed to call it
	OpReport  int16 = -18 // Report -> empty
)

// The ServiceIds of the events, which a console session asks for in its login.
// The comments give their bodies.
const (
	EventRegister  int16 = 1001 // SessionEvent
	EventStatistic int16 = 1002 // Statistic
	EventHeartbeat int16 = 1003 // Heartbeats
	EventAlert     int16 = 1004 // Alert
)
