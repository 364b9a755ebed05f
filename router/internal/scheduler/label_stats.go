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
	// Sums are kept for so many names of labels, and those of departed instances for so many values of each.
	maxLabelNames, maxDepartedValues = 32, 16
)

// A labelSums adds up the statistics of instances for each label.
type labelSums struct {
	total adminapi.LabelStats
	// byName has a sum for each value of a name. The first is for the instances that lack the
	// name, and the last is the one that was added to most recently.
	byName map[string][]adminapi.LabelStats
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

// add adds the statistics of an instance with the labels.
func (s *labelSums) add(labels map[string]string, stats adminapi.LabelStats) {
	if s.byName == nil {
		s.byName = map[string][]adminapi.LabelStats{}
	}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if s.byName[name] == nil && len(s.byName) < maxLabelNames {
			lacking := adminapi.LabelStats{Name: name}
			addLabelStats(&lacking, s.total)
			s.byName[name] = []adminapi.LabelStats{lacking}
		}
	}
	addLabelStats(&s.total, stats)
	for name, sums := range s.byName {
		value := labels[name]
		if value == "" {
			addLabelStats(&sums[0], stats)
			continue
		}
		sum := adminapi.LabelStats{Name: name, Value: value}
		if i := slices.IndexFunc(sums, func(l adminapi.LabelStats) bool { return l.Value == value }); i >= 0 {
			sum = sums[i]
			sums = slices.Delete(sums, i, i+1)
		}
		addLabelStats(&sum, stats)
		s.byName[name] = append(sums, sum)
	}
}

// addDeparted remembers the counts of an instance that has left. If a name has too many values,
// it forgets the whole sum that has gone longest without a departure. Taking a part off a sum
// would look to Prometheus like a restart, and so like a burst of calls.
func (s *labelSums) addDeparted(in adminapi.InstanceStats) {
	if in.Calls == 0 {
		return
	}
	counts := AsLabelStats(in)
	counts.Instances, counts.Standby, counts.SetAside = 0, 0, 0
	s.add(in.Labels, counts)
	for name, sums := range s.byName {
		if len(sums) > 1+maxDepartedValues {
			s.byName[name] = slices.Delete(sums, 1, 2)
		}
	}
}

// clone returns a copy that shares no memory with s.
func (s *labelSums) clone() labelSums {
	c := labelSums{byName: map[string][]adminapi.LabelStats{}}
	addLabelStats(&c.total, s.total)
	for name, sums := range s.byName {
		for _, sum := range sums {
			sum.Latency = slices.Clone(sum.Latency)
			c.byName[name] = append(c.byName[name], sum)
		}
	}
	return c
}

// LabelStats returns the sums by label for the app with the id, in order of name and value.
func (s *Scheduler) LabelStats(id uint16) []adminapi.LabelStats {
	a := s.app(id)
	if a == nil {
		return nil
	}
	a.mu.Lock()
	instances, sums, split := a.instanceStats(), a.departedCounts.clone(), cmp.Or(a.split, &fsm.Split{})
	a.mu.Unlock()
	for _, in := range instances {
		sums.add(in.Labels, AsLabelStats(in))
	}
	return sums.list(split.Label)
}

// list returns at most maxLabelStats sums. After splitLabel it prefers the names with few values,
// since a label such as a host's name says no more than the instances do. Any other name has
// all its values or none, or a sum over them would be wrong.
func (s *labelSums) list(splitLabel string) (list []adminapi.LabelStats) {
	rank := func(name string) int {
		if name == splitLabel {
			return 0
		}
		return len(s.byName[name])
	}
	for _, name := range slices.SortedFunc(maps.Keys(s.byName), func(a, b string) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b)) }) {
		sums := s.byName[name]
		if sums[0].Instances == 0 && sums[0].Calls == 0 {
			sums = sums[1:]
		}
		if name == splitLabel {
			sums = slices.SortedStableFunc(slices.Values(sums), func(a, b adminapi.LabelStats) int { return b.Instances - a.Instances })
			sums = sums[:min(len(sums), maxLabelStats)]
		}
		if len(list)+len(sums) <= maxLabelStats {
			list = append(list, sums...)
		}
	}
	slices.SortFunc(list, func(a, b adminapi.LabelStats) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Value, b.Value))
	})
	return list
}
