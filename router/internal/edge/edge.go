// Package edge holds clients' connections on any node, and carries their frames to the
// leader over a few trunks. docs/internals/trunks.md describes the whole design.
//
// An [Edge] has a few links, and gives each connection to one of them for good. A link
// (link.go) keeps one trunk open to the leader. When that ends it dials the next, and
// presents its clients' tickets there. A client (client.go) joins a socket to its channel
// and answers its heartbeats. Package reattach decides what is passed on, held or resent.
// flow.go keeps a slow client, or a slow trunk, from filling anyone's memory.
//
// An edge knows nothing of Raft. It has a function that dials the node which routes its
// clients' calls, and it believes what that node says.
package edge

import (
	"context"
	"iter"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/liveness"
	"github.com/soe-router/soe/router/internal/reattach"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

// Config sets up an Edge. Every field is required.
type Config struct {
	// Links is how many trunks the edge keeps open.
	Links int
	// Dial waits until it has a stream to the leader, and fails only when ctx ends. The
	// context that it returns ends when that leader has a successor.
	Dial func(ctx context.Context) (net.Conn, context.Context, error)
	// NoLeader returns the GOAWAY that tells a client to look for a leader elsewhere.
	NoLeader func() wire.Frame
	// CopyBytes bounds the copies of unanswered requests.
	CopyBytes int
	// TrunkBytes bounds what waits to be written to one trunk.
	TrunkBytes int
	// Backlogged returns what the leader is told as trunk.Load.Backlogged.
	Backlogged func() bool

	Sockets  *socket.Server
	Trunks   *trunk.Host
	Liveness *liveness.Monitor
	Logger   *slog.Logger
}

// An Edge holds the connections of one node. It is safe for concurrent use.
type Edge struct {
	cfg      Config
	started  time.Time // the zero of the clients' clocks
	links    []*link
	assigned atomic.Uint32 // how many connections have been given a link
	budget   reattach.Budget

	endpoints atomic.Int64
	// These count what Stats says.
	dialed, reattached, dropped atomic.Uint64
}

// New returns an edge, which needs Run.
func New(cfg Config) *Edge {
	e := &Edge{cfg: cfg, started: time.Now(), budget: reattach.Budget{Limit: int64(cfg.CopyBytes)}}
	for range cfg.Links {
		e.links = append(e.links, &link{edge: e, clients: map[uint32]*client{}, up: make(chan struct{})})
	}
	return e
}

// Run keeps the trunks open until ctx ends, and then sends every client away.
func (e *Edge) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	for _, l := range e.links {
		tasks.Go(func() { l.run(ctx) })
		tasks.Go(func() { l.watch(ctx) })
	}
	tasks.Wait()
	for c := range e.clients() {
		c.goAway(wire.CodeMoved, "this node is stopping")
	}
}

func (e *Edge) nextLink() *link { return e.links[e.assigned.Add(1)%uint32(len(e.links))] }

// Serve takes a new connection over, and calls closed when that has ended. It waits for a
// trunk until ctx ends, and then reports false with the connection untouched.
func (e *Edge) Serve(ctx context.Context, nc net.Conn, address string, closed func()) bool {
	l := e.nextLink()
	up := l.awaitTrunk(ctx)
	if !up {
		return false
	}
	var c *client
	_ = e.cfg.Sockets.Adopt(nc, func(sock *socket.Conn) ([]socket.Protocol, socket.Processor) {
		c = l.open(nil, sock, anyTerm, trunk.Opening{Address: address}, closed)
		if c == nil {
			sock.Close(trunk.CloseReason(wire.CodeMoved), goAwayFrame(wire.CodeMoved, "this node has lost its leader"))
			return nil, nil
		}
		return []socket.Protocol{c}, c
	})
	if c == nil {
		closed()
	}
	return true
}

// A Handler takes the input of a socket.
type Handler interface {
	socket.Protocol
	socket.MalformedProcessor
}

// TakeOver is Serve for a socket that this node has greeted as the leader of the term, and
// on which nothing else has happened. The caller passes all further input to the handler.
// That is nil if the edge has no trunk to that term.
func (e *Edge) TakeOver(b *socket.Batch, sock *socket.Conn, term uint64, opening trunk.Opening, closed func()) Handler {
	if c := e.nextLink().open(b, sock, term, opening, closed); c != nil {
		return c
	}
	return nil
}

// clients yields every connection, with no lock held.
func (e *Edge) clients() iter.Seq[*client] {
	return func(yield func(*client) bool) {
		for _, l := range e.links {
			for _, c := range l.snapshot() {
				if !yield(c) {
					return
				}
			}
		}
	}
}

// Endpoints returns how many of the connections have logged in as endpoints.
func (e *Edge) Endpoints() int { return int(e.endpoints.Load()) }

// CloseIdleEndpoints closes up to n endpoints that have no call in flight, with last as their
// last frame. It spares a connection that has ever had a stream, since the edge does not see
// when one ends. pick is given the address of each, NAME@APP, and may spare it too. It
// returns how many it has closed.
func (e *Edge) CloseIdleEndpoints(n int, pick func(address string) bool, last wire.Frame) (closed int) {
	for c := range e.clients() {
		if closed >= n {
			break
		}
		if address := c.idleEndpoint(); address != "" && pick(address) {
			c.sock.Close(trunk.CloseReason(wire.CodeMoved), last)
			closed++
		}
	}
	return closed
}

// A Backlog is the unread output and the unfinished frame of one connection.
type Backlog struct {
	App   uint16
	Bytes int
	// GoAway closes the connection.
	GoAway func(code, message string)
}

// Backlogs returns the backlogs of more than least bytes, of clients that have logged in.
func (e *Edge) Backlogs(least int) (backlogs []Backlog) {
	for c := range e.clients() {
		in, out := c.sock.Backlog()
		if in+out > least && c.maxLength.Load() != 0 {
			backlogs = append(backlogs, Backlog{App: c.app, Bytes: in + out, GoAway: c.goAway})
		}
	}
	return backlogs
}

// Stats is what an edge holds now, and what it has counted since it started.
type Stats struct {
	// Trunks is how many of its links have a trunk, and Backlog what waits to be written to those.
	Trunks, Backlog int
	// Clients is the number of its connections, and CopyBytes the copies of their requests.
	Clients, CopyBytes int
	// Dialed counts the trunks that have come up.
	Dialed uint64
	// Reattached counts the connections that have outlived a trunk, and Dropped those
	// that were closed because they could not.
	Reattached, Dropped uint64
}

// Stats returns the edge's statistics.
func (e *Edge) Stats() Stats {
	s := Stats{CopyBytes: int(e.budget.Used()), Dialed: e.dialed.Load(), Reattached: e.reattached.Load(), Dropped: e.dropped.Load()}
	for _, l := range e.links {
		l.mu.RLock()
		s.Clients += len(l.clients)
		if l.trunk != nil {
			s.Trunks++
			s.Backlog += l.trunk.Backlog()
		}
		l.mu.RUnlock()
	}
	return s
}

func goAwayFrame(code, message string) wire.Frame {
	return wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, wire.GoAway{Code: code, Message: message})
}
