package console

import (
	"slices"
	"time"

	"github.com/soe-router/soe/client/admin"
)

// A span is a stretch of history and the width of its points.
type span struct {
	name         string
	length, step int64 // in seconds
}

var spans = [...]span{{"5m", 300, 2}, {"15m", 900, 5}, {"1h", 3600, 15}}

// A tally counts calls that ended.
type tally struct {
	calls, errors uint64
	latency       admin.Histogram
}

func tallyOf(o admin.Outcomes) tally {
	t := tally{calls: o.Calls, latency: o.Latency}
	for _, n := range o.Errors {
		t.errors += n
	}
	return t
}

func (t *tally) add(other tally) {
	t.calls += other.calls
	t.errors += other.errors
	for i, n := range other.latency {
		if i == len(t.latency) {
			t.latency = append(t.latency, 0)
		}
		t.latency[i] += n
	}
}

// since returns what was counted after before. A counter that has gone down
// started again, as those of an app do when it is removed and added.
func (t tally) since(before tally) tally {
	if t.calls < before.calls || t.errors < before.errors || len(t.latency) < len(before.latency) {
		return t
	}
	delta := tally{t.calls - before.calls, t.errors - before.errors, slices.Clone(t.latency)}
	for i, n := range before.latency {
		if n > t.latency[i] {
			return t
		}
		delta.latency[i] -= n
	}
	return delta
}

// quantile is in milliseconds, and 0 if no call was answered.
func (t tally) quantile(q float64) float32 {
	d, _ := t.latency.Quantile(q)
	return float32(d) / float32(time.Millisecond)
}

// A sample sums up one step of a span.
type sample struct {
	step uint32 // Unix time divided by the span's step
	// seconds is how long the counts took, which is less than a step if figures were missed.
	seconds, calls, errors, p50, p99 float32
}

func (t tally) sample(seconds float64) sample {
	return sample{0, float32(seconds), float32(t.calls), float32(t.errors), t.quantile(0.5), t.quantile(0.99)}
}

// rates are figures over a short time.
type rates struct {
	Calls  float32  `json:"calls_per_second"`
	Errors float32  `json:"errors_per_second"`
	P50    *float32 `json:"p50_ms" doc:"Null if no call was answered."`
	P99    *float32 `json:"p99_ms"`
}

func (s sample) rates() *rates {
	return &rates{s.calls / s.seconds, s.errors / s.seconds, positive(s.p50), positive(s.p99)}
}

func positive(v float32) *float32 {
	if v <= 0 {
		return nil
	}
	return &v
}

// A series holds one span. Only the step that is still open keeps its histogram.
type series struct {
	closed  []sample
	step    uint32
	open    tally
	seconds float64
}

func (s *series) add(sp span, now time.Time, seconds float64, t tally) {
	// If the clock is set back, the open step takes everything until it has caught up.
	if step := uint32(now.Unix() / sp.step); step > s.step {
		oldest := step - uint32(sp.length/sp.step)
		s.closed = slices.DeleteFunc(s.samples(), func(old sample) bool { return old.step < oldest })
		s.step, s.open, s.seconds = step, tally{latency: s.open.latency[:0]}, 0
	}
	s.open.add(t)
	s.seconds += seconds
}

// samples is valid until the next call on s.
func (s *series) samples() []sample {
	if s.seconds == 0 {
		return s.closed
	}
	open := s.open.sample(s.seconds)
	open.step = s.step
	return append(s.closed, open)
}

// A past has a series for each span.
type past [len(spans)]series

func (p *past) add(now time.Time, seconds float64, t tally) {
	for i := range p {
		p[i].add(spans[i], now, seconds, t)
	}
}
