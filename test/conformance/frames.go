//go:build linux

package main

// This file has what checks use to inspect a client's frames, and to stand in for the router.

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/proxy"
	"github.com/soe-router/soe/test/rig"
)

type frame = proxy.Frame

// A match is a condition on a frame.
type match = func(frame) bool

func all(conditions []match) match {
	return func(f frame) bool {
		return !slices.ContainsFunc(conditions, func(holds match) bool { return !holds(f) })
	}
}

func sent(f frame) bool     { return f.FromClient }
func received(f frame) bool { return !f.FromClient }
func isRetry(f frame) bool  { return f.Flags&wire.FlagRetry != 0 }
func isAnswer(f frame) bool { return ofKind(wire.KindResponse)(f) || ofKind(wire.KindError)(f) }

var (
	isRequest = ofKind(wire.KindRequest)
	isCancel  = ofKind(wire.KindCancel)
	isSegment = ofKind(wire.KindStream)
	isLogin   = control(wire.OpLogin)
	isWelcome = all([]match{control(wire.OpLogin - 1), func(f frame) bool { return f.Kind == wire.KindResponse }})
)

// ofKind matches the frames of calls and streams with that kind.
func ofKind(kind wire.Kind) match {
	return func(f frame) bool { return f.Kind == kind && !f.IsControl() }
}

// control matches the control frames with that code.
func control(service int16) match { return func(f frame) bool { return f.Service == service } }

func withPayload(payload string) match {
	return func(f frame) bool { return string(f.Envelope.Payload) == payload }
}

func after(earlier frame) match { return func(f frame) bool { return f.Seq > earlier.Seq } }
func onConn(number int) match   { return func(f frame) bool { return f.Conn == number } }

// ofCall matches the frames with a request's Slot and MessageId.
func ofCall(request frame) match {
	return func(f frame) bool {
		return !f.IsControl() && f.MessageID == request.MessageID && f.Envelope.Slot == request.Envelope.Slot
	}
}

// await returns the first frame on the client's link that meets all the conditions. It may have come already.
func (c *client) await(what string, conditions ...match) frame {
	ctx, cancel := c.t.waitContext(c.driver, what)
	defer cancel()
	f, err := c.link.Await(ctx, all(conditions))
	c.t.require(err == nil, "%s: waiting for %s: %v", c, what, err)
	return f
}

// frames returns the frames so far that meet all the conditions.
func (c *client) frames(conditions ...match) []frame {
	meets := all(conditions)
	return slices.DeleteFunc(slices.Clone(c.link.Log()), func(f frame) bool { return !meets(f) })
}

// never ends the trial if the client has sent a frame that meets all the conditions.
func (c *client) never(what string, conditions ...match) {
	if found := c.frames(sent, all(conditions)); len(found) > 0 {
		c.t.Fatalf("%s %s: %s", c, what, found[0])
	}
}

// drop drops the frames that meet all the conditions, until stop is called.
func (c *client) drop(conditions ...match) (stop func()) {
	return c.link.Apply(proxy.Drop(all(conditions)))
}

// now returns the place in the log that after compares with.
func (c *client) now() frame { return frame{Seq: len(c.link.Log())} }

func (c *client) lastFrames() string {
	const shown = 30
	var lines []string
	log := c.link.Log()
	if len(log) == 0 {
		return "  none"
	}
	for _, f := range log[max(len(log)-shown, 0):] {
		lines = append(lines, "  "+f.String())
	}
	return strings.Join(lines, "\n")
}

// welcome returns the latest LOGIN_RESP.
func (c *client) welcome() wire.Welcome {
	c.await("a login", isWelcome)
	welcomes := c.frames(isWelcome)
	return proxy.Body[wire.Welcome](welcomes[len(welcomes)-1])
}

// firstLogin returns the first LOGIN_REQ.
func (c *client) firstLogin() *wire.Login {
	return new(proxy.Body[wire.Login](c.await("a login", isLogin)))
}

// loginBefore returns the LOGIN_REQ that a LOGIN_RESP answers.
func (c *client) loginBefore(welcome frame) wire.Login {
	return proxy.Body[wire.Login](c.await("its login", onConn(welcome.Conn), isLogin))
}

// resumes waits until the client has resumed its session since a frame, and returns the LOGIN_RESP.
func (c *client) resumes(since frame) frame {
	request := c.await("a login on a new connection", after(since), isLogin)
	login := proxy.Body[wire.Login](request)
	c.t.require(login.Resume && login.Token == c.firstLogin().Token, "%s must resume with its token, and sent %s", c, show(login))
	return c.await("the answer to the resume", after(request), isWelcome)
}

// reconnect cuts the client's connection, and returns the LOGIN_RESP of its resume.
func (c *client) reconnect() frame {
	since := c.now()
	c.link.Cut()
	return c.resumes(since)
}

// unblock lets a blocked client resume, and returns the LOGIN_RESP.
func (c *client) unblock() frame {
	since := c.now()
	c.link.Unblock()
	return c.resumes(since)
}

// stallLogin cuts the client's connection, and returns its next LOGIN_REQ. The client then
// knows that it has no connection. No login reaches the router until stop is called.
func (c *client) stallLogin() (login frame, stop func()) {
	since, stop := c.now(), c.drop(isLogin)
	c.link.Cut()
	return c.await("a login on a new connection", isLogin, after(since)), stop
}

// startsOver waits until the client has begun a new session since a frame.
func (c *client) startsOver(since frame) {
	login := c.loginBefore(c.await("a new session", after(since), isWelcome))
	c.t.require(!login.Resume && login.Token != c.firstLogin().Token, "%s must start over with a new token, and sent %s", c, show(login))
}

// inject sends a frame to the client on its current connection.
func (c *client) inject(raw wire.Frame) frame { return c.link.Inject(c.link.Current(), raw) }

// notify injects a NOTICE.
func (c *client) notify(service int16, body any) frame {
	return c.inject(wire.AppendControl(nil, wire.KindNotice, service, 0, body))
}

// injectedProbe is the MessageId of the runner's own PROBEs, which is far beyond the router's.
const injectedProbe = 1 << 30

func answersInjectedProbe(f frame) bool {
	return f.Service == wire.OpProbe-1 && f.MessageID == injectedProbe
}

// injectProbe asks which of the requests the client holds, and returns the PROBE.
func (c *client) injectProbe(requests ...frame) frame {
	var body []byte
	for _, f := range requests {
		body = wire.AppendCallID(body, wire.CallID{Caller: f.Envelope.Caller, Slot: f.Envelope.Slot, MessageID: f.MessageID})
	}
	return c.inject(wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe, Kind: wire.KindRequest, MessageID: injectedProbe}, body))
}

// probe returns the MessageIds of those of the requests that the client holds.
func (c *client) probe(requests ...frame) (held []uint32) {
	probe := c.injectProbe(requests...)
	ids, err := wire.ParseProbe(c.await("the answer to a PROBE", after(probe), answersInjectedProbe).Raw.Body())
	rig.Must(c.t, err)
	for _, id := range ids {
		held = append(held, id.MessageID)
	}
	slices.Sort(held)
	return held
}

// sync returns once the client has read all that was sent to it.
func (c *client) sync() { c.probe(frame{}) }

// A scriptedCaller injects calls at a provider, as from a session that the router does not
// know. The router ignores their answers.
type scriptedCaller struct {
	provider *client
	header   wire.Header
}

// A scriptedCall is what a check chooses of an injected request.
type scriptedCall struct {
	slot          uint16
	id, timeoutMS uint32
	key, payload  string
	flags         wire.Flags
}

// scriptedSession is the Caller of the injected calls.
const scriptedSession = 1<<53 - 1

func (t *trial) scriptedCaller(provider *client) scriptedCaller {
	var from admin.AppStatus
	t.administer(func(ctx context.Context, a *admin.Client) (err error) {
		from, err = a.App(ctx, t.callerApp)
		return err
	})
	welcome := provider.welcome()
	i := slices.IndexFunc(welcome.Services, func(s wire.Service) bool { return s.Name == callService })
	t.require(i >= 0, "%s must log in with the service %s", provider, callService)
	return scriptedCaller{provider, wire.Header{FromID: from.ID, ToID: welcome.AppID, ToSn: welcome.Sn, Service: welcome.Services[i].ID, Kind: wire.KindRequest}}
}

func (s scriptedCaller) encode(call scriptedCall) wire.Frame {
	header := s.header
	header.MessageID, header.Flags = call.id, call.flags
	stamp := wire.Stamp{Caller: scriptedSession, Slot: call.slot, Timeout: cmp.Or(call.timeoutMS, callTimeoutMS)}
	return wire.AppendCall(nil, header, &wire.Envelope{Stamp: stamp, Key: []byte(call.key), Payload: []byte(call.payload)})
}

func (s scriptedCaller) call(call scriptedCall) frame { return s.provider.inject(s.encode(call)) }

// retry injects a request again, with RETRY.
func (c *client) retry(request frame) frame {
	request.Flags |= wire.FlagRetry
	return c.inject(wire.AppendCall(nil, request.Header, &request.Envelope))
}

// cancelRequest injects the CANCEL of a request.
func (c *client) cancelRequest(request frame) {
	request.Kind, request.Flags = wire.KindCancel, 0
	c.inject(wire.AppendCall(nil, request.Header, &wire.Envelope{Stamp: request.Envelope.Stamp}))
}

// answerOf waits for a provider's answer to one copy of a request.
func (c *client) answerOf(request frame) frame {
	answer := c.await("the answer to "+string(request.Envelope.Payload), sent, isAnswer, after(request), ofCall(request))
	c.t.require(answer.Envelope.Caller == request.Envelope.Caller, "%s must repeat the Caller in its answer: %s", c, answer)
	return answer
}

// responds waits for the RESPONSE that request.answer gives.
func (c *client) responds(request frame) frame {
	answer := c.answerOf(request)
	c.t.require(answer.Kind == wire.KindResponse && withPayload(answerTo(string(request.Envelope.Payload)))(answer), "%s gave the wrong answer: %s", c, answer)
	return answer
}

// refuses waits for an ERROR with one of the codes, and returns its maybe_ran.
func (c *client) refuses(request frame, codes ...string) (maybeRan bool) {
	answer := c.answerOf(request)
	var failure wire.Error
	err := json.Unmarshal(answer.Envelope.Payload, &failure)
	c.t.require(answer.Kind == wire.KindError && err == nil && slices.Contains(codes, failure.Code), "%s must answer %s, and sent %s", c, strings.Join(codes, " or "), answer)
	return failure.MaybeRan
}

// answerRequest injects an answer to a request that the client has sent.
func (c *client) answerRequest(request frame, kind wire.Kind, payload []byte) {
	stamp := wire.Stamp{Caller: c.welcome().Session, Slot: request.Envelope.Slot, Epoch: request.Envelope.Epoch}
	c.inject(wire.AppendCall(nil, request.Reply(kind), &wire.Envelope{Stamp: stamp, Payload: payload}))
}

// sends starts a call, and returns once its request is on the link.
func (c *client) sends(cmd command) (*pending, frame) {
	cmd.Op = cmp.Or(cmd.Op, "call")
	since, call := c.now(), c.start(cmd)
	return call, c.await("the request of "+call.String(), sent, isRequest, after(since), withPayload(cmd.Payload))
}

// raiseTerm adds to the term in the greetings that follow, until stop is called.
func (c *client) raiseTerm(by uint64) (stop func()) {
	return c.link.Apply(proxy.Edit(wire.OpHello, func(hello *wire.Hello) { hello.Term += by }))
}
