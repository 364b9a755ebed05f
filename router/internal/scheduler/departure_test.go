package scheduler

import (
	"slices"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

// expectLeaveToWait takes one step of the provider's departure, which must not be done.
func (p *peer) expectLeaveToWait() {
	p.fixture.Helper()
	if leave := p.session.Leave(p.fixture, time.Hour); leave != nil {
		p.fixture.Fatalf("the provider may leave, with %v unconfirmed", leave.Unconfirmed)
	}
}

// expectLeaveDone takes the last step, and names the callers that must be unconfirmed.
func (p *peer) expectLeaveDone(deadline time.Duration, want ...uint64) {
	p.fixture.Helper()
	if got := p.session.Leave(p.fixture, deadline); got == nil || !slices.Equal(got.Unconfirmed, want) {
		p.fixture.Fatalf("got %+v, want %v unconfirmed", got, want)
	}
}

func TestAProviderLeavesOnceItsCallersHaveItsAnswers(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c, bystander := s.provider(1, 9), s.caller(shop), s.caller(shop)
	a := c.call("a")
	p.serve("a") // the answer is lost
	p.expectLeaveToWait()

	c = c.resume(0)
	c.answerProbe() // this overtakes the resend
	p.expectLeaveToWait()
	c.resend(a)
	c.answerProbe()
	c.answerProbe()
	p.expectLeaveToWait()
	p.answerProbe(c.idOf(a))
	p.serve("+a")
	c.expect("a")
	p.expectLeaveToWait()
	c.answerProbe()
	p.expectLeaveDone(time.Hour)
	bystander.expect("")
}

func TestACallerThatGivesNoReceiptsMayResendLateWithoutASecondRun(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, other, c := s.provider(1, 9), s.provider(2, 0), s.caller(shop)
	a := c.call("a")
	p.serve("a") // the answer is lost
	c.drop()
	p.expectLeaveToWait()

	c = &peer{fixture: s, session: c.session}
	c.session.Attach(s, c, 0, Features{}, nil)
	c.expect("") // it gets no PROBE, and answers to one would not count
	for range 2 {
		c.send(wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe - 1, Kind: wire.KindError, MessageID: receiptID}, nil))
	}
	p.expectLeaveDone(time.Hour, c.session.id)
	s.epoch++
	s.apply(fsm.Change{
		Apps:  []*fsm.App{{Name: "billing", ID: billing, Unconfirmed: map[uint64]uint32{c.session.id: s.epoch}}},
		Ended: []fsm.Ending{{Session: &fsm.Session{ID: p.session.id}, Drained: true}},
	})

	other.session.SetWindow(s, other, 9)
	c.resend(a)
	other.answerProbe()
	c.expect("outcome_unknown?")
	other.expect("")
}

func TestAProviderThatLeavesGetsNoNewCall(t *testing.T) {
	s := newFixture(t, largeLimits)
	p := s.provider(1, 0)
	p.expectLeaveDone(time.Hour)
	p = p.resume(9)
	p.session.SetWindow(s, p, 9)
	s.caller(shop).call("a")
	p.expect("")
}

func TestAnAbsentOrSilentCallerHoldsADepartureUpOnlyForAWhile(t *testing.T) {
	s := newFixture(t, largeLimits)
	first, second, absent, silent := s.provider(1, 9), s.provider(2, 9), s.caller(shop), s.caller(shop)
	absent.call("a", toSn(1))
	first.serve("a")
	absent.drop()
	silent.call("b", toSn(2))
	second.serve("b")

	first.expectLeaveToWait()
	s.advance(absenceLimit)
	first.expectLeaveDone(time.Hour, absent.session.id)
	second.expectLeaveToWait()
	second.expectLeaveDone(s.now, silent.session.id)
}

func TestADepartureCountsOnlyForTheUnconfirmedCallers(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, gone, confirmed, unconfirmed := s.provider(1, 9), s.provider(2, 0), s.caller(shop), s.caller(shop)
	s.epoch++
	s.apply(fsm.Change{
		Apps:  []*fsm.App{{Name: "billing", ID: billing, Unconfirmed: map[uint64]uint32{unconfirmed.session.id: s.epoch}}},
		Ended: []fsm.Ending{{Session: &fsm.Session{ID: gone.session.id}, Drained: true}},
	})
	unconfirmed.call("a", resent)
	p.answerProbe()
	unconfirmed.expect("outcome_unknown?")
	confirmed.call("b", resent)
	p.answerProbe()
	p.serve("+b")
}

func TestAnInstanceForgetsTheCallersWhoseSessionsHaveEnded(t *testing.T) {
	s := newFixture(t, largeLimits)
	p := s.provider(1, 9)
	for range 100 {
		c := s.caller(shop)
		c.call("a")
		p.serve("a")
		c.leave()
	}
	if n := len(p.session.instance.departure.callers); n > 10 {
		t.Errorf("it remembers %d callers", n)
	}
}
