package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wait"
)

// A transfer pauses new writes, lets those under way finish, waits until a voter
// has the whole log, and sends that voter a TimeoutNow request. It ends when the
// successor has begun its term.
//
// It is safe because the voter then runs an ordinary Raft election. The pause only
// makes sure that it can win, and that no write is left in doubt. If the transfer
// fails at any point, the pause ends and nothing else needs undoing.
//
// Raft's LeadershipTransfer is not used. If that is interrupted, the node can
// refuse all writes when it next leads (hashicorp/raft#696).

// transferTimeout bounds how long a transfer pauses writes.
const transferTimeout = 2 * raftTimeout

// Transfer hands leadership to the named voter, or for "" to the live voter that
// is first to have the whole log. Writes wait meanwhile. It returns once another
// node leads and takes clients, so this node may then stop. Naming the leader
// itself does nothing.
func (n *Node) Transfer(ctx context.Context, to string) error {
	term := n.leadingTerm()
	if term == 0 {
		return ErrNotLeader
	}
	if to == n.cfg.Name {
		return nil
	}
	candidates, err := n.transferCandidates(term, to)
	if err != nil {
		return err
	}
	n.writes.pause()
	defer n.writes.resume()
	limited, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()

	target, err := n.handOver(limited, term, candidates)
	if view, _ := n.View(); err == nil && (view.Leading != 0 || to != "" && view.Leader != to) {
		return refusal(fsm.CodeConflict, "%s won the election instead of %s; try again", view.Leader, target.Name)
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return refusal(fsm.CodeConflict, "%s did not take over in time; see `soe status`", cmp.Or(to, "another node"))
	}
	return err
}

// handOver tells the first candidate that has the whole log to campaign, and
// waits until a later term has begun. Writes must be paused.
func (n *Node) handOver(ctx context.Context, term uint64, candidates []Member) (target Member, err error) {
	if err := n.waitUntil(ctx, n.writes.idle); err != nil {
		return Member{}, err
	}
	var chosen int
	err = n.waitForFollowers(ctx, term, func(recent progressMap) bool {
		chosen = slices.IndexFunc(candidates, func(m Member) bool { return recent[m.server.ID].matchIndex >= n.raft.LastIndex() })
		return chosen >= 0
	})
	if err != nil {
		return Member{}, err
	}
	server := candidates[chosen].server
	// The call takes no context, but has a timeout. Its answer does not matter,
	// since the view shows the outcome.
	go func() {
		req := &raft.TimeoutNowRequest{RPCHeader: n.transport.Header()}
		_ = n.transport.TimeoutNow(server.ID, server.Address, req, new(raft.TimeoutNowResponse))
	}()
	return candidates[chosen], n.waitForSuccessor(ctx, term)
}

// waitForSuccessor waits until the leader of a later term says that it has begun.
// The view names it sooner, at its first entry. If this node stopped then, it
// would take with it the acknowledgement that commits that entry, and the term
// would have to wait for a slower follower.
func (n *Node) waitForSuccessor(ctx context.Context, term uint64) error {
	backoff := wait.Backoff{Min: time.Millisecond, Max: tickInterval}
	for {
		if err := n.waitForView(ctx, func(v View) bool { return v.Term > term && v.Leader != "" }); err != nil {
			return err
		}
		if view := n.view.Load(); view.Leader != "" {
			p := n.pollNode(ctx, view.leader.ID, n.addresses.Of(view.leader))
			if p.err == nil && p.Leading {
				return nil
			}
		}
		if !wait.Sleep(ctx, backoff.Next()) {
			return ctx.Err()
		}
	}
}

// transferCandidates lists the voters that have answered lately and could take
// over, the least loaded first. A name other than "" allows only that one.
func (n *Node) transferCandidates(term uint64, name string) ([]Member, error) {
	n.refreshView()
	view, _ := n.View()
	named := slices.IndexFunc(view.Members, func(m Member) bool { return m.Name == name })
	switch {
	case name != "" && named < 0:
		return nil, unknownNodeError(name, view)
	case name != "" && view.Members[named].Role == RoleNonVoter:
		return nil, refusal(fsm.CodeConflict, "node %s is a non-voter, so it cannot lead", name)
	case name != "" && !view.Members[named].Voter:
		return nil, refusal(fsm.CodeConflict, "node %s has no vote yet, so it cannot lead", name)
	}

	// Wait a little, since a new leader may not have heard from a healthy follower yet.
	// A node that is asked for by name may just have restarted, and counts as having left
	// until it has joined the gossip again.
	timeout := pollTimeout
	if name != "" {
		timeout = 2 * raftTimeout
	}
	ctx, cancel := context.WithTimeout(n.ctx, timeout)
	defer cancel()
	var candidates []Member
	_ = n.waitUntil(ctx, func() (bool, <-chan struct{}) {
		recent, changed := n.followers.since(term, time.Now().Add(-raftTimeout))
		view, _ = n.View()
		for _, m := range view.Members {
			if _, ok := recent[m.server.ID]; ok && m.Voter && m.Gossip != GossipLeft && (name == "" || m.Name == name) {
				candidates = append(candidates, m)
			}
		}
		return len(candidates) > 0 || len(membership.Voters(n.members())) == 1, changed
	})
	switch {
	case len(candidates) == 0 && name != "":
		return nil, refusal(fsm.CodeConflict, "node %s does not answer, so it cannot lead", name)
	case len(candidates) == 0:
		return nil, ErrAlone
	}
	slices.SortStableFunc(candidates, func(a, b Member) int { return cmp.Compare(a.Load, b.Load) })
	return candidates, nil
}
