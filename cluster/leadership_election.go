package cluster

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/cluster/internal/transport"
	"github.com/soe-router/soe/internal/wait"
)

// The election trigger replaces a dead leader sooner than Raft's timers would.
// A follower takes its leader for dead after a failed probe or a silence. It then
// polls the other voters. Once a majority has lost the leader, the one with the
// most up-to-date log campaigns at once. That is a pre-vote with no random wait
// and no rival. Raft's timers still run, and settle whatever this does not.
//
// It is safe because the campaign is an ordinary Raft election: each voter still
// compares logs and votes once in a term. A wrong guess costs only an election.

// pollTimeout bounds a request for a status that a failover is waiting for.
const pollTimeout = 250 * time.Millisecond

// countSilence is the worker that drives the leaderMonitor's ticks.
func (n *Node) countSilence() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-n.ctx.Done():
			return
		}
		term := n.raft.CurrentTerm()
		silentTicks := n.monitor.tick(term, n.raft.State() == raft.Leader, n.state.Snapshot().Counts().Sessions)
		if silentTicks == probeTicks {
			n.wakeProbe.raise()
		}
		if n.monitor.leaderLost(term) {
			n.wakeElection.raise()
		}
		n.refreshView()
	}
}

// probeLeader is the worker that finds out whether a leader that closed a
// connection or went quiet is gone.
func (n *Node) probeLeader() {
	for n.wakeProbe.wait(n.ctx) {
		leader, term, requests := n.monitor.lastLeader()
		if leader.ID == "" || !n.isGone(leader) {
			continue
		}
		recorded := n.monitor.recordFailedProbe(term, requests)
		if recorded {
			n.refreshView()
			n.wakeElection.raise()
			continue
		}
		// A request overtook the probe. It was either one of the leader's last,
		// or proof of life. Probe again unless more of them keep coming.
		if !wait.Sleep(n.ctx, 2*time.Millisecond) {
			return
		}
		if _, _, now := n.monitor.lastLeader(); now <= requests+2 {
			n.wakeProbe.raise()
		}
	}
}

// isGone reports whether the leader's port refuses this node, or the leader says
// that it no longer leads. A timeout or a failed DNS lookup proves nothing.
func (n *Node) isGone(leader raft.Server) bool {
	p := n.pollMembers(n.ctx, pollTimeout, []raft.Server{n.asListed(leader)})[0]
	if p.err == nil {
		return p.Role != RoleLeader
	}
	_, unresolved := errors.AsType[*net.DNSError](p.err)
	return !unresolved && !errors.Is(p.err, context.DeadlineExceeded)
}

// triggerElections is the worker that, while the leader is lost, polls the others
// until this node should campaign or the term is over.
func (n *Node) triggerElections() {
	for n.wakeElection.wait(n.ctx) {
		term := n.raft.CurrentTerm()
		// The others notice within moments of this node, so the pause starts
		// short and grows more slowly than a wait.Backoff.
		for pause := time.Millisecond; n.mayCampaign(term); pause = min(pause*3/2, pollTimeout) {
			// The poll takes time, during which the leader may have come back.
			if n.isBestCandidate(term) && n.mayCampaign(term) {
				n.campaign()
				wait.Sleep(n.ctx, tickInterval) // This lets Raft leave the term.
				break
			}
			if !wait.Sleep(n.ctx, pause) {
				return
			}
		}
	}
}

// mayCampaign reports whether this node is a voter that has lost the leader of term.
func (n *Node) mayCampaign(term uint64) bool {
	return n.raft.State() == raft.Follower && n.raft.CurrentTerm() == term && n.monitor.leaderLost(term) &&
		membership.IsVoter(n.members(), n.id) && n.clusterID() != ""
}

// isBestCandidate reports whether a majority has lost the leader, and this node
// is the best candidate among the voters that answer.
func (n *Node) isBestCandidate(term uint64) bool {
	voters := membership.Voters(n.members())
	leader, _, _ := n.monitor.lastLeader()
	survivors := slices.DeleteFunc(slices.Clone(voters), func(m raft.Server) bool { return m.ID == leader.ID })
	var best *transport.Status
	lost := 0
	for _, p := range answered(n.pollMembers(n.ctx, pollTimeout, survivors)) {
		removedUs := len(p.Members) > 0 && !membership.IsVoter(p.Members, n.id)
		if p.Term > term || p.Role == RoleLeader || removedUs {
			return false
		}
		if p.LeaderLost {
			lost++
		}
		if best == nil || isBetterCandidate(p.Status, best) {
			best = p.Status
		}
	}
	return lost >= membership.Quorum(len(voters)) && best.ID == n.id
}

// isBetterCandidate prefers the more up-to-date log, as Raft's voters do, and
// then the lower id, so that all nodes pick the same candidate.
func isBetterCandidate(a, b *transport.Status) bool {
	return cmp.Or(cmp.Compare(a.LastTerm, b.LastTerm), cmp.Compare(a.LastIndex, b.LastIndex), cmp.Compare(b.ID, a.ID)) > 0
}

// campaign makes this node start an election at once. That skips the pre-vote,
// and voters take part even if they still hear a leader, so it deposes a healthy one.
func (n *Node) campaign() {
	n.transport.SendToSelf(&raft.TimeoutNowRequest{RPCHeader: n.transport.Header()})
}
