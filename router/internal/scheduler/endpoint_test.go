package scheduler

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

func TestACallGoesOnlyToTheEndpointThatItNames(t *testing.T) {
	s := newFleet(t, largeLimits)
	ann, bob, caller := s.endpoint("ann"), s.endpoint("bob"), s.consumer()
	caller.call("nobody's")
	caller.expect("not_found")

	instance := s.instance()
	instance.session.SetWindow(s, instance, 1)
	caller.call("a")
	caller.call("b")
	caller.call("c", s.to("ann"))
	ann.serve("c") // and it takes nothing from the service's queue
	instance.serve("a b")
	bob.expect("")
	caller.expect("c a b")
	s.expectNoUsage()
}

func TestANamedCallIsRefusedWithItsCause(t *testing.T) {
	s := newFleet(t, largeLimits)
	s.endpoint("ann")
	s.login(fsm.Session{AppID: billing, Endpoint: "mute"})
	s.login(fsm.Session{AppID: billing, Endpoint: "script", CallOnly: true})
	caller := s.consumer()
	for _, c := range []struct {
		want    string
		options []option
	}{
		{"offline", []option{s.to("bob")}},
		{"offline", []option{s.to("script")}},
		{"offline", []option{s.toAll("bob")}},
		{"no_service", []option{s.to("mute")}},
		{"no_service", []option{s.to("ann"), toService(unserved)}},
		{"bad_request", []option{s.to("a b")}},
		{"bad_request", []option{s.to("*")}},
		{"bad_request", []option{s.to("ann"), toSn(1)}},
		{"bad_request", []option{s.toAll("ann"), keyed("k")}},
		{"bad_request", []option{s.toAll("*"), func(m *message) { m.Kind = wire.KindOpen }}},
	} {
		caller.call("x", c.options...)
		caller.expect(c.want)
	}
	s.expectNoUsage()

	caller.session.Attach(s, caller, 0, Features{}, nil)
	if err := caller.session.Handle(s, caller, caller.request("x", s.to("ann")).frame()); !errors.Is(err, wire.ErrMalformed) {
		t.Errorf("a client without the feature named an endpoint, and got %v", err)
	}
}

func TestAProviderLearnsWhichEndpointIsCalling(t *testing.T) {
	s := newFleet(t, largeLimits)
	ann, bob, instance, caller := s.endpoint("ann"), s.endpoint("bob"), s.instance(), s.consumer()
	expectFrom := func(p *peer, want string) {
		t.Helper()
		got := p.expect("x")
		if string(got[0].Endpoint) != want {
			t.Errorf("the call is from %q, want %q", got[0].Endpoint, want)
		}
		p.answer(got...)
	}
	ann.call("x", s.to("bob"))
	expectFrom(bob, "ann")
	caller.call("x", s.to("bob"))
	expectFrom(bob, "")
	ann.call("x")
	expectFrom(instance, "ann")

	instance.session.Attach(s, instance, 8, Features{}, nil) // as a client of the first release
	ann.call("x")
	expectFrom(instance, "")
	s.expectNoUsage()
}

func TestCallsWaitForAnOfflineEndpointInOrder(t *testing.T) {
	s := newFleet(t, largeLimits)
	s.endpoint("bob")
	caller := s.consumer()
	caller.call("a", s.to("ann"), keyed("k"))
	caller.call("b", s.to("ann"), keyed("k"))
	caller.call("never", s.to("eve"), waiting)
	ann := s.endpoint("ann")
	ann.answer(ann.expect("a b")...)
	s.advance(time.Second)
	caller.expect("a b deadline")
	s.expectNoUsage()
}

func TestAKeyHoldsUpNoOtherEndpoint(t *testing.T) {
	s := newFleet(t, largeLimits)
	ann, bob, instance, caller := s.endpoint("ann"), s.endpoint("bob"), s.instance(), s.consumer()
	ann.drop()
	caller.call("a", s.to("ann"), keyed("k"))
	caller.call("b", s.to("bob"), keyed("k"))
	caller.call("c", keyed("k"))
	bob.expect("b")
	instance.expect("c")
}

func TestANewerLoginGetsTheCallsThatWaitedButNotThoseThatMayHaveRun(t *testing.T) {
	s := newFleet(t, largeLimits)
	old, caller := s.endpoint("ann"), s.consumer()
	caller.call("had", s.to("ann"))
	caller.call("again", s.to("ann"), toService(lookup))
	old.drop()
	caller.call("waited", s.to("ann"))
	s.endpoint("ann").expect("+again waited")
	caller.expect("outcome_unknown?")
}

func TestWithSeveralLoginsACallGoesToTheNewestIdleOneAndAKeyStaysWithOne(t *testing.T) {
	s := newFleet(t, largeLimits)
	first, second, caller := s.tab("ann"), s.tab("ann"), s.consumer()
	caller.call("a", s.to("ann"))
	caller.call("b", s.to("ann"))
	second.serve("a")
	first.serve("b")
	for range 2 {
		caller.call("k", s.to("ann"), keyed("k"))
	}
	if x, y := len(first.take()), len(second.take()); x+y != 2 || x*y != 0 {
		t.Errorf("the sessions got %d and %d of the calls with one key", x, y)
	}
}

func TestAResentCallAsksOnlyItsEndpointAndIsInDoubtOnlyIfThatHasLeft(t *testing.T) {
	s := newFleet(t, largeLimits)
	ann, bob, instance, caller := s.endpoint("ann"), s.endpoint("bob"), s.instance(), s.consumer()
	forAnn, forBob := caller.request("ann's", s.to("ann")), caller.request("bob's", s.to("bob"))
	plain := caller.request("plain", s.to(""))
	s.expire(bob)
	s.failOver()
	ann, instance, caller = s.resume(ann), s.resume(instance), s.resume(caller)

	caller.resend(forAnn)
	instance.expect("")
	ann.answerProbe()
	ann.expect("+ann's")

	caller.resend(forBob)
	caller.expect("outcome_unknown?")

	caller.resend(plain)
	ann.expect("")
	instance.answerProbe()
	instance.expect("+plain")
}

func TestAnEndpointsQueueIsDeliveredToItAlone(t *testing.T) {
	s := newFleet(t, largeLimits)
	instance, deliverer := s.instance(), &peer{fixture: s.fixture}
	queue := s.NewEndpointConsumer(7, billing, "ann", charge, deliverer)
	m := deliverer.request("mail", waiting, resent, func(m *message) { m.Flags |= wire.FlagDurable })
	queue.Deliver(s, m.frame(), false)
	if queue.HasProvider() {
		t.Error("an instance counts as a provider of the endpoint's queue")
	}
	ann := s.endpoint("ann")
	if !queue.HasAcceptingProvider() || !s.EndpointOffers(billing, "ann", charge) {
		t.Error("the endpoint is no provider")
	}
	ann.serve("+mail")
	instance.expect("")
	deliverer.expect("mail")
	s.expectNoUsage()
}

func TestAServiceThatOnlyAnEndpointProvidesIsInUse(t *testing.T) {
	s := newFleet(t, largeLimits)
	ann := s.endpoint("ann")
	if idle, recent := s.UnusedServices(billing, time.Hour); len(idle)+len(recent) != 0 {
		t.Errorf("these are unused: %v and %v", idle, recent)
	}
	s.expire(ann)
	if idle, _ := s.UnusedServices(billing, time.Hour); len(idle) != 2 {
		t.Errorf("these are unused: %v", idle)
	}
}

func TestEndpointsThatHaveGoneLeaveNothingBehind(t *testing.T) {
	s := newFleet(t, largeLimits)
	s.endpoint("stays")
	for i := range 50 {
		s.expire(s.endpoint(fmt.Sprint(i)))
	}
	if a := s.app(billing); len(a.endpoints) != 1 || len(a.fleet) > 3 {
		t.Errorf("the app has %d endpoints, and %d in its fleet", len(a.endpoints), len(a.fleet))
	}
}

func TestACleanDepartureAsksNoCrowdOfEndpointsAndCountsForTheCallsOfEarlierTerms(t *testing.T) {
	limits := largeLimits
	limits.AskedEndpoints = 1
	s := newFleet(t, limits)
	ann, bob, leaving, staying := s.endpoint("ann"), s.endpoint("bob"), s.instance(), s.instance()
	earlier := ann.request("earlier", s.to(""))
	s.failOver()
	ann, bob, leaving, staying = s.resume(ann), s.resume(bob), s.resume(leaving), s.resume(staying)
	later := ann.request("later", s.to(""))

	leaving.expectLeaveToWait()
	staying.answerProbe()
	staying.answerProbe()
	leaving.expectLeaveToWait() // for the crowd's resends
	s.advance(absenceLimit)
	leave := leaving.session.Leave(s, time.Hour)
	if leave == nil || len(leave.Unconfirmed) > 0 {
		t.Fatalf("it leaves with %+v", leave)
	}
	s.commit(fsm.Command{Leave: leave})
	ann.expect("")
	bob.expect("")

	ann.resend(earlier)
	staying.answerProbe()
	ann.expect("outcome_unknown?")
	ann.resend(later)
	staying.answerProbe()
	staying.expect("+later")
}

func TestACleanDepartureDoesNotAskThoseWhoseCallsExpiredLongAgo(t *testing.T) {
	s := newFleet(t, largeLimits)
	instance, ann, bob := s.instance(), s.endpoint("ann"), s.endpoint("bob")
	ann.call("old")
	instance.serve("old")
	s.advance(resendSlack + 2*time.Second)
	bob.call("new")
	instance.serve("new")
	instance.expectLeaveToWait()
	ann.expect("old")
	bob.expect("new PROBE")
	instance.expectLeaveDone(0, bob.session.id)
}

// A failure would let the next call with the key run. If the caller then missed that
// failure, its next resend would be found idempotent, and run out of order.
func TestAKeyedResendWaitsUntilAProviderSaysWhetherItMayRunAgain(t *testing.T) {
	for _, name := range []string{"ann", ""} {
		for service, want := range map[int16][2]string{lookup: {"+first second", "first second"}, charge: {"second", "outcome_unknown? second"}} {
			s := newFleet(t, largeLimits)
			record := fsm.Session{AppID: billing, Endpoint: name, Services: fleetOffers}
			provider, caller := s.login(record), s.consumer()
			first := caller.call("first", s.to(name), keyed("k"), toService(service))
			s.expire(provider)
			s.failOver()

			caller = s.resume(caller)
			caller.resend(first)
			caller.call("second", s.to(name), keyed("k"), toService(service))
			caller.expect("")
			provider = s.login(record)
			provider.answer(provider.expect(want[0])...)
			caller.expect(want[1])
			s.expectNoUsage()
		}
	}
}

func TestACallIsNotRepeatedAtALoginThatDoesNotDeclareItIdempotent(t *testing.T) {
	for _, name := range []string{"ann", ""} {
		for _, waits := range []option{keyed("k"), waiting} {
			s := newFleet(t, largeLimits)
			old, caller := s.login(fsm.Session{AppID: billing, Endpoint: name, Services: fleetOffers}), s.consumer()
			caller.call("a", s.to(name), waits, toService(lookup))
			old.expect("a")
			s.expire(old)
			s.login(fsm.Session{AppID: billing, Endpoint: name, Services: []fsm.Offer{{Name: "lookup", ID: lookup}}}).expect("")
			caller.expect("outcome_unknown?")
			s.expectNoUsage()
		}
	}
}
