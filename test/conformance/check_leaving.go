//go:build linux

package main

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/proxy"
)

var leavingChecks = []check{
	{name: "failover-11/leaving", roles: callers, run: shutdownWaitsForItsOwnCalls},
	{name: "failover-11/leaving", roles: providers, run: shutdownFailsNoCall},
	{name: "failover-11/lost-logout", roles: providers, run: leavingStartsOverOnANewConnection},
	{name: "failover-11/close", roles: providers, run: closedProviderDeniesNoCall},
	{name: "failover-11/receipts", roles: callers, run: resendsComeBeforeTheReceipt},
}

var (
	isLogout = control(wire.OpLogout)
	isWindow = control(wire.OpWindow)
)

func (c *client) shutdown() *pending {
	return c.start(command{Op: "shutdown", TimeoutMS: callTimeoutMS})
}

// closesWindow waits for WINDOW 0.
func (c *client) closesWindow() frame {
	return c.await("WINDOW 0", isWindow, func(f frame) bool { return proxy.Body[wire.Window](f).Window == 0 })
}

// hasLeft waits until a shutdown has logged out and closed the client.
func (p *pending) hasLeft() {
	p.succeeds()
	p.c.await("LOGOUT", isLogout)
	p.c.t.require(p.c.do(command{Op: "status"}).Closed, "%s must be closed after its shutdown", p.c)
}

func shutdownWaitsForItsOwnCalls(t *trial) {
	caller, provider := t.pair()
	call := caller.call("running")
	running := provider.starts("running")
	leaving := caller.shutdown()
	roundTrip(t.newClient(t.reference, asCaller, command{}).connect(), provider)
	running.answer()
	call.answered()
	leaving.hasLeft()
}

// shutdownFailsNoCall delays a provider's WINDOW 0, so that a call crosses it.
func shutdownFailsNoCall(t *trial) {
	caller, provider := t.pair()
	call := caller.call("running")
	running := provider.starts("running")
	provider.drop(isWindow)
	// An early LOGOUT is held back too, so that it is reported as that.
	allowLogout := provider.drop(isLogout)
	leaving := provider.shutdown()
	window := provider.closesWindow()
	running.answer()
	call.answered()

	call = caller.call("crossing")
	running = provider.starts("crossing")
	provider.sync()
	provider.never("logged out before WINDOW 0 was answered", isLogout)
	provider.inject(wire.AppendControl(nil, wire.KindResponse, wire.OpWindow-1, window.MessageID, nil))
	provider.sync()
	provider.never("logged out while a handler ran", isLogout)
	allowLogout()
	running.answer()
	call.answered()
	leaving.hasLeft()
}

func leavingStartsOverOnANewConnection(t *trial) {
	caller, provider := t.pair()
	roundTrip(caller, provider)
	request := provider.await("the request", received, isRequest)
	stop := provider.drop(isLogout)
	leaving := provider.shutdown()
	provider.await("LOGOUT", isLogout)
	t.require(len(provider.probe(request)) == 1, "%s must hold its calls until LOGOUT is answered", provider)
	provider.responds(provider.retry(request))

	stop()
	welcome := provider.reconnect()
	window := provider.loginBefore(welcome).Window
	t.require(window != nil && *window == 0, "%s must resume with a window of 0 while it leaves", provider)
	// The margin is for the client's clock, which may be coarse.
	stayed := provider.await("LOGOUT again", isLogout, after(welcome)).At.Sub(welcome.At)
	t.require(stayed > 900*time.Millisecond, "%s must stay for a second after a resume, and stayed %v", provider, stayed)
	leaving.succeeds()
}

// closedProviderDeniesNoCall asks about a finished call between LOGOUT and its answer. A provider
// that closes at once may stay silent or name the call. If it denied the call, that could run twice.
func closedProviderDeniesNoCall(t *trial) {
	caller, provider := t.pair()
	roundTrip(caller, provider)
	request := provider.await("the request", received, isRequest)
	provider.drop(isLogout)
	closing := provider.start(command{Op: "close"})
	logout := provider.await("LOGOUT", isLogout)
	provider.injectProbe(request)
	provider.inject(wire.AppendControl(nil, wire.KindResponse, wire.OpLogout-1, logout.MessageID, nil))
	closing.succeeds()
	// Another login in the same driver gives the client the time to answer.
	t.newClient(t.subject, asCaller, command{}).connect()
	provider.never("denied a call that it had run", answersInjectedProbe, func(f frame) bool { return len(f.Raw.Body()) == 0 })
}

func resendsComeBeforeTheReceipt(t *trial) {
	caller, _ := t.pair()
	if t.unsupported = !caller.firstLogin().GivesReceipts(); t.unsupported {
		return
	}
	caller.drop(sent, isRequest)
	sendInOrder(caller, "first", "second")
	welcome := caller.reconnect()
	// Until the resends are all written, one of them comes between any two receipts.
	for resent := -1; resent < 2; {
		caller.probe()
		caller.probe()
		before := resent
		resent = len(caller.frames(sent, isRequest, after(welcome)))
		t.require(resent > max(before, 0), "%s answered two empty PROBEs while its resends waited", caller)
	}
}
