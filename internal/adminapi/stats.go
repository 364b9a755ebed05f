package adminapi

import (
	"time"

	"github.com/soe-router/soe/internal/histogram"
	"github.com/soe-router/soe/internal/wire"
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
	wire.Service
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

// A Histogram counts durations. The entries end at 16, 24, 32, 48, 64 µs and
// so on. Zeros at the end are left out.
type Histogram []uint64

// Quantile estimates the duration that the share q of the counts is below. It
// returns false if there are none.
func (h Histogram) Quantile(q float64) (time.Duration, bool) {
	return histogram.Coarse.Quantile(h, q)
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
	i := histogram.Coarse.Bucket(d)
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
