package scheduler

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A service under load: 16 callers that each make their next call when the last is answered.
type loadedService struct {
	*fixture
	caller    *peer
	providers []*peer
	// outcome returns the code with which a provider fails a call, or "".
	outcome func(provider int, m message) string
	key     func() string // may be nil
	// work has the calls that are being handled, which takes 100 ms. A failure takes none.
	work          map[time.Duration][]func()
	calls, failed int
}

func newLoadedService(t *testing.T, instances int, outcome func(provider int, m message) string) *loadedService {
	l := &loadedService{fixture: newFixture(t, largeLimits), outcome: outcome, work: map[time.Duration][]func(){}}
	for sn := range instances {
		l.providers = append(l.providers, l.provider(uint8(sn+1), 256))
	}
	l.caller = l.fixture.caller(shop)
	return l
}

func (p *peer) failCall(m message, code string) {
	m.Header, m.Payload = m.Reply(wire.KindError), wire.Errorf(code, "").JSON()
	p.send(m.frame())
}

// run keeps the load up for a time, and returns the percent of the calls that failed in it.
func (l *loadedService) run(d time.Duration) float64 {
	calls, failed := l.calls, l.failed
	for end := l.now + d; l.now < end; l.advance(5 * time.Millisecond) {
		for _, answer := range l.work[l.now] {
			answer()
		}
		delete(l.work, l.now)
		for _, m := range l.caller.take() {
			l.calls++
			if m.Kind == wire.KindError {
				l.failed++
			}
		}
		for int(l.caller.lastID)-l.calls < 16 {
			key := ""
			if l.key != nil {
				key = l.key()
			}
			l.caller.call(key, keyed(key), patient)
		}
		for i, p := range l.providers {
			for _, m := range p.take() {
				if code := l.outcome(i, m); code != "" {
					p.failCall(m, code)
				} else {
					done := l.now + 100*time.Millisecond
					l.work[done] = append(l.work[done], func() { p.answer(m) })
				}
			}
		}
	}
	return 100 * float64(l.failed-failed) / float64(l.calls-calls)
}

// expectAside checks which instances of billing are set aside now.
func (s *fixture) expectAside(want string) {
	s.Helper()
	var got []int
	for _, in := range s.InstanceStats(billing) {
		if len(in.SetAside) > 0 {
			got = append(got, int(in.Sn))
		}
	}
	if fmt.Sprint(got) != want {
		s.Fatalf("at %v the instances %v are set aside, want %s", s.now, got, want)
	}
}

func (s *fixture) expectNoneWasSetAside() {
	s.Helper()
	for _, in := range s.InstanceStats(billing) {
		if in.TimesSetAside > 0 {
			s.Errorf("instance %d was set aside %d times", in.Sn, in.TimesSetAside)
		}
	}
}

func failing(code *string, broken int) func(int, message) string {
	return func(provider int, _ message) string {
		if provider < broken {
			return *code
		}
		return ""
	}
}

func TestABrokenInstanceIsSetAsideAndComesBack(t *testing.T) {
	for _, withKeys := range []bool{false, true} {
		code := wire.CodeHandler
		l := newLoadedService(t, 3, failing(&code, 1))
		if withKeys {
			l.key = func() string { return fmt.Sprint(l.caller.lastID) }
		}
		if percent := l.run(5 * time.Second); percent > 2 {
			t.Errorf("%.1f%% of the calls failed", percent)
		}
		l.expectAside("[1]")
		before := l.failed
		l.run(time.Minute)
		if trials := l.failed - before; trials < 5 || trials > 7 {
			t.Errorf("it was tried %d times in a minute", trials)
		}
		code = ""
		l.run(maxTrialDelay + time.Second)
		l.expectAside("[]")
	}
}

func TestMostInstancesMayBeSetAsideButNeverAll(t *testing.T) {
	code, allFail := wire.CodePanic, false
	l := newLoadedService(t, 4, func(provider int, _ message) string {
		if provider < 3 || allFail {
			return code
		}
		return ""
	})
	l.run(time.Second)
	l.expectAside("[1 2 3]")
	allFail = true
	l.run(time.Second)
	l.expectAside("[]")

	allFail = false
	l.run(time.Minute)
	l.expectAside("[1 2 3]")
	l.providers[3].leave()
	l.expectAside("[]")
}

func TestNoInstanceIsSetAsideWithoutCause(t *testing.T) {
	ownCode := "no_funds"
	l := newLoadedService(t, 3, failing(&ownCode, 1))
	l.run(time.Second)
	l.expectNoneWasSetAside()
	if got := l.InstanceStats(billing)[0]; got.Errors != got.Calls || got.Errors == 0 || got.Failures != 0 {
		t.Errorf("an instance with its own errors has %+v", got)
	}

	random := rand.New(rand.NewPCG(1, 2))
	for _, rate := range []float64{0.01, 0.1, 0.4, 1} {
		l = newLoadedService(t, 3, func(int, message) string {
			if l.now > time.Second && random.Float64() < rate {
				return wire.CodeHandler
			}
			return ""
		})
		// When all begin to fail, the first to show it may be set aside for a moment.
		l.run(5 * time.Second)
		l.expectAside("[]")
		for _, in := range l.app(billing).instances {
			in.profile.timesAside = 0
		}
		l.run(10 * time.Second)
		l.expectNoneWasSetAside()
	}
}

func TestAKeyThatAlwaysFailsSetsNoInstanceAside(t *testing.T) {
	l := newLoadedService(t, 3, func(_ int, m message) string {
		if string(m.Payload) == "poison" {
			return wire.CodeHandler
		}
		return ""
	})
	l.key = func() string {
		if l.now > time.Second && l.caller.lastID%3 == 0 {
			return "poison"
		}
		return ""
	}
	l.run(10 * time.Second)
	l.expectNoneWasSetAside()
}

func TestAStandbyOrTheOtherSideTakesOverFromABrokenInstance(t *testing.T) {
	code := wire.CodeUnavailable
	l := newLoadedService(t, 2, failing(&code, 2))
	l.providers = append(l.providers, l.login(asStandby(l.record(3, "")), 256))
	l.run(time.Second)
	l.expectAside("[1 2]")
	code = ""
	l.run(5 * time.Second)
	before := l.InstanceStats(billing)[2].Calls
	l.run(time.Second)
	if after := l.InstanceStats(billing)[2].Calls; before == 0 || after != before {
		t.Errorf("the standby had %d calls, and %d a second later", before, after)
	}

	code = wire.CodeHandler
	l = newLoadedService(t, 0, failing(&code, 1))
	l.providers = []*peer{l.labelled(1, "version=2", 256), l.provider(2, 256)}
	l.split(50)
	if percent := l.run(5 * time.Second); percent > 2 {
		t.Errorf("with a broken canary, %.1f%% of the calls failed", percent)
	}
	l.caller.take()
	l.caller.call("selected", selecting("version=2"))
	l.providers[0].expect("selected")
}

func TestAnInstanceThatHangsIsSetAsideForThatServiceAlone(t *testing.T) {
	s := newFixture(t, largeLimits)
	hung, well, caller := s.provider(1, 256), s.provider(2, 256), s.caller(shop)
	for range 12 {
		caller.call("x")
	}
	drain(well)
	s.advance(time.Second)
	s.expectAside("[1]")
	hung.answer(hung.take()...)
	s.expectShares(shares(caller, 10, 1, hung, well), "[0 10]")
	caller.call("a", toService(lookup))
	caller.call("b", toService(lookup))
	s.expectShares(fmt.Sprint(len(hung.take()), len(well.take())), "1 1")
}

func TestAStreamIsJudgedByHowItBegins(t *testing.T) {
	for name, c := range map[string]struct {
		first wire.Segment
		aside string
	}{
		"a dead backend": {wire.Segment{Op: wire.SegmentClose, Data: wire.Errorf(wire.CodeUnavailable, "").JSON()}, "[1]"},
		"an own code":    {wire.Segment{Op: wire.SegmentClose, Data: wire.Errorf("no_funds", "").JSON()}, "[]"},
		"a late error":   {wire.Segment{Op: wire.SegmentClose, Offset: 9, Data: wire.Errorf(wire.CodeHandler, "").JSON()}, "[]"},
		"HTTP 503":       {wire.Segment{Op: wire.SegmentData, Data: []byte("HTTP/1.1 503 Service Unavailable\r\n\r\n")}, "[1]"},
		"HTTP 404":       {wire.Segment{Op: wire.SegmentData, Data: []byte("HTTP/1.1 404 Not Found\r\n\r\n")}, "[]"},
		"gRPC":           {wire.Segment{Op: wire.SegmentData, Data: []byte("HTTP/1.1 200 OK\r\nGrpc-Status: 14\r\n\r\n")}, "[1]"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t, largeLimits)
			provider, caller := s.provider(1, 8), s.caller(shop)
			s.provider(2, 8)
			for number := range uint64(15) {
				c.first.FromProvider = true
				c.first.ID = wire.StreamID{Caller: caller.session.id, Provider: provider.session.id, Number: number, Service: charge}
				provider.send(wire.AppendSegment(nil, &c.first))
			}
			s.expectAside(c.aside)
		})
	}
}

func TestSilentStreamsBringAnInstanceBack(t *testing.T) {
	code := wire.CodeUnavailable
	l := newLoadedService(t, 2, failing(&code, 1))
	l.run(500 * time.Millisecond)
	l.expectAside("[1]")
	for range passesToRestore + 1 {
		l.advance(maxTrialDelay)
		l.caller.call("x", func(m *message) { m.Kind = wire.KindOpen })
		l.providers[0].serve("x")
	}
	l.expectAside("[]")
}

func TestACallerWithShortTimeoutsSetsNoInstanceAside(t *testing.T) {
	code := ""
	l := newLoadedService(t, 3, failing(&code, 0))
	l.run(time.Second)
	impatient := l.fixture.caller(shop)
	for i := range 60 {
		m := impatient.call("x", keyed(fmt.Sprint(i%2)))
		l.advance(10 * time.Millisecond)
		impatient.expire(m)
	}
	l.expectNoneWasSetAside()
}

func TestAStandbyTakesOverFromAnInstanceThatHangsWithASmallWindow(t *testing.T) {
	s := newFixture(t, largeLimits)
	hung, standby, caller := s.provider(1, 1), s.login(asStandby(s.record(2, "")), 8), s.caller(shop)
	caller.call("a")
	hung.expect("a")
	s.advance(time.Second)
	caller.call("b", patient)
	s.advance(stallTime - time.Millisecond)
	standby.expect("")
	s.advance(time.Millisecond)
	standby.expect("b")
	s.expectAside("[1]")
}

func TestAnHTTPServicesOwnCodeIsAFailureIfItsStatusIs(t *testing.T) {
	for status, aside := range map[int]string{402: "[]", 500: "[1]"} {
		s := newFixture(t, largeLimits)
		broken, well, caller := s.provider(1, 256), s.provider(2, 256), s.caller(shop)
		for range 12 {
			caller.call("x")
		}
		drain(well)
		for _, m := range broken.take() {
			m.Header, m.Payload = m.Reply(wire.KindError), (&wire.Error{Code: "internal", HTTP: &wire.HTTPError{Status: status}}).JSON()
			broken.send(m.frame())
		}
		s.expectAside(aside)
	}
}

func TestAStreamThatNamesItsInstanceHasNoBearingOnItsHealth(t *testing.T) {
	s := newFixture(t, largeLimits)
	provider, caller := s.provider(1, 8), s.caller(shop)
	s.provider(2, 8)
	for number := range uint64(15) {
		caller.call(string(wire.Opening{Number: number}.Bytes()), func(m *message) { m.Kind, m.ToSn = wire.KindOpen, 1 })
		provider.answer(provider.take()...)
		provider.send(wire.AppendSegment(nil, &wire.Segment{
			ID: wire.StreamID{Caller: caller.session.id, Provider: provider.session.id, Number: number, Service: charge},
			Op: wire.SegmentData, FromProvider: true, Data: []byte("HTTP/1.1 500 Internal Server Error\r\n\r\n"),
		}))
	}
	s.expectAside("[]")
	if failures := s.InstanceStats(billing)[0].Failures; failures != 15 {
		t.Errorf("it has %d failures", failures)
	}
}
