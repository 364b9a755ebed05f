package stats

import (
	"slices"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// counts describe calls that have ended.
type counts struct {
	calls, errors uint64
	// failures counts the errors that somebody should look into; see countsOf.
	failures uint64
	latency  admin.Histogram
}

// countsOf takes for a failure any error but a handler's own answer, a caller's change of
// mind and an endpoint that is offline.
func countsOf(o admin.Outcomes) counts {
	c := counts{calls: o.Calls, latency: o.Latency}
	for _, n := range o.Errors {
		c.errors += n
	}
	c.failures = c.errors - o.Declined - o.Errors[string(client.ErrCanceled)] - o.Errors[string(client.ErrOffline)]
	return c
}

func (c *counts) add(other counts) {
	c.calls += other.calls
	c.errors += other.errors
	c.failures += other.failures
	for i, n := range other.latency {
		if i == len(c.latency) {
			c.latency = append(c.latency, 0)
		}
		c.latency[i] += n
	}
}

// since returns c minus before. If any counter has gone down, the counting has
// started again, as it does when an app is removed and added. All of c is then new.
func (c counts) since(before counts) counts {
	if c.calls < before.calls || c.errors < before.errors || c.failures < before.failures || len(c.latency) < len(before.latency) {
		return c
	}
	delta := counts{c.calls - before.calls, c.errors - before.errors, c.failures - before.failures, slices.Clone(c.latency)}
	for i, n := range before.latency {
		if n > c.latency[i] {
			return c
		}
		delta.latency[i] -= n
	}
	return delta
}

// A sample summarizes counts, with two quantiles in place of their histogram. Its
// fields are small, since the history of one app has hundreds of samples.
type sample struct {
	step uint32 // in a series: Unix time divided by the length of a step
	// seconds is the time that the counts cover. In a series it is less than a
	// step if notices were missed.
	seconds       float32
	calls, errors float32
	p50, p99      float32 // in milliseconds, and 0 if no call was answered
}

func (c counts) sample(seconds float64) sample {
	return sample{
		seconds: float32(seconds), calls: float32(c.calls), errors: float32(c.errors),
		p50: milliseconds(c.latency, 0.5), p99: milliseconds(c.latency, 0.99),
	}
}

// Rates describe the calls of a short time.
type Rates struct {
	Calls  float32  `json:"calls_per_second"`
	Errors float32  `json:"errors_per_second"`
	P50    *float32 `json:"p50_ms" doc:"Null if no call was answered."`
	P99    *float32 `json:"p99_ms"`
}

func (s sample) rates() *Rates {
	return &Rates{s.calls / s.seconds, s.errors / s.seconds, nilIfZero(s.p50), nilIfZero(s.p99)}
}

// OrZero returns zero rates for nil, so that unknown rates sort last.
func (r *Rates) OrZero() Rates {
	if r == nil {
		return Rates{}
	}
	return *r
}

// Quantile returns a quantile of the latency in milliseconds, or nil if no call
// was answered.
func Quantile(latency admin.Histogram, q float64) *float32 {
	return nilIfZero(milliseconds(latency, q))
}

func milliseconds(latency admin.Histogram, q float64) float32 {
	d, _ := latency.Quantile(q) // d is 0 if the histogram is empty
	return float32(d) / float32(time.Millisecond)
}

func nilIfZero(v float32) *float32 {
	if v <= 0 {
		return nil
	}
	return &v
}
