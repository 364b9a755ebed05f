package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/client/admin"
)

const (
	// A follower is behind from this many entries, and calls are failing from this share.
	maxLag        = 1000
	maxErrorShare = 0.05
)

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

type alert struct {
	Text string `json:"text"`
	Page string `json:"page" doc:"The page of the console that tells more, such as /cluster."`
}

// A check looks for one kind of trouble. Every open page runs them every few
// seconds, and there may be no leader to ask.
type check func(c *Console, r *request, status admin.Status) []alert

var checks = []check{checkLeader, checkNodes, checkCalls, checkQueues, checkAlerts}

func (c *Console) getHealth(r *request, _ none) (health, error) {
	status, err := c.localStatus(r.ctx)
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
	for _, check := range checks {
		h.Alerts = append(h.Alerts, check(c, r, status)...)
	}
	if status.Leader == "" {
		h.Verdict = "down"
	} else if len(h.Alerts) > 0 {
		h.Verdict = "degraded"
	}
	return h, nil
}

func checkLeader(c *Console, _ *request, status admin.Status) []alert {
	if status.Leader == "" {
		return []alert{{c.cfg.Node + " knows of no leader. Logins and changes wait until a majority of the nodes elects one.", "/cluster"}}
	}
	var heard time.Time
	c.figures.look(time.Now(), func(recent) { heard = c.figures.heard })
	if time.Since(cmp.Or(heard, c.started)) > window {
		return []alert{{c.cfg.Node + " gets no figures from the leader. Check that all nodes have the same admin key.", "/cluster"}}
	}
	return nil
}

func checkNodes(_ *Console, _ *request, status admin.Status) (alerts []alert) {
	hashes := map[uint64]admin.NodeStatus{}
	for _, n := range status.Nodes {
		var trouble string
		switch other, compared := hashes[n.HashIndex]; {
		case !n.Alive && n.Gossip == "left":
			trouble = "has been stopped"
		case !n.Alive:
			trouble = "is down"
		case n.StoreError != "":
			trouble = "cannot write to its disk: " + n.StoreError
		case n.Lag >= maxLag:
			trouble = fmt.Sprintf("is %d entries behind", n.Lag)
		case compared && n.Hash != "" && n.Hash != other.Hash:
			trouble = fmt.Sprintf("and %s have different states at entry %d", other.Name, n.HashIndex)
		}
		if n.Hash != "" {
			hashes[n.HashIndex] = n
		}
		if trouble != "" {
			alerts = append(alerts, alert{n.Name + " " + trouble + ".", "/cluster"})
		}
	}
	return alerts
}

func checkCalls(c *Console, _ *request, _ admin.Status) (alerts []alert) {
	c.figures.look(time.Now(), func(r recent) {
		// A stray failure in a quiet cluster is no alarm.
		if total := r.total().orZero(); total.Errors >= 1 && total.Errors >= maxErrorShare*total.Calls {
			alerts = []alert{{fmt.Sprintf("%.0f%% of calls are failing.", 100*total.Errors/total.Calls), "/apps?sort=errors"}}
		}
	})
	return alerts
}

func checkQueues(c *Console, _ *request, _ admin.Status) []alert {
	var stuck []string
	c.figures.look(time.Now(), func(r recent) {
		for name, a := range c.figures.apps {
			if r.seconds > 0 && a.stats.Queued > 0 && a.stats.Online == 0 {
				stuck = append(stuck, name)
			}
		}
	})
	if len(stuck) == 0 {
		return nil
	}
	if slices.Sort(stuck); len(stuck) > 3 {
		stuck = append(stuck[:3], fmt.Sprintf("and %d more", len(stuck)-3))
	}
	return []alert{{"Calls are waiting for apps that are offline: " + strings.Join(stuck, ", ") + ".", "/apps?sort=queued"}}
}
