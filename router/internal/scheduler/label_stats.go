package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
)

// This file adds up the statistics of an app's instances by label. The sums include the
// instances that have left, or a canary that crashes would take its errors with it.

const (
	// maxLabelStats is how many labels of an app have statistics.
	maxLabelStats = 64
	// maxDepartedSets is for how many different sets of labels an app keeps the counts of
	// instances that have left.
	maxDepartedSets = 256
)

// A labeledCounts is the statistics of instances that have the same labels. Its Name and Value are not used.
type labeledCounts struct {
	labels map[string]string
	adminapi.LabelStats
}

// AsLabelStats returns what an instance adds to the statistics of each of its labels.
func AsLabelStats(in adminapi.InstanceStats) adminapi.LabelStats {
	stats := adminapi.LabelStats{
		Instances: 1, SetAside: min(len(in.SetAside), 1),
		Calls: in.Calls, Errors: in.Errors, Failures: in.Failures, Latency: in.Latency, LatencySum: in.LatencySum,
	}
	if in.Standby {
		stats.Standby = 1
	}
	return stats
}

func addLabelStats(sum *adminapi.LabelStats, s adminapi.LabelStats) {
	sum.Instances += s.Instances
	sum.Standby += s.Standby
	sum.SetAside += s.SetAside
	sum.Calls += s.Calls
	sum.Errors += s.Errors
	sum.Failures += s.Failures
	sum.LatencySum += s.LatencySum
	for i, n := range s.Latency {
		if i == len(sum.Latency) {
			sum.Latency = append(sum.Latency, 0)
		}
		sum.Latency[i] += n
	}
}

// keepCounts remembers the counts of an instance that has left. If there are too many sets
// of labels, it forgets the one that has gone longest without a departure.
func (a *app) keepCounts(in adminapi.InstanceStats) {
	if in.Calls == 0 {
		return
	}
	counts := labeledCounts{in.Labels, AsLabelStats(in)}
	counts.Instances, counts.Standby, counts.SetAside = 0, 0, 0
	if i := slices.IndexFunc(a.departedCounts, func(c labeledCounts) bool { return maps.Equal(c.labels, in.Labels) }); i >= 0 {
		addLabelStats(&counts.LabelStats, a.departedCounts[i].LabelStats)
		a.departedCounts = slices.Delete(a.departedCounts, i, i+1)
	} else if len(a.departedCounts) == maxDepartedSets {
		a.departedCounts = slices.Delete(a.departedCounts, 0, 1)
	}
	a.departedCounts = append(a.departedCounts, counts)
}

// LabelStats returns the sums by label for the app with the id, in order of name and value.
func (s *Scheduler) LabelStats(id uint16) []adminapi.LabelStats {
	a := s.app(id)
	if a == nil {
		return nil
	}
	a.mu.Lock()
	instances, all, split := a.instanceStats(), slices.Clone(a.departedCounts), cmp.Or(a.split, &fsm.Split{})
	a.mu.Unlock()
	for _, in := range instances {
		all = append(all, labeledCounts{in.Labels, AsLabelStats(in)})
	}
	return sumByLabel(all, split.Label)
}

// sumByLabel returns at most maxLabelStats sums. After splitLabel it prefers the names with
// few values, since a label such as a host's name says no more than the instances do.
func sumByLabel(all []labeledCounts, splitLabel string) []adminapi.LabelStats {
	values := map[string]map[string]bool{}
	for _, c := range all {
		for name, value := range c.labels {
			if values[name] == nil {
				values[name] = map[string]bool{}
			}
			values[name][value] = true
		}
	}
	rank := func(name string) int {
		if name == splitLabel {
			return 0
		}
		return len(values[name])
	}
	var sums []adminapi.LabelStats
	for _, name := range slices.SortedFunc(maps.Keys(values), func(a, b string) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b)) }) {
		if len(sums) >= maxLabelStats {
			break
		}
		sums = append(sums, sumByValue(all, name)...)
	}
	sums = sums[:min(len(sums), maxLabelStats)]
	slices.SortFunc(sums, func(a, b adminapi.LabelStats) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Value, b.Value))
	})
	return sums
}

// sumByValue returns the sums for one name of a label, those with the most instances first.
func sumByValue(all []labeledCounts, name string) []adminapi.LabelStats {
	byValue := map[string]adminapi.LabelStats{}
	for _, c := range all {
		value := c.labels[name]
		sum := byValue[value]
		sum.Name, sum.Value = name, value
		addLabelStats(&sum, c.LabelStats)
		byValue[value] = sum
	}
	return slices.SortedFunc(maps.Values(byValue), func(a, b adminapi.LabelStats) int {
		return cmp.Or(b.Instances-a.Instances, cmp.Compare(a.Value, b.Value))
	})
}
