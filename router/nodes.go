package router

import (
	"context"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// memberChangeTimeout bounds a handover or the removal of a node.
const memberChangeTimeout = 10 * time.Second

func (r *request) getStatus() (any, error) {
	view, _ := r.router.cluster.View()
	status := adminapi.Status{Cluster: view.ClusterID, Leader: view.Leader, Term: view.Term, Nodes: []adminapi.NodeStatus{}}
	for _, n := range r.router.cluster.Status(r.ctx) {
		status.Nodes = append(status.Nodes, adminapi.NodeStatus{
			Member: wire.Member(n.Member), PeerAddress: n.PeerAddress, Version: n.Version, Gossip: n.Gossip,
			Connections: n.Connections, Applied: n.Applied, Lag: n.Lag, Hash: n.Hash, HashIndex: n.HashIndex, StoreError: n.StoreError,
		})
	}
	return status, nil
}

func (r *request) getAudit() (any, error) {
	if err := r.verify(); err != nil {
		return nil, err
	}
	entries := []adminapi.AuditEntry{}
	for _, entry := range r.router.cluster.State().Snapshot().Audit() {
		entries = append(entries, adminapi.AuditEntry(entry))
	}
	return adminapi.Audit{Entries: entries}, nil
}

func (r *request) removeNode(q adminapi.Name) (any, error) {
	ctx, cancel := context.WithTimeout(r.ctx, memberChangeTimeout)
	defer cancel()
	if err := r.router.cluster.Remove(ctx, q.Name); err != nil {
		return nil, clusterError(err)
	}
	// The node is gone whether or not the record says so.
	_, _ = r.change(fsm.Command{Note: &fsm.Note{Action: "node.remove", Target: q.Name}})
	return nil, nil
}

// transfer is recorded first, since this node can commit nothing after it.
func (r *request) transfer(q adminapi.Name) (any, error) {
	r.conn.handingOver.Store(true)
	if _, err := r.change(fsm.Command{Note: &fsm.Note{Action: "node.transfer-requested", Target: q.Name}}); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.router.ctx, memberChangeTimeout)
	defer cancel()
	return nil, clusterError(r.router.cluster.Transfer(ctx, q.Name))
}

// handedOver does for the connection what the end of its term left undone.
func (c *conn) handedOver() {
	if c.handingOver.Store(false); c.term.ctx.Err() != nil {
		c.goAway(wire.CodeMoved, "leadership was handed over")
	}
}
