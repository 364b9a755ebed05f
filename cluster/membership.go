package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/fsm"
)

// joinTimeout bounds one request to be admitted.
const joinTimeout = 5 * time.Second

// lockMembers lets one change of membership be checked and made at a time.
func (n *Node) lockMembers(ctx context.Context) (unlock func(), err error) {
	select {
	case n.membersLock <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	unlock = func() { n.refresh(); <-n.membersLock }
	if n.leading() == 0 {
		unlock()
		return nil, ErrNotLeader
	}
	return unlock, nil
}

// changeMembers stops the node if the change does not reach its own disk. Raft
// adopts the new members even then, and would count its quorums among others
// than the rest of the cluster does. A restart reads the members from the log.
func (n *Node) changeMembers(ctx context.Context, change func() raft.IndexFuture) error {
	return n.write(ctx, func() error {
		future := change()
		err := future.Error()
		if err != nil && !errors.Is(err, raft.ErrLeadershipLost) && !errors.Is(err, raft.ErrRaftShutdown) && future.Index() != 0 {
			n.fail(fmt.Errorf("cannot write a change of members to %s; free some space, and start the node again: %w", n.cfg.DataDir, err))
		}
		return err
	})
}

// admit adds a node without a vote, corrects its address, or gives it its vote
// in place of the older disks of the same name.
func (n *Node) admit(req request) error {
	if err := checkAddress(req.Address); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(n.ctx, joinTimeout)
	defer cancel()
	unlock, err := n.lockMembers(ctx)
	if err != nil {
		return err
	}
	defer unlock()

	members, name, wish := n.members(), nameOf(req.From), newServer(req.From, req.Address)
	listed, known := findMember(members, req.From)
	namesakes := slices.DeleteFunc(slices.Clone(members), func(m raft.Server) bool { return nameOf(m.ID) != name || m.ID == req.From })
	for _, a := range n.askMembers(ctx, surveyTimeout, namesakes) {
		if a.err == nil {
			return fmt.Errorf("the name %s belongs to the live member at %s; give this node another --name", name, a.address)
		}
	}
	if !known && len(namesakes) == 0 && len(members) >= MaxMembers {
		return fmt.Errorf("the cluster has %d members, which is the limit", len(members))
	}

	promote := known && req.Vote && listed.Suffrage != raft.Voter
	for _, old := range namesakes {
		if promote || old.Suffrage != raft.Voter {
			if err := n.changeMembers(ctx, func() raft.IndexFuture { return n.raft.RemoveServer(old.ID, 0, 0) }); err != nil {
				return err
			}
			n.log.Info("a member was replaced by a new disk of the same name", "member", name)
		}
	}
	if known && listed.Address != wish.Address {
		n.transport.retiring.Store(&listed.Address)
		defer n.transport.retiring.Store(nil)
	}
	switch {
	case promote:
		if err = n.changeMembers(ctx, func() raft.IndexFuture { return n.raft.AddVoter(wish.ID, wish.Address, 0, 0) }); err == nil {
			n.log.Info("a member has joined", "member", name, "address", req.Address)
		}
	case listed.Address != wish.Address:
		// A voter keeps its vote and gets the new address.
		err = n.changeMembers(ctx, func() raft.IndexFuture { return n.raft.AddNonvoter(wish.ID, wish.Address, 0, 0) })
	}
	return err
}

// Remove takes a node out of the cluster. If it is running it stays out, and it
// asks to join again when it is next started. A refusal is an *fsm.Error.
func (n *Node) Remove(ctx context.Context, name string) error {
	unlock, err := n.lockMembers(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if name == n.cfg.Name {
		return refusal(fsm.CodeConflict, "node %s is the leader; run `soe node transfer` first", name)
	}
	var leaving, staying []raft.Server
	for _, m := range n.members() {
		if nameOf(m.ID) == name && m.ID != n.id {
			leaving = append(leaving, m)
		} else if m.Suffrage == raft.Voter {
			staying = append(staying, m)
		}
	}
	if len(leaving) == 0 {
		view, _ := n.View()
		return unknownNode(name, view)
	}

	// Gossip takes a second or two to notice a death, so ask each voter itself.
	var unfit []string
	for i, a := range n.askMembers(ctx, greetTimeout, staying) {
		if a.err != nil || a.StoreError != "" {
			unfit = append(unfit, nameOf(staying[i].ID))
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if fit := len(staying) - len(unfit); fit < quorum(len(staying)) {
		return refusal(fsm.CodeConflict, "removing %s would break the quorum: it would leave %d voters, of which %d must work and %d do; first bring back or remove %v",
			name, len(staying), quorum(len(staying)), fit, unfit)
	}
	for _, m := range leaving {
		if err := n.changeMembers(ctx, func() raft.IndexFuture { return n.raft.RemoveServer(m.ID, 0, 0) }); err != nil {
			return err
		}
	}
	n.log.Info("a member was removed", "member", name)
	return nil
}
