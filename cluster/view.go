package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/gossip"
	"github.com/soe-router/soe/cluster/internal/membership"
)

// The values of Member.Role.
const (
	RoleLeader    = "leader"
	RoleFollower  = "follower"
	RoleCandidate = "candidate"
	// RoleNonVoter is that of a node with Config.NonVoter.
	RoleNonVoter = "non-voter"
)

// The values of Member.Gossip. A member that has left announced that it was
// stopping. One that has failed went silent, or has not been heard of since this
// node started.
const (
	GossipAlive  = gossip.Alive
	GossipLeft   = gossip.Left
	GossipFailed = gossip.Failed
)

// A View is what one node knows of the cluster. It is shared, so do not change it.
type View struct {
	// ClusterID is empty until the node has founded or joined a cluster.
	ClusterID string
	// Term is the node's current Raft term.
	Term uint64
	// Leading is Term while this node leads and has applied the fsm.Begin of that
	// term. Otherwise it is 0.
	Leading uint64
	// Leader is the name of Term's leader. It is empty if none is known or it is
	// thought dead, and is this node's own name only while Leading is set.
	Leader string
	// Ready says that the node has caught up since it started, and has its vote unless it is
	// a non-voter. It stays true when the quorum is lost, which [Node.Health] reports.
	Ready bool
	// Members are sorted by name. A node that is in no cluster lists itself.
	Members []Member
}

// A Member is a node of the cluster.
type Member struct {
	// Name is its Config.Name, and Role one of the Role constants.
	Name, Role string
	// Voter is false while a new member catches up, and always for RoleNonVoter.
	Voter bool
	// Alive is true if gossip says so, or if it is the leader.
	Alive bool
	// Gossip is one of the Gossip constants.
	Gossip string
	// Address is for clients, and PeerAddress for other nodes. Address and Version
	// are empty for a member that has not been heard of since this node started.
	Address, PeerAddress, Version string
	// Load is what its Config.Load last returned.
	Load int
	// Occupancy is what its Config.Occupancy last returned.
	Occupancy Occupancy

	server raft.Server
}

// An Occupancy is how many endpoints a node holds, and how much room it has.
type Occupancy struct {
	Endpoints int
	// Capacity is how many connections the node can hold. It is 0 while it is not ready.
	Capacity int
	// Busy says that it is behind with its work.
	Busy bool
}

// setProfile copies what the member says of itself.
func (m *Member) setProfile(p gossip.Profile) {
	m.Address, m.Version, m.Load = p.Address, p.Version, p.Load
	m.Occupancy = Occupancy{Endpoints: p.Endpoints, Capacity: p.Capacity, Busy: p.Busy}
	if p.NonVoter {
		m.Role = RoleNonVoter
	}
}

// A publishedView is an immutable View with what its readers need beside it.
type publishedView struct {
	View
	leader raft.Server
	// changed is closed when a view that differs replaces this one.
	changed chan struct{}
}

// View returns the current view, and a channel that is closed when anything in
// it but a member's Load and number of endpoints has changed. It takes no lock.
func (n *Node) View() (View, <-chan struct{}) {
	p := n.view.Load()
	return p.View, p.changed
}

func (n *Node) waitForView(ctx context.Context, done func(View) bool) error {
	return n.waitUntil(ctx, func() (bool, <-chan struct{}) {
		view, changed := n.View()
		return done(view), changed
	})
}

// role returns Raft's state as a Role constant.
func (n *Node) role() string {
	switch n.raft.State() {
	case raft.Leader:
		return RoleLeader
	case raft.Candidate:
		return RoleCandidate
	default:
		return RoleFollower
	}
}

// refreshView publishes the current view, and wakes those who wait if it differs
// from the last. It runs after each event that may change the view, and at each tick.
func (n *Node) refreshView() {
	n.viewMu.Lock()
	defer n.viewMu.Unlock()
	old, current := n.view.Load(), n.buildView()
	if old != nil && equalButForLoad(old.View, current.View) {
		current.changed = old.changed
		n.view.Store(current)
		return
	}
	current.changed = make(chan struct{})
	n.view.Store(current)
	n.followers.wakeWaiters()
	if old != nil {
		close(old.changed)
		if n.ctx.Err() == nil {
			n.logChanges(old.View, current.View)
		}
	}
	n.wakeReconciler.raise()
}

// buildView gathers a view from Raft, the leader monitor and gossip.
func (n *Node) buildView() *publishedView {
	p := &publishedView{View: View{ClusterID: n.clusterID(), Term: n.raft.CurrentTerm()}}
	open := n.ctx.Err() == nil
	p.Leading = n.leadingTerm()
	if p.Leading != 0 {
		p.Term, p.leader, p.Leader = p.Leading, n.self(), n.cfg.Name
		n.caughtUp.Store(true)
	} else if leader, working := n.monitor.workingLeader(p.Term); working && open {
		p.leader, p.Leader = n.asListed(leader), membership.Name(leader.ID)
	}
	members := n.members()
	_, listed := membership.Find(members, n.id)
	inPlace := membership.IsVoter(members, n.id) || listed && n.cfg.NonVoter
	p.Ready = open && n.caughtUp.Load() && inPlace && !n.removed.Load()

	if !listed && !n.removed.Load() {
		self := n.self()
		self.Suffrage = raft.Nonvoter
		members = append(slices.Clone(members), self)
	}
	for _, server := range members {
		m := n.describeMember(server, p.leader.ID)
		// While a node with a new folder catches up, its name has two entries.
		// The view shows the later one.
		p.Members = slices.DeleteFunc(p.Members, func(other Member) bool { return other.Name == m.Name })
		p.Members = append(p.Members, m)
	}
	slices.SortFunc(p.Members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return p
}

func (n *Node) describeMember(server raft.Server, leader raft.ServerID) Member {
	m := Member{
		Name: membership.Name(server.ID), Role: RoleFollower, Voter: server.Suffrage == raft.Voter,
		PeerAddress: membership.HostPort(server), server: server,
	}
	profile, state := n.gossip.Member(server.ID)
	if server.ID == n.id {
		// A node on its own may have been renamed since its id was made.
		m.Name, profile, state = n.cfg.Name, n.gossip.Profile(), GossipAlive
		// A winner counts as a candidate until it has applied its Begin.
		if n.raft.State() != raft.Follower {
			m.Role = RoleCandidate
		}
	}
	if server.ID == leader {
		m.Role = RoleLeader
	}
	m.Gossip, m.Alive = state, state == GossipAlive || server.ID == leader
	m.setProfile(profile)
	return m
}

func equalButForLoad(a, b View) bool {
	return a.ClusterID == b.ClusterID && a.Term == b.Term && a.Leading == b.Leading && a.Leader == b.Leader && a.Ready == b.Ready &&
		slices.EqualFunc(a.Members, b.Members, func(x, y Member) bool {
			x.Load, x.Occupancy.Endpoints = y.Load, y.Occupancy.Endpoints
			return x == y
		})
}

// logChanges tells the operator of a change of leader, or of a member's liveness.
func (n *Node) logChanges(old, current View) {
	switch {
	case current.Leader != "" && (current.Leader != old.Leader || current.Term != old.Term):
		n.log.Info("the cluster has a leader", "leader", current.Leader, "term", current.Term)
	case current.Leader == "" && old.Leader != "":
		n.log.Info("the cluster has no leader", "was", old.Leader)
	}
	for _, m := range current.Members {
		i := slices.IndexFunc(old.Members, func(o Member) bool { return o.server.ID == m.server.ID })
		if i >= 0 && old.Members[i].Gossip != m.Gossip {
			n.log.Info("a member's state changed", "member", m.Name, "state", m.Gossip)
		}
	}
}
