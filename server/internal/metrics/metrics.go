// Package metrics serves a node's metrics to Prometheus. It keeps no counters of
// its own. It reads those of the node's parts at each scrape, so it adds no cost to
// a call.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server/internal/guard"
)

// Sources are the parts of a node that the metrics are read from.
type Sources struct {
	Version      string
	Router       *router.Router
	Member       *cluster.Node
	Limiter      *guard.Limiter
	Certificates *guard.Certificates // nil without TLS
	Ready        func() bool
}

// Handler serves the node's metrics, with those of the process and of Go.
func Handler(sources Sources) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{sources}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}

// collector implements prometheus.Collector.
type collector struct {
	Sources
}

// Describe sends nothing, which makes this an "unchecked" collector. The metrics
// can then be declared where they are written.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := scrape{out}
	stats := c.Router.Stats()
	s.calls(stats.Total)
	apps := busiest(stats.Apps)
	s.apps(apps)
	s.instances(apps, c.Router.SteeringStats)
	s.clients(stats, c.Limiter.Refused())
	s.trunks(stats.Trunks)
	s.mailboxes(stats.Mailboxes, stats.Alerts)
	s.cluster(c.Member)
	s.gauges("build_info", "Always 1.", "version", map[string]uint64{c.Version: 1})
	s.boolGauge("ready", "Whether /readyz answers 200.", c.Ready())
	if c.Certificates != nil {
		s.gauge("tls_certificate_expiry_timestamp_seconds", "When the certificate in use expires.", float64(c.Certificates.Expires().Unix()))
	}
}
