package cluster

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// A leader's silence is counted in ticks, not read from a clock. So time for
// which this node was itself stalled does not count against the leader.
const (
	tickInterval = 50 * time.Millisecond
	// After probeTicks a follower probes its leader, and after lostTicks it
	// takes the leader for dead.
	probeTicks = 4
	lostTicks  = 8
	// A leader that may merely be slow is taken for dead only after slowLostTicks. That applies:
	//   - until it has shown an entry of its own term,
	//   - while the cluster has crowdSessions sessions or more,
	//   - for slowMemory ticks after it came back from a silence of slowTicks or more.
	slowLostTicks = 14
	slowTicks     = 5
	slowMemory    = int(time.Minute / tickInterval)
	crowdSessions = 2000
)

// A leaderMonitor is a follower's failure detector for its leader.
type leaderMonitor struct {
	mu sync.Mutex // guards the fields below
	// term is the newest term seen. The next five fields are about that term.
	term uint64
	// leader is the zero Server until the leader has been heard from.
	leader raft.Server
	// hasWritten is set once the leader has shown an entry of its own term. A
	// leader whose disk is full sends heartbeats, but never such an entry.
	hasWritten bool
	// probeFailed is set when a probe found the leader gone or no longer leading.
	probeFailed bool
	silentTicks int
	// patientTicks is for how long slowLostTicks still holds. It counts only while the leader is heard.
	patientTicks int

	crowded bool // the cluster has crowdSessions

	// handling is set while Raft handles a request of the leader. The leader is
	// waiting for this node then, so its silence does not count.
	handling bool
	// lastSilence is what silentTicks was when that request came.
	lastSilence int
	// requests counts the leader's requests, to tell whether one overtook a probe.
	requests uint64
}

// advance forgets the old leader when a new term begins. The caller holds mu.
func (m *leaderMonitor) advance(term uint64) {
	if term > m.term {
		m.term, m.leader = term, raft.Server{}
		m.hasWritten, m.probeFailed, m.silentTicks, m.patientTicks = false, false, 0, 0
	}
}

// suspected reports whether the leader seems dead. The caller holds mu.
func (m *leaderMonitor) suspected() bool {
	limit := lostTicks
	if !m.hasWritten || m.crowded || m.patientTicks > 0 {
		limit = slowLostTicks
	}
	return m.probeFailed || m.silentTicks >= limit
}

// beginRequest is called before Raft is given a request of a leader.
func (m *leaderMonitor) beginRequest() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handling, m.lastSilence = true, m.silentTicks
}

// endRequest takes that request as proof of life. It reports whether
// workingLeader may now give another answer.
func (m *leaderMonitor) endRequest(leader raft.Server, term uint64, hasOwnEntry bool) (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handling = false
	m.advance(term)
	if term < m.term {
		return false
	}
	changed = m.suspected() || hasOwnEntry && !m.hasWritten
	heardBefore := m.leader.ID != ""
	m.leader = leader
	m.hasWritten = m.hasWritten || hasOwnEntry
	if m.lastSilence >= slowTicks && heardBefore {
		m.patientTicks = slowMemory
	} else {
		m.patientTicks = max(m.patientTicks-m.lastSilence, 0)
	}
	m.probeFailed, m.silentTicks = false, 0
	m.requests++
	return changed
}

// tick counts one tickInterval, and returns for how many the leader has been silent.
func (m *leaderMonitor) tick(term uint64, isLeader bool, sessions int) (silentTicks int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.advance(term)
	m.crowded = sessions >= crowdSessions
	if isLeader || m.handling {
		m.silentTicks = 0
	} else {
		m.silentTicks++
	}
	return m.silentTicks
}

// leaderLost reports whether this node takes the leader of a term for dead.
func (m *leaderMonitor) leaderLost(term uint64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.term == term && m.suspected() && !m.handling
}

// workingLeader returns a term's leader, and whether it seems alive and able to write.
func (m *leaderMonitor) workingLeader(term uint64) (raft.Server, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leader, m.term == term && m.hasWritten && !m.suspected()
}

// lastLeader returns the leader, alive or not, and what recordFailedProbe needs.
func (m *leaderMonitor) lastLeader() (leader raft.Server, term, requests uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leader, m.term, m.requests
}

// recordFailedProbe takes the leader for dead and returns true, unless a request
// or a new term has come since lastLeader gave these values.
func (m *leaderMonitor) recordFailedProbe(term, requests uint64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.term != term || m.requests != requests {
		return false
	}
	m.probeFailed = true
	return true
}
