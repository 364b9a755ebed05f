//go:build linux

package main

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/protocol"
	"github.com/soe-router/soe/test/conformance/proxy"
)

var loginChecks = []check{
	{name: "login/wrong-key", roles: callers, run: wrongKeyIsReported},
	{name: "login/lost-answer", roles: providers, run: lostLoginIsRepeated},
	{name: "login/overloaded", roles: callers, run: overloadedLoginIsRepeated},
	{name: "login/heartbeats", roles: providers, run: heartbeatsGoOnWhileHandlersWait},
	{name: "login/silence", roles: both, run: silentConnectionIsGivenUp},
	{name: "login/goaway", roles: both, run: sessionOutlivesGoAway},
	{name: "login/bad-frame", roles: callers, run: badFrameEndsOnlyTheConnection},
	{name: "login/later-releases", roles: callers, run: unknownPartsAreIgnored},
	{name: "login/leader-without-streams", roles: callers, needs: protocol.Streams, run: unsupportedWithout(wire.FeatureStreams, command{Op: "open", Service: streamService})},
	{name: "login/leader-without-endpoints", roles: callers, needs: protocol.Endpoints, run: unsupportedWithout(wire.FeatureEndpoints, command{Op: "call", App: "ann@"})},
	{name: "login/leader-without-steering", roles: callers, needs: protocol.Steering, run: unsupportedWithout(wire.FeatureSteering, command{Op: "call", Select: map[string]string{"zone": "a"}})},
	{name: "held/probes", roles: both, run: everyProbeIsAnsweredInOrder},
	{name: "held/leader-notice", roles: callers, run: leaderNoticeRaisesTheTerm},
}

func wrongKeyIsReported(t *trial) {
	c := t.newClient(t.subject, t.role, command{Key: admin.NewKey()})
	c.start(c.settings).fails(wire.CodeBadCredentials)
}

// lostLoginIsRepeated checks that the second login has the first one's token, and so leaves no session behind.
func lostLoginIsRepeated(t *trial) {
	c := t.newClient(t.subject, t.role, command{})
	stop := c.drop(isWelcome)
	connecting := c.start(c.settings)
	first := c.welcome()
	c.link.Block()
	stop()
	c.link.Unblock()
	connecting.succeeds()
	c.connected = true
	t.require(c.welcome().Session == first.Session, "%s must repeat a login with the same token", c)
}

func overloadedLoginIsRepeated(t *trial) {
	c := t.newClient(t.subject, t.role, command{})
	stop := c.drop(isLogin)
	connecting := c.start(c.settings)
	login := c.await("a login", isLogin)
	stop()
	c.inject(wire.AppendControl(nil, wire.KindError, wire.OpLogin-1, login.MessageID, wire.Error{Code: wire.CodeOverloaded, RetryAfterMS: 100}))
	connecting.succeeds()
	c.connected = true
}

func heartbeatsGoOnWhileHandlersWait(t *trial) {
	provider := t.provider(command{HeartbeatMS: 200, Window: 1})
	call := t.caller(command{}).call("slow")
	running := provider.starts("slow")
	for range 3 {
		provider.await("a HEARTBEAT", after(provider.now()), control(wire.OpHeartbeat))
	}
	running.answer()
	call.answered()
}

func silentConnectionIsGivenUp(t *trial) {
	settings := map[role]command{t.role: {HeartbeatMS: 200}}
	provider, caller := t.provider(settings[asProvider]), t.caller(settings[asCaller])
	call := caller.call("work")
	running := provider.starts("work")
	subject, _ := underTest(t, caller, provider)
	since := subject.now()
	subject.link.Silence()
	running.answer()
	subject.resumes(since)
	call.answered()
}

func sessionOutlivesGoAway(t *trial) {
	caller, provider := t.pair()
	subject, _ := underTest(t, caller, provider)
	call := caller.call("work")
	running := provider.starts("work")
	for _, code := range []string{wire.CodeMoved, wire.CodeSlow, wire.CodeSilent, wire.CodeProtocol} {
		subject.resumes(subject.notify(wire.OpGoAway, wire.GoAway{Code: code}))
	}
	running.answer()
	call.answered()
}

// badFrameEndsOnlyTheConnection answers a call with a frame of the kind 0, which does not exist.
func badFrameEndsOnlyTheConnection(t *trial) {
	caller, provider := t.pair()
	call, request := caller.sends(command{Payload: "work"})
	running, since := provider.starts("work"), caller.now()
	caller.answerRequest(request, 0, nil)
	caller.resumes(since)
	running.answer()
	call.answered()
}

// unknownPartsAreIgnored checks fields, notices and error codes that a later release may add.
func unknownPartsAreIgnored(t *trial) {
	provider, caller := t.provider(command{}), t.newClient(t.subject, t.role, command{})
	for _, service := range []int16{wire.OpHello, wire.OpLogin - 1, wire.OpReload - 1} {
		caller.link.Apply(proxy.Edit(service, func(body *map[string]json.RawMessage) { (*body)["added_later"] = []byte(`{"a":[1]}`) }))
	}
	caller.connect().notify(-48, map[string]int{"added_later": 1})
	stop := caller.drop(sent, isRequest)
	call, request := caller.sends(command{Payload: "refused"})
	stop()
	caller.answerRequest(request, wire.KindError, []byte(`{"code":"added_later","message":"","maybe_ran":false,"more":1}`))
	call.failsWith("added_later", false)
	roundTrip(caller, provider)
	caller.never("logged in again", isLogin, after(caller.await("a login", isWelcome)))
}

// unsupportedWithout returns a check that a command fails at a leader which lacks a feature. The provider's app is added to its App.
func unsupportedWithout(feature string, cmd command) func(*trial) {
	return func(t *trial) {
		provider, caller := t.provider(command{}), t.newClient(t.subject, t.role, command{})
		caller.link.Apply(proxy.Edit(wire.OpHello, func(hello *wire.Hello) {
			hello.Features = slices.DeleteFunc(hello.Features, func(name string) bool { return name == feature })
		}))
		targeted := cmd
		targeted.App += t.providerApp
		caller.connect().start(targeted).failsWith(wire.CodeUnsupported, false)
		roundTrip(caller, provider)
	}
}

func everyProbeIsAnsweredInOrder(t *trial) {
	c := t.newClient(t.subject, t.role, command{}).connect()
	isProbeAnswer := control(wire.OpProbe - 1)
	c.drop(isProbeAnswer)
	empty := wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe, Kind: wire.KindRequest}, nil)
	c.inject(empty)
	c.sync()
	last := c.inject(empty)
	c.await("the answer to an empty PROBE", isProbeAnswer, after(last))
	var ids []uint32
	for _, f := range c.frames(isProbeAnswer) {
		ids = append(ids, f.MessageID)
	}
	t.require(slices.Equal(ids, []uint32{0, injectedProbe, 0}), "%s answered the PROBEs 0, %d and 0 with the MessageIds %v", c, injectedProbe, ids)
}

// changeLeader injects the notice LEADER with a higher term and epoch. It reports false,
// and marks the trial as unsupported, if the client does not take that notice.
func (c *client) changeLeader() (wire.LeaderChange, bool) {
	hello := proxy.Body[wire.Hello](c.await("a greeting", control(wire.OpHello)))
	change := wire.LeaderChange{Term: hello.Term + 1, Node: hello.Node, Leader: hello.Leader, Epoch: c.welcome().Epoch + futureEpochs}
	c.t.unsupported = !c.firstLogin().HasFeature(wire.FeatureTrunks)
	if !c.t.unsupported {
		c.notify(wire.OpLeader, change)
		c.sync()
	}
	return change, !c.t.unsupported
}

func leaderNoticeRaisesTheTerm(t *trial) {
	caller, _ := t.pair()
	caller.drop(sent, isRequest)
	caller.sends(command{Payload: "before"})
	change, ok := caller.changeLeader()
	if !ok {
		return
	}
	_, request := caller.sends(command{Payload: "after"})
	t.require(request.Envelope.Epoch == change.Epoch, "%s must use the epoch %d of the notice LEADER: %s", caller, change.Epoch, request)
	caller.never("resent a call after the notice LEADER", isRetry)
	caller.raiseTerm(1)
	refusesLowerTerm(caller)
}

// refusesLowerTerm cuts the connection, and has the next greeting's term be one too low.
func refusesLowerTerm(c *client) {
	// No connection may be open meanwhile, or a search for a leader could get that greeting first.
	c.link.Block()
	var once sync.Once
	c.link.Apply(proxy.Edit(wire.OpHello, func(hello *wire.Hello) {
		once.Do(func() { hello.Term, hello.Node = hello.Term-1, "deposed" })
	}))
	greeting := c.await("a greeting", control(wire.OpHello), onConn(c.unblock().Conn))
	c.t.require(proxy.Body[wire.Hello](greeting).Node != "deposed", "%s logged in at a leader with a lower term", c)
}
