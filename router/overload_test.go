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

// A watchedMonitor is an overloadMonitor with a clock.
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
		if each != nil {
			each()
		}
	}
}

func (m *watchedMonitor) want(t *testing.T, when string, crowded bool) {
	t.Helper()
	if got := m.crowded(m.now); got != crowded {
		t.Errorf("%s, it holds sessions: %v", when, got)
	}
}

func TestSessionsWaitForACrowdThatIsReturningButNotForOneThatDied(t *testing.T) {
	const size = 10_000
	m, detached := watch(size), size
	m.want(t, "when it has inherited a crowd", true)
	m.pass(2*crowdRecovery, func() {
		for range int(sweepInterval / (4 * time.Millisecond)) {
			m.noteResume(uint64(detached))
			detached--
		}
		m.noteDetached(m.now, detached, size)
	})
	m.want(t, "while 250 a second return", true)
	m.pass(crowdRecovery, func() {
		m.noteResume(uint64(detached))
		detached--
		m.noteDetached(m.now, detached, size)
	})
	m.want(t, "when only a few others come and go", false)
}

func TestAFewResumesDoNotHoldTheSessionsOfASmallCrowdThatDied(t *testing.T) {
	m := watch(3)
	for session := range uint64(10) {
		m.noteResume(session)
		m.pass(2*time.Second, func() { m.noteDetached(m.now, 200, 300) })
		m.want(t, "when a client resumes every two seconds", false)
	}
}
