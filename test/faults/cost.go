//go:build linux

package faults

import (
	"time"

	"github.com/soe-router/soe/test/rig"
)

// A Cost is what some operations, such as calls or logins, take of the nodes' processors.
type Cost struct {
	PerSecond float64
	// Leader and Followers are the CPU time for one operation.
	Leader, Followers time.Duration
}

// A costMeter measures the nodes' CPU time from its start.
type costMeter struct {
	leader    *rig.Node
	followers []*rig.Node
	started   time.Time
	// leaderSeconds and followerSeconds are the CPU time that had been used by then.
	leaderSeconds, followerSeconds float64
}

func startCostMeter(c *rig.Cluster) *costMeter {
	m := &costMeter{leader: c.Leader()}
	m.followers = c.Others(m.leader)
	m.leaderSeconds, m.followerSeconds, m.started = cpuSeconds(m.leader), cpuSeconds(m.followers...), time.Now()
	return m
}

// stop divides the time since the start among the operations.
func (m *costMeter) stop(operations float64) Cost {
	each := func(seconds float64) time.Duration { return time.Duration(seconds / operations * float64(time.Second)) }
	return Cost{
		PerSecond: operations / time.Since(m.started).Seconds(),
		Leader:    each(cpuSeconds(m.leader) - m.leaderSeconds),
		Followers: each(cpuSeconds(m.followers...) - m.followerSeconds),
	}
}

func cpuSeconds(nodes ...*rig.Node) (sum float64) {
	for _, n := range nodes {
		sum += n.Metric("process_cpu_seconds_total")
	}
	return sum
}
