package cluster

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wait"
)

// The leadership files hold the three things that this package adds to Raft:
//
//	leadership_election.go  the election trigger, which starts an election early
//	leadership_barrier.go   the read barrier, Verify
//	leadership_transfer.go  the handover to another voter, Transfer
//
// They rest on two records of Raft's traffic, which the transport feeds:
//
//	leadership_monitor.go    what a follower knows of its leader
//	leadership_followers.go  what a leader knows of its followers
//
// None of them grants a vote, sets a term or commits an entry. Raft alone does
// that. The trigger and the transfer only choose who calls an election and when,
// which Raft's safety does not depend on, and the barrier only observes.

// leadingTerm returns the term in which this node leads, or 0. A node counts as
// leading only once it has applied a Begin command of its own term. Its state
// then has every command that any earlier leader committed.
//
// It asks Raft, so it is never behind as the view can be.
func (n *Node) leadingTerm() uint64 {
	if term := n.begunTerm.Load(); n.raft.State() == raft.Leader && n.raft.CurrentTerm() == term && n.ctx.Err() == nil {
		return term
	}
	return 0
}

// watchLeadership is the worker that refreshes the view when Raft's state or
// gossip changes, and commits a Begin whenever this node has won an election.
func (n *Node) watchLeadership() {
	for n.wakeLeadership.wait(n.ctx) {
		n.refreshView()
		for n.raft.State() == raft.Leader && n.leadingTerm() == 0 && n.ctx.Err() == nil {
			founding := n.state.Snapshot().Term() == 0
			outcome := n.propose(n.ctx, fsm.Command{Begin: &fsm.Begin{}})
			if outcome.Err != nil {
				wait.Sleep(n.ctx, time.Millisecond)
				continue
			}
			if founding {
				n.raiseLevel(outcome.Term) // before any client can come
			}
			// Take the entry's term, since Raft's may already be a successor's.
			n.begunTerm.Store(outcome.Term)
			n.refreshView()
		}
	}
}
