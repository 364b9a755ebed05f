package cluster

import (
	"context"

	"github.com/soe-router/soe/cluster/internal/membership"
)

// The read barrier is the check for read-only queries in section 8 of the Raft
// paper. A majority of the voters must accept a request of this term that was
// sent after the call began. None of them had voted in a later term by then, so
// no later leader existed when the call began. The state has every earlier term's
// commands (see leadingTerm), and this leader applies a command before it
// acknowledges it. No clocks of different nodes are compared.
//
// Raft's VerifyLeader is not enough. It counts non-voters, and it counts answers
// that were already on their way, as they are to a leader that was frozen.

// Verify returns nil if this node led at some moment during the call, so that its
// state has every change that was acknowledged before the call. It writes nothing.
func (n *Node) Verify(ctx context.Context) error {
	return n.waitForFollowers(ctx, n.leadingTerm(), func(recent progressMap) bool {
		voters, confirmed := membership.Voters(n.members()), 0
		for _, voter := range voters {
			if _, ok := recent[voter.ID]; ok || voter.ID == n.id {
				confirmed++
			}
		}
		return confirmed >= membership.Quorum(len(voters))
	})
}
