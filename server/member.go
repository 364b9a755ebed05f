package server

import (
	"context"
	"errors"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/router"
)

// member adapts a cluster.Node to router.Cluster. The two packages do not import
// each other, so their types and errors are converted here.
type member struct {
	*cluster.Node
}

func (m member) View() (router.View, <-chan struct{}) {
	v, changed := m.Node.View()
	view := router.View{ClusterID: v.ClusterID, Leader: v.Leader, Term: v.Term, Leading: v.Leading, Loads: map[string]router.Load{}}
	for _, other := range v.Members {
		view.Members = append(view.Members, routerMember(other))
		o := other.Occupancy
		view.Loads[other.Name] = router.Load{Connections: other.Load, Endpoints: o.Endpoints, Capacity: o.Capacity, Busy: o.Busy}
	}
	return view, changed
}

func routerMember(m cluster.Member) router.Member {
	return router.Member{Name: m.Name, Role: m.Role, Voter: m.Voter, Alive: m.Alive, Address: m.Address}
}

func (m member) Status(ctx context.Context) (nodes []router.NodeStatus) {
	for _, s := range m.Inspect(ctx) {
		nodes = append(nodes, router.NodeStatus{
			Member: routerMember(s.Member), PeerAddress: s.PeerAddress, Version: s.Version, Gossip: s.Gossip,
			Connections: s.Load, Endpoints: s.Occupancy.Endpoints, Capacity: s.Occupancy.Capacity, Busy: s.Occupancy.Busy,
			Applied: s.Applied, Lag: s.Lag, Hash: s.Hash, HashIndex: s.HashIndex, StoreError: s.StoreError,
		})
	}
	return nodes
}

// consoleStatus returns the cluster as this node sees it, for console.Config.Status.
func (m member) consoleStatus(ctx context.Context) admin.Status {
	view, _ := m.Node.View()
	status := admin.Status{Cluster: view.ClusterID, Leader: view.Leader, Term: view.Term, Nodes: []admin.NodeStatus{}}
	for _, n := range m.Status(ctx) {
		status.Nodes = append(status.Nodes, admin.NodeStatus{
			Member: admin.Member(n.Member), PeerAddress: n.PeerAddress, Version: n.Version, Gossip: n.Gossip,
			Connections: n.Connections, Endpoints: n.Endpoints, Capacity: n.Capacity, Busy: n.Busy,
			Applied: n.Applied, Lag: n.Lag, Hash: n.Hash, HashIndex: n.HashIndex, StoreError: n.StoreError,
		})
	}
	return status
}

func (m member) Apply(ctx context.Context, cmd fsm.Command) (fsm.Result, error) {
	result, err := m.Node.Apply(ctx, cmd)
	return result, routerError(err)
}

func (m member) ApplyBatch(ctx context.Context, cmds []fsm.Command) ([]fsm.Result, error) {
	results, err := m.Node.ApplyBatch(ctx, cmds)
	return results, routerError(err)
}

func (m member) Transfer(ctx context.Context, to string) error {
	return routerError(m.Node.Transfer(ctx, to))
}

func (m member) Remove(ctx context.Context, name string) error {
	return routerError(m.Node.Remove(ctx, name))
}

// routerError turns the error that the router acts on into its own, and leaves others alone.
func routerError(err error) error {
	if errors.Is(err, cluster.ErrNotLeader) {
		return router.ErrNotLeader
	}
	return err
}
