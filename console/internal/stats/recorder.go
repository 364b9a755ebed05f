// Package stats turns the leader's counters into rates and history.
//
// Once a second the leader sends a notice with counters that run from the start
// of its term. A [Recorder] subtracts each notice from the next, which gives an
// interval. The intervals of the last ten seconds give the current rates, and all
// of them are added to time series of up to an hour.
//
// The package has no clock: every method is told the time. Its exported structs
// are part of the console's JSON API, where a doc tag describes a field.
package stats

import (
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/soe-router/soe/client/admin"
)

// Window is the time over which current rates are taken. It is also the longest
// gap between two notices that is averaged over. A longer gap counts as missing.
const Window = 10 * time.Second

const (
	// staleAfter is the age at which the last notice stops giving current rates.
	staleAfter = 4 * time.Second
	// maxTimelines is how many apps have a history. Each takes at most 25 KiB.
	maxTimelines     = 1000
	maxLeaderChanges = 200
)

// A Recorder holds what one node has heard from the leaders. An idle app costs it
// no time, and an app that was never online costs no memory. It is safe for
// concurrent use.
type Recorder struct {
	mu sync.Mutex // guards all fields

	firstNotice, lastNotice time.Time       // when they came, by this node's clock
	last                    admin.Statistic // the last notice, without its apps
	recent                  []*interval     // those of the last Window, oldest first
	// current is the interval that the last notice ended. It is nil if that
	// notice had no predecessor to be compared with.
	current *interval

	total         timeline // of all calls
	apps          map[string]*appRecord
	timelines     int // how many apps have one
	leaderChanges []LeaderChange
}

// An appRecord is what the Recorder knows of the calls to one app.
type appRecord struct {
	added                time.Time      // tells the app from others that have had its name
	counters             admin.AppStats // as last reported in this term
	lastNotice, lastCall time.Time
	timeline             *timeline // nil if the app has had no recent call, or there is no room
	// lastUnrecorded is the last time that the app had calls and there was no room
	// for its timeline. Its history up to then is shown as missing, and not as zero.
	lastUnrecorded time.Time
}

// An interval is what happened between two notices.
type interval struct {
	end         time.Time
	seconds     float64
	total       counts
	streamBytes uint64            // what all streams carried
	errors      map[string]uint64 // by code
	apps        map[string]counts // by the app that was called
	edges       map[appPair]counts
}

// An appPair is a caller and the app that it calls.
type appPair struct{ from, to string }

// A LeaderChange records when this node first heard from a new leader.
type LeaderChange struct {
	At     time.Time `json:"at"`
	Leader string    `json:"leader"`
	Term   uint64    `json:"term"`
}

// NewRecorder returns a Recorder that has had no notice.
func NewRecorder() *Recorder { return &Recorder{apps: make(map[string]*appRecord)} }

// Observe takes a notice from the leader. A notice whose apps do not fit one frame
// comes in several parts, which have the same term and time.
func (r *Recorder) Observe(now time.Time, notice *admin.Statistic) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if notice.Term != r.last.Term || !notice.Time.Equal(r.last.Time) {
		r.addInterval(now, notice)
	}
	for _, counters := range notice.Apps {
		app := r.apps[counters.Name]
		if app == nil || !app.added.Equal(counters.Added) {
			r.forget(counters.Name)
			app = &appRecord{added: counters.Added}
			r.apps[counters.Name] = app
		}
		if r.current != nil {
			r.addAppCalls(app, counters)
		}
		app.counters, app.lastNotice = counters, now
	}
}

// addInterval handles the first part of a notice, by recording how the totals
// have changed since the last one.
func (r *Recorder) addInterval(now time.Time, notice *admin.Statistic) {
	before, elapsed := r.last.Total, notice.Time.Sub(r.last.Time).Seconds()
	if r.firstNotice.IsZero() {
		r.firstNotice = now
	} else if notice.Term != r.last.Term {
		// A new leader counts from zero, by a clock of its own. What the old leader
		// counted after its last notice is lost, so that part of a second is left out.
		before, elapsed = admin.Stats{}, max(1, math.Floor(now.Sub(r.lastNotice).Seconds()))
		for _, app := range r.apps {
			app.counters = admin.AppStats{}
		}
		r.leaderChanges = append(r.leaderChanges, LeaderChange{now.UTC(), notice.Leader, notice.Term})
		r.leaderChanges = r.leaderChanges[max(0, len(r.leaderChanges)-maxLeaderChanges):]
	}
	r.recent = slices.DeleteFunc(r.recent, func(old *interval) bool { return now.Sub(old.end) >= Window })
	r.current = nil
	if elapsed > 0 && elapsed <= Window.Seconds() {
		r.current = &interval{
			end: now, seconds: elapsed, total: countsOf(notice.Total.Outcomes).since(countsOf(before.Outcomes)),
			errors: map[string]uint64{}, apps: map[string]counts{}, edges: map[appPair]counts{},
		}
		if notice.Total.StreamBytesOut > before.StreamBytesOut {
			r.current.streamBytes = notice.Total.StreamBytesOut - before.StreamBytesOut
		}
		for code, n := range notice.Total.Errors {
			if n > before.Errors[code] {
				r.current.errors[code] = n - before.Errors[code]
			}
		}
		r.recent = append(r.recent, r.current)
		r.total.add(now, elapsed, r.current.total)
	}
	r.last, r.lastNotice = *notice, now
	r.last.Apps = nil
}

// addAppCalls adds the calls that an app has had since its last counters to the
// current interval, and to its timeline.
func (r *Recorder) addAppCalls(app *appRecord, counters admin.AppStats) {
	current := r.current
	delta := countsOf(counters.Outcomes).since(countsOf(app.counters.Outcomes))
	if delta.calls == 0 {
		return
	}
	current.apps[counters.Name], app.lastCall = delta, current.end

	// Both lists of callers are sorted by name, so one pass matches them up.
	before := app.counters.Callers
	for _, caller := range counters.Callers {
		for len(before) > 0 && before[0].App < caller.App {
			before = before[1:]
		}
		edge := counts{calls: caller.Calls, errors: caller.Errors}
		if len(before) > 0 && before[0].App == caller.App {
			edge = edge.since(counts{calls: before[0].Calls, errors: before[0].Errors})
		}
		if edge.calls > 0 {
			current.edges[appPair{caller.App, counters.Name}] = edge
		}
	}

	if app.timeline == nil && r.timelines < maxTimelines {
		app.timeline = new(timeline)
		r.timelines++
	}
	if app.timeline == nil {
		app.lastUnrecorded = current.end
	} else {
		app.timeline.add(current.end, current.seconds, delta)
	}
}

// NoteAdded takes the time at which an app was added, and forgets the calls of an earlier
// app with that name. A notice has that time too, but leaves out an app that is idle.
func (r *Recorder) NoteAdded(name string, added time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if app := r.apps[name]; app != nil && added.After(app.added) {
		r.forget(name)
	}
}

// forget drops the calls to and from apps that have been removed or replaced. They stay
// in the totals. The caller holds r.mu.
func (r *Recorder) forget(names ...string) {
	gone := map[string]bool{}
	for _, name := range names {
		old := r.apps[name]
		if old == nil {
			continue
		}
		if old.timeline != nil {
			r.timelines--
		}
		delete(r.apps, name)
		gone[name] = true
	}
	if len(gone) == 0 {
		return
	}
	for _, app := range r.apps {
		app.counters.Callers = slices.DeleteFunc(app.counters.Callers, func(c admin.CallerStats) bool { return gone[c.App] })
	}
	for _, in := range r.recent {
		maps.DeleteFunc(in.apps, func(name string, _ counts) bool { return gone[name] })
		maps.DeleteFunc(in.edges, func(pair appPair, _ counts) bool { return gone[pair.from] || gone[pair.to] })
	}
}

// Prune forgets the apps that have been removed, and frees the timelines of those
// that have had no call for an hour. The registry is sorted by name, and was read
// at readAt. An app that was in a later notice may be newer than it, and is kept.
func (r *Recorder) Prune(registry []admin.AppStatus, readAt time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var removed []string
	for name, app := range r.apps {
		_, registered := slices.BinarySearchFunc(registry, name, func(a admin.AppStatus, name string) int { return strings.Compare(a.Name, name) })
		switch {
		case !registered && app.lastNotice.Before(readAt):
			removed = append(removed, name)
		case app.timeline != nil && readAt.Sub(app.lastCall) > time.Hour:
			app.timeline = nil
			r.timelines--
		}
	}
	r.forget(removed...)
}

// LastNotice returns when the last notice came, or the zero time if none has.
func (r *Recorder) LastNotice() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lastNotice
}

// LeaderChanges returns the latest changes of leader, newest first. It is never nil.
func (r *Recorder) LeaderChanges() []LeaderChange {
	r.mu.Lock()
	defer r.mu.Unlock()
	changes := append([]LeaderChange{}, r.leaderChanges...)
	slices.Reverse(changes)
	return changes
}
