package console

import (
	"time"

	"github.com/soe-router/soe/console/internal/stats"
)

type traffic struct {
	Current *stats.CurrentTraffic `json:"current" doc:"Null unless the leader's figures came in the last 4 s."`
}

func (c *Console) getTraffic(*request, none) (traffic, error) {
	return traffic{c.stats.Traffic(time.Now())}, nil
}

type historyQuery struct {
	App   string `query:"app" doc:"Calls to this app only."`
	Range string `query:"range" enum:"5m,15m,1h" doc:"The default is the shortest that holds all that this node has seen."`
}

func (c *Console) getHistory(_ *request, q historyQuery) (stats.History, error) {
	return c.stats.History(time.Now(), q.App, q.Range), nil
}
