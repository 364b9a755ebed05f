package cluster

import (
	"errors"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/internal/wait"
)

const (
	// outOfTouchChecks is how many checks in a row may find a node without a leader
	// before that is a problem. They take 5 s, which outlasts an ordinary election.
	outOfTouchChecks = 10
	// healthPollTimeout bounds the polls of a check. Only a node with a problem makes any.
	healthPollTimeout = time.Second
)

// The values of Health.Problem.
const (
	problemDisk       = "it cannot write to its disk"
	problemOutOfTouch = "it is out of touch with a majority of the voters"
	problemBehind     = "it is catching up with the leader"
)

// Health says whether a node that has become [View.Ready] still helps to make a quorum.
// For a non-voter it says whether it keeps up with the leader.
type Health struct {
	// Problem is why it does not, or "".
	Problem string
	// NoOtherMajority is set with a Problem if so many voters are known to be down
	// that there can be no leader elsewhere. A voter that is merely silent does not
	// count, because this node may be the one that is cut off.
	NoOtherMajority bool
}

// Health returns the outcome of the last check. There are two each second.
func (n *Node) Health() Health { return *n.health.Load() }

// A healthChecker has what one check leaves for the next. Only one goroutine uses it.
type healthChecker struct {
	*Node
	// requests is the leaderMonitor's count at the last check.
	requests uint64
	// missed counts the checks since the node last led or served a leader. Like the
	// monitor's ticks, it leaves out time for which the node was itself stalled.
	missed int
	// target is the index that the node must apply to have caught up after a
	// problem. It is 0 until a leader has been asked.
	target uint64
}

// watchHealth is the worker that keeps Health up to date, and logs its changes.
func (n *Node) watchHealth() {
	c := healthChecker{Node: n}
	for wait.Sleep(n.ctx, n.cfg.tuning.healthInterval) {
		if view, _ := n.View(); !view.Ready {
			continue
		}
		old, current := n.Health(), c.check()
		n.health.Store(&current)
		switch {
		case current.Problem == old.Problem || n.ctx.Err() != nil:
		case current.Problem == "" && n.cfg.NonVoter:
			n.log.Info("this node is ready again")
		case n.cfg.NonVoter:
			n.log.Warn("this node is not ready", "reason", current.Problem)
		case current.Problem == "":
			n.log.Info("this node helps to make a quorum again")
		default:
			n.log.Warn("this node does not help to make a quorum", "reason", current.Problem)
		}
	}
}

// watchFreeSpace is the worker that notices a full disk before a write fails. It is
// apart from watchHealth, which must go on while a disk hangs.
func (n *Node) watchFreeSpace() {
	for wait.Sleep(n.ctx, n.cfg.tuning.healthInterval) {
		n.store.CheckFreeSpace(n.dir.Path)
	}
}

// check returns the node's health now.
func (c *healthChecker) check() Health {
	view := c.view.Load()
	// The view alone would miss a follower whose disk hangs, since the leader's
	// silence does not count while it waits for this node.
	_, _, requests := c.monitor.lastLeader()
	c.missed++
	if view.Leading != 0 || view.Leader != "" && requests != c.requests {
		c.missed = 0
	}
	c.requests = requests

	var problem string
	switch {
	case c.StoreError() != "":
		problem, c.target = problemDisk, 0
	case c.missed >= outOfTouchChecks:
		problem, c.target = problemOutOfTouch, 0
	case c.Health().Problem == "":
		return Health{}
	default:
		if c.target == 0 && view.Leader != "" {
			c.askForTarget(view)
		}
		if c.target != 0 && c.machine.Applied() >= c.target {
			return Health{}
		}
		problem = problemBehind
	}
	return Health{Problem: problem, NoOtherMajority: c.noOtherMajority()}
}

// askForTarget sets target to what the view's leader has applied, if it answers.
func (c *healthChecker) askForTarget(view *publishedView) {
	if p := c.pollMembers(c.ctx, healthPollTimeout, []raft.Server{view.leader})[0]; p.err == nil {
		c.target = p.Applied
	}
}

// noOtherMajority polls the voters, and returns the value of Health.NoOtherMajority.
func (n *Node) noOtherMajority() bool {
	voters, others := membership.Voters(n.members()), 0
	for i, p := range n.pollMembers(n.ctx, healthPollTimeout, voters) {
		if voters[i].ID != n.id && !n.provesDown(p) {
			others++
		}
	}
	return others < membership.Quorum(len(voters))
}

// provesDown reports whether a poll shows that a member cannot vote: its disk
// takes no writes, nothing listens at its port, or its name no longer exists.
func (n *Node) provesDown(p poll) bool {
	if p.err == nil {
		return p.StoreError != ""
	}
	return errors.Is(p.err, syscall.ECONNREFUSED) || n.dns.NotFound(p.address)
}
