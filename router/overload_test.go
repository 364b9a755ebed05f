package router

import (
	"errors"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

func TestLoginsOverTheLimitAreToldToReturnOneAfterAnother(t *testing.T) {
	var a admission
	now := time.Now()
	for range maxStartingSessions {
		if err := a.enter(now); err != nil {
			t.Fatal(err)
		}
	}
	want := minRetryAfter
	for range 15_000 {
		refusal, ok := errors.AsType[*wire.Error](a.enter(now))
		if !ok || refusal.Code != wire.CodeOverloaded || refusal.RetryAfterMS != int(want.Milliseconds()) {
			t.Fatalf("got %+v, want to be told to wait %v", refusal, want)
		}
		want = min(want+retrySpacing, maxRetryAfter)
	}
	a.leave()
	if err := a.enter(now); err != nil {
		t.Errorf("with room for one: %v", err)
	}
}

// A watchedMonitor is an overloadMonitor with a clock, on a node that keeps up.
type watchedMonitor struct {
	overloadMonitor
	now time.Time
}

func watch(inherited int) *watchedMonitor {
	m := &watchedMonitor{now: time.Now()}
	m.start(m.now, inherited)
	return m
}

// pass lets time go by, and calls each, if it is set, at every sweep.
func (m *watchedMonitor) pass(d time.Duration, each func()) {
	for end := m.now.Add(d); m.now.Before(end); {
		m.now = m.now.Add(sweepInterval)
		m.noteCaughtUp(m.now)
		if each != nil {
			each()
		}
	}
}

func (m *watchedMonitor) want(t *testing.T, when string, connections, sessions bool) {
	t.Helper()
	if c, s := m.holdsConnections(m.now), m.holdsSessions(m.now); c != connections || s != sessions {
		t.Errorf("%s, it holds connections: %v, and sessions: %v", when, c, s)
	}
}

func TestTimeoutsWaitWhileTheNodeIsBehind(t *testing.T) {
	m := watch(3)
	m.pass(time.Second, nil)
	m.want(t, "while it keeps up", false, false)
	m.now = m.now.Add(10 * time.Second)
	m.want(t, "before it has noticed a stall", true, true)
	m.pass(sweepInterval, nil)
	m.want(t, "while it reads what has waited", true, true)
	m.pass(lagRecovery, nil)
	m.want(t, "when it has caught up", false, false)
}

func TestSessionsWaitForACrowdThatIsReturningButNotForOneThatDied(t *testing.T) {
	const size = 10_000
	m, detached := watch(size), size
	m.want(t, "when it has inherited a crowd", false, true)
	m.pass(2*crowdRecovery, func() {
		for range int(sweepInterval / (4 * time.Millisecond)) {
			m.noteResume(uint64(detached))
			detached--
		}
		m.noteDetached(m.now, detached, size)
	})
	m.want(t, "while 250 a second return", false, true)
	m.pass(crowdRecovery, func() {
		m.noteResume(uint64(detached))
		detached--
		m.noteDetached(m.now, detached, size)
	})
	m.want(t, "when only a few others come and go", false, false)
}

func TestAFewResumesDoNotHoldTheSessionsOfASmallCrowdThatDied(t *testing.T) {
	m := watch(3)
	for session := range uint64(10) {
		m.noteResume(session)
		m.pass(2*time.Second, func() { m.noteDetached(m.now, 200, 300) })
		m.want(t, "when a client resumes every two seconds", false, false)
	}
}

func TestAnIdleClientMayBeSilentLongerUntilItOwesAnAnswer(t *testing.T) {
	c, heard := &conn{heartbeats: heartbeatPlan{interval: time.Second}}, time.Now()
	for _, step := range []struct {
		when           string
		idle, at, want time.Duration
		owes           bool
	}{
		{when: "without pacing", at: time.Second, want: 3 * time.Second},
		{when: "while idle", idle: 4 * time.Second, at: time.Second, want: 12 * time.Second},
		{when: "on a call", idle: 4 * time.Second, at: 2 * time.Second, owes: true, want: 5 * time.Second},
		{when: "later in that call", idle: 4 * time.Second, at: 4 * time.Second, owes: true, want: 5 * time.Second},
		{when: "once that call has expired", idle: 4 * time.Second, at: 4 * time.Second, want: 12 * time.Second},
		{when: "on a late call", idle: 4 * time.Second, at: 11 * time.Second, owes: true, want: 12 * time.Second},
	} {
		c.idleInterval.Store(int64(step.idle))
		deadline := c.silenceDeadline(heard, heard.Add(step.at), func() bool { return step.owes })
		if got := deadline.Sub(heard); got != step.want {
			t.Errorf("%s, it may be silent for %v, want %v", step.when, got, step.want)
		}
	}
}
