package liveness

import (
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// LoginTimeout is how long a connection may take to log in.
	LoginTimeout = 10 * time.Second
	// A connection is silent after SilentIntervals heartbeat intervals without a byte.
	SilentIntervals = 3
)

// A Conn is what a Monitor needs of a connection. A sweep calls its methods with no lock
// held, and may do so just after Tracker.Stop.
type Conn interface {
	// LastRead returns when the last byte came from the client.
	LastRead() time.Time
	// HasWork reports whether the client has streams, or unanswered calls in either
	// direction. OwesAnswer reports whether it has yet to answer a request or a PROBE.
	// Streams need count only while the client's input is left unread. Both are asked
	// only after Tracker.LoggedIn.
	HasWork() bool
	OwesAnswer() bool
	// KeepAlive sends the answer to a heartbeat unasked.
	KeepAlive()
	// Silent closes the connection with GOAWAY silent and the message.
	Silent(message string)
}

// The bits of Tracker.flags.
const (
	flagReceived = 1 << iota // a call's bytes have come since the last sweep
	flagSent                 // a call's frame has left since the last sweep
	flagAnswered             // a heartbeat has been answered since the last sweep
	flagWatched              // the monitor looks at the tracker at every sweep
)

// A Tracker is the liveness of one connection. It is meant to be a field of that
// connection, and its methods are safe from any goroutine. Until Monitor.Start has
// been given it, it does nothing.
type Tracker struct {
	// These are set by Monitor.Start.
	monitor *Monitor
	conn    Conn

	flags atomic.Uint32
	// idleInterval is the longest time.Duration between heartbeats that a Pacing has allowed.
	idleInterval atomic.Int64

	// These are guarded by monitor.mu. Times count from monitor.epoch.
	timer   deadline.Entry[Tracker] // due no later than the silence would be too long
	plan    Plan                    // zero until the login
	since   time.Duration           // when the connection was opened, and later when it logged in
	stopped bool

	// These belong to the sweep, and mean something only while flagWatched is set.
	working     bool          // the last result of HasWork
	activeUntil time.Duration // see wire.ActiveFor
	owingSince  time.Duration // deadline.Never while the client owes no answer
	// lastSign is when the client was last sent something, or had no need of that.
	lastSign time.Duration
}

// LoggedIn ends the login timeout, and holds the client to the plan from now on.
func (t *Tracker) LoggedIn(plan Plan, now time.Time) {
	m := t.monitor
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t.plan, t.since = plan, now.Sub(m.epoch)
	if !t.stopped {
		m.timers.Set(&t.timer, t, t.since+SilentIntervals*plan.Interval)
	}
}

// Stop is called when the connection has closed.
func (t *Tracker) Stop() {
	m := t.monitor
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t.stopped = true
	m.timers.Remove(&t.timer)
}

// NotePacing is called for the Welcome and for each answer to a heartbeat, with the
// pacing in it. The client may then be silent for as long as that permits.
func (t *Tracker) NotePacing(p wire.Pacing) {
	t.flags.Or(flagAnswered)
	allowed := int64(p.IdleHeartbeatMS) * int64(time.Millisecond)
	for old := t.idleInterval.Load(); allowed > old; old = t.idleInterval.Load() {
		t.idleInterval.CompareAndSwap(old, allowed)
	}
}

// NoteReceived is called for each frame of a call or a stream that comes from the client,
// and whenever its input ends in the middle of a frame. It mostly costs one load.
func (t *Tracker) NoteReceived() {
	if t.flags.Load()&flagReceived == 0 {
		t.raise(flagReceived)
	}
}

// NoteSent is called for each frame of a call or a stream, and each PROBE, that is sent to
// the client. Conn.HasWork and Conn.OwesAnswer must count that frame by the time they return.
func (t *Tracker) NoteSent() {
	if t.flags.Load()&flagSent == 0 {
		t.raise(flagSent)
	}
}

// raise sets a flag, and has the monitor watch the tracker if it did not.
func (t *Tracker) raise(flag uint32) {
	old := t.flags.Or(flag | flagWatched)
	if m := t.monitor; m != nil && old&flagWatched == 0 {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.woken = append(m.woken, t)
	}
}

// longestInterval returns the most that the client may leave between heartbeats.
func (t *Tracker) longestInterval(plan Plan) time.Duration {
	return max(plan.Interval, time.Duration(t.idleInterval.Load()))
}
