package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/hashicorp/raft"
)

// A member's role.
const (
	RoleLeader    = "leader"
	RoleFollower  = "follower"
	RoleCandidate = "candidate"
)

// What gossip says of a member. One that left said goodbye; one that failed did
// not, or has not been heard of since this node started.
const (
	GossipAlive  = "alive"
	GossipLeft   = "left"
	GossipFailed = "failed"
)

// A View is what one node knows of the cluster. It must not be changed.
type View struct {
	// ClusterID is empty until the node has founded or joined a cluster.
	ClusterID string
	Term      uint64
	// Leading is the term of this node's Begin while it leads in that term, else 0.
	Leading uint64
	// Leader is the name of Term's leader. It is empty if none is known or it is
	// thought dead, and is this node's own name only while Leading is set.
	Leader string
	// Ready says that the node is a voter and has caught up since it started.
	// It stays true when the quorum is lost.
	Ready bool
	// Members are sorted by name. A node that is in no cluster lists itself.
	Members []Member
}

// A Member is a node of the cluster.
type Member struct {
	Name, Role   string
	Voter, Alive bool
	Gossip       string
	// Address is for clients. It and Version are empty for a member that has
	// not been heard of since this node started.
	Address, PeerAddress, Version string
	Load                          int

	server raft.Server
}

type published struct {
	View
	leader  raft.Server
	changed chan struct{}
}

// View returns the current view, and a channel that is closed when anything in
// it but a member's Load has changed. It takes no lock.
func (n *Node) View() (View, <-chan struct{}) {
	p := n.view.Load()
	return p.View, p.changed
}

func (n *Node) untilView(ctx context.Context, done func(View) bool) error {
	return n.until(ctx, func() (bool, <-chan struct{}) {
		view, changed := n.View()
		return done(view), changed
	})
}

func (n *Node) members() []raft.Server { return n.raft.GetConfiguration().Configuration().Servers }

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

// leading asks Raft, and so is never behind as the view can be.
func (n *Node) leading() uint64 {
	if term := n.begun.Load(); n.raft.State() == raft.Leader && n.raft.CurrentTerm() == term && n.ctx.Err() == nil {
		return term
	}
	return 0
}

// refresh publishes a new view if there is something new to tell.
func (n *Node) refresh() {
	n.viewMu.Lock()
	defer n.viewMu.Unlock()
	old, now := n.view.Load(), n.observe()
	if old != nil && now.sameAs(old) {
		now.changed = old.changed
		n.view.Store(now)
		return
	}
	now.changed = make(chan struct{})
	n.view.Store(now)
	n.followers.stir()
	if old != nil {
		close(old.changed)
		if n.ctx.Err() == nil {
			n.announce(old.View, now.View)
		}
	}
	n.surveyNow.raise()
}

func (n *Node) observe() *published {
	p := &published{View: View{ClusterID: n.clusterID(), Term: n.raft.CurrentTerm()}}
	open := n.ctx.Err() == nil
	if p.Leading = n.leading(); p.Leading != 0 {
		p.Term, p.leader = p.Leading, n.server()
		n.caughtUp.Store(true)
	} else if leader, ok := n.contact.working(p.Term); ok && open {
		p.leader = n.listed(leader)
	}
	members := n.members()
	p.Ready = open && n.caughtUp.Load() && isVoter(members, n.id) && !n.removed.Load()

	if _, found := findMember(members, n.id); !found && !n.removed.Load() {
		self := n.server()
		self.Suffrage = raft.Nonvoter
		members = append(slices.Clone(members), self)
	}
	for _, server := range members {
		m := n.describeMember(server, p.leader.ID)
		// While a new disk catches up, it stands for the old one of that name.
		p.Members = append(slices.DeleteFunc(p.Members, func(other Member) bool { return other.Name == m.Name }), m)
	}
	slices.SortFunc(p.Members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	if p.Leader = nameOf(p.leader.ID); p.Leading != 0 {
		p.Leader = n.cfg.Name
	}
	return p
}

func (n *Node) describeMember(server raft.Server, leader raft.ServerID) Member {
	m := Member{Name: nameOf(server.ID), Role: RoleFollower, Voter: server.Suffrage == raft.Voter, PeerAddress: hostPort(server), server: server}
	var p profile
	if p, m.Gossip = n.gossip.of(server.ID); server.ID == n.id {
		m.Name, p, m.Gossip = n.cfg.Name, n.gossip.own(), GossipAlive
		if n.raft.State() != raft.Follower {
			m.Role = RoleCandidate
		}
	}
	if server.ID == leader {
		m.Role = RoleLeader
	}
	m.Alive = m.Gossip == GossipAlive || server.ID == leader
	m.Address, m.Version, m.Load = p.Address, p.Version, p.Load
	return m
}

func (p *published) sameAs(o *published) bool {
	return p.ClusterID == o.ClusterID && p.Term == o.Term && p.Leading == o.Leading && p.Leader == o.Leader && p.Ready == o.Ready &&
		slices.EqualFunc(p.Members, o.Members, func(a, b Member) bool {
			a.Load = b.Load
			return a == b
		})
}

func (n *Node) announce(old, now View) {
	switch {
	case now.Leader != "" && (now.Leader != old.Leader || now.Term != old.Term):
		n.log.Info("the cluster has a leader", "leader", now.Leader, "term", now.Term)
	case now.Leader == "" && old.Leader != "":
		n.log.Info("the cluster has no leader", "was", old.Leader)
	}
	for _, m := range now.Members {
		i := slices.IndexFunc(old.Members, func(o Member) bool { return o.server.ID == m.server.ID })
		if i >= 0 && old.Members[i].Gossip != m.Gossip {
			n.log.Info("a member's state changed", "member", m.Name, "state", m.Gossip)
		}
	}
}
