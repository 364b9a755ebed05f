package router

import (
	"sync"
	"time"
)

// A timeout blames the client, which is wrong while the delay is the node's own. It
// also does harm, since each client that is closed or expired comes back as more work.

const (
	// maxLag is how long input may wait to be read before the node counts as behind.
	maxLag = 250 * time.Millisecond
	// lagRecovery is how long the node is given to read what waited.
	lagRecovery = time.Second
	// crowdRecovery is how long the last clients of a crowd are given, which may be
	// pausing between their attempts.
	crowdRecovery = 5 * time.Second
	// maxPostponement is how long an overload can put off a timeout. After that the
	// calls that wait for a dead provider matter more.
	maxPostponement = time.Minute
	// resumeWindow is the time over which the rate of resumes is measured. In a shorter
	// one, a single resume would look like the return of a small crowd.
	resumeWindow = time.Second
	// recountInterval is how often one session's resume can count towards that rate, so
	// that a client with a bad connection does not look like a crowd either.
	recountInterval = 2 * crowdRecovery
)

// An overloadMonitor tells whether the node is too far behind to enforce timeouts.
type overloadMonitor struct {
	mu sync.Mutex // guards the fields below
	// measured is when the lag was last measured. If that is long ago, this process
	// has stood still, or the measurement itself is stuck in the backlog.
	measured time.Time
	// No connection is called silent before readingUntil, and no session expires
	// before the later of the two.
	readingUntil, admittingUntil time.Time
	// resumes counts the sessions that have resumed since countedAt. It leaves out
	// those in counted, which has the ids of all that were counted since clearedAt.
	resumes              int
	counted              map[uint64]bool
	countedAt, clearedAt time.Time
}

// watchOverload measures how far behind the node is. It is called at each sweepInterval.
func (t *term) watchOverload() {
	t.router.sockets.CatchUp()
	now := time.Now()
	t.overload.noteCaughtUp(now)
	if backlogged := t.router.cfg.Backlogged; backlogged != nil && backlogged() {
		t.overload.noteCrowd(now)
	}
}

// start prepares the monitor of a term that has inherited so many sessions. If they are
// a crowd, it is about to arrive.
func (m *overloadMonitor) start(now time.Time, sessions int) {
	m.measured, m.countedAt, m.clearedAt = now, now, now
	m.counted = map[uint64]bool{}
	if isCrowd(sessions, sessions) {
		m.admittingUntil = now.Add(crowdRecovery)
	}
}

// isCrowd reports whether so many of all sessions are more than the usual coming and going.
func isCrowd(detached, sessions int) bool { return detached >= max(200, sessions/20) }

// noteCaughtUp records that the node has read the input that was waiting.
func (m *overloadMonitor) noteCaughtUp(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stalled(now) {
		m.readingUntil = now.Add(lagRecovery)
	}
	m.measured = now
}

// noteCrowd records that clients are waiting to get in.
func (m *overloadMonitor) noteCrowd(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.admittingUntil = now.Add(crowdRecovery)
}

// noteResume records that a session's client has come back.
func (m *overloadMonitor) noteResume(session uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.counted[session] {
		m.counted[session] = true
		m.resumes++
	}
}

// noteDetached takes the numbers of detached and of all sessions. If a crowd is away
// and is steadily coming back, the rest of it is most likely held up on the way, as by
// the handshakes at a gateway. A crowd that has died does not come back at all.
func (m *overloadMonitor) noteDetached(now time.Time, detached, sessions int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	elapsed := now.Sub(m.countedAt)
	if elapsed < resumeWindow {
		return
	}
	// At this rate, all of it would be back within maxPostponement.
	returning := m.resumes > 0 && elapsed/time.Duration(m.resumes) <= maxPostponement/time.Duration(max(detached, 1))
	if isCrowd(detached, sessions) && returning {
		m.admittingUntil = now.Add(crowdRecovery)
	}
	m.resumes, m.countedAt = 0, now
	if now.Sub(m.clearedAt) >= recountInterval {
		m.counted, m.clearedAt = map[uint64]bool{}, now
	}
}

// stalled reports whether the next measurement is overdue. The caller holds mu.
func (m *overloadMonitor) stalled(now time.Time) bool {
	return now.Sub(m.measured) > sweepInterval+maxLag
}

// holdsConnections reports whether clients may seem silent only because their bytes are unread.
func (m *overloadMonitor) holdsConnections(now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stalled(now) || now.Before(m.readingUntil)
}

// holdsSessions reports whether clients may be away only because they cannot get in.
func (m *overloadMonitor) holdsSessions(now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stalled(now) || now.Before(m.readingUntil) || now.Before(m.admittingUntil)
}

// enforcementTime returns the time to compare deadlines with, which is earlier than now while they are held.
func enforcementTime(now time.Time, held bool) time.Time {
	if held {
		return now.Add(-maxPostponement)
	}
	return now
}
