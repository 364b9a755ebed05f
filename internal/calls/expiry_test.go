package calls

import (
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// newExpiredCall returns a session whose one call has just asked the router about itself.
func newExpiredCall(t *testing.T) (*fixture, *Call) {
	s := newFixture(t, Config{})
	s.Detach()
	s.hello.Features = []string{wire.FeatureExpiry}
	s.connect()
	call := s.call("a")
	s.wantOutput("call #1 a slot=0 epoch=1")
	s.advance(call.Deadline - s.now)
	s.wantOutput("cancel #1")
	s.wantFinished()
	return s, call
}

func TestAnExpiredCallTakesTheRoutersWordOnWhetherItRan(t *testing.T) {
	for maybeRan, want := range map[bool]string{false: "a deadline", true: "a deadline (maybe ran)"} {
		s, call := newExpiredCall(t)
		s.advance(expiryTimeout - time.Millisecond)
		answer := wire.Error{Code: wire.CodeDeadline, MaybeRan: maybeRan}
		s.receive(answerFrame(wire.KindError, call.id, call.slot, 1, string(answer.JSON())))
		s.wantFinished(want)
	}
}

func TestAnExpiredCallMayHaveRunWithoutThatWordAndIsNeverResent(t *testing.T) {
	for name, end := range map[string]func(*fixture, *Call){
		"a late answer":     (*fixture).answer,
		"silence":           func(s *fixture, _ *Call) { s.advance(expiryTimeout) },
		"a lost connection": func(s *fixture, _ *Call) { s.Detach() },
	} {
		t.Run(name, func(t *testing.T) {
			s, call := newExpiredCall(t)
			end(s, call)
			s.wantFinished("a deadline (maybe ran)")
			s.Detach()
			s.connect()
			s.wantOutput("cancel #1") // which is repeated until it is known to have arrived
		})
	}
}
