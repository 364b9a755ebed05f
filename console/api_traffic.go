package console

import (
	"context"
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

func (c *Console) getHistory(r *request, q historyQuery) (stats.History, error) {
	// Current rates mean that there is a leader to ask.
	if q.App != "" && c.stats.TotalRates(time.Now()) != nil {
		c.forgetIfReplaced(r.ctx, q.App)
	}
	return c.stats.History(time.Now(), q.App, q.Range), nil
}

// forgetIfReplaced drops the history under a name if the leader has a newer app of that
// name. It gives up quickly and silently, since the history must show without a leader.
func (c *Console) forgetIfReplaced(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	session, err := c.waitForSession(ctx)
	if err != nil {
		return
	}
	if app, err := session.App(ctx, name); err == nil {
		c.stats.NoteAdded(name, app.Added)
	}
}
