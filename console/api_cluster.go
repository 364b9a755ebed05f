package console

import (
	"context"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/console/internal/stats"
)

// readStatus returns the cluster as this node sees it. The node asks the others
// directly, so it needs no leader.
func (c *Console) readStatus(ctx context.Context) (admin.Status, error) {
	return c.status.get(ctx, func() (admin.Status, error) {
		// The answer is shared, so one browser that hangs up must not cut it short and
		// make the nodes look dead to the others.
		return c.cfg.Status(context.WithoutCancel(ctx)), nil
	})
}

type clusterView struct {
	admin.Status
	Node    string               `json:"node" doc:"The node whose view this is."`
	Changes []stats.LeaderChange `json:"leader_changes" doc:"Those that this node has seen, newest first."`
}

func (c *Console) getCluster(r *request, _ none) (clusterView, error) {
	status, err := c.readStatus(r.ctx)
	return clusterView{status, c.cfg.Node, c.stats.LeaderChanges()}, err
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
