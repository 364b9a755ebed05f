package dispatch

import (
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
)

const (
	// history is the samples that rates and growth are taken over.
	history = 10
	// pauseShown outlasts the longest backoff, so a pause does not flicker.
	pauseShown = 3 * maxBackoff
	// maxText bounds each text in a report.
	maxText = 300
)

// figures counts for the reports. It has no clock of its own.
type figures struct {
	mu          sync.Mutex
	total       Tally
	lastInvalid string
	sourceError error
	pushback    error
	pushedAt    time.Time
	postedAt    time.Time // of the posts that await their answers, if any
	feeds       map[string]*feed

	started, sampled time.Time
}

type feed struct {
	posted, invalid uint64
	used, pushedAt  time.Time
	online          bool // when it was last known
	current         sample
	samples         []sample // oldest first
}

// A sample covers the time between two reports.
type sample struct {
	span, latency time.Duration
	posts         int64
	online        bool
	backlog       *int64
}

func newFigures(now time.Time) *figures {
	return &figures{feeds: map[string]*feed{}, started: now, sampled: now}
}

// feed is called under the lock. Past the limit, the app that was fed longest ago gives way.
func (f *figures) feed(app string, now time.Time) *feed {
	if f.feeds[app] == nil {
		if len(f.feeds) == adminapi.MaxReportApps {
			delete(f.feeds, slices.MinFunc(slices.Collect(maps.Keys(f.feeds)), func(a, b string) int { return f.feeds[a].used.Compare(f.feeds[b].used) }))
		}
		f.feeds[app] = new(feed)
	}
	f.feeds[app].used = now
	return f.feeds[app]
}

func (f *figures) posted(app string, latency time.Duration, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	to := f.feed(app, now)
	f.total.Posted++
	to.posted++
	to.current.posts++
	to.current.latency += latency
}

func (f *figures) dropped() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.total.Dropped++
}

// setAside and pushedBack take an empty app for what concerns none.
func (f *figures) setAside(app, reason string, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.total.Invalid++
	if f.lastInvalid = reason; app != "" {
		f.feed(app, now).invalid++
	}
}

func (f *figures) pushedBack(app string, why error, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pushback, f.pushedAt = why, now; app != "" {
		f.feed(app, now).pushedAt = now
	}
}

func (f *figures) posting(since time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.postedAt = since
}

func (f *figures) sourceSaid(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sourceError = err
}

func (f *figures) tally() Tally {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.total
}

func (f *figures) apps() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.feeds))
}

// report ends the current sample, given the backlogs that could be read.
func (f *figures) report(backlogs map[string]client.Backlog, now time.Time) adminapi.Report {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := adminapi.Report{
		Started: f.started.UTC(), Posted: f.total.Posted, Dropped: f.total.Dropped, Invalid: f.total.Invalid,
		LastInvalid: clip(f.lastInvalid, maxText),
	}
	// A cluster without a quorum refuses nothing, and acknowledges nothing.
	stalled := !f.postedAt.IsZero() && now.Sub(f.postedAt) > pauseShown
	if stalled {
		r.Paused = "the cluster does not acknowledge posts"
	} else if now.Sub(f.pushedAt) < pauseShown {
		r.Paused = clip(f.pushback.Error(), maxText)
	}
	if f.sourceError != nil {
		r.SourceError = clip(f.sourceError.Error(), maxText)
	}
	for _, app := range slices.Sorted(maps.Keys(f.feeds)) {
		to := f.feeds[app]
		if stalled {
			to.pushedAt = now
		}
		s := to.current
		if b, known := backlogs[app]; known {
			s.backlog, to.online = &b.Waiting, b.Online
		}
		s.span, s.online = now.Sub(f.sampled), to.online
		to.current, to.samples = sample{}, append(to.samples[max(0, len(to.samples)-history+1):], s)
		r.Feeds = append(r.Feeds, adminapi.Feed{
			App: app, Risk: to.risk(now), Posted: to.posted, Invalid: to.invalid, Backlog: s.backlog,
			Online: to.flow(true), Offline: to.flow(false),
		})
	}
	f.sampled = now
	return r
}

func (f *feed) flow(online bool) adminapi.Flow {
	var sum sample
	for _, s := range f.samples {
		if sum.span += s.span; s.online == online {
			sum.posts, sum.latency = sum.posts+s.posts, sum.latency+s.latency
		}
	}
	if sum.posts == 0 || sum.span <= 0 {
		return adminapi.Flow{}
	}
	short := func(x float64) float64 { return math.Round(1000*x) / 1000 }
	return adminapi.Flow{PerSecond: short(float64(sum.posts) / sum.span.Seconds()), LatencyMS: short(1000 * sum.latency.Seconds() / float64(sum.posts))}
}

// risk calls a backlog growing if it is larger than at the start of the history,
// and more than the last two samples' posts, which may just be on their way.
func (f *feed) risk(now time.Time) string {
	n := len(f.samples)
	first, last := f.samples[0], f.samples[n-1]
	switch {
	case now.Sub(f.pushedAt) < pauseShown:
		return adminapi.RiskPaused
	case n > 1 && first.backlog != nil && last.backlog != nil &&
		*last.backlog > *first.backlog && *last.backlog > last.posts+f.samples[n-2].posts:
		return adminapi.RiskGrowing
	}
	return adminapi.RiskNormal
}
