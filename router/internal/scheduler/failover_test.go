package scheduler

import "testing"

func TestAResendTakesOverAPendingCall(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, former := s.provider(1, 9), s.caller(shop)
	a := former.call("a")
	c := former.resume(0)
	c.resend(a)
	former.call("ignored")
	p.serve("a")
	c.expect("a")
	former.expect("")
}

func TestACallInDoubtGoesToItsHolderWhateverTheWindow(t *testing.T) {
	s := newFixture(t, largeLimits)
	idle, late, c := s.provider(1, 9), s.start(billing, 2, billingOffers...), s.caller(shop)
	a := c.call("a", resent)
	idle.answerProbe()
	idle.expect("")
	holder := s.connect(late, 0)
	holder.answerProbe(c.idOf(a))
	holder.serve("+a")
	c.expect("a")
	s.expectNoUsage()
}

func TestLaterCallsWithItsKeyWaitBehindACallInDoubt(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 9), s.caller(shop)
	c.call("a", keyed("k"), resent)
	b := c.call("b", keyed("k"))
	c.call("c", keyed("other"))
	p.answerProbe(c.idOf(b)) // which it was not asked about
	p.expect("c +a b")
}

func TestAfterADepartureOnlyAnIdempotentCallInDoubtRunsAgain(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 9), s.caller(shop)
	s.provider(2, 9).leave()
	c.call("old", resent)
	p.answerProbe()
	c.expect("outcome_unknown?")
	c.call("idempotent", resent, toService(lookup))
	p.answerProbe()
	p.serve("+idempotent")
	c.call("new", resent, func(m *message) { m.Epoch = s.Epoch() })
	p.answerProbe()
	p.serve("+new")
}

func TestAProviderThatResumesGetsItsCallsAgainInOrder(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 9), s.caller(shop)
	c.call("a")
	b := c.call("b")
	c.call("c")
	other := s.provider(2, 9)
	p.drop()
	c.cancel(b)
	c.call("d")
	other.serve("d")
	p = p.resume(9)
	got := p.expect("+a CANCEL +c")
	p.answer(got[0], got[2])
	c.expect("d a c")
	s.expectNoUsage()
}

func TestWhatMovesWhenAProviderDropsAndWhenItsSessionEnds(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 9), s.caller(shop)
	c.call("once")
	c.call("free", toService(lookup))
	c.call("k1", toService(lookup), keyed("k"))
	other := s.provider(2, 9)
	p.drop()
	c.call("k2", toService(lookup), keyed("k"))
	other.expect("+free")
	c.expect("")
	p.leave()
	other.expect("+k1 k2")
	c.expect("outcome_unknown?")
}

func TestTheEndOfACallersSessionCancelsItsCalls(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 1), s.caller(shop)
	c.call("a")
	c.call("b")
	c.leave()
	p.answer(p.expect("a CANCEL")[0])
	p.expect("")
	s.expectNoUsage()
	if c.session.Attach(s, c, 0, allFeatures, nil) {
		t.Error("an ended session took a connection")
	}
}
