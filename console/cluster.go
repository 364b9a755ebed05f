package console

import (
	"context"
	"slices"

	"github.com/soe-router/soe/client/admin"
)

// localStatus asks the other nodes directly, so it needs no leader.
func (c *Console) localStatus(ctx context.Context) (admin.Status, error) {
	return c.status.get(ctx, func() (admin.Status, error) {
		// A browser that leaves must not make the nodes look silent to those who share the answer.
		return c.cfg.Status(context.WithoutCancel(ctx)), nil
	})
}

type clusterView struct {
	admin.Status
	Node    string         `json:"node" doc:"The node whose view this is."`
	Changes []leaderChange `json:"leader_changes" doc:"Those that this node has seen, newest first."`
}

func (c *Console) getCluster(r *request, _ none) (clusterView, error) {
	status, err := c.localStatus(r.ctx)
	return clusterView{status, c.cfg.Node, c.figures.leaderChanges()}, err
}

func (f *figures) leaderChanges() []leaderChange {
	f.mu.Lock()
	defer f.mu.Unlock()
	changes := append([]leaderChange{}, f.changes...)
	slices.Reverse(changes)
	return changes
}

type handover struct {
	To string `json:"to,omitempty" doc:"A node's name. The default is the fittest voter."`
}

type newLeader struct {
	Leader string `json:"leader"`
}

func (c *Console) transfer(r *request, in handover) (newLeader, error) {
	leader, err := r.admin.Transfer(r.ctx, in.To)
	return newLeader{leader}, err
}
