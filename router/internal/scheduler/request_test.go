package scheduler

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

func TestTheRoutersRefusals(t *testing.T) {
	toApp := func(id uint16) option { return func(m *message) { m.ToID = id } }
	for _, test := range []struct {
		name    string
		from    uint16
		flaw    option
		code    string
		service int16
	}{
		{"no such app", shop, toApp(99), "not_found", wire.ServiceNotFound},
		{"an id beyond all apps", shop, toApp(65535), "not_found", wire.ServiceNotFound},
		{"no provider", shop, toApp(reports), "not_found", wire.ServiceNotFound},
		{"no such instance", shop, toSn(9), "not_found", wire.ServiceNotFound},
		{"an app outside may_call", reports, toApp(shop), "not_authorized", wire.ServiceNotAuthorized},
		{"a service outside may_call", reports, toService(lookup), "not_authorized", wire.ServiceNotAuthorized},
		{"permission before existence", reports, toApp(99), "not_authorized", wire.ServiceNotAuthorized},
		{"a service that nobody offers", shop, toService(unserved), "no_service", wire.ServiceFailed},
		{"an id that no service has", shop, toService(99), "no_service", wire.ServiceFailed},
		{"service 0", shop, toService(0), "bad_request", wire.ServiceFailed},
		{"a slot out of range", shop, func(m *message) { m.Slot = 8 }, "bad_request", wire.ServiceFailed},
		{"no timeout", shop, func(m *message) { m.Timeout = 0 }, "bad_request", wire.ServiceFailed},
		{"a timeout over an hour", shop, func(m *message) { m.Timeout = 3_600_001 }, "bad_request", wire.ServiceFailed},
		{"a large payload", shop, func(m *message) { m.Payload = make([]byte, 1001) }, "too_large", wire.ServiceFailed},
	} {
		t.Run(test.name, func(t *testing.T) {
			limits := largeLimits
			limits.Slots = 8
			s := newFixture(t, limits)
			p, c := s.provider(1, 9), s.caller(test.from)
			sent := c.call("x", test.flaw)
			if got := c.expect(test.code)[0]; got.Service != test.service || got.MessageID != sent.MessageID || got.Slot != sent.Slot {
				t.Errorf("the error is %+v", got)
			}
			p.expect("")

			c.resend(sent)
			if len(p.inbox) > 0 {
				p.answerProbe()
			}
			c.expect(test.code + "?")
			s.expectNoUsage()
		})
	}
}

func TestADeadlineSaysWhetherTheCallWasDispatched(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 1), s.caller(shop)
	c.call("handed")
	s.advance(time.Millisecond)
	c.call("queued")
	s.advance(998 * time.Millisecond)
	c.expect("")
	s.advance(2 * time.Millisecond)
	if got := c.expect("deadline? deadline"); got[0].Service != wire.ServiceFailed {
		t.Errorf("the error is %+v", got[0])
	}
	p.serve("handed")
	c.expect("")
	s.expectNoUsage()
}

func TestAnOversizedAnswerFailsItsCall(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 1), s.caller(shop)
	c.call("a")
	m := p.expect("a")[0]
	m.Payload = make([]byte, 1001)
	p.answer(m)
	c.expect("too_large?")
	s.expectNoUsage()
}

func TestRemovingAnAppFailsTheCallsThatWaitForIt(t *testing.T) {
	s := newFixture(t, largeLimits)
	c := s.caller(shop)
	c.call("a", waiting)
	c.call("b", keyed("k"))
	s.apply(fsm.Change{RemovedApps: []*fsm.App{{ID: billing}}})
	c.expect("not_found not_found")
	s.expectNoUsage()
}

func TestACallersCreditComesBackWithAnAnswerOrACancel(t *testing.T) {
	limits := largeLimits
	limits.Bytes = 4
	s := newFixture(t, limits)
	p, c := s.provider(1, 9), s.caller(shop)
	c.call("aa")
	b := c.call("bb")
	c.call("c", keyed("k"))
	p.answer(p.expect("aa bb")[0])
	c.cancel(b)
	c.call("dddd")
	c.expect("overloaded aa")
	p.expect("CANCEL dddd")
}

func TestACallThatWasNotResentGivesWayToNewOnes(t *testing.T) {
	limits := largeLimits
	limits.Bytes = 4
	s := newFixture(t, limits)
	p, c := s.provider(1, 9), s.caller(shop)
	c.call("aa")
	b := c.call("bb")
	c = c.resume(0)
	c.resend(b)
	c.call("cc")
	c.expect("")
	p.expect("aa bb CANCEL cc")
}

func TestAnAppsRateHasABurstOfOneSecond(t *testing.T) {
	limits := largeLimits
	limits.AppRate = 2
	s := newFixture(t, limits)
	p, c := s.provider(1, 9), s.caller(shop)
	for _, payload := range []string{"a", "b", "refused"} {
		c.call(payload)
	}
	s.caller(reports).call("other")
	s.advance(500 * time.Millisecond)
	c.call("c")
	c.expect("overloaded")
	p.expect("a b other c")
}

func TestAnAppsSessionsShareItsMemory(t *testing.T) {
	limits := largeLimits
	limits.AppBytes = 1000
	s := newFixture(t, limits)
	p, c, sibling := s.provider(1, 9), s.caller(shop), s.caller(shop)
	c.call(strings.Repeat("x", 500))
	sibling.call("a")
	sibling.expect("overloaded")
	p.answer(p.take()...)
	sibling.call("b")
	p.expect("b")
}

func TestOnlyAnAppThatHoldsMoreThanItsShareIsRefused(t *testing.T) {
	s := newFixture(t, largeLimits)
	s.SetAppShare(100)
	p, c := s.provider(1, 9), s.caller(shop)
	large := strings.Repeat("x", 1000)
	c.call(large)
	c.call("a")
	c.expect("overloaded")
	s.caller(reports).call("b")
	s.SetAppShare(0)
	c.call("c")
	p.expect(large + " b c")
}

func TestACancelledRequestIsChargedToItsCallerUntilItLeavesTheOutput(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 9), s.caller(shop)
	size := len(c.request("a").frame())
	wantCharged := func(requests int) {
		t.Helper()
		s.advance(0)
		var provider, caller Load
		p.session.WithLoad(func(l Load) { provider = l })
		c.session.WithLoad(func(l Load) { caller = l })
		if provider != (Load{Bytes: requests * size}) || caller != (Load{AppBytes: requests * size}) {
			t.Fatalf("the provider has %+v and the caller %+v, want %d requests of %d bytes", provider, caller, requests, size)
		}
	}
	p.unsent = 4 * size
	for _, payload := range []string{"a", "b", "c", "d"} {
		c.cancel(c.call(payload))
	}
	wantCharged(4)
	p.unsent = 2*size + 1
	wantCharged(3)
	p.answer(p.expect("a CANCEL b CANCEL c CANCEL d CANCEL")[2])
	wantCharged(2)
	p.drop()
	wantCharged(0)
	p.leave()
	s.expectNoUsage()
}

func TestAFloodOfCancelledCallsPutsNoMoreInAnOutputThanTheInstancesBytes(t *testing.T) {
	limits := largeLimits
	limits.InstanceBytes = 5000
	s := newFixture(t, limits)
	p, flooder := s.provider(1, 256), s.caller(shop)
	p.unsent = limits.InstanceBytes
	for range 1000 {
		flooder.cancel(flooder.call(strings.Repeat("x", 1000)))
		flooder.take()
	}
	sent := p.take()
	if len(sent) != 2*5 {
		t.Fatalf("the provider got %d frames, want 5 requests and their CANCELs", len(sent))
	}

	// The rest of the flood has left nothing in the queue, so another app's call is next.
	s.caller(reports).call("other")
	p.unsent = 0
	s.advance(0)
	p.expect("other")
}

func TestOverItsAppsLimitAKeyedCallEndsTheConnectionAndIsNotOvertaken(t *testing.T) {
	limits := largeLimits
	limits.AppBytes = 500
	s := newFixture(t, limits)
	p, c := s.provider(1, 9), s.caller(shop)
	c.call("a", keyed("k"))
	b := c.request("b", keyed("k"))
	if err := c.session.Handle(s, c, b.frame()); !errors.Is(err, ErrSlow) {
		t.Fatalf("got %v, want ErrSlow", err)
	}
	p.serve("a")
	c.expect("a")
	c.call("c", keyed("k")) // there is room again, but b comes first
	p.expect("")

	c.resume(0).resend(b)
	p.answerProbe()
	p.serve("+b")
}

func TestAConnectionOverTheLimitStillTakesItsCallsOver(t *testing.T) {
	limits := largeLimits
	limits.AppBytes = 500
	s := newFixture(t, limits)
	p, c := s.provider(1, 9), s.caller(shop)
	a := c.call("a")
	p.serve("a") // the answer is lost
	c.congested = true
	b := c.call("b")

	c = c.resume(0)
	resent(&a)
	if err := c.session.Handle(s, c, a.frame()); !errors.Is(err, ErrSlow) {
		t.Fatalf("got %v, want ErrSlow", err)
	}
	c.resend(b)
	s.advance(time.Millisecond)
	p.serve("+b")
	s.expectNoUsage()
}

func TestAFrameWithoutAnEnvelopeIsMalformed(t *testing.T) {
	s := newFixture(t, largeLimits)
	c := s.caller(shop)
	for _, h := range []wire.Header{{Service: charge, Kind: wire.KindRequest}, {Service: wire.OpProbe - 1, Kind: wire.KindResponse, MessageID: 1}} {
		if err := c.session.Handle(s, c, wire.AppendFrame(nil, h, []byte("x"))); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%+v: got %v", h, err)
		}
	}
}
