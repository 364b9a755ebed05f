//go:build linux

package main

import (
	"math"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/proxy"
)

// futureEpochs puts an injected epoch beyond any that the cluster reaches during a run.
const futureEpochs = 1_000_000

var failoverChecks = []check{
	{name: "failover-1/lower-term", roles: both, run: lowerTermIsRefused},
	{name: "failover-1/one-connection", roles: providers, run: oldConnectionIsIgnored},
	{name: "failover-2/resend", roles: callers, run: callsAreResentAsFirstSent},
	{name: "failover-2/lost-answer", roles: both, run: lostAnswerIsFetchedAgain},
	{name: "failover-2/canceled", roles: callers, run: canceledCallIsNotResent},
	{name: "failover-2/expired", roles: callers, run: expiredCallIsNotResent},
	{name: "failover-2/session-ended", roles: callers, run: endedSessionFailsItsCalls},
	{name: "failover-3/every-copy", roles: providers, run: everyCopyIsAnsweredFromOneRun},
	{name: "failover-3/after-reconnect", roles: providers, run: answerWaitsForItsRetry},
	{name: "failover-3/after-deadline", roles: providers, run: callIsRememberedAfterItsDeadline},
	{name: "failover-3/message-ids", roles: providers, run: slotOnlyMovesForward},
	{name: "failover-3/retry-may-have-run", roles: providers, run: refusedRetryMayHaveRun},
	{name: "failover-4/probe", roles: providers, run: probeNamesTheHeldCalls},
	{name: "failover-5/epoch", roles: callers, run: callCarriesTheNewestEpoch},
	{name: "failover-5/departure", roles: callers, run: callDoesNotOutliveItsInstance},
	{name: "failover-6/provider-resumes", roles: both, run: pendingCallsWaitForTheirProvider},
	{name: "failover-7/session-ended", roles: providers, run: endedSessionDropsItsWork},
	{name: "failover-8/idempotent", roles: both, run: idempotentCallMoves},
	{name: "failover-9/no-leader", roles: both, run: clientStaysUntilThereIsALeader},
	{name: "failover-10/new-cluster", roles: callers, run: termsCompareWithinOneCluster},
}

func lowerTermIsRefused(t *trial) {
	c := t.newClient(t.subject, t.role, command{})
	c.raiseTerm(1)
	refusesLowerTerm(c.connect())
}

// oldConnectionIsIgnored has a client find a higher term while its silent connection still stands.
func oldConnectionIsIgnored(t *trial) {
	provider := t.provider(command{})
	script := t.scriptedCaller(provider)
	roundTrip(provider, provider)
	old, since := provider.link.Current(), provider.now()
	provider.raiseTerm(1)
	provider.link.Silence()
	// It is an unanswered call that makes a client look, long before its heartbeat is due.
	call := provider.call("unanswered")
	provider.resumes(since)
	provider.starts("unanswered").answer()
	call.answered()
	provider.link.Inject(old, script.encode(scriptedCall{id: 1, payload: "from the old leader"}))
	roundTrip(t.caller(command{}), provider)
}

func callsAreResentAsFirstSent(t *trial) {
	caller, provider := t.pair()
	// A slot is freed between the calls, so that their order is not that of their slots.
	early := caller.call("early")
	running := provider.starts("early")
	stop := caller.drop(sent, isRequest)
	since, calls := caller.now(), sendInOrder(caller, "first", "second")
	running.answer()
	early.answered()
	calls = append(calls, sendInOrder(caller, "third")...)
	first := caller.frames(sent, isRequest, after(since))

	_, letIn := caller.stallLogin()
	stop()
	calls = append(calls, caller.start(command{Op: "call", Payload: "new", Key: "k"}))
	letIn()
	caller.link.Apply(proxy.Edit(wire.OpLogin-1, func(w *wire.Welcome) { w.Epoch++ }))
	welcome := caller.reconnect()
	caller.await("the new call", sent, after(welcome), withPayload("new"))
	again := caller.frames(sent, isRequest, after(welcome))
	t.require(len(again) == len(first)+1, "%s must resend its %d unanswered calls before a new one", caller, len(first))
	for i, want := range first {
		got := again[i]
		t.require(withPayload(string(want.Envelope.Payload))(got), "%s must resend its calls in their first order: %s", caller, got)
		t.require(isRetry(got), "%s must set RETRY: %s", caller, got)
		t.require(ofCall(want)(got) && got.Envelope.Epoch == want.Envelope.Epoch && got.Envelope.Timeout <= want.Envelope.Timeout,
			"%s must keep the Slot, MessageId, Epoch and deadline of a call:\n%s\n%s", caller, want, got)
	}
	answerInOrder(provider, "first", "second", "third", "new")
	allAnswered(calls)
}

func lostAnswerIsFetchedAgain(t *trial) {
	caller, provider := t.pair()
	loseAnAnswer(t, caller, provider)
}

// loseAnAnswer drops one answer on the link of the client under test, and cuts that link.
func loseAnAnswer(t *trial, caller, provider *client) {
	subject, _ := underTest(t, caller, provider)
	stop := subject.drop(isAnswer)
	call := caller.start(command{Op: "call", App: provider.address, Payload: "work"})
	provider.starts("work").answer()
	subject.await("the answer", isAnswer)
	stop()
	subject.reconnect()
	call.answered()
	roundTrip(caller, provider)
}

func canceledCallIsNotResent(t *trial) {
	caller, provider := t.pair()
	call, request := caller.sends(command{Payload: "work"})
	running := provider.starts("work")
	stop := caller.drop(isCancel)
	call.cancel()
	call.failsWith(wire.CodeCanceled, true)
	caller.await("the CANCEL", isCancel, ofCall(request))
	stop()
	caller.await("the CANCEL again", isCancel, ofCall(request), after(caller.reconnect()))
	running.canceled()
	roundTrip(caller, provider)
	caller.never("resent a call that it had given up", isRequest, isRetry)
}

func expiredCallIsNotResent(t *trial) {
	caller, provider := t.pair()
	call, _ := startsBeforeItsDeadline(caller, provider)
	caller.link.Block()
	call.failsWith(wire.CodeDeadline, true)
	caller.unblock()
	roundTrip(caller, provider)
	caller.never("resent a call that had expired", isRequest, isRetry)
}

// endSession ends a client's session and waits for its next. The client hears of the end
// by GOAWAY if it is connected, and otherwise when it tries to resume.
func (c *client) endSession(connected bool) {
	since := c.now()
	if !connected {
		c.link.Block()
	}
	c.kick()
	c.link.Unblock()
	c.startsOver(since)
}

func endedSessionFailsItsCalls(t *trial) {
	caller, provider := t.pair()
	for _, connected := range []bool{true, false} {
		call := caller.call("work")
		provider.starts("work")
		caller.endSession(connected)
		call.failsWith(wire.CodeOutcomeUnknown, true)
		roundTrip(caller, provider)
	}
	caller.never("resent a call of an ended session", isRequest, isRetry)
}

func everyCopyIsAnsweredFromOneRun(t *trial) {
	provider := t.provider(command{})
	request := t.scriptedCaller(provider).call(scriptedCall{id: 1, payload: "work"})
	running := provider.starts("work")
	provider.retry(request)
	provider.sync()
	running.answer()
	provider.await("the answer to the second copy", sent, isAnswer, after(provider.responds(request)))
	provider.responds(provider.retry(request))
}

func answerWaitsForItsRetry(t *trial) {
	provider := t.provider(command{})
	script := t.scriptedCaller(provider)
	request := script.call(scriptedCall{id: 1, key: "k", payload: "work"})
	running := provider.starts("work")
	provider.reconnect()
	provider.sync()
	running.answer()
	// The next call with the key starts only once the first has ended.
	next := script.call(scriptedCall{slot: 1, id: 2, key: "k", payload: "next"})
	provider.starts("next").answer()
	provider.responds(next)
	provider.never("answered on a connection that had not asked", isAnswer, ofCall(request))
	provider.responds(provider.retry(request))
}

func callIsRememberedAfterItsDeadline(t *trial) {
	provider, script, running := queueBehindOneCall(t)
	request := script.call(scriptedCall{slot: 1, id: 2, payload: "late", timeoutMS: 1})
	provider.sync()
	time.Sleep(10 * time.Millisecond)
	running.answer()
	provider.refuses(request, wire.CodeDeadline)
	// A client may sweep its records only now and then.
	time.Sleep(1200 * time.Millisecond)
	t.require(len(provider.probe(request)) == 1, "%s must hold a call for 60 s after its deadline", provider)
	request.Envelope.Timeout = callTimeoutMS
	provider.refuses(provider.retry(request), wire.CodeDeadline, wire.CodeReplyLost)
}

// slotOnlyMovesForward uses MessageIds on both sides of the point at which they wrap.
func slotOnlyMovesForward(t *trial) {
	provider := t.provider(command{})
	script := t.scriptedCaller(provider)
	script.call(scriptedCall{id: math.MaxUint32 - 1, payload: "before the wrap"})
	earlier := provider.starts("before the wrap")
	later := script.call(scriptedCall{id: 1, payload: "after the wrap"})
	earlier.canceled()
	running := provider.starts("after the wrap")
	provider.refuses(script.call(scriptedCall{id: math.MaxUint32, payload: "overtaken", flags: wire.FlagRetry}), wire.CodeCanceled)
	running.answer()
	provider.responds(later)
}

func refusedRetryMayHaveRun(t *trial) {
	provider, script, running := queueBehindOneCall(t)
	request := script.call(scriptedCall{slot: 1, id: 2, payload: "resent", flags: wire.FlagRetry})
	provider.cancelRequest(request)
	provider.sync()
	running.answer()
	t.require(provider.refuses(request, wire.CodeCanceled), "%s must set maybe_ran in its error for a RETRY", provider)
}

func probeNamesTheHeldCalls(t *trial) {
	provider, script, first := queueBehindOneCall(t)
	first.answer()
	finished := provider.await("the request", received, isRequest)
	provider.responds(finished)
	running := script.call(scriptedCall{slot: 1, id: 2, payload: "second"})
	handler := provider.starts("second")
	queued := script.call(scriptedCall{slot: 2, id: 3, payload: "third"})
	otherID, otherCaller := running, running
	otherID.MessageID = 4
	otherCaller.Envelope.Caller--
	held := provider.probe(finished, otherID, running, otherCaller, queued)
	t.require(slices.Equal(held, []uint32{1, 2, 3}), "%s must hold a finished, a running and a queued call, with the MessageIds 1, 2 and 3, and named %v", provider, held)
	handler.answer()
	provider.starts("third").answer()
}

// callCarriesTheNewestEpoch tells the caller of epochs in a heartbeat and in an answer.
func callCarriesTheNewestEpoch(t *trial) {
	caller, _ := t.pair()
	caller.drop(sent, isRequest)
	epoch := caller.welcome().Epoch + futureEpochs
	caller.inject(wire.AppendControl(nil, wire.KindResponse, wire.OpHeartbeat-1, 0, wire.HeartbeatReply{Epoch: epoch}))
	caller.sync()
	// The last answer has an older epoch, which must not count.
	for _, inAnswer := range []uint32{epoch + 1, epoch, epoch} {
		call, request := caller.sends(command{Payload: "work"})
		t.require(request.Envelope.Epoch == epoch, "%s must send the newest epoch that it has seen, %d: %s", caller, epoch, request)
		request.Envelope.Epoch, epoch = inAnswer, max(epoch, inAnswer)
		caller.answerRequest(request, wire.KindResponse, nil)
		call.succeeds()
	}
}

// callDoesNotOutliveItsInstance ends the instance that ran a call while the caller is away, and has another take its place.
func callDoesNotOutliveItsInstance(t *trial) {
	caller, provider := t.pair()
	stop := caller.drop(isAnswer)
	call := caller.call("work")
	provider.starts("work").answer()
	caller.await("the answer", isAnswer)
	caller.link.Block()
	stop()
	provider.endSession(true)
	caller.unblock()
	call.failsWith(wire.CodeOutcomeUnknown, true)
	roundTrip(caller, provider)
}

func pendingCallsWaitForTheirProvider(t *trial) {
	caller, provider := t.pair()
	calls := sendInOrder(caller, "running", "queued")
	running := provider.starts("running")
	provider.await("the second request", withPayload("queued"))
	stop := provider.drop(received, isRequest)
	calls = append(calls, sendInOrder(caller, "lost")...)
	provider.await("the third request", withPayload("lost"))
	provider.link.Block()
	stop()
	calls = append(calls, sendInOrder(caller, "while detached")...)
	running.answer()
	provider.unblock()
	answerInOrder(provider, "queued", "lost", "while detached")
	allAnswered(calls)
}

func endedSessionDropsItsWork(t *trial) {
	caller, provider := t.pair()
	for _, connected := range []bool{true, false} {
		since, calls := provider.now(), sendInOrder(caller, "running", "queued")
		running := provider.starts("running")
		provider.await("the second request", after(since), withPayload("queued"))
		provider.sync()
		provider.endSession(connected)
		running.canceled()
		for _, call := range calls {
			call.failsWith(wire.CodeOutcomeUnknown, true)
		}
		t.require(len(provider.probe(provider.frames(received, isRequest)...)) == 0, "%s must forget the calls of an ended session", provider)
		calls = sendInOrder(caller, "in the new session")
		answerInOrder(provider, "in the new session")
		allAnswered(calls)
	}
}

func idempotentCallMoves(t *trial) {
	settings := command{Idempotent: []string{callService}}
	provider, caller := t.provider(settings), t.caller(command{})
	call := caller.call("work")
	provider.starts("work")
	other := t.goProvider(settings)
	provider.link.Block()
	other.starts("work").answer()
	call.answered()
	provider.unblock()
}

func clientStaysUntilThereIsALeader(t *trial) {
	caller, provider := t.pair()
	subject, _ := underTest(t, caller, provider)
	notice := subject.notify(wire.OpGoAway, wire.GoAway{Code: wire.CodeNoLeader})
	subject.await("a look for a higher term", after(notice), control(wire.OpHello))
	roundTrip(caller, provider)
	subject.never("left a leader that had no successor", isLogin, after(notice))
	subject.raiseTerm(1)
	subject.resumes(notice)
	roundTrip(caller, provider)
}

func termsCompareWithinOneCluster(t *trial) {
	provider, caller := t.provider(command{}), t.newClient(t.subject, t.role, command{})
	stop := caller.link.Apply(proxy.Edit(wire.OpHello, func(hello *wire.Hello) { hello.Cluster, hello.Term = "before the restore", hello.Term+100 }))
	caller.connect()
	stop()
	caller.endSession(false)
	roundTrip(caller, provider)
}
