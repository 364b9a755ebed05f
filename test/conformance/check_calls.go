//go:build linux

package main

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/protocol"
	"github.com/soe-router/soe/test/conformance/proxy"
)

var callChecks = []check{
	{name: "calls/envelope", roles: both, run: handlerSeesTheWholeCall},
	{name: "calls/router-errors", roles: callers, run: refusedCallsHaveNotRun},
	{name: "calls/handler-error", roles: both, run: handlerErrorKeepsItsCode},
	{name: "calls/wait", roles: callers, run: callWaitsForItsFirstProvider},
	{name: "calls/reload", roles: callers, run: idsAreLookedUpAgain},
	{name: "calls/instance", roles: callers, run: callGoesToTheChosenInstance},
	{name: "calls/stale-answer", roles: callers, run: answerToAnotherCallIsIgnored},
	{name: "calls/credit", roles: callers, run: callerStaysWithinItsCredit},
	{name: "calls/window", roles: providers, run: providerQueuesBeyondItsWindow},
	{name: "calls/cancel", roles: both, run: cancelReachesTheHandler},
	{name: "calls/deadline", roles: both, run: deadlineEndsBothEnds},
	{name: "calls/deadline-unsent", roles: callers, run: expiredCallIsNeverSent},
	{name: "calls/deadline-queued", roles: providers, run: expiredCallIsNeverStarted},
	{name: "calls/order", roles: providers, run: oneKeyRunsOneAtATime},
	{name: "steering/labels", roles: both, needs: protocol.Steering, run: selectFindsLabels},
}

// sendInOrder starts calls with one key, each once the one before is on the link.
func sendInOrder(caller *client, payloads ...string) (calls []*pending) {
	for _, payload := range payloads {
		call, _ := caller.sends(command{Payload: payload, Key: "k"})
		calls = append(calls, call)
	}
	return calls
}

func answerInOrder(provider *client, payloads ...string) {
	for _, payload := range payloads {
		provider.starts(payload).answer()
	}
}

func allAnswered(calls []*pending) {
	for _, call := range calls {
		call.answered()
	}
}

func handlerSeesTheWholeCall(t *trial) {
	caller, provider := t.pair()
	headers := map[string]string{"tenant": "a b", "Empty": ""}
	for _, payload := range []string{"", letters(200_000)} {
		call, request := caller.sends(command{Payload: payload, Key: "k", Headers: headers})
		got := provider.starts(payload)
		id := fmt.Sprintf("%d-%d", caller.welcome().Session, request.MessageID)
		t.require(got.Service == callService && got.Caller == t.callerApp && got.Key == "k" && maps.Equal(got.Headers, headers) && got.CallID == id,
			"%s must see the call %s from %s with the key k and the headers %v, and saw %s", provider, id, t.callerApp, headers, show(got))
		got.answer()
		call.answered()
	}
}

func refusedCallsHaveNotRun(t *trial) {
	caller, _ := t.pair()
	caller.start(command{Op: "call", App: "forbidden"}).failsWith(wire.CodeNotAuthorized, false)
	caller.start(command{Op: "call", Service: "missing"}).failsWith(wire.CodeNoService, false)
	caller.start(command{Op: "call", App: t.callerApp}).failsWith(wire.CodeNotFound, false)
	caller.start(command{Op: "call", Instance: 9}).failsWith(wire.CodeNotFound, false)
}

func handlerErrorKeepsItsCode(t *trial) {
	caller, provider := t.pair()
	call := caller.call("work")
	provider.starts("work").fail("out_of_stock")
	call.failsWith("out_of_stock", true)
}

func callWaitsForItsFirstProvider(t *trial) {
	call, _ := t.caller(command{}).sends(command{Payload: "early", Wait: true})
	t.provider(command{}).starts("early").answer()
	call.answered()
}

// idsAreLookedUpAgain has a call fail before its provider exists, and then loses the answer to the next RELOAD.
func idsAreLookedUpAgain(t *trial) {
	caller := t.caller(command{})
	caller.call("early").failsWith(wire.CodeNotFound, false)
	provider, isRoutes := t.provider(command{}), control(wire.OpReload-1)
	since, stop := caller.now(), caller.drop(isRoutes)
	call := caller.call("work")
	caller.await("another RELOAD", isRoutes, after(since))
	stop()
	caller.reconnect()
	provider.starts("work").answer()
	call.answered()
}

func callGoesToTheChosenInstance(t *trial) {
	caller, first := t.pair()
	second := t.provider(command{})
	for _, provider := range []*client{second, second, first} {
		call := caller.start(command{Op: "call", Payload: "work", Instance: int(provider.welcome().Sn)})
		provider.starts("work").answer()
		call.answered()
	}
}

func answerToAnotherCallIsIgnored(t *trial) {
	caller, provider := t.pair()
	call, request := caller.sends(command{Payload: "work"})
	running := provider.starts("work")
	earlier, elsewhere := request, request
	earlier.MessageID--
	elsewhere.Envelope.Slot++
	caller.answerRequest(earlier, wire.KindResponse, []byte("for an earlier call on the slot"))
	caller.answerRequest(elsewhere, wire.KindResponse, []byte("for another slot"))
	running.answer()
	call.answered()
}

// callerStaysWithinItsCredit has the third call wait, first for a slot and then for bytes.
func callerStaysWithinItsCredit(t *trial) {
	provider := t.provider(command{})
	for _, limit := range []func(*wire.Welcome){
		func(w *wire.Welcome) { w.Slots = 2 },
		func(w *wire.Welcome) { w.Bytes, w.MaxPayload = 2500, 1000 },
	} {
		caller := t.newClient(t.subject, t.role, command{})
		caller.link.Apply(proxy.Edit(wire.OpLogin-1, limit))
		payload := letters(1000)
		calls := []*pending{caller.connect().call(payload), caller.call(payload), caller.call(payload)}
		first, second := provider.starts(payload), provider.starts(payload)
		caller.sync()
		t.require(len(caller.frames(sent, isRequest)) == 2, "%s sent a call beyond its credit", caller)
		first.answer()
		provider.starts(payload).answer()
		second.answer()
		allAnswered(calls)
		caller.never("used a slot beyond its credit", isRequest, func(f frame) bool { return int(f.Envelope.Slot) >= caller.welcome().Slots })
	}
}

// queueBehindOneCall returns a provider with a window of 1, which one injected call on slot 0 fills.
func queueBehindOneCall(t *trial) (*client, scriptedCaller, request) {
	provider := t.provider(command{Window: 1})
	script := t.scriptedCaller(provider)
	script.call(scriptedCall{id: 1, payload: "running"})
	return provider, script, provider.starts("running")
}

func providerQueuesBeyondItsWindow(t *trial) {
	provider, script, running := queueBehindOneCall(t)
	withdrawn := script.call(scriptedCall{slot: 1, id: 2, payload: "withdrawn"})
	queued := script.call(scriptedCall{slot: 2, id: 3, payload: "queued"})
	provider.sync()
	provider.cancelRequest(withdrawn)
	provider.sync()
	running.answer()
	t.require(!provider.refuses(withdrawn, wire.CodeCanceled), "%s started a call beyond its window, or says that it may have", provider)
	provider.starts("queued").answer()
	provider.responds(queued)
}

func cancelReachesTheHandler(t *trial) {
	caller, provider := t.pair()
	call := caller.call("work")
	running := provider.starts("work")
	call.cancel()
	call.failsWith(wire.CodeCanceled, true)
	running.canceled()
	// The answer returns the provider's credit.
	provider.answerOf(provider.await("the request", received, isRequest))
}

// startsBeforeItsDeadline returns a call with a short timeout whose handler has started. On
// a machine too busy for that, it takes longer timeouts, up to 16 s.
func startsBeforeItsDeadline(caller, provider *client) (*pending, request) {
	// The caller must keep the time itself, and not hear of the deadline from the router.
	caller.drop(received, ofKind(wire.KindError))
	roundTrip(caller, provider)
	for timeout := 500; timeout <= 16_000; timeout *= 2 {
		payload := fmt.Sprint("within ", timeout, " ms")
		call := caller.start(command{Op: "call", Payload: payload, TimeoutMS: timeout})
		for waiting := time.After(time.Duration(timeout) * time.Millisecond); waiting != nil; {
			select {
			case event := <-provider.events["request"]:
				if event.Payload == payload {
					return call, request{event, provider}
				}
				// Only the handler of an earlier attempt may be reported late.
				caller.t.require(strings.HasPrefix(event.Payload, "within "), "%s started a handler that must not run: %s", provider, show(event))
			case <-waiting:
				waiting = nil
			}
		}
		call.fails(wire.CodeDeadline)
	}
	caller.t.Fatalf("%s started no handler before its deadline", provider)
	return nil, request{}
}

func deadlineEndsBothEnds(t *trial) {
	caller, provider := t.pair()
	// The provider must keep the time itself.
	provider.drop(received, isCancel)
	call, running := startsBeforeItsDeadline(caller, provider)
	call.failsWith(wire.CodeDeadline, true)
	// The handler of an earlier attempt may have been cancelled first.
	for provider.receive(provider.events["canceled"], "the cancellation of the handler").Request != running.Request {
	}
}

func expiredCallIsNeverSent(t *trial) {
	caller, provider := t.pair()
	roundTrip(caller, provider)
	login, stop := caller.stallLogin()
	caller.start(command{Op: "call", Payload: "late", TimeoutMS: 100}).failsWith(wire.CodeDeadline, false)
	caller.never("sent a call before its login was answered", isRequest, after(login))
	stop()
	caller.reconnect()
	roundTrip(caller, provider)
	caller.never("sent a call after its deadline", isRequest, withPayload("late"))
}

func expiredCallIsNeverStarted(t *trial) {
	provider, script, running := queueBehindOneCall(t)
	late := script.call(scriptedCall{slot: 1, id: 2, payload: "late", timeoutMS: 50})
	provider.sync()
	time.Sleep(100 * time.Millisecond)
	running.answer()
	t.require(!provider.refuses(late, wire.CodeDeadline), "%s started a call after its deadline, or says that it may have", provider)
}

func oneKeyRunsOneAtATime(t *trial) {
	provider := t.provider(command{})
	script := t.scriptedCaller(provider)
	payloads := []string{"first", "second", "third"}
	for i, payload := range payloads {
		script.call(scriptedCall{slot: uint16(9 - i), id: uint32(1 + i), key: "k", payload: payload})
	}
	for i, payload := range payloads {
		running := provider.starts(payload)
		script.call(scriptedCall{id: uint32(10 + i), key: "other", payload: "another key"})
		provider.starts("another key").answer()
		provider.await("the answer for another key", sent, isAnswer, func(f frame) bool { return f.MessageID == uint32(10+i) })
		running.answer()
	}
}

func selectFindsLabels(t *trial) {
	labels := map[string]string{"version": "2", "zone": "a"}
	plain, standby := t.provider(command{}), t.provider(command{Labels: labels, Standby: true})
	caller := t.caller(command{})
	for range 3 {
		roundTrip(caller, plain)
		call := caller.start(command{Op: "call", Payload: "selected", Select: labels})
		standby.starts("selected").answer()
		call.answered()
	}
	caller.start(command{Op: "call", Select: map[string]string{"version": "3"}}).failsWith(wire.CodeNotFound, false)
}
