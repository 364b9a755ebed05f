package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/transport"
)

// inspectTimeout is how long Inspect waits for a member.
const inspectTimeout = 500 * time.Millisecond

// A MemberStatus is a member as it describes itself when asked.
type MemberStatus struct {
	Member
	// Reachable says whether it answered. If it did not, Alive is false whatever
	// gossip still says, and the fields after Error are zero.
	Reachable bool
	// Error is why it did not answer.
	Error string

	// Term is its current Raft term.
	Term uint64
	// Applied is the index of the last command in its state, and Lag how far
	// that is behind the furthest member's.
	Applied, Lag uint64
	// Hash is a digest of its state at HashIndex. Members with the same
	// HashIndex have the same Hash.
	Hash      string
	HashIndex uint64
	// StoreError is why its disk takes no writes, or "".
	StoreError string
}

// Inspect asks every member for its status. It needs no leader, and waits for
// no member longer than half a second.
func (n *Node) Inspect(ctx context.Context) []MemberStatus {
	view, _ := n.View()
	polls := pollAll(ctx, inspectTimeout, view.Members, func(ctx context.Context, m Member) poll {
		return n.pollNode(ctx, m.server.ID, n.addresses.Of(m.server))
	})
	var furthest uint64
	for _, p := range answered(polls) {
		furthest = max(furthest, p.Applied)
	}
	statuses := make([]MemberStatus, len(polls))
	for i, p := range polls {
		m := view.Members[i]
		if p.err != nil {
			m.Alive = false
			statuses[i] = MemberStatus{Member: m, Error: p.failure()}
			if errors.Is(p.err, transport.ErrWrongKey) {
				// This text is for remote admins, to whom a Config field means nothing.
				statuses[i].Error = "it has a different cluster key, or is not a node's peer port"
			}
			continue
		}
		m.Role = p.Role
		m.setProfile(p.Profile)
		statuses[i] = MemberStatus{
			Member: m, Reachable: true, Term: p.Term, Applied: p.Applied, Lag: furthest - p.Applied,
			Hash: p.Hash, HashIndex: p.Applied, StoreError: p.StoreError,
		}
	}
	return statuses
}

// status returns what this node tells a peer about itself.
func (n *Node) status() *transport.Status {
	s := &transport.Status{
		ID: n.id, Cluster: n.clusterID(), Members: n.members(), Moved: n.addresses.Moved(),
		Keys: n.keys.Protocols(), RunID: n.runID, GossipAddress: n.gossip.Address(), Profile: n.gossip.Profile(),
		Role: n.role(), Term: n.raft.CurrentTerm(), Leading: n.leadingTerm() != 0,
		StoreError: n.store.WriteError(), Level: n.cfg.tuning.maxLevel(),
	}
	// The log stops growing once the leader is lost. So read the log second, and
	// a status that reports the loss has the log's final length.
	s.LeaderLost = s.Role != RoleLeader && n.monitor.leaderLost(s.Term)
	s.LastIndex = n.raft.LastIndex()
	var last raft.Log
	if err := n.logCache.GetLog(s.LastIndex, &last); err == nil {
		s.LastTerm = last.Term
	} else if snapshots, _ := n.store.Snapshots.List(); len(snapshots) > 0 {
		s.LastTerm = snapshots[0].Term
	}
	s.Applied, s.Hash = n.state.Hash()
	return s
}

// A poll is the result of asking an address for its status.
type poll struct {
	*transport.Status // nil if err is set
	address           string
	err               error
}

// failure returns err in words for an operator.
func (p poll) failure() string {
	if errors.Is(p.err, context.DeadlineExceeded) {
		return "it did not answer in time"
	}
	return p.err.Error()
}

// answered returns the polls that have a status, in a new slice.
func answered(polls []poll) []poll {
	return slices.DeleteFunc(slices.Clone(polls), func(p poll) bool { return p.err != nil })
}

// pollNode asks the member with this id for its status. With an empty id it asks
// whichever node is at the address.
func (n *Node) pollNode(ctx context.Context, id raft.ServerID, address string) poll {
	if id == n.id {
		return poll{Status: n.status(), address: address}
	}
	conn, reply, err := n.port.Dial(ctx, address, transport.Request{Kind: transport.KindStatus, To: id})
	if err != nil {
		return poll{address: address, err: err}
	}
	conn.Close()
	if reply.Status == nil {
		return poll{address: address, err: errors.New("it sent no status")}
	}
	return poll{Status: reply.Status, address: address}
}

// pollMembers is pollAll for entries of Raft's list of members.
func (n *Node) pollMembers(ctx context.Context, timeout time.Duration, members []raft.Server) []poll {
	return pollAll(ctx, timeout, members, func(ctx context.Context, member raft.Server) poll {
		return n.pollNode(ctx, member.ID, n.addresses.Of(member))
	})
}

// pollAll asks all targets at once, and returns the results in the same order.
func pollAll[T any](ctx context.Context, timeout time.Duration, targets []T, ask func(context.Context, T) poll) []poll {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	polls := make([]poll, len(targets))
	var wg sync.WaitGroup
	for i, target := range targets {
		wg.Go(func() { polls[i] = ask(ctx, target) })
	}
	wg.Wait()
	return polls
}
