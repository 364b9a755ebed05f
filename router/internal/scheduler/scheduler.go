// Package scheduler decides where calls go: queues, credit, balancing, order by
// key, and calls in doubt after a failover. It has no sockets, goroutines or
// clock. Frames and time come in as arguments and frames leave through a Batch,
// so a simulation drives the same code as the router does. The rules that the
// comments cite are those under "Failover" in docs/protocol.md.
//
// The state of a call belongs to the app that it is for, under that app's
// lock, so calls to different apps share none. Locks are taken in the order
// Scheduler, Session, app, and never two apps at once.
package scheduler

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// A Conn is one connection of a client.
type Conn interface {
	// Congested reports whether the output to the client is half full.
	Congested() bool
}

// A Batch is one run of work. It has the time, and gathers the frames to send.
type Batch interface {
	// Now is the time since any fixed moment.
	Now() time.Duration
	// Send copies f to the link's output. It neither blocks nor calls the core.
	// Once it has had to drop a frame for a link, it drops all later ones.
	Send(to Conn, f wire.Frame)
}

// Limits bound what clients can make the core hold.
type Limits struct {
	Slots      int // unanswered calls of a session
	Bytes      int // their payload bytes
	MaxPayload int
	// InstanceBytes of requests at one instance close its window.
	InstanceBytes int
	// AppBytes bounds the memory held by the unanswered calls that one app has
	// made, and AppRate how many it makes in a second.
	AppBytes int
	AppRate  int
}

// A Scheduler is the routing state of one leader's term.
type Scheduler struct {
	limits Limits
	// appBytes takes the place of limits.AppBytes.
	appBytes  atomic.Int64
	epoch     atomic.Uint32
	committer Committer
	byID      [math.MaxInt16 + 1]atomic.Pointer[app]

	mu       sync.RWMutex
	byName   map[string]*app
	sessions map[uint64]*Session

	// leaf is taken last, and guards the fields below it.
	leaf    sync.Mutex
	busy    []*app         // those that Tick must visit
	retired adminapi.Stats // of removed apps, and of calls to no app
}

// New returns a core that knows no app and no session.
func New(limits Limits) *Scheduler {
	c := &Scheduler{limits: limits, byName: make(map[string]*app), sessions: make(map[uint64]*Session)}
	c.SetAppBytes(limits.AppBytes)
	return c
}

// SetAppBytes changes Limits.AppBytes for the calls that are yet to come.
func (c *Scheduler) SetAppBytes(n int) { c.appBytes.Store(int64(n)) }

// Epoch returns the epoch to tell clients.
func (c *Scheduler) Epoch() uint32 { return c.epoch.Load() }

// Session returns the session with the id, or nil.
func (c *Scheduler) Session(id uint64) *Session {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.sessions[id]
}

func (c *Scheduler) app(id uint16) *app {
	if int(id) >= len(c.byID) {
		return nil
	}
	return c.byID[id].Load()
}

// Apply follows a committed change. Sessions start detached.
func (c *Scheduler) Apply(t Batch, change fsm.Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range change.Apps {
		a := c.app(record.ID)
		if a == nil {
			a = newApp(c, record)
			c.byName[a.name] = a
		}
		a.update(t, record)
		c.byID[a.id].Store(a)
	}
	for _, ending := range change.Ended {
		if s := c.sessions[ending.Session.ID]; s != nil {
			delete(c.sessions, s.id)
			s.end(t, change.Epoch)
		}
	}
	for _, record := range change.RemovedApps {
		if a := c.byID[record.ID].Swap(nil); a != nil {
			delete(c.byName, a.name)
			a.remove(t)
		}
	}
	for _, record := range change.Started {
		c.sessions[record.ID] = c.app(record.AppID).startSession(t, record)
	}
	// Rule 5: only now, with the departed out of use, may anyone hear the epoch.
	c.epoch.Store(change.Epoch)
}

// Tick fails the calls whose deadline has passed, and tries again those that
// were held back for a congested caller. It visits only apps that have calls.
func (c *Scheduler) Tick(t Batch) {
	c.leaf.Lock()
	busy := c.busy
	c.busy = nil
	c.leaf.Unlock()
	for _, a := range busy {
		a.mu.Lock()
		a.watched = false
		a.expire(t)
		for _, in := range a.instances {
			a.feed(t, in) // an abandoned call frees bytes without an answer
		}
		a.ready.takeAll(&a.stalled)
		a.unlock(t)
	}
}
