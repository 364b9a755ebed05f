//go:build linux

package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

// holdEndpoints measures idle endpoints, a third on each node, and then calls each of them.
func (o options) holdEndpoints(t rig.T) {
	fleet := o.measureIdle(t, "endpoints", faults.StartEndpoints)
	cost := fleet.CallEach(max(fleet.Size, 45_000))
	fmt.Printf("Each of them answered: %.0f calls/s, each %v of the leader's CPU and %v of the followers'.\n", cost.CallsPerSecond, cost.Leader, cost.Followers)
}

// holdConsumers measures idle consumers, a third on each node.
func (o options) holdConsumers(t rig.T) { o.measureIdle(t, "consumers", faults.StartConsumers) }

// measureIdle prints what a fleet adds to the memory and the CPU of a new cluster.
func (o options) measureIdle(t rig.T, noun string, start func(rig.T, *rig.Cluster, int) *faults.Fleet) *faults.Fleet {
	const period = 20 * time.Second
	cluster := o.start(t, false)
	empty := faults.MeasureUsage(cluster, period/2)
	began := time.Now()
	fleet := start(t, cluster, cmp.Or(o.clients, 45_000))
	fmt.Printf("%d %s were online on three nodes after %s.\n", fleet.Size, noun, formatMillis(time.Since(began)))
	time.Sleep(5 * time.Second) // all turn idle
	full, size := faults.MeasureUsage(cluster, period), float64(fleet.Size)
	fleet.Check()
	fmt.Printf("Over all nodes, each took %.1f KiB of live heap and stacks, and %.1f KiB resident.\n",
		(full.Live-empty.Live)/size/1024, (full.Resident-empty.Resident)/size/1024)
	fmt.Printf("The nodes used %.1f%% of a core, and %.1f%% with no client: %.2f%% more for each 10,000.\n",
		100*full.Cores, 100*empty.Cores, 100*(full.Cores-empty.Cores)*10_000/size)
	return fleet
}

// killUnderFleet kills the leader of a cluster whose nodes each hold a third of the endpoints.
func (o options) killUnderFleet(t rig.T) {
	fleet := faults.StartEndpoints(t, o.start(t, false), cmp.Or(o.clients, 30_000))
	time.Sleep(5 * time.Second) // all turn idle
	callable, returned := fleet.KillLeader()
	fmt.Printf("The leader was killed under %d endpoints. Those on other nodes answered within %s, and the rest were back within %s.\n",
		fleet.Size, formatMillis(callable), formatMillis(returned))
}

// freezeUnderFleet freezes idle endpoints, and then nodes that hold some.
func (o options) freezeUnderFleet(t rig.T) {
	fleet := faults.StartEndpoints(t, o.start(t, false), cmp.Or(o.clients, 6000))
	fmt.Printf("Among %d idle endpoints, the first calls to dead ones failed within %s.\n", fleet.Size, formatMillis(fleet.FreezeEndpoints()))
	fmt.Printf("Those of a frozen follower answered within %s, and no call failed.\n", formatMillis(fleet.FreezeFollower()))
	fmt.Printf("Those of a frozen leader answered within %s, and no call failed.\n", formatMillis(fleet.FreezeLeader()))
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
