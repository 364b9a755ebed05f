//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

// fleetScenarios each measure thousands of clients on a new cluster. size is their default number.
var fleetScenarios = []struct {
	name string
	size int
	run  func(t rig.T, c *rig.Cluster, size int)
}{
	{"fleet-logins", 18_000, logInFleet},
	{"fleet-idle", 45_000, holdEndpoints},
	{"fleet-consumers", 45_000, holdConsumers},
	{"fleet-failover", 30_000, killUnderFleet},
	{"fleet-freeze", 6000, freezeUnderFleet},
	{"fleet-cpu", 1000, compareHolders},
}

// fleetSizes lists the default sizes for the help.
func fleetSizes() (text string) {
	for _, s := range fleetScenarios {
		text += fmt.Sprintf(", %d in %s", s.size, s.name)
	}
	return text
}

// settleTime is how long a fleet is given to turn idle.
const settleTime = 5 * time.Second

// logInFleet measures how fast endpoints can log in with keys of their own.
func logInFleet(t rig.T, c *rig.Cluster, size int) {
	cost := faults.MeasureLogins(t, c, size)
	fmt.Printf("%d endpoints logged in at %.0f a second, each with %v of the leader's CPU and %v of the followers'.\n",
		size, cost.PerSecond, cost.Leader, cost.Followers)
}

// holdEndpoints measures idle endpoints, and then calls each of them. A smaller fleet gets
// as many calls as the default one, so that their costs can be compared.
func holdEndpoints(t rig.T, c *rig.Cluster, size int) {
	fleet := measureIdle(c, "endpoints", func() *faults.Fleet { return faults.StartEndpoints(t, c, size) })
	cost := fleet.CallEach(max(size, 45_000))
	if !t.Failed() {
		fmt.Printf("Each of them answered: %.0f calls/s, each %v of the leader's CPU and %v of the followers'.\n", cost.PerSecond, cost.Leader, cost.Followers)
	}
}

// holdConsumers measures idle consumers.
func holdConsumers(t rig.T, c *rig.Cluster, size int) {
	measureIdle(c, "consumers", func() *faults.Fleet { return faults.StartConsumers(t, c, size) })
}

// measureIdle prints what a fleet adds to the memory and the CPU of a new cluster.
func measureIdle(c *rig.Cluster, noun string, start func() *faults.Fleet) *faults.Fleet {
	const period = 20 * time.Second
	empty := faults.MeasureUsage(c, period/2)
	fleet := start()
	fmt.Printf("%d %s are online, a third on each node.\n", fleet.Size, noun)
	time.Sleep(settleTime)
	full, size := faults.MeasureUsage(c, period), float64(fleet.Size)
	fleet.Check()
	fmt.Printf("Over all nodes, each takes %.1f KiB of live heap and stacks, and %.1f KiB resident.\n",
		(full.Live-empty.Live)/size/1024, (full.Resident-empty.Resident)/size/1024)
	fmt.Printf("The nodes use %.1f%% of a core, and %.1f%% with no client: %.2f%% more for each 10,000.\n",
		100*full.Cores, 100*empty.Cores, 100*(full.Cores-empty.Cores)*10_000/size)
	return fleet
}

// killUnderFleet kills the leader of a cluster whose nodes each hold a third of the endpoints.
func killUnderFleet(t rig.T, c *rig.Cluster, size int) {
	fleet := faults.StartEndpoints(t, c, size)
	time.Sleep(settleTime)
	callable, returned := fleet.KillLeader()
	fmt.Printf("The leader was killed under %d endpoints. Those on other nodes answered within %s, and the rest were back within %s.\n",
		fleet.Size, formatMillis(callable), formatMillis(returned))
}

// freezeUnderFleet freezes idle endpoints, and then nodes that hold some.
func freezeUnderFleet(t rig.T, c *rig.Cluster, size int) {
	fleet := faults.StartEndpoints(t, c, size)
	fmt.Printf("Among %d idle endpoints, the first calls to dead ones failed within %s.\n", fleet.Size, formatMillis(fleet.FreezeEndpoints()))
	fmt.Printf("Calls to those of a frozen follower took up to %s.\n", formatMillis(fleet.FreezeFollower()))
	fmt.Printf("Calls to those of a frozen leader took up to %s.\n", formatMillis(fleet.FreezeLeader()))
}

// compareHolders measures what busy connections cost the leader when it holds them, and when its followers do.
func compareHolders(t rig.T, c *rig.Cluster, size int) {
	const duration = 10 * time.Second
	leader := c.Leader()
	direct := faults.MeasureBusyConsumers(t, c, size, []*rig.Node{leader}, duration)
	trunked := faults.MeasureBusyConsumers(t, c, size, c.Others(leader), duration)
	fmt.Printf("%d busy consumers at the leader: %.0f calls/s, each %v of its CPU.\n", size, direct.PerSecond, direct.Leader)
	fmt.Printf("At the followers: %.0f calls/s, each %v of the leader's CPU (%.2f times as much) and %v of theirs.\n",
		trunked.PerSecond, trunked.Leader, float64(trunked.Leader)/float64(direct.Leader), trunked.Followers)
}
