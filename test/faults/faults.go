//go:build linux

package faults

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// A Fault is one way to break a cluster.
type Fault struct {
	// Name is what "make chaos" calls it.
	Name string
	// Partition says that it needs an isolated cluster.
	Partition bool
	// prepare, if set, runs before the gap is measured.
	prepare func(*Injector)
	// inject causes the fault and waits until it has had its effect. It then undoes
	// the fault, except that it may leave nodes down.
	inject func(*Injector)
}

// electionWindow is longer than any timer that leads to an election.
const electionWindow = 2500 * time.Millisecond

// All returns every fault.
func All() []Fault {
	var proxy *rig.Proxy // from a fault's prepare to its inject
	return append(edgeFaults(), []Fault{
		{Name: "kill-leader", inject: func(in *Injector) { in.replaceLeader((*rig.Node).Kill) }},
		{Name: "freeze-leader", inject: func(in *Injector) { in.replaceLeader((*rig.Node).Freeze).Thaw() }},
		{Name: "stop-leader", inject: func(in *Injector) { in.replaceLeader((*rig.Node).Stop) }},
		{Name: "rolling-restart", inject: rollingRestart},
		{Name: "rolling-deploy", inject: rollingDeploy},
		{Name: "kill-followers", inject: killFollowers},
		{Name: "kill-all", inject: func(in *Injector) { in.cluster.KillAll() }},
		{Name: "reset-connections", inject: func(in *Injector) { in.dialer.Reset() }},
		{Name: "black-hole", prepare: func(in *Injector) {
			proxy = in.cluster.NewProxy(in.cluster.Leader().Address())
			in.dialer.Route(func(string) string { return proxy.Address })
			in.dialer.Reset()
			in.settle(in.Load)
			in.dialer.Route(nil)
		}, inject: func(in *Injector) {
			proxy.BlackHole()
			in.settle(in.Load)
			proxy.Close()
		}},
		{Name: "replace-app", inject: replaceApp},
		{Name: "kill-provider", inject: func(in *Injector) { in.killProvider(false) }},
		{Name: "kill-idempotent-provider", inject: func(in *Injector) { in.killProvider(true) }},

		leaderPartition("cut-leader", func(c *rig.Cluster, leader, peers []*rig.Node) {
			rest := append(slices.Clone(peers), c.Clients())
			c.DropPackets(rest, leader)
			c.DropPackets(leader, rest)
		}),
		// In the next three the clients still reach the old leader, so it keeps routing
		// for a while after it is deposed.
		leaderPartition("cut-leader-from-peers", func(c *rig.Cluster, leader, peers []*rig.Node) {
			c.DropPackets(peers, leader)
			c.DropPackets(leader, peers)
		}),
		leaderPartition("deaf-leader", func(c *rig.Cluster, leader, peers []*rig.Node) { c.DropPackets(peers, leader) }),
		leaderPartition("mute-leader", func(c *rig.Cluster, leader, peers []*rig.Node) { c.DropPackets(leader, peers) }),
		{Name: "cut-one-link", Partition: true, inject: cutOneLink},
	}...)
}

// replaceLeader calls disrupt on the leader, and returns that node once calls work
// without it.
func (in *Injector) replaceLeader(disrupt func(*rig.Node)) *rig.Node {
	leader := in.cluster.Leader()
	disrupt(leader)
	in.waitForNewLeader(leader)
	return leader
}

// leaderPartition returns a fault in which cut drops packets to or from the leader until
// another node leads.
func leaderPartition(name string, cut func(c *rig.Cluster, leader, peers []*rig.Node)) Fault {
	return Fault{Name: name, Partition: true, inject: func(in *Injector) {
		in.replaceLeader(func(leader *rig.Node) { cut(in.cluster, []*rig.Node{leader}, in.cluster.Others(leader)) })
		in.cluster.Heal()
	}}
}

// cutOneLink partitions the leader from one follower, while the other follower reaches
// both.
func cutOneLink(in *Injector) {
	leader, follower := []*rig.Node{in.cluster.Leader()}, []*rig.Node{in.randomFollower()}
	in.cluster.DropPackets(leader, follower)
	in.cluster.DropPackets(follower, leader)
	in.keepRunning(electionWindow)
	in.cluster.Heal()
}

// rollingRestart waits for /readyz alone between nodes, as an orchestrator does.
func rollingRestart(in *Injector) {
	nodes := slices.Clone(in.cluster.Nodes)
	in.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	for _, n := range nodes {
		n.Stop()
		n.Start()
		n.WaitReady()
	}
}

// killFollowers takes the quorum away. Calls must go on after the leader has stepped
// down.
func killFollowers(in *Injector) {
	for _, n := range in.cluster.Others(in.cluster.Leader()) {
		n.Kill()
	}
	rig.Eventually(in.t, func() error {
		if _, err := in.cluster.Admin().Status(context.Background()); !errors.Is(err, client.ErrUnavailable) {
			return errors.Join(errors.New("the leader has not stepped down"), err)
		}
		return nil
	})
	in.keepRunning(time.Second)
}

// resetAndWait resets the load's connections, and waits until the clients have
// reconnected as ok wants.
func (in *Injector) resetAndWait(what string, ok func(client.Status) bool) {
	in.dialer.Reset()
	in.settle(in.Load)
	in.waitForClients(what, ok)
}
