// Package admin answers the requests with which a cluster is run: those about
// apps, bans, sessions, endpoints, calls, nodes, backups, mailboxes and dispatchers.
//
// # Adding a request
//
//  1. Give it a ServiceId, a body and an answer in internal/adminapi. The router
//     lets only the console app use an id for which adminapi.IsAdmin holds.
//  2. Write a method of request in the file for its subject, and add it to the
//     table of handlers below.
//  3. Add it to client/admin and to docs/protocol.md.
//
// A handler runs on a goroutine of its own, and may wait. One that changes the
// state calls commitAudited. One that reads it calls verifiedState, and scans
// the snapshot inside Server.RunListing.
//
// A list goes out in pages, which body.Fit cuts to the client's Room. The answer to a
// change must fit whatever the state holds, or the client would hear that it failed.
package admin

import (
	"cmp"
	"io"
	"iter"
	"sync"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/alerts"
	"github.com/soe-router/soe/router/internal/banlist"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/calllog"
	"github.com/soe-router/soe/router/internal/dispatchers"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// handlers has every request, by its ServiceId.
var handlers = map[int16]handler{
	// apps.go
	adminapi.OpPutApps:   withBody((*request).putApps),
	adminapi.OpPutApp:    withBody((*request).putApp),
	adminapi.OpGetApps:   withBody((*request).getApps),
	adminapi.OpGetApp:    withBody((*request).getApp),
	adminapi.OpDeleteApp: withBody((*request).deleteApp),
	// bans.go
	adminapi.OpPutBans: withBody((*request).putBans),
	// sessions.go
	adminapi.OpGetSessions: withBody((*request).getSessions),
	adminapi.OpKick:        withBody((*request).kick),
	// endpoints.go
	adminapi.OpGetEndpoints: withBody((*request).getEndpoints),
	adminapi.OpKickEndpoint: withBody((*request).kickEndpoint),
	// calls.go
	adminapi.OpGetCalls: withBody((*request).getCalls),
	// cluster.go
	adminapi.OpGetStatus:  (*request).getStatus,
	adminapi.OpTransfer:   withBody((*request).transfer),
	adminapi.OpRemoveNode: withBody((*request).removeNode),
	// audit.go
	adminapi.OpGetAudit: withBody((*request).getAudit),
	// backup.go
	adminapi.OpBackup: withBody((*request).readBackup),
	// mailboxes.go
	adminapi.OpBacklog:       withBody((*request).getBacklog), // open to every app
	adminapi.OpGetMailboxes:  withBody((*request).getMailboxes),
	adminapi.OpMailboxLimits: withBody((*request).putMailboxLimits),
	// messages.go
	adminapi.OpPeek:  withBody((*request).peek),
	adminapi.OpRetry: withBody((*request).retry),
	adminapi.OpPurge: withBody((*request).purge),
	// dispatchers.go
	adminapi.OpReport:         (*request).putReport, // open to every app
	adminapi.OpGetDispatchers: withBody((*request).getDispatchers),
}

// Leader is what the handlers need of the leader's term. No method blocks
// commits or logins, and every error is ready to be sent to the client.
type Leader interface {
	// State returns the replicated state as far as the router has followed it.
	State() *fsm.Snapshot
	// Commit applies a command, and returns once the router has followed it.
	Commit(fsm.Command) (fsm.Result, error)
	// EndSessions commits the end of any number of sessions, a part at a time.
	EndSessions(ids []uint64, reason string) error
	// CommitOps commits operations on messages, and counts those that found theirs.
	CommitOps([]mailbox.Op) (int, error)
	// Verify makes the next call of State a linearizable read.
	Verify() error
	// EnforceAccess ends the sessions that a new ban or a change of key shuts out.
	EnforceAccess()

	// Bans returns the bans of State, indexed.
	Bans() *banlist.List
	// Sessions yields the sessions that keep accepts, in order of id.
	Sessions(keep func(*fsm.Session) bool) iter.Seq[adminapi.Session]
	// DescribeSessions adds what the leader knows of an endpoint's sessions, oldest first.
	DescribeSessions(e *adminapi.Endpoint, ids []uint64)
	// ClosedConnections yields the connections that closed last, newest first.
	ClosedConnections() iter.Seq[adminapi.Session]
	// InstanceAddresses returns those of the app's connected instances, in order of Sn.
	InstanceAddresses(app uint16) []string

	// Status asks every node about itself.
	Status() adminapi.Status
	// Transfer hands leadership to the named node, or to the best one.
	Transfer(to string) error
	// RemoveNode takes a node out of the cluster.
	RemoveNode(name string) error
	// OpenBackup starts a backup, which stops when the reader is closed.
	OpenBackup() io.ReadCloser
}

// A Server answers the admin requests of one term.
type Server struct {
	Leader    Leader
	Scheduler *scheduler.Scheduler
	Mail      *mailbox.State
	Alerts    *alerts.Monitor
	Calls     *calllog.Log
	// MaxPayloadLimit is the highest limit on payloads that any node can be given.
	MaxPayloadLimit int
	// RunListing calls its argument once a worker is free, which keeps listings
	// from taking every CPU.
	RunListing func(func())

	reports dispatchers.Reports
	// removing has the names of the apps that are being removed, as keys.
	removing sync.Map
}

// A Client is the sender of a request.
type Client struct {
	Session *fsm.Session
	// App is the name of the session's app, and Address that of the connection.
	App, Address string
	// Policy is what it may call.
	Policy *scheduler.Policy
	// EndpointKey says that it has only an endpoint's key. MayList says that it may
	// ask about other endpoints than itself.
	EndpointKey, MayList bool
	// Room bounds the answers that it takes.
	Room body.Room
	// Backup lasts as long as the connection.
	Backup *Backup
}

// Handles reports whether op is the ServiceId of a request of this package.
func Handles(op int16) bool { return handlers[op] != nil }

// Handle answers a request for which Handles holds. The caller has checked that
// the client may make it. The answer is nil for an empty body, a []byte for a raw
// one, and anything else for JSON.
func (s *Server) Handle(client Client, f wire.Frame) (answer any, err error) {
	return handlers[f.Header().Service](&request{Server: s, client: client, frame: f})
}

// A request is one call of Handle.
type request struct {
	*Server
	client Client
	frame  wire.Frame
}

type handler func(*request) (answer any, err error)

// withBody makes a handler of a method that takes its request's JSON body.
func withBody[T any](method func(*request, T) (any, error)) handler {
	return func(r *request) (any, error) {
		var decoded T
		if err := body.Decode(r.frame, &decoded); err != nil {
			return nil, err
		}
		return method(r, decoded)
	}
}

// commitAudited commits a change under the name that the audit record will show.
func (r *request) commitAudited(cmd fsm.Command) (fsm.Result, error) {
	cmd.By = r.client.Address
	if name := r.client.Session.Name; name != "" {
		cmd.By = name + " at " + cmd.By
	}
	return r.Leader.Commit(cmd)
}

// audit records a change for which the state writes no audit entry by itself.
func (r *request) audit(action, target, detail string) error {
	_, err := r.commitAudited(fsm.Command{Note: &fsm.Note{Action: action, Target: target, Detail: detail}})
	return err
}

// verifiedState is a linearizable read of the state.
func (r *request) verifiedState() (*fsm.Snapshot, error) {
	if err := r.Leader.Verify(); err != nil {
		return nil, err
	}
	return r.Leader.State(), nil
}

// pageSize returns the number of entries for a page with the requested limit.
func pageSize(limit int) (int, error) {
	const defaultSize, maxSize = 500, 5000
	return cmp.Or(limit, defaultSize), body.CheckRange("limit", limit, 0, maxSize)
}

func errBadCursor(cursor string) error {
	return wire.Errorf(wire.CodeBadRequest, "%s is not a cursor of this list", excerpt.Quote(cursor))
}

func findApp(state *fsm.Snapshot, name string) (*fsm.App, error) {
	if app := state.App(name); app != nil {
		return app, nil
	}
	return nil, wire.Errorf(wire.CodeNotFound, "there is no app %s", excerpt.Quote(name))
}
