package liveness

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// SweepInterval is how late a monitor can be in finding a connection silent.
	SweepInterval = 250 * time.Millisecond

	// maxLag is how long input may wait to be read before the node counts as behind.
	maxLag = 250 * time.Millisecond
	// lagRecovery is how long the node is given to read what waited.
	lagRecovery = time.Second
	// MaxPostponement is how long an overload can put off a timeout. After that the
	// calls that wait for a dead provider matter more.
	MaxPostponement = time.Minute
)

// A Monitor enforces the timeouts of one node's connections.
//
// A timeout blames the client, which is wrong while the delay is the node's own. It also
// does harm, since each client that is closed comes back as more work. So the monitor
// puts its timeouts off while the node is behind with reading.
type Monitor struct {
	epoch  time.Time // the zero of its durations
	active atomic.Int32

	// mu guards the fields below and some of each Tracker's. No other lock is taken under it.
	mu     sync.Mutex
	timers deadline.Heap[Tracker]
	woken  []*Tracker // those that have got flagWatched since the last sweep
	// caughtUp is when the node had last read all its input. If that is long ago, this
	// process has stood still, or is stuck in a backlog.
	caughtUp time.Duration
	// readingUntil is when the node will have recovered from the last such time.
	readingUntil time.Duration

	// watched belongs to the sweep. It has the other trackers with flagWatched.
	watched []*Tracker
}

// NewMonitor returns a monitor with no connections. It needs Run.
func NewMonitor(now time.Time) *Monitor { return &Monitor{epoch: now} }

// Start begins the login timeout of a new connection. It must come before any
// other use of the tracker.
func (m *Monitor) Start(t *Tracker, conn Conn, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t.monitor, t.conn, t.since = m, conn, now.Sub(m.epoch)
	m.timers.Set(&t.timer, t, t.since+LoginTimeout)
}

// Active returns how many clients the last sweep found active. See wire.ActiveFor.
func (m *Monitor) Active() int { return int(m.active.Load()) }

// Behind reports whether clients may seem silent only because their bytes are unread.
func (m *Monitor) Behind(now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := now.Sub(m.epoch)
	return m.stalled(at) || at < m.readingUntil
}

// stalled reports whether the next sweep is overdue. The caller holds mu.
func (m *Monitor) stalled(now time.Duration) bool { return now-m.caughtUp > SweepInterval+maxLag }

// Run sweeps until ctx ends. catchUp must return once the node has read the input
// that was waiting when it was called.
func (m *Monitor) Run(ctx context.Context, catchUp func()) {
	ticker := time.NewTicker(SweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			catchUp()
			m.Sweep(time.Now())
		case <-ctx.Done():
			return
		}
	}
}

// Sweep looks at the connections that have calls, and at those whose timer is due. It
// is called at each SweepInterval, when the node has caught up with its input, and never
// concurrently with itself.
func (m *Monitor) Sweep(at time.Time) {
	s := sweep{Monitor: m, now: at.Sub(m.epoch)}
	m.mu.Lock()
	if m.stalled(s.now) {
		m.readingUntil = s.now + lagRecovery
	}
	m.caughtUp, s.enforced = s.now, s.now
	if s.now < m.readingUntil {
		s.enforced -= MaxPostponement
	}
	woken := m.woken
	m.woken = nil
	m.mu.Unlock()

	for _, t := range woken {
		t.working, t.activeUntil, t.owingSince, t.lastSign = false, 0, deadline.Never, s.now
	}
	m.watched = append(m.watched, woken...)
	m.watched = slices.DeleteFunc(m.watched, s.visitWatched)
	m.active.Store(s.active)
	for t := s.takeDue(); t != nil; t = s.takeDue() {
		s.visitDue(t)
	}
}

// A sweep is one run of Monitor.Sweep.
type sweep struct {
	*Monitor
	now time.Duration
	// enforced is the time to compare deadlines with. It is earlier than now while the node is behind.
	enforced time.Duration
	active   int32
}

// read returns the fields of a tracker that the monitor's lock guards.
func (s *sweep) read(t *Tracker) (plan Plan, since time.Duration, stopped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return t.plan, t.since, t.stopped
}

// takeDue removes and returns a tracker whose timer is due, or nil.
func (s *sweep) takeDue() *Tracker {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.timers.Due(s.enforced)
	if t != nil {
		s.timers.Remove(&t.timer)
	}
	return t
}

// visitDue closes a connection whose time is up, or sets its timer again. So bytes
// that come need not touch the timer.
func (s *sweep) visitDue(t *Tracker) {
	heard := t.conn.LastRead().Sub(s.epoch)
	s.mu.Lock()
	limit, message := t.since+LoginTimeout, noLoginMessage
	if t.plan.Interval != 0 {
		limit, message = max(heard, t.since)+SilentIntervals*t.longestInterval(t.plan), silentMessage
	}
	stopped := t.stopped
	if !stopped && limit > s.enforced {
		s.timers.Set(&t.timer, t, limit)
	}
	s.mu.Unlock()
	if !stopped && limit <= s.enforced {
		t.conn.Silent(message)
	}
}

const (
	noLoginMessage = "no login was completed within 10s"
	silentMessage  = "nothing came for three heartbeat intervals"
)

// visitWatched looks at a connection that has had calls lately. It reports whether
// that needs no further watching.
func (s *sweep) visitWatched(t *Tracker) (done bool) {
	flags := t.flags.And(flagWatched)
	plan, since, stopped := s.read(t)
	if stopped {
		return true // it keeps flagWatched, so it is not woken again
	}
	if plan.Interval != 0 {
		// Work begins only with a frame, so a connection that had none and got none has none.
		if t.working || flags&(flagReceived|flagSent) != 0 {
			t.working = t.conn.HasWork()
		}
		if flags&flagReceived != 0 {
			t.activeUntil = s.now + wire.ActiveFor(plan.Instance)
		}
		if flags&(flagSent|flagAnswered) != 0 {
			t.lastSign = s.now
		}
	}
	if !t.working && s.now >= t.activeUntil {
		t.owingSince = deadline.Never
		return t.flags.CompareAndSwap(flagWatched, 0) // unless a frame has just come
	}
	s.active++
	if t.working || flags&flagReceived != 0 {
		heard := max(t.conn.LastRead().Sub(s.epoch), since)
		s.checkDebt(t, plan, heard)
		s.keepAlive(t, plan, heard)
	} else {
		t.owingSince = deadline.Never
	}
	return false
}

// checkDebt holds a client that may idle to the usual interval, from the moment that
// it owes an answer.
func (s *sweep) checkDebt(t *Tracker, plan Plan, heard time.Duration) {
	if !t.working || t.idleInterval.Load() == 0 || !t.conn.OwesAnswer() {
		t.owingSince = deadline.Never
		return
	}
	t.owingSince = min(t.owingSince, s.now)
	if s.enforced >= max(heard, t.owingSince)+SilentIntervals*plan.Interval {
		t.conn.Silent(silentMessage)
	}
}

// keepAlive answers a heartbeat that is stuck behind a long upload, which shows as bytes
// that come with none. Without a sign of life the client would give the connection up.
func (s *sweep) keepAlive(t *Tracker, plan Plan, heard time.Duration) {
	if heard-t.lastSign > plan.Interval/4 && s.now-t.lastSign >= plan.Interval/2 {
		t.lastSign = s.now
		t.conn.KeepAlive()
	}
}
