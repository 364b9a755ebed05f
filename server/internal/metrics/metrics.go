// Package metrics shows a node's figures to Prometheus. It reads them when it
// is scraped, so a call pays nothing for it. docs/monitoring.md lists them.
package metrics

import (
	"maps"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server/internal/guard"
)

// Sources are the parts of a node that have stats.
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

type collector struct {
	Sources
}

// Describe says nothing, which makes this an unchecked collector.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := scrape{out}
	stats := c.Router.Stats()
	s.calls(stats.Total)
	s.apps(stats.Apps)
	s.clients(stats, c.Limiter.Refused())
	s.mailboxes(stats.Mailboxes, stats.Alerts)
	s.cluster(c.Member)
	s.gauges("build_info", "Always 1.", "version", map[string]uint64{c.Version: 1})
	s.flag("ready", "Whether /readyz answers 200.", c.Ready())
	if c.Certificates != nil {
		s.gauge("tls_certificate_expiry_timestamp_seconds", "When the certificate in use expires.", float64(c.Certificates.Expires().Unix()))
	}
}

// A scrape writes metrics. Their names get the prefix soe_.
type scrape struct {
	out chan<- prometheus.Metric
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("soe_"+name, help, labels, nil)
}

func (s scrape) gauge(name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(describe(name, help), prometheus.GaugeValue, value)
}

func (s scrape) flag(name, help string, set bool) {
	if set {
		s.gauge(name, help, 1)
	} else {
		s.gauge(name, help, 0)
	}
}

func (s scrape) counter(name, help string, value uint64) {
	s.out <- prometheus.MustNewConstMetric(describe(name, help), prometheus.CounterValue, float64(value))
}

func (s scrape) gauges(name, help, label string, values map[string]uint64) {
	s.labelled(describe(name, help, label), prometheus.GaugeValue, values)
}

// counters starts the usual labels at zero, so that a rate sees their first count.
func (s scrape) counters(name, help, label string, values map[string]uint64, usual ...string) {
	all := make(map[string]uint64)
	for _, key := range usual {
		all[key] = 0
	}
	maps.Copy(all, values)
	s.labelled(describe(name, help, label), prometheus.CounterValue, all)
}

func (s scrape) labelled(desc *prometheus.Desc, kind prometheus.ValueType, values map[string]uint64) {
	for label, value := range values {
		s.out <- prometheus.MustNewConstMetric(desc, kind, float64(value), label)
	}
}
