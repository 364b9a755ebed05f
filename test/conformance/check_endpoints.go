//go:build linux

package main

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	soe "github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/protocol"
	"github.com/soe-router/soe/test/conformance/proxy"
	"github.com/soe-router/soe/test/rig"
)

var endpointChecks = needing(protocol.Endpoints, []check{
	{name: "endpoint-1/names", roles: both, run: endpointsCallEachOtherByName},
	{name: "endpoint-2/offline", roles: callers, run: offlineEndpointFailsOrWaits},
	{name: "endpoint-2/replaced", roles: providers, run: replacedEndpointStaysOut},
	{name: "endpoint-3/lost-answer", roles: both, run: resentCallToAnEndpointRunsOnce},
	{name: "endpoint-4/leaving", roles: providers, run: endpointLeavesCleanly},
	{name: "endpoint-5/broadcast", roles: both, run: broadcastRunsOnceAtEachLogin},
	{name: "endpoint/make-key", roles: callers, run: madeKeyHasItsClaims},
	{name: "endpoint/renewal", roles: providers, run: keyIsRenewedBeforeItExpires},
	{name: "endpoint/rotation", roles: providers, run: keyIsRenewedAfterARotation},
	{name: "endpoint/refused-resume", roles: providers, run: newKeyResumesWithTheSameToken},
	{name: "endpoint/presence", roles: callers, run: watchMissesNoChange},
})

// endpointKey returns a key, made by the Go client, for an endpoint of one of the trial's apps.
func (t *trial) endpointKey(address string, life time.Duration) string {
	key, err := soe.NewEndpointKey(t.appKey, soe.KeySpec{Address: address, Expires: time.Now().Add(life)})
	rig.Must(t, err)
	return key
}

// endpoint returns the settings of an endpoint of the provider's app, with a key of its own.
func (t *trial) endpoint(name string) command {
	address := name + "@" + t.providerApp
	return command{App: address, Key: t.endpointKey(address, time.Hour)}
}

func endpointsCallEachOtherByName(t *trial) {
	ann, bob := t.provider(t.endpoint("ann@example.org")), t.provider(t.endpoint("bob"))
	caller := t.caller(command{App: "eve@" + t.callerApp})
	ops := []string{"call"}
	if t.subject.has(protocol.Posts) {
		ops = append(ops, "post")
	}
	for _, provider := range []*client{ann, bob} {
		for _, op := range ops {
			call := caller.start(command{Op: op, App: provider.address, Payload: op})
			got := provider.starts(op)
			t.require(got.Caller == caller.address, "%s must see the caller %s, and saw %s", provider, caller.address, show(got))
			got.answer()
			call.succeeds()
		}
	}
	if t.subject.has(protocol.Streams) {
		openStream(caller, ann)
	}
}

func offlineEndpointFailsOrWaits(t *trial) {
	t.provider(t.endpoint("bob"))
	caller, ann := t.caller(command{}), t.endpoint("ann")
	caller.start(command{Op: "call", App: ann.App}).failsWith(wire.CodeOffline, false)
	call, _ := caller.sends(command{App: ann.App, Payload: "early", Wait: true})
	t.provider(ann).starts("early").answer()
	call.answered()
}

// replacedEndpointStaysOut replaces a login while it is connected, and another while it is away.
func replacedEndpointStaysOut(t *trial) {
	caller := t.caller(command{})
	for _, connected := range []bool{true, false} {
		settings := t.endpoint(fmt.Sprint("ann-", connected))
		old := t.provider(settings)
		call := caller.start(command{Op: "call", App: old.address, Payload: "work"})
		running := old.starts("work")
		if !connected {
			old.link.Block()
		}
		successor := t.goProvider(settings)
		old.link.Unblock()
		running.canceled()
		call.failsWith(wire.CodeOutcomeUnknown, true)
		old.closesItself(wire.CodeReplaced)
		roundTrip(caller, successor)
		t.require(len(old.frames(isWelcome)) == 1, "%s logged in again after it was replaced", old)
	}
}

// closesItself waits until the client reports that it has closed for a reason.
func (c *client) closesItself(code string) {
	const what = "the status closed"
	ctx, cancel := c.t.waitContext(c.driver, what)
	defer cancel()
	for ctx.Err() == nil {
		if status := c.do(command{Op: "status"}); status.Closed {
			c.t.require(status.Code == code, "%s must close with %s, and has %s", c, code, show(status))
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
	c.t.Fatalf("%s: waiting for %s: %v", c, what, context.Cause(ctx))
}

func resentCallToAnEndpointRunsOnce(t *trial) {
	loseAnAnswer(t, t.caller(command{}), t.provider(t.endpoint("ann")))
}

func endpointLeavesCleanly(t *trial) {
	provider, caller := t.provider(t.endpoint("ann")), t.caller(command{})
	call := caller.start(command{Op: "call", App: provider.address, Payload: "work"})
	running := provider.starts("work")
	leaving := provider.shutdown()
	provider.closesWindow()
	running.answer()
	call.answered()
	leaving.succeeds()
	caller.start(command{Op: "call", App: provider.address}).failsWith(wire.CodeOffline, false)
}

// broadcastRunsOnceAtEachLogin loses the first answer to a broadcast to all endpoints.
func broadcastRunsOnceAtEachLogin(t *trial) {
	ann := command{App: "ann@" + t.providerApp, Several: true}
	tabs, bob, caller := []*client{t.provider(ann), t.provider(ann)}, t.provider(t.endpoint("bob")), t.caller(command{})
	stop := caller.drop(isAnswer)
	broadcast := caller.start(command{Op: "broadcast", App: "*@" + t.providerApp, Payload: "news"})
	for _, tab := range tabs {
		tab.starts("news").answer()
	}
	bob.starts("news").fail("not_now")
	caller.await("the answer", isAnswer)
	stop()
	caller.reconnect()
	var got []string
	for _, answer := range broadcast.succeeds().Answers {
		if answer.Error != nil {
			answer.Payload = answer.Error.Code
		}
		got = append(got, answer.Endpoint+": "+answer.Payload)
	}
	slices.Sort(got)
	want := []string{"ann: " + answerTo("news"), "ann: " + answerTo("news"), "bob: not_now"}
	t.require(slices.Equal(got, want), "%s must get the answers %q, and got %q", caller, want, got)
}

func madeKeyHasItsClaims(t *trial) {
	maker := t.newClient(t.subject, t.role, command{})
	address, expires := `a"\<@b@`+t.providerApp, time.Now().Add(time.Hour).Unix()
	for _, want := range []command{{}, {MayCall: []string{}}, {MayCall: []string{"billing/invoice.*"}, Several: true, List: true}} {
		want.Op, want.Key, want.App, want.Expires = "endpoint_key", t.appKey, address, expires
		key := maker.do(want).Key
		got, _, err := endpointkey.Parse(key)
		t.require(err == nil, "%s made the key %s: %v", maker, key, err)
		t.require(got.Address == address && got.Expires == expires && got.Several == want.Several && got.List == want.List && reflect.DeepEqual(got.MayCall, want.MayCall),
			"%s made a key with the claims %s for %s", maker, show(got.Claims), show(want))
		t.goProvider(command{App: address, Key: key})
	}
}

// renews gives the client a new key when it asks.
func (c *client) renews() {
	event := c.receive(c.events["renew"], "the request for a new key")
	c.do(command{Op: "answer", Request: event.Request, Payload: c.t.endpointKey(c.address, time.Hour)})
}

var isRenewal = control(wire.OpRenew - 1)

// keyIsRenewedBeforeItExpires uses a key of seconds. If the machine is too busy to renew that in time, it takes a longer one.
func keyIsRenewedBeforeItExpires(t *trial) {
	for life := 2 * time.Second; life <= 16*time.Second; life *= 2 {
		address := fmt.Sprintf("ann-%v@%s", life, t.providerApp)
		key := t.endpointKey(address, life)
		c := t.newClient(t.subject, t.role, command{App: address, Key: key, Renew: true})
		connecting := c.start(c.settings)
		c.renews()
		// If the client is late, its session ends, its login is refused, or it logs in with the new key at once.
		outcome := c.await("RENEW", func(f frame) bool {
			hasNewKey := isLogin(f) && !strings.HasPrefix(key, proxy.Body[wire.Login](f).Certificate)
			return isRenewal(f) || control(wire.OpGoAway)(f) || f.Kind == wire.KindError || hasNewKey
		})
		c.connected = connecting.wait().Error == nil
		if isRenewal(outcome) && outcome.Kind == wire.KindResponse {
			return
		}
		// Lateness does not explain these codes, so another attempt must not hide them.
		code := proxy.Body[wire.Error](outcome).Code
		t.require(!isRenewal(outcome) || code != wire.CodeBadCredentials && code != wire.CodeBadRequest, "%s sent a RENEW that the router refused: %s", c, outcome)
	}
	t.Fatalf("the client let each key expire before it renewed it")
}

// rotateKey gives the provider's app a new key. The old one works for another hour.
func (t *trial) rotateKey() {
	t.administer(func(ctx context.Context, a *admin.Client) (err error) {
		_, t.appKey, err = a.RotateKey(ctx, t.providerApp, time.Hour)
		return err
	})
}

// keyIsRenewedAfterARotation shortens the time in the router's notice, while the old key in fact goes on working.
func keyIsRenewedAfterARotation(t *trial) {
	settings := t.endpoint("ann")
	settings.Renew = true
	provider, caller := t.provider(settings), t.caller(command{})
	call := caller.start(command{Op: "call", App: provider.address, Payload: "work"})
	running := provider.starts("work")
	provider.link.Apply(proxy.Edit(wire.OpRenew, func(notice *wire.KeyRotation) { notice.WithinMS = 500 }))
	t.rotateKey()
	provider.renews()
	answer := provider.await("the answer to RENEW", isRenewal)
	t.require(answer.Kind == wire.KindResponse, "%s sent a RENEW that the router refused: %s", provider, answer)
	running.answer()
	call.answered()
	roundTrip(caller, provider)
	login := provider.loginBefore(provider.reconnect())
	t.require(login.Certificate != provider.firstLogin().Certificate, "%s must resume with its new key", provider)
}

func newKeyResumesWithTheSameToken(t *trial) {
	settings := t.endpoint("ann")
	settings.Renew = true
	provider := t.provider(settings)
	login, stop := provider.stallLogin()
	refusal := provider.inject(wire.AppendControl(nil, wire.KindError, wire.OpLogin-1, login.MessageID, wire.Error{Code: wire.CodeKeyExpired}))
	stop()
	provider.renews()
	provider.resumes(refusal)
}

func watchMissesNoChange(t *trial) {
	caller, ann, bob := t.caller(command{}), t.provider(t.endpoint("ann")), t.provider(t.endpoint("bob"))
	t.require(caller.do(command{Op: "presence", App: ann.address}).Online, "%s must see that %s is online", caller, ann)
	t.require(!caller.do(command{Op: "presence", App: "eve@" + t.providerApp}).Online, "%s must see that an unknown name is offline", caller)
	first := caller.do(command{Op: "list", App: t.providerApp, Limit: 1})
	listed := slices.Concat(first.Endpoints, caller.do(command{Op: "list", App: t.providerApp, After: first.After}).Endpoints)
	t.require(len(first.Endpoints) == 1 && len(listed) == 2 && listed[0].Name == "ann" && listed[1].Name == "bob" && listed[1].Online,
		"%s must list ann and bob, one to a page, and listed %s", caller, show(listed))

	watch, revision := caller.start(command{Op: "watch", App: t.providerApp, Revision: first.Revision}), first.Revision
	sees := func(name string, online bool) {
		revision++
		got := caller.receive(caller.events["presence"], "a change of presence")
		t.require(got.Name == name && got.Online == online && got.Revision == revision, "%s must see %s with online %v at revision %d, and saw %s", caller, name, online, revision, show(got))
	}
	ann.shutdown().succeeds()
	sees("ann", false)
	caller.link.Block()
	bob.shutdown().succeeds()
	t.provider(t.endpoint("eve"))
	caller.unblock()
	sees("bob", false)
	sees("eve", true)
	watch.cancel()
	watch.fails(wire.CodeCanceled)
}
