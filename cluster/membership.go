package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/cluster/internal/transport"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/excerpt"
)

// joinTimeout bounds one request to be admitted.
const joinTimeout = 5 * time.Second

// lockMembership lets the leader check and make one change of members at a time.
func (n *Node) lockMembership(ctx context.Context) (unlock func(), err error) {
	unlock, err = n.acquireMembership(ctx)
	if err != nil {
		return nil, err
	}
	if n.leadingTerm() == 0 {
		unlock()
		return nil, ErrNotLeader
	}
	return unlock, nil
}

// acquireMembership takes membershipLock, whether or not this node has begun to lead.
func (n *Node) acquireMembership(ctx context.Context) (unlock func(), err error) {
	select {
	case n.membershipLock <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return func() {
		n.refreshView()
		<-n.membershipLock
	}, nil
}

// changeMembers commits a change of members, and stops the node if the change
// does not reach its own disk. Raft adopts the new members even then, and would
// count its majorities among other voters than the rest of the cluster does. A
// restart mends that, because it reads the members from the log.
func (n *Node) changeMembers(ctx context.Context, change func() raft.IndexFuture) error {
	return n.write(ctx, func() error {
		future := change()
		err := future.Error()
		// An entry that has an index was tried, and these two errors come later.
		if err != nil && !errors.Is(err, raft.ErrLeadershipLost) && !errors.Is(err, raft.ErrRaftShutdown) && future.Index() != 0 {
			n.fail(fmt.Errorf("cannot write a change of members to %s; free some space, and start the node again: %w", n.cfg.DataDir, err))
		}
		return err
	})
}

func (n *Node) removeServer(ctx context.Context, id raft.ServerID) error {
	return n.changeMembers(ctx, func() raft.IndexFuture { return n.raft.RemoveServer(id, 0, 0) })
}

// admit is the leader's side of a join request. It adds the caller without a
// vote, or corrects its address, or gives it a vote once it has caught up.
//
// A node that has lost its folder comes back with its old name and a new id. The
// entries of its former ids are its predecessors, and it replaces them.
func (n *Node) admit(req transport.Request) error {
	if err := checkPeerAddress(req.Address); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(n.ctx, joinTimeout)
	defer cancel()
	unlock, err := n.lockMembership(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := n.checkLevel(req.Level); err != nil {
		return err
	}

	members, name := n.members(), membership.Name(req.From)
	listed, known := membership.Find(members, req.From)
	if !known && req.NonVoter {
		if err := checkRoomForNonVoter(members, name); err != nil {
			return err
		}
	}
	predecessors := slices.DeleteFunc(slices.Clone(members), func(m raft.Server) bool { return membership.Name(m.ID) != name || m.ID == req.From })
	if live := answered(n.pollMembers(ctx, reconcileTimeout, predecessors)); len(live) > 0 {
		return fmt.Errorf("the name %s belongs to the live member at %s; give this node another Config.Name", name, live[0].address)
	}
	if !known && len(predecessors) == 0 && len(members) >= MaxMembers {
		return fmt.Errorf("the cluster has %d members, which is the limit", len(members))
	}

	// A predecessor keeps its vote until the caller is ready to take it over.
	promote := known && req.Vote && listed.Suffrage != raft.Voter
	for _, old := range predecessors {
		if promote || old.Suffrage != raft.Voter {
			if err := n.removeServer(ctx, old.ID); err != nil {
				return err
			}
			n.log.Info("a member was replaced by a new disk of the same name", "member", name)
		}
	}

	wanted := membership.NewServer(req.From, req.Address)
	if known && listed.Address != wanted.Address {
		end := n.transport.BeginAddressChange(listed.Address)
		defer end()
	}
	switch {
	case promote:
		if err := n.changeMembers(ctx, func() raft.IndexFuture { return n.raft.AddVoter(wanted.ID, wanted.Address, 0, 0) }); err != nil {
			return err
		}
		n.log.Info("a member has joined", "member", name, "address", req.Address)
	case listed.Address != wanted.Address:
		// Given a voter, AddNonvoter changes its address and leaves it its vote.
		return n.changeMembers(ctx, func() raft.IndexFuture { return n.raft.AddNonvoter(wanted.ID, wanted.Address, 0, 0) })
	}
	return nil
}

// Remove takes a node out of the cluster. If that node is running it stays out,
// and it asks to join again when it is next started. Remove refuses, with an
// *fsm.Error, to remove the leader or a running non-voter, or to leave the cluster
// without a working majority.
func (n *Node) Remove(ctx context.Context, name string) error {
	unlock, err := n.lockMembership(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if name == n.cfg.Name {
		return refusal(fsm.CodeConflict, "node %s is the leader; run `soe node transfer` first", name)
	}
	// A name has two entries while a new folder replaces an old one.
	var leaving, remainingVoters []raft.Server
	for _, m := range n.members() {
		if membership.Name(m.ID) == name && m.ID != n.id {
			leaving = append(leaving, m)
		} else if m.Suffrage == raft.Voter {
			remainingVoters = append(remainingVoters, m)
		}
	}
	if len(leaving) == 0 {
		view, _ := n.View()
		return unknownNodeError(name, view)
	}
	if err := n.checkRemoval(ctx, name, leaving, remainingVoters); err != nil {
		return err
	}
	for _, m := range leaving {
		if err := n.removeServer(ctx, m.ID); err != nil {
			return err
		}
	}
	n.log.Info("a member was removed", "member", name)
	return nil
}

// checkRemoval refuses a removal that would break the quorum, or would not last.
func (n *Node) checkRemoval(ctx context.Context, name string, leaving, remainingVoters []raft.Server) error {
	if len(membership.Voters(leaving)) > 0 {
		return n.checkQuorumWithout(ctx, name, remainingVoters)
	}
	live := answered(n.pollMembers(ctx, inspectTimeout, leaving))
	if slices.ContainsFunc(live, func(p poll) bool { return p.Profile.NonVoter }) {
		return refusal(fsm.CodeConflict, "node %s is a running non-voter, and would join again; stop it, and it leaves by itself", name)
	}
	return nil
}

// checkQuorumWithout makes sure that a majority of the voters that would remain
// is working. It asks each of them, since gossip takes a second or two to notice
// a death.
func (n *Node) checkQuorumWithout(ctx context.Context, name string, voters []raft.Server) error {
	var failing []string
	for i, p := range n.pollMembers(ctx, transport.HandshakeTimeout, voters) {
		if p.err != nil || p.StoreError != "" {
			failing = append(failing, membership.Name(voters[i].ID))
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if working, quorum := len(voters)-len(failing), membership.Quorum(len(voters)); working < quorum {
		return refusal(fsm.CodeConflict, "removing %s would break the quorum: it would leave %d voters, of which %d must work and %d do; first bring back or remove %v",
			name, len(voters), quorum, working, failing)
	}
	return nil
}

func unknownNodeError(name string, view View) error {
	var names []string
	for _, m := range view.Members {
		names = append(names, m.Name)
	}
	return refusal(fsm.CodeNotFound, "there is no node %s; the members are %s", excerpt.Quote(name), strings.Join(names, ", "))
}
