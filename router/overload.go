package router

import (
	"sync"
	"time"

	"github.com/soe-router/soe/router/internal/liveness"
)

// A session that expires blames its client, which is wrong while the client cannot get in.
// It also does harm, since each such client comes back as more work.

const (
	// crowdRecovery is how long the last clients of a crowd are given, which may be
	// pausing between their attempts.
	crowdRecovery = 5 * time.Second
	// resumeWindow is the time over which the rate of resumes is measured. In a shorter
	// one, a single resume would look like the return of a small crowd.
	resumeWindow = time.Second
	// recountInterval is how often one session's resume can count towards that rate, so
	// that a client with a bad connection does not look like a crowd either.
	recountInterval = 2 * crowdRecovery
)

// An overloadMonitor tells whether a crowd of clients is waiting to get in.
type overloadMonitor struct {
	mu sync.Mutex // guards the fields below
	// No session expires before admittingUntil.
	admittingUntil time.Time
	// resumes counts the sessions that have resumed since countedAt. It leaves out
	// those in counted, which has the ids of all that were counted since clearedAt.
	resumes              int
	counted              map[uint64]bool
	countedAt, clearedAt time.Time
}

// backlogged is Config.Backlogged, which may be nil.
func (r *Router) backlogged() bool { return r.cfg.Backlogged != nil && r.cfg.Backlogged() }

// watchCrowd notes clients that wait for any node, and counts the active ones at the others.
func (t *term) watchCrowd() {
	waiting, active := t.router.backlogged(), 0
	for s := range t.trunks.all() {
		load := s.Load()
		waiting = waiting || load.Backlogged || s.Stalled()
		active += load.Active
	}
	if waiting {
		t.overload.noteCrowd(time.Now())
	}
	t.edgesActive.Store(int32(active))
}

// holdsSessions reports whether clients may be away only because they cannot get in.
func (t *term) holdsSessions(now time.Time) bool {
	return t.router.liveness.Behind(now) || t.overload.crowded(now)
}

// start prepares the monitor of a term that has inherited so many sessions. If they are
// a crowd, it is about to arrive.
func (m *overloadMonitor) start(now time.Time, sessions int) {
	m.countedAt, m.clearedAt = now, now
	m.counted = map[uint64]bool{}
	if isCrowd(sessions, sessions) {
		m.admittingUntil = now.Add(crowdRecovery)
	}
}

// isCrowd reports whether so many of all sessions are more than the usual coming and going.
func isCrowd(detached, sessions int) bool { return detached >= max(200, sessions/20) }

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

// noteReattach is noteResume for a ticket. No client can repeat that, so it needs no record of the session.
func (m *overloadMonitor) noteReattach() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resumes++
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
	// At this rate, all of it would be back within liveness.MaxPostponement.
	returning := m.resumes > 0 && elapsed/time.Duration(m.resumes) <= liveness.MaxPostponement/time.Duration(max(detached, 1))
	if isCrowd(detached, sessions) && returning {
		m.admittingUntil = now.Add(crowdRecovery)
	}
	m.resumes, m.countedAt = 0, now
	if now.Sub(m.clearedAt) >= recountInterval {
		m.counted, m.clearedAt = map[uint64]bool{}, now
	}
}

// crowded reports whether a crowd is still arriving.
func (m *overloadMonitor) crowded(now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return now.Before(m.admittingUntil)
}
