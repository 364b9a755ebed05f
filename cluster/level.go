package cluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wait"
)

const (
	// levelInterval is how often a leader asks whether the feature level can be raised.
	levelInterval = 250 * time.Millisecond
	// rejoinWait is how long after its start a node leaves the level alone while
	// some of Config.Peers are not voters. They are about to join after a restore,
	// and may run an earlier release.
	rejoinWait = time.Minute
)

// watchLevel is the worker that raises the feature level after an upgrade. It
// ends once the state has the highest level that this build knows.
func (n *Node) watchLevel() {
	started := time.Now()
	for n.state.Snapshot().Level() < fsm.MaxLevel && wait.Sleep(n.ctx, levelInterval) {
		awaitsPeers := len(membership.Voters(n.members())) < len(n.cfg.Peers) && time.Since(started) < rejoinWait
		if term := n.leadingTerm(); term != 0 && !awaitsPeers {
			n.raiseLevel(term)
		}
	}
}

// raiseLevel commits the highest level that every member supports, if all answer
// and the state has a lower one. After a failure watchLevel tries again.
func (n *Node) raiseLevel(term uint64) {
	members, level := n.members(), fsm.MaxLevel
	for i, p := range n.pollMembers(n.ctx, inspectTimeout, members) {
		if p.err != nil {
			n.dropIfNonVoter(members[i]) // It is checked when it joins again.
			return
		}
		level = min(level, p.Level)
	}
	if level <= n.state.Snapshot().Level() {
		return
	}
	// The lock keeps a node that was not asked from joining before the commit. The
	// commit has no timeout, so that it cannot take effect after the lock is released.
	unlock, err := n.acquireMembership(n.ctx)
	if err != nil {
		return
	}
	defer unlock()
	if !slices.Equal(members, n.members()) {
		return
	}
	outcome := n.propose(n.ctx, fsm.Command{Term: term, RaiseLevel: &fsm.RaiseLevel{To: level}})
	if outcome.Err == nil {
		n.log.Info("every member supports a new feature level, which is now in use", "feature_level", level)
	}
}

// checkLevel refuses a node that could not apply the log. The caller holds membershipLock.
func (n *Node) checkLevel(supported fsm.Level) error {
	if level := n.state.Snapshot().Level(); supported < level {
		return fmt.Errorf("the cluster uses feature level %d, and this node's release supports only %d; upgrade this node", level, supported)
	}
	return nil
}
