//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/conformance/protocol"
	"github.com/soe-router/soe/test/conformance/proxy"
	"github.com/soe-router/soe/test/rig"
)

const (
	// The services of every provider, for calls and for streams.
	callService, streamService = "work", "pipe"
	// longMS is the default heartbeat and grace. It is the most that the protocol allows, so that only
	// what a check does ends a connection or a session.
	longMS = 60_000
	// callTimeoutMS outlasts any check.
	callTimeoutMS = 300_000
)

// A client is one client within a driver, with the link that carries its connections.
type client struct {
	t      *trial
	driver *driver
	// name is what its driver calls it, and address what it logs in as.
	name, address string
	link          *proxy.Link
	events        eventQueues
	// settings is its connect command.
	settings  command
	connected bool
}

func (c *client) String() string { return fmt.Sprintf("%s (%s)", c.address, c.driver.ready.Name) }

// newClient returns a client that has yet to connect. Settings that are not given have the trial's defaults.
func (t *trial) newClient(d *driver, r role, settings command) *client {
	link, err := proxy.New(t.nodes, d.ready.Transport == "websocket")
	rig.Must(t, err)
	link.Apply(proxy.Drop(answersInjectedProbe))
	if r == asProvider {
		settings.App, settings.Services = cmp.Or(settings.App, t.providerApp), []string{callService}
		if d.has(protocol.Streams) {
			settings.Streams = []string{streamService}
		}
	}
	settings.Op, settings.Seeds, settings.TimeoutMS = "connect", link.Seeds, callTimeoutMS
	settings.App, settings.Key = cmp.Or(settings.App, t.callerApp), cmp.Or(settings.Key, t.appKey)
	settings.HeartbeatMS, settings.GraceMS = cmp.Or(settings.HeartbeatMS, longMS), cmp.Or(settings.GraceMS, longMS)
	c := &client{t: t, driver: d, address: settings.App, link: link, settings: settings}
	c.name, c.events = d.addClient()
	t.clients = append(t.clients, c)
	return c
}

// caller returns a connected client that provides nothing.
func (t *trial) caller(settings command) *client {
	return t.newClient(t.driverOf(asCaller), asCaller, settings).connect()
}

// provider returns a connected client that provides callService and streamService.
func (t *trial) provider(settings command) *client {
	return t.newClient(t.driverOf(asProvider), asProvider, settings).connect()
}

// goProvider is like provider, but is the Go client in either role.
func (t *trial) goProvider(settings command) *client {
	return t.newClient(t.reference, asProvider, settings).connect()
}

func (c *client) connect() *client {
	c.start(c.settings).succeeds()
	c.connected = true
	return c
}

// close closes the client, and then its link, through which it logs out.
func (c *client) close() {
	if c.connected {
		_, reply := c.driver.send(command{Op: "close", Client: c.name})
		// A client that cannot reach a leader may wait for one. Its session then ends with its grace.
		ctx, cancel := context.WithTimeout(c.driver.ctx, time.Second)
		defer cancel()
		select {
		case <-reply:
		case <-ctx.Done():
		}
	}
	if err := c.link.Close(); err != nil {
		c.t.Errorf("%s sent a %v", c, err)
	}
}

// kick ends the client's session at the router.
func (c *client) kick() {
	c.t.administer(func(ctx context.Context, a *admin.Client) error { return a.Kick(ctx, c.welcome().Session) })
}

// A pending is a command whose reply has not been taken.
type pending struct {
	c     *client
	cmd   command
	reply chan message
}

// start sends a command. The default target is the trial's provider.
func (c *client) start(cmd command) *pending {
	cmd.Client = c.name
	if slices.Contains([]string{"call", "send", "post", "open", "broadcast"}, cmd.Op) {
		cmd.App, cmd.Service = cmp.Or(cmd.App, c.t.providerApp), cmp.Or(cmd.Service, callService)
		cmd.TimeoutMS = cmp.Or(cmd.TimeoutMS, callTimeoutMS)
	}
	p := &pending{c: c, cmd: cmd}
	p.cmd.ID, p.reply = c.driver.send(cmd)
	return p
}

// do sends a command, which must succeed, and returns its reply.
func (c *client) do(cmd command) message { return c.start(cmd).succeeds() }

// call starts a call to the trial's provider.
func (c *client) call(payload string) *pending { return c.start(command{Op: "call", Payload: payload}) }

func (p *pending) String() string {
	if p.cmd.Payload == "" {
		return p.cmd.Op
	}
	return fmt.Sprintf("%s %.40q", p.cmd.Op, p.cmd.Payload)
}

// wait returns the command's reply.
func (p *pending) wait() message { return p.c.receive(p.reply, "the reply to "+p.String()) }

// succeeds waits for a reply without an error.
func (p *pending) succeeds() message {
	reply := p.wait()
	p.c.t.require(reply.Error == nil, "%s: %s failed: %s", p.c, p, show(reply.Error))
	return reply
}

// fails waits for an error with this code.
func (p *pending) fails(code string) *protocol.Error {
	reply := p.wait()
	p.c.t.require(reply.Error != nil && reply.Error.Code == code, "%s: %s must fail with %s, and gave %s", p.c, p, code, show(reply))
	return reply.Error
}

// failsWith waits for an error with this code and this maybe_ran.
func (p *pending) failsWith(code string, maybeRan bool) {
	p.c.t.require(p.fails(code).MaybeRan == maybeRan, "%s: maybe_ran must be %v when %s fails with %s", p.c, maybeRan, p, code)
}

// answered waits for the answer that request.answer gives to this call.
func (p *pending) answered() {
	got := p.succeeds().Payload
	p.c.t.require(got == answerTo(p.cmd.Payload), "%s: %s got the wrong answer, %.80q", p.c, p, got)
}

func (p *pending) cancel() { p.c.do(command{Op: "cancel", Command: p.cmd.ID}) }

// receive takes the next line from one of the client's queues.
func (c *client) receive(queue chan message, what string) message {
	ctx, cancel := c.t.waitContext(c.driver, what)
	defer cancel()
	select {
	case m := <-queue:
		return m
	case <-ctx.Done():
		c.t.Fatalf("%s: waiting for %s: %v", c, what, context.Cause(ctx))
		return message{}
	}
}

// A request is a handler that has started, and waits for its answer.
type request struct {
	message
	c *client
}

// starts waits for the client's next handler, which must have this payload.
func (c *client) starts(payload string) request {
	r := request{c.receive(c.events["request"], fmt.Sprintf("the handler of %.40q", payload)), c}
	c.t.require(r.Payload == payload, "%s started the handler of %.40q, when that of %.40q was next", c, r.Payload, payload)
	return r
}

func answerTo(payload string) string { return "re: " + payload }

// answer has the handler return.
func (r request) answer() {
	r.c.do(command{Op: "answer", Request: r.Request, Payload: answerTo(r.Payload)})
}

// fail has the handler fail with a code.
func (r request) fail(code string) {
	r.c.do(command{Op: "answer", Request: r.Request, Error: &protocol.Error{Code: code, Message: "as the check asked"}})
}

// canceled waits until the client has cancelled the handler.
func (r request) canceled() {
	event := r.c.receive(r.c.events["canceled"], "the cancellation of the handler")
	r.c.t.require(event.Request == r.Request, "%s cancelled another handler than that of %q", r.c, r.Payload)
}

// roundTrip makes one call. Checks also use it to give a client the time to do what it must not.
func roundTrip(caller, provider *client) {
	call := caller.start(command{Op: "call", App: provider.address, Payload: "round trip", Wait: true})
	provider.starts("round trip").answer()
	call.answered()
}

// show returns the start of a value as JSON.
func show(value any) string {
	text, _ := json.Marshal(value) // the types of the two protocols always encode
	return fmt.Sprintf("%.400s", text)
}
