package console

import (
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/client/admin"
)

const (
	// window is the time over which current rates are taken. It is also the
	// longest gap in the leader's figures that is averaged over.
	window = 10 * time.Second
	// staleAfter is the age at which the leader's last figures stop being current.
	staleAfter = 4 * time.Second
	// maxPasts is how many apps have a history, each of at most 25 KiB.
	maxPasts   = 1000
	maxChanges = 200
)

// figures turns the leader's counters into rates and history. An app that is
// idle costs it no time, and one that was never online no memory.
type figures struct {
	mu      sync.Mutex
	first   time.Time // when the first notice came, by this node's clock
	heard   time.Time // and the last
	last    admin.Statistic
	apps    map[string]*appFigures
	pasts   int
	total   past
	ticks   []*tick // those of the last window
	current *tick   // of the last notice, unless that only set the baseline
	changes []leaderChange
}

type appFigures struct {
	stats admin.AppStats // as last reported in this term
	heard time.Time
	past  *past
	// blindUntil is the last time that the app had calls and no room for a past.
	blindUntil, called time.Time
}

// A tick is what happened between two notices.
type tick struct {
	at      time.Time
	seconds float64
	total   tally
	codes   map[string]uint64
	apps    map[string]tally
	edges   map[pair]tally
}

type pair struct{ from, to string }

type leaderChange struct {
	At     time.Time `json:"at"`
	Leader string    `json:"leader"`
	Term   uint64    `json:"term"`
}

func newFigures() *figures { return &figures{apps: make(map[string]*appFigures)} }

func (f *figures) observe(now time.Time, s *admin.Statistic) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s.Term != f.last.Term || !s.Time.Equal(f.last.Time) {
		f.beginTick(now, s)
	}
	for _, stats := range s.Apps {
		a := f.apps[stats.Name]
		if a == nil {
			a = new(appFigures)
			f.apps[stats.Name] = a
		}
		if f.current != nil {
			f.count(a, stats)
		}
		a.stats, a.heard = stats, now
	}
}

func (f *figures) beginTick(now time.Time, s *admin.Statistic) {
	before, elapsed := f.last.Total, s.Time.Sub(f.last.Time).Seconds()
	if f.first.IsZero() {
		f.first = now
	} else if s.Term != f.last.Term {
		// The counters start again. What the old leader counted after its last
		// notice is lost, and so is that part of a second.
		before, elapsed = admin.Stats{}, max(1, math.Floor(now.Sub(f.heard).Seconds()))
		for _, a := range f.apps {
			a.stats = admin.AppStats{}
		}
		f.changes = append(f.changes[max(0, len(f.changes)-maxChanges+1):], leaderChange{now.UTC(), s.Leader, s.Term})
	}
	f.ticks = slices.DeleteFunc(f.ticks, func(t *tick) bool { return now.Sub(t.at) >= window })
	f.current = nil
	if elapsed > 0 && elapsed <= window.Seconds() {
		f.current = &tick{
			at: now, seconds: elapsed, total: tallyOf(s.Total.Outcomes).since(tallyOf(before.Outcomes)),
			codes: map[string]uint64{}, apps: map[string]tally{}, edges: map[pair]tally{},
		}
		for code, n := range s.Total.Errors {
			if n > before.Errors[code] {
				f.current.codes[code] = n - before.Errors[code]
			}
		}
		f.ticks = append(f.ticks, f.current)
		f.total.add(now, elapsed, f.current.total)
	}
	f.last, f.heard = *s, now
	f.last.Apps = nil
}

func (f *figures) count(a *appFigures, stats admin.AppStats) {
	t := f.current
	delta := tallyOf(stats.Outcomes).since(tallyOf(a.stats.Outcomes))
	if delta.calls == 0 {
		return
	}
	t.apps[stats.Name], a.called = delta, t.at

	before := a.stats.Callers // both lists are in order of name
	for _, caller := range stats.Callers {
		for len(before) > 0 && before[0].App < caller.App {
			before = before[1:]
		}
		edge := tally{calls: caller.Calls, errors: caller.Errors}
		if len(before) > 0 && before[0].App == caller.App {
			edge = edge.since(tally{calls: before[0].Calls, errors: before[0].Errors})
		}
		if edge.calls > 0 {
			t.edges[pair{caller.App, stats.Name}] = edge
		}
	}

	if a.past == nil && f.pasts < maxPasts {
		a.past = new(past)
		f.pasts++
	}
	if a.past == nil {
		a.blindUntil = t.at
	} else {
		a.past.add(t.at, t.seconds, delta)
	}
}

// prune forgets the apps that the registry lacked at readAt, and frees the pasts
// of those that have had no call for an hour.
func (f *figures) prune(registry []admin.AppStatus, readAt time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.apps, func(name string, a *appFigures) bool {
		gone := !registered(registry, name) && a.heard.Before(readAt)
		if a.past != nil && (gone || readAt.Sub(a.called) > time.Hour) {
			a.past = nil
			f.pasts--
		}
		return gone
	})
}

// recent is the last window of ticks. They may be read only under the lock.
type recent struct {
	ticks   []*tick
	seconds float64
}

// look calls fn under the lock. Its argument is empty if the figures are stale.
func (f *figures) look(now time.Time, fn func(recent)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var r recent
	if now.Sub(f.heard) < staleAfter {
		r.ticks = f.ticks
	}
	for _, t := range r.ticks {
		r.seconds += t.seconds
	}
	fn(r)
}

// rates sums what pick finds in each tick. It is nil if there are no figures.
func (r recent) rates(pick func(*tick) tally) *rates {
	if r.seconds == 0 {
		return nil
	}
	var sum tally
	for _, t := range r.ticks {
		sum.add(pick(t))
	}
	return sum.sample(r.seconds).rates()
}

func (r recent) total() *rates          { return r.rates(func(t *tick) tally { return t.total }) }
func (r recent) app(name string) *rates { return r.rates(func(t *tick) tally { return t.apps[name] }) }
func (r recent) edge(p pair) *rates     { return r.rates(func(t *tick) tally { return t.edges[p] }) }
