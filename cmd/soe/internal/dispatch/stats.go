package dispatch

import (
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
)

const (
	// sampleCount is how many samples the rates and the backlog's growth are measured
	// over.
	sampleCount = 10
	// pauseVisibility is how long a pause is reported after the last backpressure. It
	// outlasts the longest backoff, so that a pause does not flicker in the console.
	pauseVisibility = 3 * maxBackoff
	// maxReportText bounds the bytes of each text in a report.
	maxReportText = 512
)

// stats collects the numbers for the reports and the metrics. Callers pass the time in, so that tests
// can choose it.
type stats struct {
	latency prometheus.Histogram

	mu             sync.Mutex // guards all the fields below, and the targets
	read           uint64     // how many records the source has returned
	buffer         bufferStats
	total          Totals
	lastInvalid    string // why the latest invalid message was set aside
	sourceError    error  // from the latest read or commit, or nil
	backpressure   error  // the latest temporary error of a post, or of the file of invalid messages
	backpressureAt time.Time
	pausedAt       time.Time               // when backpressure last kept the source from being read
	postingSince   time.Time               // when the posts in flight were sent, or zero if there are none
	targets        map[string]*targetStats // by app name

	started, lastSampled time.Time
}

// bufferStats describe the records that a round of posts has left in the buffer. They are zero
// while posts succeed at their first attempt.
type bufferStats struct {
	messages, bytes int
	oldest          time.Time      // when the first of the records was read
	waiting         map[string]int // posts, by app
	// paused means that the source is not read until some of the posts are stored.
	paused bool
}

// targetStats are the statistics of one app that the dispatcher posts to.
type targetStats struct {
	posted, invalid          uint64
	refused                  uint64 // attempts that met a temporary error
	lastUsed, backpressureAt time.Time
	online                   bool     // whether the app was online when its backlog was last read
	current                  sample   // since the last report
	samples                  []sample // oldest first
}

// A sample covers the time between two reports.
type sample struct {
	span    time.Duration
	latency time.Duration // summed over the posts
	posts   int64
	online  bool
	backlog *int64 // nil if it could not be read
}

func newStats(now time.Time) *stats {
	return &stats{latency: newLatencyHistogram(), targets: map[string]*targetStats{}, started: now, lastSampled: now}
}

// target returns an app's statistics, and creates them if need be. When a report is
// full, the least recently used app is evicted. The caller holds s.mu.
func (s *stats) target(app string, now time.Time) *targetStats {
	if s.targets[app] == nil {
		if len(s.targets) == adminapi.MaxReportApps {
			byLastUse := func(a, b string) int { return s.targets[a].lastUsed.Compare(s.targets[b].lastUsed) }
			delete(s.targets, slices.MinFunc(slices.Collect(maps.Keys(s.targets)), byLastUse))
		}
		s.targets[app] = new(targetStats)
	}
	s.targets[app].lastUsed = now
	return s.targets[app]
}

// addTarget has an app reported before its first post, so that the leader can warn of its removal.
func (s *stats) addTarget(app string, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.target(app, now)
}

func (s *stats) recordRead(records int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read += uint64(records)
}

func (s *stats) recordPosted(app string, latency time.Duration, now time.Time) {
	s.latency.Observe(latency.Seconds())
	s.mu.Lock()
	defer s.mu.Unlock()
	target := s.target(app, now)
	s.total.Posted++
	target.posted++
	target.current.posts++
	target.current.latency += latency
}

func (s *stats) recordDropped() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total.Dropped++
}

// recordInvalid counts a message that was set aside. app is empty if it concerns no
// target.
func (s *stats) recordInvalid(app, reason string, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total.Invalid++
	s.lastInvalid = reason
	if app != "" {
		s.target(app, now).invalid++
	}
}

// recordBackpressure notes why a message has to wait. app is empty if it concerns no target.
func (s *stats) recordBackpressure(app string, cause error, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backpressure, s.backpressureAt = cause, now
	if app != "" {
		target := s.target(app, now)
		target.backpressureAt = now
		target.refused++
	}
}

// setBuffer notes the buffer's state. One that had to pause is reported as paused for
// pauseVisibility, so that a slow consumer does not make the report flicker.
func (s *stats) setBuffer(b bufferStats, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buffer = b
	if b.paused {
		s.pausedAt = now
	}
}

func (s *stats) setPostingSince(since time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.postingSince = since
}

func (s *stats) setSourceError(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sourceError = err
}

func (s *stats) totals() Totals {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.total
}

func (s *stats) apps() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.targets))
}

// stalled reports whether posts have long been unanswered. A cluster without a quorum
// refuses nothing, and acknowledges nothing. The caller holds s.mu.
func (s *stats) stalled(now time.Time) bool {
	return !s.postingSince.IsZero() && now.Sub(s.postingSince) > pauseVisibility
}

// pauseReason returns why the source is not being read, or "". The caller holds s.mu.
func (s *stats) pauseReason(now time.Time) string {
	switch {
	case s.stalled(now):
		return "the cluster does not acknowledge posts"
	case now.Sub(s.pausedAt) < pauseVisibility:
		return s.backpressure.Error()
	}
	return ""
}

// report closes the current sample and returns the report for the leader. backlogs holds
// those that could be read.
func (s *stats) report(backlogs map[string]client.Backlog, now time.Time) adminapi.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := adminapi.Report{
		Started: s.started.UTC(), Posted: s.total.Posted, Dropped: s.total.Dropped, Invalid: s.total.Invalid,
		LastInvalid: excerpt.Shorten(s.lastInvalid, maxReportText), Paused: excerpt.Shorten(s.pauseReason(now), maxReportText),
	}
	if s.sourceError != nil {
		r.SourceError = excerpt.Shorten(s.sourceError.Error(), maxReportText)
	}
	for _, app := range slices.Sorted(maps.Keys(s.targets)) {
		target := s.targets[app]
		if s.stalled(now) {
			target.backpressureAt = now
		}
		current := target.current
		if b, known := backlogs[app]; known {
			current.backlog, target.online = &b.Waiting, b.Online
		}
		current.span, current.online = now.Sub(s.lastSampled), target.online
		target.samples = append(target.samples[max(0, len(target.samples)-sampleCount+1):], current)
		target.current = sample{}
		r.Feeds = append(r.Feeds, adminapi.Feed{
			App: app, Risk: target.risk(now), Posted: target.posted, Invalid: target.invalid, Backlog: current.backlog,
			Online: target.flow(true), Offline: target.flow(false),
		})
	}
	s.lastSampled = now
	return r
}

// flow returns the rate and mean latency of the posts made while the app was online, or
// while it was offline. Both rates are over the whole period, so they add up to the
// total.
func (s *targetStats) flow(online bool) adminapi.Flow {
	var sum sample
	for _, each := range s.samples {
		sum.span += each.span
		if each.online == online {
			sum.posts, sum.latency = sum.posts+each.posts, sum.latency+each.latency
		}
	}
	if sum.posts == 0 || sum.span <= 0 {
		return adminapi.Flow{}
	}
	round := func(x float64) float64 { return math.Round(1000*x) / 1000 }
	return adminapi.Flow{PerSecond: round(float64(sum.posts) / sum.span.Seconds()), LatencyMS: round(1000 * sum.latency.Seconds() / float64(sum.posts))}
}

// risk classifies the app for the console. A backlog is growing if it is larger than in
// the oldest sample, and larger than the last two samples' posts, which may simply be on
// their way.
func (s *targetStats) risk(now time.Time) string {
	n := len(s.samples)
	first, last := s.samples[0], s.samples[n-1]
	switch {
	case now.Sub(s.backpressureAt) < pauseVisibility:
		return adminapi.RiskPaused
	case n > 1 && first.backlog != nil && last.backlog != nil &&
		*last.backlog > *first.backlog && *last.backlog > last.posts+s.samples[n-2].posts:
		return adminapi.RiskGrowing
	}
	return adminapi.RiskNormal
}
