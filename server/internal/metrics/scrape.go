package metrics

import (
	"maps"

	"github.com/prometheus/client_golang/prometheus"
)

// A scrape writes the metrics of one request. Their names get the prefix soe_.
type scrape struct {
	out chan<- prometheus.Metric
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("soe_"+name, help, labels, nil)
}

func (s scrape) gauge(name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(describe(name, help), prometheus.GaugeValue, value)
}

// boolGauge writes 1 for true and 0 for false.
func (s scrape) boolGauge(name, help string, set bool) {
	if set {
		s.gauge(name, help, 1)
	} else {
		s.gauge(name, help, 0)
	}
}

func (s scrape) counter(name, help string, value uint64) {
	s.out <- prometheus.MustNewConstMetric(describe(name, help), prometheus.CounterValue, float64(value))
}

// gauges writes one gauge for each value of a label.
func (s scrape) gauges(name, help, label string, values map[string]uint64) {
	s.labelled(describe(name, help, label), prometheus.GaugeValue, values)
}

// counters writes one counter for each value of a label. The usual values appear
// as 0 until they are counted, because PromQL's rate misses the first count of a
// series that did not exist before.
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
