package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// A status is what a node tells a peer about itself.
type status struct {
	ID      raft.ServerID `json:"id"`
	Cluster string        `json:"cluster,omitempty"`
	Members []raft.Server `json:"members,omitempty"`
	Keys    []string      `json:"keys"`
	Boot    string        `json:"boot"`
	Gossip  string        `json:"gossip,omitempty"`
	Profile profile       `json:"profile"`

	Role    string `json:"role"`
	Term    uint64 `json:"term"`
	Leading bool   `json:"leading,omitempty"`
	// Orphaned is set when the node has given its leader up.
	Orphaned  bool   `json:"orphaned,omitempty"`
	LastTerm  uint64 `json:"last_term"`
	LastIndex uint64 `json:"last_index"`

	Applied    uint64 `json:"applied"`
	Hash       string `json:"hash"`
	StoreError string `json:"store_error,omitempty"`
}

func (n *Node) status() *status {
	s := &status{
		ID: n.id, Cluster: n.clusterID(), Members: n.members(),
		Keys: n.keys.protocols(), Boot: n.boot, Gossip: n.gossip.address(), Profile: n.gossip.own(),
		Role: n.role(), Term: n.raft.CurrentTerm(), Leading: n.leading() != 0,
		StoreError: n.store.problem(),
	}
	// The log stands still once the node is orphaned, so ask in this order.
	s.Orphaned = s.Role != RoleLeader && n.contact.orphaned(s.Term)
	s.LastIndex = n.raft.LastIndex()
	var last raft.Log
	if n.logs.GetLog(s.LastIndex, &last) == nil {
		s.LastTerm = last.Term
	} else if list, _ := n.store.snapshots.List(); len(list) > 0 {
		s.LastTerm = list[0].Term
	}
	s.Applied, s.Hash = n.machine.state.Hash()
	return s
}

// An answer is a node's status, or why there is none.
type answer struct {
	*status
	address string
	err     error
}

// ask gets the status of the member with this id, or without one of whoever is
// at the address.
func (n *Node) ask(ctx context.Context, id raft.ServerID, address string) answer {
	if id == n.id {
		return answer{status: n.status(), address: address}
	}
	conn, rep, err := n.dial(ctx, address, request{Kind: kindStatus, To: id})
	if err == nil {
		if conn.Close(); rep.Status == nil {
			err = errors.New("it sent no status")
		}
	}
	return answer{rep.Status, address, err}
}

// askMembers asks all at once, and returns the answers in the same order.
func (n *Node) askMembers(ctx context.Context, timeout time.Duration, members []raft.Server) []answer {
	return askAll(ctx, timeout, members, func(ctx context.Context, member raft.Server) answer {
		return n.ask(ctx, member.ID, n.addresses.of(member))
	})
}

func askAll[T any](ctx context.Context, timeout time.Duration, targets []T, ask func(context.Context, T) answer) []answer {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answers := make([]answer, len(targets))
	var asking sync.WaitGroup
	for i, target := range targets {
		asking.Go(func() { answers[i] = ask(ctx, target) })
	}
	asking.Wait()
	return answers
}

// A MemberStatus is a member as it describes itself when asked.
type MemberStatus struct {
	Member
	// Reachable says whether it answered. If not, it is not Alive whatever
	// gossip still says, Error says why, and the fields after Error are zero.
	Reachable bool
	Error     string

	Term uint64
	// Applied is the index of the last command in its state, and Lag how far
	// that is behind the furthest member's.
	Applied, Lag uint64
	// Members with the same HashIndex have the same Hash.
	Hash      string
	HashIndex uint64
	// StoreError is why its last write to disk failed.
	StoreError string
}

// Inspect asks every member for its status. It needs no leader, and waits for
// no member longer than half a second.
func (n *Node) Inspect(ctx context.Context) []MemberStatus {
	view, _ := n.View()
	answers := askAll(ctx, 500*time.Millisecond, view.Members, func(ctx context.Context, m Member) answer {
		return n.ask(ctx, m.server.ID, n.addresses.of(m.server))
	})
	var furthest uint64
	for _, a := range answers {
		if a.err == nil {
			furthest = max(furthest, a.Applied)
		}
	}
	statuses := make([]MemberStatus, len(answers))
	for i, a := range answers {
		m := view.Members[i]
		if a.err != nil {
			m.Alive = false
			statuses[i] = MemberStatus{Member: m, Error: describe(a.err)}
			continue
		}
		m.Role, m.Address, m.Version, m.Load = a.Role, a.Profile.Address, a.Profile.Version, a.Profile.Load
		statuses[i] = MemberStatus{
			Member: m, Reachable: true, Term: a.Term, Applied: a.Applied, Lag: furthest - a.Applied,
			Hash: a.Hash, HashIndex: a.Applied, StoreError: a.StoreError,
		}
	}
	return statuses
}

func describe(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "it did not answer in time"
	}
	return err.Error()
}

func findMember(members []raft.Server, id raft.ServerID) (raft.Server, bool) {
	if i := slices.IndexFunc(members, func(m raft.Server) bool { return m.ID == id }); i >= 0 {
		return members[i], true
	}
	return raft.Server{}, false
}

func isVoter(members []raft.Server, id raft.ServerID) bool {
	member, found := findMember(members, id)
	return found && member.Suffrage == raft.Voter
}

func voters(members []raft.Server) []raft.Server {
	return slices.DeleteFunc(slices.Clone(members), func(m raft.Server) bool { return m.Suffrage != raft.Voter })
}

func quorum(voters int) int { return voters/2 + 1 }
