package calls

import (
	"fmt"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// newEndpointFixture returns a session whose leader has endpoints and streams.
func newEndpointFixture(t testing.TB) *fixture {
	s := newFixture(t, Config{})
	s.hello.Features = []string{wire.FeatureStreams, wire.FeatureEndpoints}
	s.connect()
	return s
}

func (s *fixture) callEndpoint(name string, sn uint8) *Call {
	call := &Call{App: 2, Endpoint: []byte(name), Sn: sn, Service: 1, Payload: []byte("x"), Deadline: s.now + time.Minute}
	s.Caller.Start(call)
	return call
}

func TestACallAndItsResendNameTheEndpoint(t *testing.T) {
	s := newEndpointFixture(t)
	s.callEndpoint("shop-1", wire.EveryLogin)
	for range 2 {
		f := wire.Frame(s.Output(s.now, nil, 1000))
		if e, err := f.Envelope(); err != nil || string(e.Endpoint) != "shop-1" || string(e.Payload) != "x" || f.Header().ToSn != wire.EveryLogin {
			t.Fatalf("it wrote %+v with %+v: %v", f.Header(), e, err)
		}
		s.connect()
	}
}

func TestALeaderWithoutEndpointsIsSentNoCallForOne(t *testing.T) {
	s := newEndpointFixture(t)
	s.callEndpoint("shop-1", 0)
	s.wantOutput("call #1 x slot=0 epoch=1")

	s.hello.Features = nil
	s.connect()
	s.callEndpoint("shop-1", 0)
	s.wantOutput("cancel #1")
	s.wantFinished("x unsupported", "x unsupported (maybe ran)")
}

func TestATaskHasTheNameOfTheCallingEndpoint(t *testing.T) {
	s := newEndpointFixture(t)
	s.receive(wire.AppendCall(nil, wire.Header{Kind: wire.KindRequest, Service: 1, MessageID: 1},
		&wire.Envelope{Stamp: wire.Stamp{Timeout: 1000}, Endpoint: []byte("ann"), Payload: []byte("hi")}))
	task := s.Provider.Next(s.now)
	if string(task.Endpoint) != "ann" || string(task.Payload) != "hi" {
		t.Fatalf("the task is from %q with %q", task.Endpoint, task.Payload)
	}
	s.Provider.Finish(s.now, task, []byte("ok"), nil)
	s.wantOutput("#1 ok")
}

func TestABroadcastOffersNoStream(t *testing.T) {
	s := newEndpointFixture(t)
	call := &Call{App: 2, Endpoint: []byte("*"), Sn: wire.EveryLogin, Service: 1}
	s.Offer(call, nil)
	if call.Offer != nil {
		t.Error("it has a stream")
	}
}

func TestAReplacedEndpointStaysOutAndAnExpiredOneKeepsItsUnsentCalls(t *testing.T) {
	s := newEndpointFixture(t)
	s.call("a")
	s.wantOutput("call #1 a slot=0 epoch=1")
	s.call("b")
	if action := s.HandleRejection(wire.CodeKeyExpired, ""); action != RenewKey {
		t.Errorf("after key_expired the action is %d", action)
	}
	s.wantFinished("a outcome_unknown (maybe ran)")
	if _, resume, _ := s.Login(&s.hello); resume {
		t.Error("it resumes a session whose key has expired")
	}
	if action := s.HandleRejection(wire.CodeReplaced, ""); action != StayOut {
		t.Errorf("after replaced the action is %d", action)
	}
	s.wantFinished("b replaced")
}

func TestOneEndpointCannotUseUpWhatAProviderRemembersOfItsApp(t *testing.T) {
	const limit = 1024
	s := newFixture(t, Config{MaxRecords: limit})
	var session uint64
	// taken makes calls from new sessions, and returns how many of them ran.
	taken := func(name string, calls int) (ran int) {
		for range calls {
			session++
			s.receive(wire.AppendCall(nil, wire.Header{FromID: 2, Kind: wire.KindRequest, Service: 1, MessageID: 1},
				&wire.Envelope{Stamp: wire.Stamp{Caller: session, Timeout: 1000}, Endpoint: []byte(name)}))
			if task := s.Provider.Next(s.now); task != nil {
				s.Provider.Finish(s.now, task, nil, nil)
				ran++
			}
		}
		return ran
	}
	for range 2 {
		got := [...]int{taken("greedy", limit), taken("modest", limit), taken("", 2*limit)}
		if want := [...]int{limit / 2, limit / 256, limit}; got != want {
			t.Errorf("two endpoints and the app's instances got %v calls, want %v", got, want)
		}
		fleet := 0
		for i := range limit {
			fleet += taken(fmt.Sprint("till", i), 1)
		}
		if want := limit/2 - limit/256; fleet != want {
			t.Errorf("the other endpoints got %d calls, want %d", fleet, want)
		}
		s.advance(2 * ForgetAfter)
		if n := len(s.Provider.cache.quotas); n > 0 {
			t.Errorf("it still has %d quotas", n)
		}
	}
}
