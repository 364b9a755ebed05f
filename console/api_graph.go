package console

import (
	"time"

	"github.com/soe-router/soe/console/internal/stats"
)

type graphQuery struct {
	App    string `query:"app" doc:"Only calls to and from this app."`
	Search string `query:"search" doc:"Only calls to and from the apps that have this text in their names."`
	Limit  int    `query:"limit" doc:"How many edges to give: 50 by default, and at most 1000."`
	brevity
}

type graph struct {
	Edges []stats.Edge `json:"edges" doc:"The busiest first, of those with a call under this leader."`
	Total int          `json:"total" doc:"How many edges there are, whatever the limit."`
	Apps  []appSummary `json:"apps" doc:"Those that the edges name."`
}

func (c *Console) getGraph(r *request, q graphQuery) (graph, error) {
	apps, err := c.summarizeAll(r)
	if err != nil {
		return graph{}, err
	}
	// unlisted holds the registered apps that are not yet in the answer. The
	// statistics may still name an app that has been removed, and its edges are dropped.
	unlisted := make(map[string]*appSummary, len(apps))
	for i := range apps {
		unlisted[apps[i].Name] = &apps[i]
	}
	edges := c.stats.Edges(time.Now(), func(from, to string) bool {
		return unlisted[from] != nil && unlisted[to] != nil && (q.App == "" || q.App == from || q.App == to) &&
			(containsFold(from, q.Search) || containsFold(to, q.Search))
	})
	out := graph{Total: len(edges), Apps: []appSummary{}}
	out.Edges, err = pageOf(edges, paging{Limit: q.Limit})
	if err != nil {
		return graph{}, err
	}
	for _, e := range out.Edges {
		for _, name := range []string{e.From, e.To} {
			if app := unlisted[name]; app != nil {
				out.Apps = append(out.Apps, *app)
				delete(unlisted, name)
			}
		}
	}
	out.Apps, err = q.complete(r, out.Apps)
	return out, err
}
