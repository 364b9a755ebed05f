package liveness

import (
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A node is a Monitor with a clock.
type node struct {
	*Monitor
	now time.Time
}

func newNode() *node {
	now := time.Now()
	return &node{Monitor: NewMonitor(now), now: now}
}

// pass lets time go by, and calls each, if it is set, before every sweep.
func (n *node) pass(d time.Duration, each func()) {
	for end := n.now.Add(d); n.now.Before(end); {
		n.now = n.now.Add(SweepInterval)
		if each != nil {
			each()
		}
		n.Sweep(n.now)
	}
}

// A client is a Conn that counts what is done to it.
type client struct {
	Tracker
	node               *node
	heard              time.Time
	owes               bool
	visits, keepAlives int
	silentAt           time.Time
}

func (c *client) LastRead() time.Time { c.visits++; return c.heard }
func (c *client) HasWork() bool       { c.visits++; return c.owes }
func (c *client) OwesAnswer() bool    { return c.owes }
func (c *client) KeepAlive()          { c.keepAlives++ }
func (c *client) Silent(string)       { c.silentAt = c.node.now; c.Stop() }

func (n *node) connect() *client {
	c := &client{node: n, heard: n.now}
	n.Start(&c.Tracker, c, n.now)
	return c
}

// logIn returns a client with an interval of a second, which may be idle for so long.
func (n *node) logIn(idle time.Duration) *client {
	c := n.connect()
	c.LoggedIn(Plan{Interval: time.Second, Paced: true, MayIdle: true}, n.now)
	c.NotePacing(wire.Pacing{IdleHeartbeatMS: int(idle.Milliseconds())})
	return c
}

func (c *client) call()   { c.owes = true; c.NoteSent() }
func (c *client) answer() { c.owes, c.heard = false, c.node.now; c.NoteReceived() }

// wantSilentAfter lets time pass until the client is closed, which must take so long.
func (c *client) wantSilentAfter(t *testing.T, want time.Duration) {
	t.Helper()
	began := c.node.now
	c.node.pass(want+time.Minute, nil)
	if got := c.silentAt.Sub(began); got < want || got > want+SweepInterval {
		t.Errorf("it was closed after %v, want %v", got, want)
	}
}

func TestASilentClientIsClosedOnTime(t *testing.T) {
	t.Run("before its login", func(t *testing.T) { newNode().connect().wantSilentAfter(t, LoginTimeout) })
	t.Run("without pacing", func(t *testing.T) { newNode().logIn(0).wantSilentAfter(t, 3*time.Second) })
	t.Run("while idle", func(t *testing.T) { newNode().logIn(50*time.Second).wantSilentAfter(t, 150*time.Second) })
	t.Run("after heartbeats", func(t *testing.T) {
		n := newNode()
		c := n.logIn(0)
		n.pass(time.Minute, func() { c.heard = n.now })
		c.wantSilentAfter(t, 3*time.Second)
	})
	t.Run("once it owes an answer", func(t *testing.T) {
		n := newNode()
		c := n.logIn(50 * time.Second)
		n.pass(20*time.Second, nil)
		c.call()
		c.wantSilentAfter(t, 3*time.Second)
	})
	t.Run("after it has answered", func(t *testing.T) {
		n := newNode()
		c := n.logIn(50 * time.Second)
		c.call()
		n.pass(2*time.Second, nil)
		c.answer()
		c.wantSilentAfter(t, 150*time.Second)
	})
	t.Run("on a call that follows a quiet spell", func(t *testing.T) {
		n := newNode()
		c := n.logIn(50 * time.Second)
		c.call()
		n.pass(time.Second, nil)
		c.answer()
		n.pass(10*time.Second, nil)
		c.call()
		c.wantSilentAfter(t, 3*time.Second)
	})
}

func TestAStoppedTrackerIsLeftAlone(t *testing.T) {
	n := newNode()
	c := n.logIn(0)
	c.call()
	c.Stop()
	c.LoggedIn(Plan{Interval: time.Second}, n.now)
	n.pass(time.Minute, nil)
	if c.visits != 0 || len(n.watched) != 0 || n.timers.Len() != 0 {
		t.Errorf("%d visits, %d watched, %d timers", c.visits, len(n.watched), n.timers.Len())
	}
}

func TestAnIdleClientIsHardlyEverVisited(t *testing.T) {
	n := newNode()
	c := n.logIn(50 * time.Second)
	c.call()
	c.answer()
	n.pass(SweepInterval, nil)
	if n.Active() != 1 {
		t.Errorf("%d are active just after a call", n.Active())
	}
	for range 12 {
		n.pass(50*time.Second, nil)
		c.heard = n.now
	}
	if c.visits > 10 || n.Active() != 0 || !c.silentAt.IsZero() {
		t.Errorf("in ten minutes: %d visits, %d active, closed at %v", c.visits, n.Active(), c.silentAt)
	}
}

func TestOnlyAClientThatHearsNothingWhileItSendsIsKeptAlive(t *testing.T) {
	n := newNode()
	uploader, called := n.logIn(50*time.Second), n.logIn(50*time.Second)
	n.pass(20*time.Second, nil)
	n.pass(10*time.Second, func() {
		uploader.heard = n.now
		uploader.NoteReceived()
		called.call()
		called.answer()
	})
	if uploader.keepAlives < 19 || uploader.keepAlives > 20 || called.keepAlives != 0 {
		t.Errorf("in 10 s the uploader got %d, and the other %d", uploader.keepAlives, called.keepAlives)
	}
}

func TestTimeoutsWaitWhileTheNodeIsBehind(t *testing.T) {
	n := newNode()
	c := n.logIn(0)
	n.pass(time.Second, nil)
	if n.Behind(n.now) {
		t.Error("it is behind while it keeps up")
	}
	n.now = n.now.Add(10 * time.Second)
	if !n.Behind(n.now) {
		t.Error("it is not behind before it has noticed a stall")
	}
	n.pass(SweepInterval, nil)
	c.wantSilentAfter(t, lagRecovery)
}

func TestPacingFollowsTheCrowd(t *testing.T) {
	idle := Plan{Paced: true, MayIdle: true}
	instance := Plan{Paced: true, MayIdle: true, Instance: true}
	for _, c := range []struct {
		plan  Plan
		crowd Crowd
		want  wire.Pacing
	}{
		{idle, Crowd{Sessions: 199}, wire.Pacing{}},
		{idle, Crowd{Sessions: 1000, Active: 500}, wire.Pacing{SpreadMS: 400, ActiveSpreadMS: 200, IdleHeartbeatMS: 5000}},
		{idle, Crowd{Sessions: 1_000_000}, wire.Pacing{SpreadMS: 3000, IdleHeartbeatMS: 55_000}},
		{instance, Crowd{Sessions: 1000}, wire.Pacing{SpreadMS: 400}},
		{instance, Crowd{Sessions: 1_000_000}, wire.Pacing{SpreadMS: 3000, IdleHeartbeatMS: 4000}},
		{Plan{Paced: true}, Crowd{Sessions: 10_000}, wire.Pacing{SpreadMS: 3000}},
		{Plan{}, Crowd{Sessions: 10_000}, wire.Pacing{}},
	} {
		if got := c.plan.Pacing(c.crowd); got != c.want {
			t.Errorf("%+v in %+v: got %+v, want %+v", c.plan, c.crowd, got, c.want)
		}
	}
}
