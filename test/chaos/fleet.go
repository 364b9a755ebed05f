//go:build linux

package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

// killUnderFleet kills the leader of a cluster whose nodes each hold a third of the endpoints.
func (o options) killUnderFleet(t rig.T) {
	size := cmp.Or(o.clients, 30_000)
	outcome := faults.KillLeaderUnderFleet(t, o.start(t, false), size)
	fmt.Printf("%d idle endpoints took %.1f KiB of heap each over all nodes, and %.1f KiB resident.\n", size, outcome.Heap/1024, outcome.Resident/1024)
	fmt.Printf("After the leader's death, those on other nodes answered within %s, and the rest were back within %s.\n",
		formatMillis(outcome.Callable), formatMillis(outcome.Returned))
}

// compareHolders measures what busy connections cost the leader when it holds them, and when its followers do.
func (o options) compareHolders(t rig.T) {
	const duration = 5 * time.Second
	size, cluster := cmp.Or(o.clients, 1000), o.start(t, false)
	leader := cluster.Leader()
	direct := faults.MeasureBusyConsumers(t, cluster, size, []*rig.Node{leader}, duration)
	trunked := faults.MeasureBusyConsumers(t, cluster, size, cluster.Others(leader), duration)
	fmt.Printf("%d busy consumers at the leader: %.0f calls/s, each %v of its CPU.\n", size, direct.PerSecond, direct.Leader)
	fmt.Printf("At the followers: %.0f calls/s, each %v of the leader's CPU (%.2f times as much) and %v of theirs.\n",
		trunked.PerSecond, trunked.Leader, float64(trunked.Leader)/float64(direct.Leader), trunked.Followers)
}

// logInFleet measures how fast endpoints can log in with keys of their own.
func (o options) logInFleet(t rig.T) {
	size := cmp.Or(o.clients, 18_000)
	cost := faults.MeasureLogins(t, o.start(t, false), size)
	fmt.Printf("%d endpoints logged in at %.0f a second, each with %v of the leader's CPU and %v of the followers'.\n",
		size, cost.PerSecond, cost.Leader, cost.Followers)
}
