package console

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

type graphQuery struct {
	App   string `query:"app" doc:"Only calls to and from this app."`
	Limit int    `query:"limit" doc:"How many edges to give: 50 by default, and at most 1000."`
}

type graph struct {
	Edges []edge       `json:"edges" doc:"The busiest first, of those with a call under this leader."`
	Total int          `json:"total" doc:"How many edges there are, whatever the limit."`
	Apps  []appSummary `json:"apps" doc:"Those that the edges name."`
}

type edge struct {
	From   string `json:"from"`
	To     string `json:"to"`
	Calls  uint64 `json:"calls"`
	Errors uint64 `json:"errors"`
	Recent *rates `json:"recent" doc:"Over the last 10 s, without latency. Null if the figures are stale."`
}

func (c *Console) getGraph(r *request, q graphQuery) (graph, error) {
	apps, err := c.summaries(r)
	if err != nil {
		return graph{}, err
	}
	unlisted := make(map[string]*appSummary, len(apps))
	for i := range apps {
		unlisted[apps[i].Name] = &apps[i]
	}
	edges := c.figures.edges(time.Now(), func(p pair) bool {
		return unlisted[p.from] != nil && unlisted[p.to] != nil && (q.App == "" || q.App == p.from || q.App == p.to)
	})
	out := graph{Total: len(edges), Apps: []appSummary{}}
	out.Edges, err = page(edges, paging{Limit: q.Limit})
	for _, e := range out.Edges {
		for _, name := range []string{e.From, e.To} {
			if app := unlisted[name]; app != nil {
				out.Apps = append(out.Apps, *app)
				delete(unlisted, name)
			}
		}
	}
	return out, err
}

func (f *figures) edges(now time.Time, keep func(pair) bool) (edges []edge) {
	f.look(now, func(r recent) {
		for name, a := range f.apps {
			for _, caller := range a.stats.Callers {
				if p := (pair{caller.App, name}); caller.Calls > 0 && keep(p) {
					edges = append(edges, edge{p.from, p.to, caller.Calls, caller.Errors, r.edge(p)})
				}
			}
		}
	})
	slices.SortFunc(edges, func(a, b edge) int {
		return cmp.Or(cmp.Compare(b.Recent.orZero().Calls, a.Recent.orZero().Calls), cmp.Compare(b.Calls, a.Calls),
			strings.Compare(a.From, b.From), strings.Compare(a.To, b.To))
	})
	return edges
}

// orZero is for sorting, where what is not known comes last.
func (r *rates) orZero() rates {
	if r == nil {
		return rates{}
	}
	return *r
}
