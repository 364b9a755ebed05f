package stats

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// busiestApps is how many apps a CurrentTraffic lists.
const busiestApps = 6

// A window is the intervals that current rates are taken from.
type window struct {
	intervals []*interval
	seconds   float64 // their sum; 0 if there are no current rates
}

// window is empty if the last notice is stale. The caller holds r.mu for as long
// as it uses the result.
func (r *Recorder) window(now time.Time) window {
	if now.Sub(r.lastNotice) >= staleAfter {
		return window{}
	}
	w := window{intervals: r.recent}
	for _, in := range w.intervals {
		w.seconds += in.seconds
	}
	return w
}

// rates sums what pick finds in each interval. It returns nil for an empty window.
func (w window) rates(pick func(*interval) counts) *Rates {
	if w.seconds == 0 {
		return nil
	}
	var sum counts
	for _, in := range w.intervals {
		sum.add(pick(in))
	}
	return sum.sample(w.seconds).rates()
}

func (w window) total() *Rates {
	return w.rates(func(in *interval) counts { return in.total })
}

func (w window) app(name string) *Rates {
	return w.rates(func(in *interval) counts { return in.apps[name] })
}

func (w window) edge(pair appPair) *Rates {
	return w.rates(func(in *interval) counts { return in.edges[pair] })
}

// TotalRates returns the current rates of all calls, or nil if the last notice is stale.
func (r *Recorder) TotalRates(now time.Time) *Rates {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.window(now).total()
}

// RatesOf returns the current rates of the calls to an app, or nil if the last
// notice is stale.
func (r *Recorder) RatesOf(now time.Time, app string) *Rates {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.window(now).app(app)
}

// Failures returns how many calls a second fail now, apart from the errors that are routine, and
// the app that has most of them. That is empty if most are calls to apps that do not exist.
func (r *Recorder) Failures(now time.Time) (perSecond float64, worstApp string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.window(now)
	var total, ofApps uint64
	byApp := map[string]uint64{}
	for _, in := range w.intervals {
		total += in.total.failures
		for name, c := range in.apps {
			if c.failures > 0 {
				byApp[name] += c.failures
				ofApps += c.failures
			}
		}
	}
	if total == 0 {
		return 0, ""
	}
	if 2*ofApps > total {
		worstApp = largestFirst(byApp)[0]
	}
	return float64(total) / w.seconds, worstApp
}

// OfflineWithQueue returns the sorted names of the apps that have calls waiting
// and no session online. It returns none if the last notice is stale.
func (r *Recorder) OfflineWithQueue(now time.Time) (names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.window(now).seconds == 0 {
		return nil
	}
	for name, app := range r.apps {
		if app.counters.Queued > 0 && app.counters.Online == 0 {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// CurrentTraffic describes the calls and streams of the whole cluster over the last Window.
type CurrentTraffic struct {
	Rates
	Sessions         int         `json:"sessions"`
	Endpoints        int         `json:"endpoints" doc:"Endpoints that are online."`
	OfflineEndpoints int         `json:"offline_endpoints" doc:"The other endpoints that have logged in."`
	Queued           int         `json:"queued"`
	InFlight         int         `json:"in_flight"`
	Streams          int         `json:"streams" doc:"Open streams."`
	StreamBytes      float32     `json:"stream_bytes_per_second" doc:"In both directions together."`
	Busiest          []AppRates  `json:"busiest" doc:"The apps that are called most."`
	ByCode           []ErrorRate `json:"errors_by_code"`
}

// AppRates are the rates of the calls to one app.
type AppRates struct {
	Name string `json:"name"`
	Rates
}

// An ErrorRate is the rate of the calls that fail with one code.
type ErrorRate struct {
	Code   string  `json:"code"`
	Errors float32 `json:"errors_per_second"`
}

// Traffic returns the current traffic, or nil if the last notice is stale.
func (r *Recorder) Traffic(now time.Time) *CurrentTraffic {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.window(now)
	total := w.total()
	if total == nil {
		return nil
	}
	callsByApp, errorsByCode := map[string]uint64{}, map[string]uint64{}
	var streamBytes uint64
	for _, in := range w.intervals {
		streamBytes += in.streamBytes
		for name, c := range in.apps {
			callsByApp[name] += c.calls
		}
		for code, n := range in.errors {
			errorsByCode[code] += n
		}
	}
	traffic := &CurrentTraffic{
		Rates: *total, Sessions: r.last.Sessions, Queued: r.last.Total.Queued, InFlight: r.last.Total.InFlight,
		Streams: r.last.Total.Streams, StreamBytes: float32(float64(streamBytes) / w.seconds),
		Endpoints: r.last.Total.Endpoints, OfflineEndpoints: r.last.Total.OfflineEndpoints,
		Busiest: []AppRates{}, ByCode: []ErrorRate{},
	}
	for _, name := range largestFirst(callsByApp)[:min(len(callsByApp), busiestApps)] {
		traffic.Busiest = append(traffic.Busiest, AppRates{name, *w.app(name)})
	}
	for _, code := range largestFirst(errorsByCode) {
		traffic.ByCode = append(traffic.ByCode, ErrorRate{code, float32(float64(errorsByCode[code]) / w.seconds)})
	}
	return traffic
}

// largestFirst returns the keys by falling value, and those of equal value by name.
func largestFirst(values map[string]uint64) []string {
	return slices.SortedFunc(maps.Keys(values), func(a, b string) int {
		return cmp.Or(cmp.Compare(values[b], values[a]), strings.Compare(a, b))
	})
}

// An Edge of the call graph counts the calls from one app to another in this term.
type Edge struct {
	From   string `json:"from"`
	To     string `json:"to"`
	Calls  uint64 `json:"calls"`
	Errors uint64 `json:"errors"`
	Recent *Rates `json:"recent" doc:"Over the last 10 s, without latency. Null if the figures are stale."`
}

// Edges returns the edges that keep accepts, the busiest first. keep runs under
// the Recorder's lock.
func (r *Recorder) Edges(now time.Time, keep func(from, to string) bool) (edges []Edge) {
	r.mu.Lock()
	w := r.window(now)
	for name, app := range r.apps {
		for _, caller := range app.counters.Callers {
			if caller.Calls > 0 && keep(caller.App, name) {
				edges = append(edges, Edge{caller.App, name, caller.Calls, caller.Errors, w.edge(appPair{caller.App, name})})
			}
		}
	}
	r.mu.Unlock()
	slices.SortFunc(edges, func(a, b Edge) int {
		return cmp.Or(cmp.Compare(b.Recent.OrZero().Calls, a.Recent.OrZero().Calls), cmp.Compare(b.Calls, a.Calls),
			strings.Compare(a.From, b.From), strings.Compare(a.To, b.To))
	})
	return edges
}
