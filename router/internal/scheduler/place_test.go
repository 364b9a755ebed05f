package scheduler

import (
	"fmt"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

func TestACallGoesToTheSmallestShareOfAWindow(t *testing.T) {
	s := newFixture(t, largeLimits)
	small, large, c := s.provider(1, 10), s.provider(2, 30), s.caller(shop)
	for range 20 {
		c.call("x")
	}
	atSmall, atLarge := small.take(), large.take()
	if len(atSmall) != 5 || len(atLarge) != 15 {
		t.Fatalf("windows of 10 and 30 got %d and %d calls", len(atSmall), len(atLarge))
	}
	small.answer(atSmall[:2]...)
	c.call("a")
	c.call("b")
	small.expect("a b")
}

func TestTiesAreSpreadEvenly(t *testing.T) {
	s := newFixture(t, largeLimits)
	providers, c := []*peer{s.provider(1, 8), s.provider(2, 8), s.provider(3, 8)}, s.caller(shop)
	var counts [3]int
	for range 30 {
		c.call("x")
		for i, p := range providers {
			got := p.take()
			counts[i] += len(got)
			p.answer(got...)
		}
	}
	if counts != [3]int{10, 10, 10} {
		t.Errorf("three idle instances got %v calls", counts)
	}
}

func TestACallGoesOnlyToAnInstanceThatServesIt(t *testing.T) {
	s := newFixture(t, largeLimits)
	both, other, c := s.provider(1, 1), s.connect(s.start(billing, 2, fsm.Offer{ID: lookup}), 9), s.caller(shop)
	c.call("a")
	c.call("b")
	c.call("c", toService(lookup))
	other.expect("c")
	both.serve("a b")
}

func TestTheQueueTakesAppsInTurnAndThenTheirSessions(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, greedy, modest, other := s.provider(1, 0), s.caller(shop), s.caller(shop), s.caller(reports)
	for i := range 4 {
		greedy.call(fmt.Sprint("g", i))
	}
	modest.call("m0")
	modest.call("m1")
	for i := range 3 {
		other.call(fmt.Sprint("b", i))
	}
	p.session.SetWindow(s, p, 1)
	p.serve("g0 b0 m0 b1 g1 b2 m1 g2 g3")
	s.expectNoUsage()
}

func TestCallsForOneInstanceAndForAnyTakeTurns(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 1), s.caller(shop)
	c.call("first")
	for range 2 {
		c.call("own", toSn(1))
	}
	for range 2 {
		c.call("any")
	}
	p.serve("first any own any own")
}

func TestACancelledCallKeepsItsInstancesCreditUntilAnswered(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 1), s.caller(shop)
	a := c.call("a")
	c.call("b")
	c.cancel(c.call("never"))
	c.cancel(a)
	p.answer(p.expect("a CANCEL")[0])
	p.serve("b")
	c.expect("b")
	s.expectNoUsage()
}

func TestANewCallOnASlotCancelsTheOneBefore(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 9), s.caller(shop)
	a := c.call("a")
	c.call("b", func(m *message) { m.Slot = a.Slot })
	c.cancel(a) // too late to mean anything
	got := p.expect("a CANCEL b")
	p.answer(got[0], got[2])
	c.expect("b")
	s.expectNoUsage()
}

func TestBytesAtAnInstanceCloseItsWindow(t *testing.T) {
	limits := largeLimits
	limits.InstanceBytes = 10
	s := newFixture(t, limits)
	p, c := s.provider(1, 9), s.caller(shop)
	c.call("a")
	c.call("b")
	p.serve("a b")
}

func TestACongestedCallersCallsAreHeldBack(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, slow, other := s.provider(1, 9), s.caller(shop), s.caller(shop)
	slow.congested = true
	slow.call("held")
	other.call("free")
	s.advance(time.Millisecond)
	p.expect("free")
	slow.congested = false
	s.advance(time.Millisecond)
	p.expect("held")
}

func TestWaitOutlastsTheLackOfAProvider(t *testing.T) {
	s := newFixture(t, largeLimits)
	c := s.caller(shop)
	c.call("a", waiting)
	c.call("b", keyed("k"))
	s.advance(400 * time.Millisecond)
	if got := s.provider(1, 9).expect("a b"); got[0].Timeout != 600 {
		t.Errorf("after 400 of 1000 ms the call has %d left", got[0].Timeout)
	}
	c.expect("")
}

func TestAKeyStaysWhereItsCallsArePending(t *testing.T) {
	s := newFixture(t, largeLimits)
	first, c := s.provider(1, 99), s.caller(shop)
	callKeys := func() {
		for i := range 20 {
			c.call("x", keyed(fmt.Sprint(i)))
		}
	}
	callKeys()
	joiner := s.provider(2, 99)
	callKeys()
	joiner.expect("")
	first.answer(first.take()...)
	callKeys()
	if n := len(joiner.take()); n < 5 || n > 15 {
		t.Errorf("of 20 idle keys, %d moved to a second instance", n)
	}
}

func TestClientsCannotSpeakAsOthers(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c, bystander := s.provider(7, 9), s.caller(shop), s.caller(reports)
	spoof := func(m *message) { m.FromID, m.FromSn, m.Caller = reports, 9, bystander.session.id }
	c.call("a", spoof)
	c.cancel(c.call("b", spoof))
	got := p.expect("a b CANCEL")
	for _, m := range got {
		if m.FromID != shop || m.FromSn != 0 || m.Caller != c.session.id {
			t.Errorf("the provider got %+v", m)
		}
	}

	answer := got[0]
	answer.Header = wire.Header{FromID: 77, FromSn: 77, ToID: reports, Service: wire.ServiceNotFound, Kind: wire.KindResponse, MessageID: answer.MessageID}
	answer.Epoch, answer.Key = 77, []byte("key")
	p.send(answer.frame())
	want := wire.Header{FromID: billing, FromSn: 7, ToID: shop, Service: charge, Kind: wire.KindResponse, MessageID: answer.MessageID}
	if m := c.expect("a")[0]; m.Header != want || m.Epoch != 1 || m.Timeout != 0 || len(m.Key) != 0 {
		t.Errorf("the caller got %+v", m)
	}
	bystander.expect("")
}

func TestOnlyTheInstanceThatHasACallCanAnswerIt(t *testing.T) {
	s := newFixture(t, largeLimits)
	former, other, c := s.provider(1, 9), s.provider(2, 9), s.caller(shop)
	c.call("a", toSn(1))
	got := former.expect("a")
	p := former.resume(9)
	for _, wrong := range []*peer{other, c, former} {
		wrong.answer(got...)
	}
	c.expect("")
	p.answer(got[0], got[0])
	c.expect("a")
	s.expectNoUsage()
}

func TestALargeBatchOfQuickCallsGoesToTheInstancesInRuns(t *testing.T) {
	for _, test := range []struct {
		name                 string
		window, calls        int
		answerTime           time.Duration
		wantReached, wantMax int
	}{
		{"quick", 256, 39, time.Millisecond, 11, 8},
		{"a small batch", 256, spreadCalls, time.Millisecond, spreadCalls, 1},
		{"a small window", 32, 39, time.Millisecond, 39, 1},
		{"slow", 256, 39, quickAnswer, 39, 1},
	} {
		s := newFixture(t, largeLimits)
		first, c := s.provider(1, test.window), s.caller(shop)
		c.call("timed")
		s.advance(test.answerTime)
		first.serve("timed")
		providers := []*peer{first}
		for sn := range uint8(49) {
			providers = append(providers, s.provider(2+sn, test.window))
		}
		for range test.calls {
			c.call("x")
		}
		reached, most := 0, 0
		for _, p := range providers {
			n := len(p.take())
			reached, most = reached+min(n, 1), max(most, n)
		}
		if reached != test.wantReached || most != test.wantMax {
			t.Errorf("%s: %d instances got up to %d calls each", test.name, reached, most)
		}
	}
}
