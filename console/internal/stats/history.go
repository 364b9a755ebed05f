package stats

import (
	"slices"
	"time"
)

// A timeRange is a length of history that a chart can show, and the width of its points.
type timeRange struct {
	name         string
	length, step int64 // in seconds
}

var timeRanges = [...]timeRange{{"5m", 300, 2}, {"15m", 900, 5}, {"1h", 3600, 15}}

// A timeline is the history of some calls, with a series for each of timeRanges.
type timeline [len(timeRanges)]series

func (t *timeline) add(now time.Time, seconds float64, c counts) {
	for i := range t {
		t[i].add(timeRanges[i], now, seconds, c)
	}
}

// A series has a sample for each step of a timeRange in which something was
// added. To save memory, only the step that is still open keeps its histogram.
type series struct {
	closed      []sample // oldest first
	openStep    uint32
	open        counts
	openSeconds float64
}

func (s *series) add(tr timeRange, now time.Time, seconds float64, c counts) {
	// If the clock is set back, the open step takes everything until it has caught up.
	if step := uint32(now.Unix() / tr.step); step > s.openStep {
		oldest := step - uint32(tr.length/tr.step)
		s.closed = slices.DeleteFunc(s.samples(), func(old sample) bool { return old.step < oldest })
		s.openStep, s.open, s.openSeconds = step, counts{latency: s.open.latency[:0]}, 0
	}
	s.open.add(c)
	s.openSeconds += seconds
}

// samples returns the closed steps and the open one. The result shares memory with
// s, so it is valid only until the next call on s.
func (s *series) samples() []sample {
	if s.openSeconds == 0 {
		return s.closed
	}
	open := s.open.sample(s.openSeconds)
	open.step = s.openStep
	return append(s.closed, open)
}

// A History is the data of a chart.
type History struct {
	Range   string         `json:"range" enum:"5m,15m,1h"`
	Start   time.Time      `json:"start" doc:"When the first point begins."`
	Step    int64          `json:"step_seconds"`
	Points  []*Rates       `json:"points" doc:"Oldest first. A point is null if this node had no figures for that time."`
	Changes []LeaderChange `json:"leader_changes"`
	Current *Rates         `json:"current" doc:"Over the last 10 s, whatever the range. Null if the figures are stale."`
}

// History returns the history of the calls to an app, or of all calls if app is
// empty. If rangeName is empty, the range is the shortest that holds all notices.
func (r *Recorder) History(now time.Time, app, rangeName string) History {
	r.mu.Lock()
	defer r.mu.Unlock()
	index := r.chooseRange(now, rangeName)
	tr := timeRanges[index]
	points := tr.length / tr.step
	// A step that has only just begun may not have had its notice yet. It is left
	// out, or it would flicker as missing.
	firstStep := now.Add(-1500*time.Millisecond).Unix()/tr.step - points + 1
	history := History{
		Range: tr.name, Start: time.Unix(firstStep*tr.step, 0).UTC(), Step: tr.step,
		Points: make([]*Rates, points), Changes: []LeaderChange{},
	}

	if app == "" {
		history.Current = r.window(now).total()
	} else {
		history.Current = r.window(now).app(app)
	}

	appSamples, lastUnrecorded := r.appSamples(app, index)
	// The total has a sample for every step that had a notice, so it says which
	// points are known. An app has samples only for the steps in which it had calls.
	for _, s := range r.total[index].samples() {
		point := int64(s.step) - firstStep
		if point < 0 || point >= points || int64(s.step)*tr.step <= lastUnrecorded.Unix() {
			continue
		}
		if app != "" {
			seconds := s.seconds
			s = appSamples[s.step]
			s.seconds = seconds
		}
		history.Points[point] = s.rates()
	}
	for _, change := range r.leaderChanges {
		if change.At.After(history.Start) {
			history.Changes = append(history.Changes, change)
		}
	}
	return history
}

// chooseRange returns an index of timeRanges. The caller holds r.mu.
func (r *Recorder) chooseRange(now time.Time, name string) int {
	for i, tr := range timeRanges {
		holdsAll := r.firstNotice.IsZero() || now.Unix()-r.firstNotice.Unix() < tr.length
		if tr.name == name || name == "" && holdsAll {
			return i
		}
	}
	return len(timeRanges) - 1
}

// appSamples returns an app's samples of one range by step, and the time up to
// which they are incomplete. The caller holds r.mu.
func (r *Recorder) appSamples(name string, rangeIndex int) (byStep map[uint32]sample, lastUnrecorded time.Time) {
	app := r.apps[name]
	if app == nil {
		return nil, time.Time{}
	}
	byStep = map[uint32]sample{}
	if app.timeline != nil {
		for _, s := range app.timeline[rangeIndex].samples() {
			byStep[s.step] = s
		}
	}
	return byStep, app.lastUnrecorded
}
