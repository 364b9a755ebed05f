//go:build linux

package main

import (
	"slices"
	"sync"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/protocol"
	"github.com/soe-router/soe/test/conformance/proxy"
	"github.com/soe-router/soe/test/rig"
)

// faultHeartbeatMS lets a client notice a frozen node within seconds.
const faultHeartbeatMS = 500

// members are the nodes of a cluster of three, as they were before a fault.
type members struct{ leader, follower, spare *rig.Node }

// A fault is done to the cluster once for all its checks, in all languages.
type fault struct {
	stage stage
	apply func(members)
}

var faults = []fault{
	{"follower-frozen", func(m members) { m.follower.Freeze() }},
	{"follower-killed", func(m members) { m.follower.Kill() }},
	{"leader-frozen", func(m members) { m.leader.Freeze() }},
	{"leader-killed", func(m members) { m.leader.Kill() }},
	{"quorum-lost", func(m members) { m.follower.Freeze(); m.spare.Freeze() }},
}

func faultChecks() []check {
	direct := func(t *trial) { workSurvives(t, t.members.leader) }
	held := func(t *trial) { workSurvives(t, t.members.follower) }
	return []check{
		{name: "cluster/leader-killed", roles: both, stage: "leader-killed", run: direct},
		{name: "cluster/leader-frozen", roles: both, stage: "leader-frozen", run: direct},
		{name: "cluster/held-leader-killed", roles: both, stage: "leader-killed", run: held},
		{name: "cluster/held-leader-frozen", roles: both, stage: "leader-frozen", run: held},
		{name: "cluster/held-follower-killed", roles: both, stage: "follower-killed", run: held},
		{name: "cluster/held-follower-frozen", roles: both, stage: "follower-frozen", run: held},
		{name: "cluster/quorum-lost", roles: both, stage: "quorum-lost", run: callsGoOnWithoutQuorum},
		{name: "cluster/driver-killed", roles: providers, stage: afterAllOthers, run: deadProviderFailsItsCalls},
	}
}

// runThroughFault runs the jobs of a fault. It repeats those that an election of the cluster's own has left inconclusive.
func (s *suite) runThroughFault(start func() *cluster, f fault, jobs []job) {
	const attempts = 3
	for i := 0; i < attempts && len(jobs) > 0; i++ {
		s.applyFault(start(), f, jobs)
		jobs = slices.DeleteFunc(jobs, func(j job) bool { return j.result.outcome != notRun })
	}
}

// applyFault mends the cluster, runs jobs up to their awaitFault, applies the fault, and lets them go on.
func (s *suite) applyFault(c *cluster, f fault, jobs []job) {
	c.StartAll()
	leader := c.Leader()
	m := members{leader, c.Others(leader)[0], c.Others(leader)[1]}
	var preparing, running sync.WaitGroup
	applied := make(chan struct{})
	for _, j := range jobs {
		preparing.Add(1)
		prepared := sync.OnceFunc(preparing.Done)
		running.Go(func() {
			defer prepared() // the trial may fail before it is
			s.progress.record(j, s.try(c, j, func(t *trial) {
				t.members, t.awaitFault = m, func() {
					prepared()
					<-applied
				}
			}))
		})
	}
	preparing.Wait()
	f.apply(m)
	close(applied)
	running.Wait()
	for _, node := range c.Nodes {
		node.Thaw()
	}
}

// workSurvives has each kind of work under way at the fault, with all clients connected to one node.
func workSurvives(t *trial, node *rig.Node) {
	t.nodes = []string{node.Address()}
	settings := command{HeartbeatMS: faultHeartbeatMS}
	provider, caller := t.provider(settings), t.caller(settings)
	var duringFault []func()

	calls := sendInOrder(caller, "first", "second", "third")
	first := provider.starts("first")
	duringFault = append(duringFault, func() {
		calls = append(calls, sendInOrder(caller, "fourth")...)
		first.answer()
		answerInOrder(provider, "second", "third", "fourth")
		allAnswered(calls)
	})
	if t.subject.has(protocol.Posts) {
		post := caller.start(command{Op: "post", Payload: "post", Key: "posts"})
		delivery := provider.starts("post")
		duringFault = append(duringFault, func() {
			post.succeeds()
			caller.do(command{Op: "post", Payload: "next post", Key: "posts"})
			delivery.answer()
			provider.starts("next post").answer()
		})
	}
	if t.subject.has(protocol.Streams) {
		near, far := openStream(caller, provider)
		near.write("before ")
		far.reads("before ")
		duringFault = append(duringFault, func() {
			near.write("during")
			near.do("close_write")
			far.write("reply")
			far.readsToEnd("during")
			far.close()
			near.readsToEnd("reply")
		})
	}
	if t.subject.has(protocol.Endpoints) {
		settings.App = "ann@" + t.providerApp
		endpoint := t.provider(settings)
		call := caller.start(command{Op: "call", App: endpoint.address, Payload: "to ann"})
		running := endpoint.starts("to ann")
		duringFault = append(duringFault, func() {
			running.answer()
			call.answered()
		})
	}

	for _, c := range t.clients {
		c.link.Reroute(t.members.spare.Address())
	}
	t.awaitFault()
	for _, step := range duringFault {
		step()
	}
	t.requireOneSessionEach()
}

// requireOneSessionEach fails the trial if any client has had to start over.
func (t *trial) requireOneSessionEach() {
	for _, c := range t.clients {
		token := c.firstLogin().Token
		c.never("gave up its session", isLogin, func(f frame) bool { return proxy.Body[wire.Login](f).Token != token })
	}
}

// callsGoOnWithoutQuorum checks failover rule 9.
func callsGoOnWithoutQuorum(t *trial) {
	t.nodes = []string{t.members.leader.Address()}
	caller, provider := t.pair()
	// On a busy machine the leader may change just before the fault, and its successor is then frozen.
	t.Cleanup(func() { t.inconclusive = t.Failed() && slices.ContainsFunc(t.clients, (*client).leftItsLeader) })
	roundTrip(caller, provider)
	t.awaitFault()
	subject, _ := underTest(t, caller, provider)
	subject.await("GOAWAY no_leader", goAway(wire.CodeNoLeader))
	roundTrip(caller, provider)
}

func goAway(code string) match {
	return func(f frame) bool { return f.Service == wire.OpGoAway && proxy.Body[wire.GoAway](f).Code == code }
}

// leftItsLeader reports whether the client's node has sent it away, or has relayed it.
func (c *client) leftItsLeader() bool {
	relayed := func(f frame) bool { return proxy.Body[wire.Hello](f).Via != "" }
	return len(c.frames(goAway(wire.CodeMoved)))+len(c.frames(control(wire.OpHello), relayed)) > 0
}

// deadProviderFailsItsCalls kills the driver while a handler runs.
func deadProviderFailsItsCalls(t *trial) {
	provider, caller := t.provider(command{GraceMS: 1000}), t.caller(command{})
	call := caller.call("work")
	provider.starts("work")
	t.subject.kill()
	call.failsWith(wire.CodeOutcomeUnknown, true)
}
