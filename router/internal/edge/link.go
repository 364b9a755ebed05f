package edge

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/router/internal/reattach"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

const (
	// greetingTimeout is how long a new trunk may be silent before the leader has greeted it.
	greetingTimeout = 3 * time.Second
	// redialInterval is the least time from the start of one trunk to that of the next,
	// unless the leader has changed.
	redialInterval = 100 * time.Millisecond

	// These count pings. Clients are told to look for a leader once theirs has stepped
	// down or been out of reach for so long, which is more than a failover takes. If none
	// is in reach, they are sent away while their sessions' grace still runs.
	steppedDownPings, unreachablePings, abandonPings = 3, 6, 8

	// flushEvery is how many clients are written to with one batch, which bounds the
	// memory that a message for all of them takes.
	flushEvery = 256

	// anyTerm is a term that every trunk matches.
	anyTerm = 0
)

var (
	errSuperseded = errors.New("there is a later leader, or this node is stopping")
	errNoGreeting = errors.New("the leader did not greet the trunk")
)

// A link is a series of trunks, one at a time, and the clients that use them.
type link struct {
	edge *Edge
	// terms belongs to the goroutine of its trunk.
	terms reattach.Terms
	// startingNotices counts the messages of leaders that are still building their terms.
	startingNotices atomic.Uint64

	// mu guards the fields below. No client's lock is taken under it.
	mu      sync.RWMutex
	clients map[uint32]*client // by channel
	lastID  uint32
	trunk   *leaderTrunk  // nil between trunks
	up      chan struct{} // closed while there is a trunk
}

// run opens one trunk after another until ctx ends.
func (l *link) run(ctx context.Context) {
	for ctx.Err() == nil {
		nc, leader, err := l.edge.cfg.Dial(ctx)
		if err != nil {
			return
		}
		began := time.Now()
		l.carry(leader, nc)
		wait.Sleep(leader, redialInterval-time.Since(began))
	}
}

// carry runs one trunk until it fails or ctx ends. It returns only when every client is
// done with that trunk, so no client ever hears from two leaders at once (edge rule 1).
func (l *link) carry(ctx context.Context, nc net.Conn) {
	t := &leaderTrunk{link: l, greeted: make(chan struct{}), done: make(chan struct{})}
	_, err := l.edge.cfg.Trunks.Adopt(nc, func(c *trunk.Conn) trunk.Handler {
		t.Conn = c
		return t
	})
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { t.Close(errSuperseded) })()
	if err := l.awaitGreeting(t); err != nil {
		t.Close(err)
		<-t.done
		return
	}

	l.edge.dialed.Add(1)
	clients := l.setTrunk(t)
	l.edge.cfg.Logger.Debug("a trunk is up", "leader", t.state.Load().Node, "clients", len(clients))
	forEach(urgentFirst(clients), func(b *socket.Batch, c *client) { c.present(b, t) })
	<-t.done
	clients = l.setTrunk(nil)
	if len(clients) > 0 && ctx.Err() == nil {
		l.edge.cfg.Logger.Info("a trunk to the leader has ended", "leader", t.state.Load().Node, "clients", len(clients), "error", t.err)
	}
	for _, c := range clients {
		c.detach()
	}
}

// awaitGreeting waits for as long as the leader says that its term is starting.
func (l *link) awaitGreeting(t *leaderTrunk) error {
	for {
		notices := l.startingNotices.Load()
		select {
		case <-t.greeted:
			return nil
		case <-t.done:
			return errNoGreeting
		case <-time.After(greetingTimeout):
		}
		if l.startingNotices.Load() == notices {
			return errNoGreeting
		}
	}
}

// urgentFirst moves to the front the clients that somebody is likely to be waiting for.
func urgentFirst(clients []*client) []*client {
	urgent := 0
	for i, c := range clients {
		if c.isUrgent() {
			clients[urgent], clients[i] = c, clients[urgent]
			urgent++
		}
	}
	return clients
}

// forEach visits clients with a batch, which it flushes now and then.
func forEach(clients []*client, visit func(*socket.Batch, *client)) {
	var b socket.Batch
	for some := range slices.Chunk(clients, flushEvery) {
		for _, c := range some {
			visit(&b, c)
		}
		b.Flush()
	}
}

// setTrunk gives new clients the trunk t, which may be nil, and returns the earlier clients.
func (l *link) setTrunk(t *leaderTrunk) []*client {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trunk = t
	if t != nil {
		close(l.up)
	} else {
		l.up = make(chan struct{})
	}
	return slices.Collect(maps.Values(l.clients))
}

func (l *link) current() (t *leaderTrunk, up <-chan struct{}) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.trunk, l.up
}

// awaitTrunk reports whether there is a trunk before ctx ends.
func (l *link) awaitTrunk(ctx context.Context) bool {
	_, up := l.current()
	select {
	case <-up:
		return true
	case <-ctx.Done():
		return false
	}
}

func (l *link) snapshot() []*client {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Collect(maps.Values(l.clients))
}

// client returns the client of a channel, or nil.
func (l *link) client(id uint32) *client {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.clients[id]
}

// open starts a channel for a socket. It returns nil if there is no trunk to the term.
func (l *link) open(b *socket.Batch, sock *socket.Conn, term uint64, opening trunk.Opening, closed func()) *client {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.trunk
	if t == nil || term != anyTerm && term != t.state.Load().Term {
		return nil
	}
	l.lastID++
	for l.clients[l.lastID] != nil { // the numbers have wrapped
		l.lastID++
	}
	c := &client{link: l, id: l.lastID, sock: sock, onClose: closed, trunk: t}
	l.edge.cfg.Liveness.Start(&c.tracker, c, b.Now())
	l.clients[c.id] = c
	t.SendJSON(b, trunk.KindOpen, c.id, opening)
	return c
}

func (l *link) remove(c *client) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.clients, c.id)
}

// watch pings the leader, and lets the clients go when there is none. It counts pings and
// not time, so a node that has stood still does not take its own pause for a partition.
func (l *link) watch(ctx context.Context) {
	var steppedDown, unreachable int
	var notices uint64
	for wait.Sleep(ctx, trunk.PingInterval) {
		t, _ := l.current()
		heard := t != nil && t.ping()
		if latest := l.startingNotices.Load(); latest != notices {
			notices, heard = latest, true
		}
		unreachable++
		steppedDown++
		if heard {
			unreachable = 0
		}
		if t == nil || !t.state.Load().SteppedDown {
			steppedDown = 0
		}
		switch {
		case unreachable >= abandonPings:
			for _, c := range l.snapshot() {
				c.abandon(t)
			}
		case unreachable == unreachablePings || steppedDown == steppedDownPings:
			f := l.edge.cfg.NoLeader()
			forEach(l.snapshot(), func(b *socket.Batch, c *client) { c.sayNoLeader(b, t, f) })
		}
	}
}
