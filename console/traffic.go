package console

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const busiestApps = 6

type traffic struct {
	Current *currentTraffic `json:"current" doc:"Null unless the leader's figures came in the last 4 s."`
}

type currentTraffic struct {
	rates
	Sessions int         `json:"sessions"`
	Queued   int         `json:"queued"`
	InFlight int         `json:"in_flight"`
	Busiest  []appRates  `json:"busiest" doc:"The apps that are called most."`
	ByCode   []errorRate `json:"errors_by_code"`
}

type appRates struct {
	Name string `json:"name"`
	rates
}

type errorRate struct {
	Code   string  `json:"code"`
	Errors float32 `json:"errors_per_second"`
}

func (c *Console) getTraffic(*request, none) (traffic, error) {
	return traffic{c.figures.traffic(time.Now())}, nil
}

func (f *figures) traffic(now time.Time) (out *currentTraffic) {
	f.look(now, func(r recent) {
		total := r.total()
		if total == nil {
			return
		}
		out = &currentTraffic{*total, f.last.Sessions, f.last.Total.Queued, f.last.Total.InFlight, []appRates{}, []errorRate{}}
		calls, codes := map[string]uint64{}, map[string]uint64{}
		for _, t := range r.ticks {
			for name, delta := range t.apps {
				calls[name] += delta.calls
			}
			for code, n := range t.codes {
				codes[code] += n
			}
		}
		for _, name := range largestFirst(calls)[:min(len(calls), busiestApps)] {
			out.Busiest = append(out.Busiest, appRates{name, *r.app(name)})
		}
		for _, code := range largestFirst(codes) {
			out.ByCode = append(out.ByCode, errorRate{code, float32(float64(codes[code]) / r.seconds)})
		}
	})
	return out
}

func largestFirst(counts map[string]uint64) (names []string) {
	for name := range counts {
		names = append(names, name)
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), strings.Compare(a, b)) })
	return names
}

type historyQuery struct {
	App   string `query:"app" doc:"Calls to this app only."`
	Range string `query:"range" enum:"5m,15m,1h" doc:"The default is the shortest that holds all that this node has seen."`
}

type history struct {
	Range   string         `json:"range" enum:"5m,15m,1h"`
	Start   time.Time      `json:"start" doc:"When the first point begins."`
	Step    int64          `json:"step_seconds"`
	Points  []*rates       `json:"points" doc:"Oldest first. A point is null if this node had no figures for that time."`
	Changes []leaderChange `json:"leader_changes"`
}

func (c *Console) getHistory(_ *request, q historyQuery) (history, error) {
	return c.figures.history(time.Now(), q), nil
}

func (f *figures) history(now time.Time, q historyQuery) history {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(spans[:], func(sp span) bool {
		return sp.name == q.Range || q.Range == "" && (f.first.IsZero() || now.Unix()-f.first.Unix() < sp.length)
	})
	if i < 0 {
		i = len(spans) - 1
	}
	sp := spans[i]
	count := sp.length / sp.step
	// The step that has only just begun is left out, or it would flicker as missing.
	first := now.Add(-time.Second*3/2).Unix()/sp.step - count + 1
	out := history{sp.name, time.Unix(first*sp.step, 0).UTC(), sp.step, make([]*rates, count), []leaderChange{}}

	var blindUntil time.Time
	own := map[uint32]sample{}
	if a := f.apps[q.App]; a != nil {
		if blindUntil = a.blindUntil; a.past != nil {
			for _, s := range a.past[i].samples() {
				own[s.step] = s
			}
		}
	}
	for _, s := range f.total[i].samples() {
		at := int64(s.step) - first
		if at < 0 || at >= count || int64(s.step)*sp.step <= blindUntil.Unix() {
			continue
		}
		// An app has samples only for its calls. The cluster's say for how long there were figures.
		if seconds := s.seconds; q.App != "" {
			s = own[s.step]
			s.seconds = seconds
		}
		out.Points[at] = s.rates()
	}
	for _, change := range f.changes {
		if change.At.After(out.Start) {
			out.Changes = append(out.Changes, change)
		}
	}
	return out
}
