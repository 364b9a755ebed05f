package wire

import (
	"math/bits"
	"time"
)

// Stats are an app's figures since this leader took over. Messages are call
// frames, bytes are their payloads, and "in" is what the app received.
type Stats struct {
	Online      int    `json:"online"`
	MessagesIn  uint64 `json:"messages_in"`
	MessagesOut uint64 `json:"messages_out"`
	BytesIn     uint64 `json:"bytes_in"`
	BytesOut    uint64 `json:"bytes_out"`
	// Invalid counts frames from the app that broke the protocol.
	Invalid uint64 `json:"invalid"`
	// Queued calls wait in the router, and InFlight ones are at an instance.
	Queued   int `json:"queued"`
	InFlight int `json:"in_flight"`
	Outcomes
}

// Outcomes count the calls to an app or a service that have ended.
type Outcomes struct {
	Calls uint64 `json:"calls"`
	// Errors counts by the router's code; a provider's own are under "provider".
	Errors map[string]uint64 `json:"errors,omitempty"`
	// Latency is from arrival to answer, for calls that a provider answered.
	Latency Histogram `json:"latency,omitempty"`
	// LatencySum is their total, in microseconds.
	LatencySum uint64 `json:"latency_sum_us,omitempty"`
}

// ServiceStats are the figures of one service.
type ServiceStats struct {
	Service
	Outcomes
}

// InstanceStats are the figures of one instance.
type InstanceStats struct {
	Sn        uint8  `json:"sn"`
	Session   uint64 `json:"session"`
	Connected bool   `json:"connected"`
	Window    int    `json:"window"`
	InFlight  int    `json:"in_flight"`
	Calls     uint64 `json:"calls"`
}

// CallerStats count the calls of one app to another.
type CallerStats struct {
	App    string `json:"app"`
	Calls  uint64 `json:"calls"`
	Errors uint64 `json:"errors"`
}

// A Histogram counts durations. Entry i has those below BucketBound(i) that
// no earlier entry has. Zeros at the end are left out.
type Histogram []uint64

// Buckets is the most entries that a Histogram has.
const Buckets = 57

// Bucket returns the entry that counts d. There are two to each doubling, from
// 16 µs to more than an hour.
func Bucket(d time.Duration) int {
	us := uint64(max(d.Microseconds(), 0))
	if us < 16 {
		return 0
	}
	top := bits.Len64(us) - 1
	return min(2*(top-4)+1+int(us>>(top-1)&1), Buckets-1)
}

// BucketBound returns the upper bound of entry i: 16, 24, 32, 48, 64 µs and so on.
func BucketBound(i int) time.Duration {
	return time.Duration(16+8*(i%2)) << (i / 2) * time.Microsecond
}

// Quantile estimates the duration that the share q of the counts is below. It
// returns false if there are none.
func (h Histogram) Quantile(q float64) (time.Duration, bool) {
	var total uint64
	for _, n := range h {
		total += n
	}
	rank, low := q*float64(total), time.Duration(0)
	for i, n := range h {
		high := BucketBound(i)
		if n > 0 && rank <= float64(n) {
			return low + time.Duration(float64(high-low)*rank/float64(n)), true
		}
		rank, low = rank-float64(n), high
	}
	return 0, false
}

// Add adds other's counts to o.
func (o *Outcomes) Add(other Outcomes) {
	o.Calls += other.Calls
	o.LatencySum += other.LatencySum
	for code, n := range other.Errors {
		o.AddErrors(code, n)
	}
	for i, n := range other.Latency {
		if i == len(o.Latency) {
			o.Latency = append(o.Latency, 0)
		}
		o.Latency[i] += n
	}
}

// AddErrors counts n errors with the code.
func (o *Outcomes) AddErrors(code string, n uint64) {
	if o.Errors == nil {
		o.Errors = make(map[string]uint64)
	}
	o.Errors[code] += n
}

// Observe counts the latency of one call.
func (o *Outcomes) Observe(d time.Duration) {
	i := Bucket(d)
	for len(o.Latency) <= i {
		o.Latency = append(o.Latency, 0)
	}
	o.Latency[i]++
	o.LatencySum += uint64(max(d.Microseconds(), 0))
}

// Add adds other's figures to s.
func (s *Stats) Add(other Stats) {
	s.Online += other.Online
	s.MessagesIn += other.MessagesIn
	s.MessagesOut += other.MessagesOut
	s.BytesIn += other.BytesIn
	s.BytesOut += other.BytesOut
	s.Invalid += other.Invalid
	s.Queued += other.Queued
	s.InFlight += other.InFlight
	s.Outcomes.Add(other.Outcomes)
}
