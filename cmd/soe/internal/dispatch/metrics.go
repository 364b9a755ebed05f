package dispatch

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/soe-router/soe/client"
)

// serveMetrics serves /metrics on the listener until ctx ends.
func (d *dispatcher) serveMetrics(ctx context.Context, listener net.Listener) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{d}, d.stats.latency, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	server := &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(d.Logger.Handler(), slog.LevelDebug),
	}
	stop := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer stop()
	if err := server.Serve(listener); ctx.Err() == nil {
		d.Logger.Warn("the metrics are no longer served", "error", err)
	}
}

func newLatencyHistogram() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "soe_dispatcher_post_duration_seconds", Help: "The time from reading a message until its mailbox has stored it.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60, 600, 3600},
	})
}

// A collector reads a dispatcher's statistics at each scrape.
type collector struct{ *dispatcher }

// Describe sends nothing, which makes this an "unchecked" collector. The metrics can then be
// declared where they are written.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	m := scrape{out}
	m.gauge("info", "Always 1.", 1, prometheus.Labels{"name": strings.ToValidUTF8(c.Name, "?")})
	m.boolGauge("connected", "Whether the dispatcher is connected to the cluster.", c.Client.Status().State == client.Connected)
	m.boolGauge("script_refused", "Whether the script's file has a change that was not loaded.", c.Script != nil && c.Script.Status().Refused != "")
	m.gauge("buffer_limit_messages", "How many messages the buffer may hold.", float64(c.Buffer.Messages), nil)
	m.gauge("buffer_limit_bytes", "How many bytes the buffer may hold.", float64(c.Buffer.Bytes), nil)
	c.stats.collect(m, time.Now())
}

// collect writes the metrics that the statistics hold.
func (s *stats) collect(m scrape, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m.counter("read_total", "Messages read from the source.", s.read, nil)
	m.counter("posted_total", "Posts that a mailbox has stored.", s.total.Posted, nil)
	m.counter("dropped_total", "Messages for which the script returned no post.", s.total.Dropped, nil)
	m.counter("invalid_total", "Messages and posts that were set aside as invalid.", s.total.Invalid, nil)
	m.boolGauge("source_failing", "Whether the last read or commit of the source failed.", s.sourceError != nil)
	m.boolGauge("paused", "Whether the source is not read, because posts are refused or unanswered.", s.pauseReason(now) != "")

	m.gauge("buffer_messages", "Messages from the oldest that waits to the last that was read.", float64(s.buffer.messages), nil)
	m.gauge("buffer_bytes", "The size of those, and of the posts that wait.", float64(s.buffer.bytes), nil)
	var oldest time.Duration
	if s.buffer.messages > 0 {
		oldest = now.Sub(s.buffer.oldest)
	}
	m.gauge("buffer_oldest_seconds", "How long ago the oldest message that waits was read.", oldest.Seconds(), nil)

	for app, target := range s.targets {
		labels := prometheus.Labels{"app": app}
		m.counter("app_posted_total", "Posts that the app's mailbox has stored.", target.posted, labels)
		m.counter("app_refused_total", "Attempts at a post to the app that failed, and will be made again.", target.refused, labels)
		m.gauge("app_waiting", "Posts to the app that wait in the buffer.", float64(s.buffer.waiting[app]), labels)
	}
}

// A scrape writes the metrics of one request. Their names get the prefix soe_dispatcher_.
type scrape struct{ out chan<- prometheus.Metric }

func (s scrape) write(name, help string, kind prometheus.ValueType, value float64, labels prometheus.Labels) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("soe_dispatcher_"+name, help, nil, labels), kind, value)
}

func (s scrape) counter(name, help string, value uint64, labels prometheus.Labels) {
	s.write(name, help, prometheus.CounterValue, float64(value), labels)
}

func (s scrape) gauge(name, help string, value float64, labels prometheus.Labels) {
	s.write(name, help, prometheus.GaugeValue, value, labels)
}

// boolGauge writes 1 for true and 0 for false.
func (s scrape) boolGauge(name, help string, set bool) {
	if set {
		s.gauge(name, help, 1, nil)
	} else {
		s.gauge(name, help, 0, nil)
	}
}
