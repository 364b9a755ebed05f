package metrics

import (
	"cmp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/soe-router/soe/internal/histogram"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
)

// maxApps bounds the values of the label app, since each is a series in Prometheus.
const maxApps = 200

// calls writes the metrics of all calls and streams together.
func (s scrape) calls(total router.CallStats) {
	s.counter("calls_total", "Calls that have ended, failed ones too.", total.Calls)
	s.counters("call_errors_total", "Failed calls, by the router's code; a provider's own errors are under provider.", "code", total.Errors,
		"provider", wire.CodeDeadline, wire.CodeOutcomeUnknown, wire.CodeOverloaded, wire.CodeNotFound, wire.CodeNotAuthorized)
	s.gauge("calls_queued", "Calls that wait in the router.", float64(total.Queued))
	s.gauge("calls_in_flight", "Calls that are at an instance.", float64(total.InFlight))
	s.counters("payload_bytes_total", "Payload bytes from and to clients.", "direction",
		map[string]uint64{"received": total.BytesOut, "sent": total.BytesIn})
	s.gauge("streams_open", "Streams that are open.", float64(total.Streams))
	s.counter("stream_bytes_total", "Bytes that streams have carried, in both directions together.", total.StreamBytesOut)
	s.counter("invalid_frames_total", "Frames of logged-in clients that broke the protocol.", total.Invalid)

	count, buckets := latencyBuckets(total.Latency)
	s.out <- prometheus.MustNewConstHistogram(
		describe("call_duration_seconds", "Time from a call's arrival to its provider's answer."),
		count, float64(total.LatencySum)/1e6, buckets)
}

// latencyBuckets returns the count and the cumulative buckets of a histogram. Only every second
// bucket is exported, so each bound is twice the one before, from 16 µs to about a minute.
func latencyBuckets(latency []uint64) (count uint64, buckets map[float64]uint64) {
	const lastBucket = 44
	buckets = make(map[float64]uint64)
	for i := range histogram.CoarseBuckets {
		if i < len(latency) {
			count += latency[i]
		}
		if i%2 == 0 && i <= lastBucket {
			buckets[histogram.Coarse.Bound(i).Seconds()] = count
		}
	}
	return count, buckets
}

// busiest returns the maxApps busiest apps in this term, in that order.
func busiest(apps []router.AppStats) []router.AppStats {
	weight := func(a router.AppStats) uint64 { return a.Calls + uint64(a.Queued+a.Online+a.Streams) }
	apps = slices.DeleteFunc(apps, func(a router.AppStats) bool { return weight(a) == 0 })
	slices.SortFunc(apps, func(a, b router.AppStats) int {
		return cmp.Or(cmp.Compare(weight(b), weight(a)), strings.Compare(a.Name, b.Name))
	})
	return apps[:min(len(apps), maxApps)]
}

// apps writes the metrics of each app.
func (s scrape) apps(apps []router.AppStats) {
	byApp := func(value func(router.AppStats) uint64) map[string]uint64 {
		values := make(map[string]uint64)
		for _, a := range apps {
			values[a.Name] = value(a)
		}
		return values
	}
	s.counters("app_calls_total", "Calls to the app that have ended in this term.", "app", byApp(func(a router.AppStats) uint64 { return a.Calls }))
	s.counters("app_call_errors_total", "Those that failed.", "app", byApp(func(a router.AppStats) (failed uint64) {
		for _, n := range a.Errors {
			failed += n
		}
		return failed
	}))
	s.gauges("app_calls_queued", "Calls to the app that wait in the router.", "app", byApp(func(a router.AppStats) uint64 { return uint64(a.Queued) }))
	s.gauges("app_streams_open", "Streams that are open at the app's instances.", "app", byApp(func(a router.AppStats) uint64 { return uint64(a.Streams) }))
	s.counters("app_stream_received_bytes_total", "Bytes that the app has received on streams in this term, at either end.", "app",
		byApp(func(a router.AppStats) uint64 { return a.StreamBytesIn }))
	s.counters("app_stream_sent_bytes_total", "Bytes that it has sent on them.", "app", byApp(func(a router.AppStats) uint64 { return a.StreamBytesOut }))
	s.gauges("app_sessions_online", "The app's connected sessions.", "app", byApp(func(a router.AppStats) uint64 { return uint64(a.Online) }))
}
