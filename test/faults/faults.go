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
	Name string
	// Partition says that it needs an isolated cluster.
	Partition bool
	// prepare, if set, runs before the gap is measured.
	prepare func(*Arena)
	// strike does the harm and waits until it has had its effect. It undoes all
	// of it, except that it may leave nodes down.
	strike func(*Arena)
}

// pastElection is longer than any timer that leads to an election.
const pastElection = 2500 * time.Millisecond

// All returns every fault.
func All() []Fault {
	var relay *rig.Node
	var proxy *rig.Proxy
	return []Fault{
		{Name: "kill-leader", strike: func(a *Arena) { a.depose((*rig.Node).Kill) }},
		{Name: "freeze-leader", strike: func(a *Arena) { a.depose((*rig.Node).Freeze).Thaw() }},
		{Name: "stop-leader", strike: func(a *Arena) { a.depose((*rig.Node).Stop) }},
		{Name: "rolling-restart", strike: rollingRestart},
		{Name: "kill-followers", strike: killFollowers},
		{Name: "kill-all", strike: func(a *Arena) { a.cluster.KillAll() }},
		{Name: "reset-connections", strike: func(a *Arena) { a.links.Reset() }},
		{Name: "kill-relay", prepare: func(a *Arena) {
			relay = a.follower()
			a.links.Only(relay.Address())
			a.resetUntil("relayed", func(s client.Status) bool { return s.Via == relay.Name })
			a.links.Route(nil)
		}, strike: func(a *Arena) {
			relay.Kill()
			a.settle(a.Load)
		}},
		{Name: "black-hole", prepare: func(a *Arena) {
			proxy = a.cluster.NewProxy(a.cluster.Leader().Address())
			a.links.Route(func(string) string { return proxy.Address })
			a.links.Reset()
			a.settle(a.Load)
			a.links.Route(nil)
		}, strike: func(a *Arena) {
			proxy.Swallow()
			a.settle(a.Load)
			proxy.Close()
		}},
		{Name: "kill-provider", strike: func(a *Arena) { a.killProvider(false) }},
		{Name: "kill-idempotent-provider", strike: func(a *Arena) { a.killProvider(true) }},

		cutLeader("cut-leader", func(c *rig.Cluster, leader, peers []*rig.Node) {
			rest := append(slices.Clone(peers), c.Clients())
			c.Cut(rest, leader)
			c.Cut(leader, rest)
		}),
		// In these three its clients still reach it, so it routes on after it is deposed.
		cutLeader("cut-leader-from-peers", func(c *rig.Cluster, leader, peers []*rig.Node) {
			c.Cut(peers, leader)
			c.Cut(leader, peers)
		}),
		cutLeader("deaf-leader", func(c *rig.Cluster, leader, peers []*rig.Node) { c.Cut(peers, leader) }),
		cutLeader("mute-leader", func(c *rig.Cluster, leader, peers []*rig.Node) { c.Cut(leader, peers) }),
		{Name: "cut-one-link", Partition: true, strike: cutOneLink},
	}
}

// depose harms the leader, and returns it once calls work without it.
func (a *Arena) depose(harm func(*rig.Node)) *rig.Node {
	leader := a.cluster.Leader()
	harm(leader)
	a.untilDeposed(leader)
	return leader
}

func cutLeader(name string, cut func(c *rig.Cluster, leader, peers []*rig.Node)) Fault {
	return Fault{Name: name, Partition: true, strike: func(a *Arena) {
		a.depose(func(leader *rig.Node) { cut(a.cluster, []*rig.Node{leader}, a.cluster.Others(leader)) })
		a.cluster.Heal()
	}}
}

// cutOneLink parts the leader from one follower, while the other reaches both.
func cutOneLink(a *Arena) {
	leader, follower := []*rig.Node{a.cluster.Leader()}, []*rig.Node{a.follower()}
	a.cluster.Cut(leader, follower)
	a.cluster.Cut(follower, leader)
	a.hold(pastElection)
	a.cluster.Heal()
}

// rollingRestart waits for /readyz alone between nodes, as an orchestrator does.
func rollingRestart(a *Arena) {
	nodes := slices.Clone(a.cluster.Nodes)
	a.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	for _, n := range nodes {
		n.Stop()
		n.Start()
		n.WaitReady()
	}
}

func killFollowers(a *Arena) {
	for _, n := range a.cluster.Others(a.cluster.Leader()) {
		n.Kill()
	}
	rig.Eventually(a.t, func() error {
		if _, err := a.cluster.Admin().Status(context.Background()); !errors.Is(err, client.ErrUnavailable) {
			return errors.Join(errors.New("the leader has not stepped down"), err)
		}
		return nil
	})
	a.hold(time.Second)
}

func (a *Arena) resetUntil(what string, ok func(client.Status) bool) {
	a.links.Reset()
	a.settle(a.Load)
	a.untilClients(what, ok)
}
