package metrics

import (
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/soe-router/soe/router"
)

// These bound the instances and the labels that have metrics, in all apps together. An
// instance takes 7 series, and a label 32.
const (
	maxInstances = 1000
	maxLabels    = 256
)

// instances writes the metrics of the instances and the labels of the apps, which come busiest first.
func (s scrape) instances(apps []router.AppStats, read func(app string) router.SteeringStats) {
	split := describe("app_split_ratio", "The share of the app's calls that its split gives to the label.", "app", "label", "value")
	counts := newGroupMetrics("instance_", "the instance", "app", "number")
	duration := describe("instance_call_duration_seconds", "Time that calls spent at the instance.", "app", "number")
	var labels []appLabel
	left := maxInstances
	for _, app := range apps {
		stats := read(app.Name)
		if stats.SplitLabel != "" {
			s.out <- prometheus.MustNewConstMetric(split, prometheus.GaugeValue, stats.SplitShare, app.Name, stats.SplitLabel, stats.SplitValue)
		}
		for _, in := range take(stats.Instances, &left) {
			number := strconv.Itoa(in.Number)
			counts.write(s, in.GroupStats, app.Name, number)
			count, _ := latencyBuckets(in.Latency)
			s.out <- prometheus.MustNewConstSummary(duration, count, float64(in.LatencySum)/1e6, nil, app.Name, number)
		}
		for i, l := range stats.Labels {
			if i == 0 || l.Name != stats.Labels[i-1].Name {
				labels = append(labels, appLabel{app: app.Name, split: l.Name == stats.SplitLabel})
			}
			last := &labels[len(labels)-1]
			last.values = append(last.values, l)
		}
	}
	s.labels(labels)
}

// An appLabel has the statistics for each value of one label of an app.
type appLabel struct {
	app    string
	split  bool // whether the app's split uses it
	values []router.LabelStats
}

// labels writes the metrics of labels. Those of splits go first, and then those with few
// values, so that labels such as a host's name do not use up the limit.
func (s scrape) labels(labels []appLabel) {
	counts := newGroupMetrics("label_", "the instances with the label", "app", "label", "value")
	size := describe("label_instances", "Instances that have the label.", "app", "label", "value")
	duration := describe("label_call_duration_seconds", "Time that calls spent at the instances with the label.", "app", "label", "value")
	rank := func(l appLabel) int {
		if l.split {
			return 0
		}
		return len(l.values)
	}
	slices.SortStableFunc(labels, func(a, b appLabel) int { return rank(a) - rank(b) })
	left := maxLabels
	for _, label := range labels {
		for _, l := range take(label.values, &left) {
			counts.write(s, l.GroupStats, label.app, l.Name, l.Value)
			s.out <- prometheus.MustNewConstMetric(size, prometheus.GaugeValue, float64(l.Instances), label.app, l.Name, l.Value)
			count, buckets := latencyBuckets(l.Latency)
			s.out <- prometheus.MustNewConstHistogram(duration, count, float64(l.LatencySum)/1e6, buckets, label.app, l.Name, l.Value)
		}
	}
}

// take returns the list if there is room left for all of it, and otherwise nothing. A part
// of an app's instances, or of a label's values, would make sums over them wrong.
func take[T any](list []T, left *int) []T {
	if len(list) > *left {
		return nil
	}
	*left -= len(list)
	return list
}

// groupMetrics are the metrics that an instance and a label both have.
type groupMetrics struct{ calls, errors, failures, setAside, standby *prometheus.Desc }

func newGroupMetrics(prefix, where string, labels ...string) groupMetrics {
	return groupMetrics{
		calls:    describe(prefix+"calls_total", "Calls that have ended at "+where+" in this term.", labels...),
		errors:   describe(prefix+"call_errors_total", "Those that ended in an error.", labels...),
		failures: describe(prefix+"call_failures_total", "Those errors that count against an instance's health.", labels...),
		setAside: describe(prefix+"set_aside", "Instances that are set aside for any service.", labels...),
		standby:  describe(prefix+"standby", "Instances that are a standby.", labels...),
	}
}

func (m groupMetrics) write(s scrape, stats router.GroupStats, labels ...string) {
	s.out <- prometheus.MustNewConstMetric(m.calls, prometheus.CounterValue, float64(stats.Calls), labels...)
	s.out <- prometheus.MustNewConstMetric(m.errors, prometheus.CounterValue, float64(stats.Errors), labels...)
	s.out <- prometheus.MustNewConstMetric(m.failures, prometheus.CounterValue, float64(stats.Failures), labels...)
	s.out <- prometheus.MustNewConstMetric(m.setAside, prometheus.GaugeValue, float64(stats.SetAside), labels...)
	s.out <- prometheus.MustNewConstMetric(m.standby, prometheus.GaugeValue, float64(stats.Standby), labels...)
}
