package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/internal/wait"
)

// A non-voter is a member that never asks for a vote. Since no quorum counts it, it can be
// added and removed at any time. So nobody needs to look after it: the leader drops one that
// is gone, and one that was only out of reach joins again.

// maxNonVoters keeps room among the members for seven voters, and one that replaces another.
const maxNonVoters = MaxMembers - 8

// checkNoVote refuses to start a voter's folder as a non-voter. The cluster would go
// on counting a vote that its operator takes for gone.
func (n *Node) checkNoVote() error {
	if n.cfg.NonVoter && membership.IsVoter(n.members(), n.id) {
		return configErrorf("NonVoter", "data folder %s belongs to a voter; to run this node with Config.NonVoter, first run `soe node remove %s` and empty the folder",
			n.cfg.DataDir, n.cfg.Name)
	}
	return nil
}

// checkRoomForNonVoter says why a non-voter of this name must not join the members.
func checkRoomForNonVoter(members []raft.Server, name string) error {
	voters := membership.Voters(members)
	hasName := func(m raft.Server) bool { return membership.Name(m.ID) == name }
	switch {
	case slices.ContainsFunc(voters, hasName):
		return fmt.Errorf("the name %s belongs to a voter; give this node another Config.Name, or run `soe node remove %[1]s`", name)
	case len(members)-len(voters) >= maxNonVoters && !slices.ContainsFunc(members, hasName):
		return fmt.Errorf("the cluster has %d nodes without a vote, which is the limit", maxNonVoters)
	}
	return nil
}

// dropAbsentNonVoters is the worker with which a leader removes the members without a vote
// that have stopped, or have long been out of reach. That includes a node that died while it
// caught up for its vote, which asks to join again when it is next started.
func (n *Node) dropAbsentNonVoters() {
	var lastSeen map[raft.ServerID]time.Time
	for wait.Sleep(n.ctx, n.cfg.tuning.healthInterval) {
		term, now := n.leadingTerm(), time.Now()
		if term == 0 {
			lastSeen = nil
			continue
		}
		answering, _ := n.followers.since(term, now.Add(-raftTimeout))
		seen := map[raft.ServerID]time.Time{}
		for _, m := range n.members() {
			if m.Suffrage == raft.Voter {
				continue
			}
			_, answers := answering[m.ID]
			last, known := lastSeen[m.ID]
			if answers || !known {
				last = now
			}
			seen[m.ID] = last
			_, state := n.gossip.Member(m.ID)
			if state == GossipLeft || now.Sub(last) > n.cfg.tuning.absenceLimit {
				n.dropIfSilent(m)
			}
		}
		lastSeen = seen
	}
}

// dropIfNonVoter is dropIfSilent for a member that gossip knows as a non-voter.
func (n *Node) dropIfNonVoter(m raft.Server) {
	if profile, _ := n.gossip.Member(m.ID); profile.NonVoter {
		n.dropIfSilent(m)
	}
}

// dropIfSilent removes a member that has no vote and does not answer. After a failure its
// caller tries again.
func (n *Node) dropIfSilent(m raft.Server) {
	ctx, cancel := context.WithTimeout(n.ctx, joinTimeout)
	defer cancel()
	// Gossip may still tell of an earlier run.
	if p := n.pollMembers(ctx, inspectTimeout, []raft.Server{m})[0]; p.err == nil {
		return
	}
	unlock, err := n.lockMembership(ctx)
	if err != nil {
		return
	}
	defer unlock()
	// It may have got a vote or a new address meanwhile.
	if listed, _ := membership.Find(n.members(), m.ID); listed != m || m.Suffrage == raft.Voter {
		return
	}
	if err := n.removeServer(ctx, m.ID); err == nil {
		n.log.Info("a member without a vote is gone, and was removed", "member", membership.Name(m.ID))
	}
}
