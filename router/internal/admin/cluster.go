package admin

import "github.com/soe-router/soe/internal/adminapi"

func (r *request) getStatus() (any, error) { return r.Leader.Status(), nil }

func (r *request) removeNode(q adminapi.Name) (any, error) {
	if err := r.Leader.RemoveNode(q.Name); err != nil {
		return nil, err
	}
	_ = r.audit("node.remove", q.Name, "") // the node is gone whether or not the record says so
	return nil, nil
}

// transfer writes its audit entry first, since this node can commit nothing after it.
func (r *request) transfer(q adminapi.Name) (any, error) {
	if err := r.audit("node.transfer-requested", q.Name, ""); err != nil {
		return nil, err
	}
	return nil, r.Leader.Transfer(q.Name)
}
