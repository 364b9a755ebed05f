package console

import "github.com/soe-router/soe/client/admin"

type health struct {
	Verdict string   `json:"verdict" enum:"healthy,degraded,down" doc:"It is degraded while there is an alert, and down without a leader."`
	Leader  string   `json:"leader" doc:"Empty if this node knows of none."`
	Term    uint64   `json:"term"`
	Nodes   int      `json:"nodes"`
	Alive   int      `json:"alive"`
	Spare   int      `json:"spare" doc:"How many more voters may fail. It is negative if the quorum is lost."`
	Seeds   []string `json:"seeds" doc:"Where clients find the nodes."`
	Alerts  []alert  `json:"alerts"`
}

func (c *Console) getHealth(r *request, _ none) (health, error) {
	status, err := c.readStatus(r.ctx)
	if err != nil {
		return health{}, err
	}
	h := health{
		Verdict: "healthy", Leader: status.Leader, Term: status.Term, Nodes: len(status.Nodes), Spare: admin.Spare(status),
		Seeds: []string{}, Alerts: []alert{},
	}
	for _, n := range status.Nodes {
		if n.Alive {
			h.Alive++
		}
		if n.Address != "" && r.TLS != nil {
			h.Seeds = append(h.Seeds, "tls://"+n.Address)
		} else if n.Address != "" {
			h.Seeds = append(h.Seeds, n.Address)
		}
	}
	for _, check := range healthChecks {
		h.Alerts = append(h.Alerts, check(c, status)...)
	}
	if status.Leader == "" {
		h.Verdict = "down"
	} else if len(h.Alerts) > 0 {
		h.Verdict = "degraded"
	}
	return h, nil
}
