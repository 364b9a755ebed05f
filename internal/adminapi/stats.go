package adminapi

// This file is copied into the public package client/admin, comments included.

import (
	"time"

	"github.com/soe-router/soe/internal/histogram"
	"github.com/soe-router/soe/internal/wire"
)

// A Statistic has the leader's counters, and is sent each second. The counters
// run from the start of Term.
type Statistic struct {
	Time time.Time `json:"time"`
	// Leader is the leader's name, and Term its Raft term.
	Leader string `json:"leader"`
	Term   uint64 `json:"term"`
	// Sessions is the number of sessions.
	Sessions int `json:"sessions"`
	// OmittedEvents counts the session events of endpoints that were left out, because
	// there were more than 100 a second of their kind.
	OmittedEvents uint64 `json:"omitted_events,omitempty"`
	// Total sums all apps, including those that were removed.
	Total Stats `json:"total"`
	// Apps has the apps whose statistics changed since the previous Statistic on
	// this connection. If they do not fit in one frame, more follow with the same Time.
	Apps []AppStats `json:"apps"`
	// Alerts has the first 100 of the alerts that are raised.
	Alerts []Alert `json:"alerts,omitempty"`
}

// AppStats are the statistics of one app in a Statistic.
type AppStats struct {
	Name string `json:"name"`
	// Added is as in AppStatus.
	Added time.Time `json:"added,omitzero"`
	Stats
	// Callers breaks the calls to the app down by calling app.
	Callers []CallerStats `json:"callers,omitempty"`
}

// Stats are an app's statistics since the present leader took over.
type Stats struct {
	// Online counts the app's connected sessions.
	Online int `json:"online"`
	// Endpoints counts its endpoints that are online, and OfflineEndpoints the others
	// that have ever logged in.
	Endpoints        int `json:"endpoints,omitempty"`
	OfflineEndpoints int `json:"offline_endpoints,omitempty"`
	// MessagesIn and MessagesOut count the call frames that the app received and sent.
	MessagesIn  uint64 `json:"messages_in"`
	MessagesOut uint64 `json:"messages_out"`
	// BytesIn and BytesOut sum the payloads of those frames.
	BytesIn  uint64 `json:"bytes_in"`
	BytesOut uint64 `json:"bytes_out"`
	// Invalid counts the frames from the app that broke the protocol.
	Invalid uint64 `json:"invalid"`
	// Queued counts the calls to the app that wait in the router, and InFlight
	// those that are at an instance.
	Queued   int `json:"queued"`
	InFlight int `json:"in_flight"`
	// Streams counts the streams that are open at the app's instances.
	Streams int `json:"streams,omitempty"`
	// StreamBytesIn and StreamBytesOut sum the data that the app received and sent on
	// streams, at either end. Bytes that are sent again count again.
	StreamBytesIn  uint64 `json:"stream_bytes_in,omitempty"`
	StreamBytesOut uint64 `json:"stream_bytes_out,omitempty"`
	Outcomes
}

// Outcomes count the calls to an app or a service that have ended.
type Outcomes struct {
	// Calls counts them all, failed ones too.
	Calls uint64 `json:"calls"`
	// Errors counts the failed ones by the router's code. A provider's own errors
	// are under "provider".
	Errors map[string]uint64 `json:"errors,omitempty"`
	// Declined counts those of the provider's errors that are answers and no faults, such as
	// not_found or a code of the handler's own.
	Declined uint64 `json:"declined,omitempty"`
	// Latency is the time from arrival to answer, for the calls that a provider answered or
	// that timed out.
	Latency Histogram `json:"latency,omitempty"`
	// LatencySum is the total of those times, in microseconds.
	LatencySum uint64 `json:"latency_sum_us,omitempty"`
}

// ServiceStats are the statistics of one service.
type ServiceStats struct {
	wire.Service
	// NoProvider says that no session of an instance or an endpoint provides it now.
	NoProvider bool `json:"no_provider,omitempty"`
	Outcomes
}

// InstanceStats are the statistics of one instance.
type InstanceStats struct {
	// Sn is the instance's number within its app.
	Sn      uint8  `json:"sn"`
	Session uint64 `json:"session"`
	// Connected is false while the session waits for its client to come back.
	Connected bool `json:"connected"`
	// Window is how many calls it takes at once, and InFlight how many it has now.
	Window   int `json:"window"`
	InFlight int `json:"in_flight"`
	// Calls counts the calls that have ended at it, and Errors those that ended in an error other
	// than a cancellation. Failures is the part of Errors that says it is not working, and leaves
	// out a handler's own codes. A stream that fails before its first byte counts in all three.
	Calls    uint64 `json:"calls"`
	Errors   uint64 `json:"errors,omitempty"`
	Failures uint64 `json:"failures,omitempty"`
	// Latency is the time that calls were at the instance, until their answer or deadline.
	// LatencySum is the total of those times, in microseconds.
	Latency    Histogram `json:"latency,omitempty"`
	LatencySum uint64    `json:"latency_sum_us,omitempty"`
	// Labels and Standby are as it has logged in. Starting says that it is in its slow
	// start, which reduces Window.
	Labels   map[string]string `json:"labels,omitempty"`
	Standby  bool              `json:"standby,omitempty"`
	Starting bool              `json:"starting,omitempty"`
	// SetAside names the services for which it now gets only trial calls, because it fails far
	// more than its peers. TimesSetAside counts how often that has begun.
	SetAside      []string `json:"set_aside,omitempty"`
	TimesSetAside uint64   `json:"times_set_aside,omitempty"`
	// Streams counts the streams that are open at it.
	Streams int `json:"streams,omitempty"`
}

// CallerStats count the calls of one app to another.
type CallerStats struct {
	// App is the calling app.
	App    string `json:"app"`
	Calls  uint64 `json:"calls"`
	Errors uint64 `json:"errors"`
}

// A Histogram counts durations in buckets that end at 16, 24, 32, 48, 64 µs and
// so on. Empty buckets at the end are left out.
type Histogram []uint64

// Quantile estimates the duration that the share q of the counts is below. It
// returns false if there are none.
func (h Histogram) Quantile(q float64) (time.Duration, bool) {
	return histogram.Coarse.Quantile(h, q)
}

// Add adds other's counts to o.
func (o *Outcomes) Add(other Outcomes) {
	o.Calls += other.Calls
	o.Declined += other.Declined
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

// Add adds other's counts to s.
func (s *Stats) Add(other Stats) {
	s.Online += other.Online
	s.Endpoints += other.Endpoints
	s.OfflineEndpoints += other.OfflineEndpoints
	s.MessagesIn += other.MessagesIn
	s.MessagesOut += other.MessagesOut
	s.BytesIn += other.BytesIn
	s.BytesOut += other.BytesOut
	s.Invalid += other.Invalid
	s.Queued += other.Queued
	s.InFlight += other.InFlight
	s.Streams += other.Streams
	s.StreamBytesIn += other.StreamBytesIn
	s.StreamBytesOut += other.StreamBytesOut
	s.Outcomes.Add(other.Outcomes)
}
