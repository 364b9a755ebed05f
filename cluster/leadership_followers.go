package cluster

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// A followerTracker is what a leader knows of its followers in its newest term.
// Raft knows the same, but does not export it.
type followerTracker struct {
	mu       sync.Mutex // guards the fields below
	term     uint64
	progress progressMap
	// changed fires when a follower answers, and when the view changes.
	changed broadcast
}

type progressMap map[raft.ServerID]progress

// progress is how far one follower has come.
type progress struct {
	// lastSent is when the leader sent the newest request that the follower accepted.
	lastSent time.Time
	// matchIndex is the index up to which the follower has the leader's log.
	matchIndex uint64
}

// record notes that a follower accepted a request. Heartbeats and entries travel
// on different connections, so the answers may come in any order.
func (t *followerTracker) record(id raft.ServerID, term uint64, sent time.Time, matchIndex uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if term < t.term {
		return
	}
	if term > t.term || t.progress == nil {
		t.term, t.progress = term, progressMap{}
	}
	p := t.progress[id]
	if sent.After(p.lastSent) {
		p.lastSent = sent
	}
	p.matchIndex = max(p.matchIndex, matchIndex)
	t.progress[id] = p
	t.changed.fire()
}

// wakeWaiters makes those who wait for followers check that this node still leads.
func (t *followerTracker) wakeWaiters() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed.fire()
}

// since returns the followers that accepted a request of term that was sent after
// a moment, and a channel that is closed when that may have changed.
func (t *followerTracker) since(term uint64, moment time.Time) (progressMap, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	recent := maps.Clone(t.progress)
	maps.DeleteFunc(recent, func(_ raft.ServerID, p progress) bool { return t.term != term || !p.lastSent.After(moment) })
	return recent, t.changed.next()
}

// waitForFollowers sends heartbeats, and waits until enough is true of the
// followers that accept a request sent from now on. It returns ErrNotLeader once
// this node does not lead in term.
func (n *Node) waitForFollowers(ctx context.Context, term uint64, enough func(progressMap) bool) error {
	start, deposed := time.Now(), false
	n.wakeHeartbeat.raise()
	err := n.waitUntil(ctx, func() (bool, <-chan struct{}) {
		recent, changed := n.followers.since(term, start)
		deposed = term == 0 || n.leadingTerm() != term
		return deposed || enough(recent), changed
	})
	if deposed || errors.Is(err, errClosed) {
		return ErrNotLeader
	}
	return err
}

// sendHeartbeats is the worker that makes Raft send a round of heartbeats ahead
// of time. VerifyLeader is called only for that effect, and its answer is ignored.
func (n *Node) sendHeartbeats() {
	for n.wakeHeartbeat.wait(n.ctx) {
		n.raft.VerifyLeader()
	}
}
