package router

import (
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// SteeringStats describes where one app's calls have gone in the present term.
type SteeringStats struct {
	// SplitLabel and SplitValue name the instances that get SplitShare of the calls, from
	// 0 to 1. They are empty if the app has no split.
	SplitLabel, SplitValue string
	SplitShare             float64
	Instances              []InstanceStats
	// Labels has at most 64 entries, in order of name and value. Their counts include the
	// instances that have left.
	Labels []LabelStats
}

// InstanceStats describes one instance.
type InstanceStats struct {
	// Number tells it from the app's other instances. A later instance may have the same.
	Number int
	GroupStats
}

// LabelStats describes the instances that have one label. Value is empty for those that
// have no label of this Name.
type LabelStats struct {
	Name, Value string
	GroupStats
}

// GroupStats adds up the statistics of one or more instances.
type GroupStats struct {
	// Instances counts those that are logged in. Standby and SetAside count those of them
	// that are a standby, and that are set aside for any service.
	Instances, Standby, SetAside int
	// Calls counts the calls that have ended there, Errors those that ended in an error, and
	// Failures the errors that count against an instance's health.
	Calls, Errors, Failures uint64
	// Latency and LatencySum are as in CallStats, for the time at the instance.
	Latency    []uint64
	LatencySum uint64
}

// SteeringStats returns the statistics of an app's instances. They are empty on a node that routes no calls.
func (r *Router) SteeringStats(app string) (stats SteeringStats) {
	t := r.leadership.Load().routing
	if t == nil {
		return stats
	}
	record := t.state().App(app)
	if record == nil {
		return stats
	}
	if s := record.Split; s != nil {
		stats.SplitLabel, stats.SplitValue, stats.SplitShare = s.Label, s.Value, float64(s.Share)/fsm.WholeShare
	}
	for _, in := range t.scheduler.InstanceStats(record.ID) {
		stats.Instances = append(stats.Instances, InstanceStats{int(in.Sn), groupStats(scheduler.AsLabelStats(in))})
	}
	for _, l := range t.scheduler.LabelStats(record.ID) {
		stats.Labels = append(stats.Labels, LabelStats{l.Name, l.Value, groupStats(l)})
	}
	return stats
}

func groupStats(s adminapi.LabelStats) GroupStats {
	return GroupStats{s.Instances, s.Standby, s.SetAside, s.Calls, s.Errors, s.Failures, s.Latency, s.LatencySum}
}
