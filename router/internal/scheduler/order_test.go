package scheduler

import (
	"fmt"
	"strings"
	"testing"
)

func TestCallsThatWaitBehindTheirKeysLeaveMostOfTheWindowToOthers(t *testing.T) {
	const window = 256
	for _, keys := range []int{1, 4, 40} {
		s := newFixture(t, largeLimits)
		p, busy, other := s.provider(1, window), s.caller(shop), s.caller(reports)
		for i := range 400 {
			busy.call("x", keyed(fmt.Sprint(i%keys)))
		}
		if n := len(p.take()); n < keys+window/8 {
			t.Errorf("only %d calls with %d keys were sent to the instance", n, keys)
		}
		for range window {
			other.call("y")
		}
		if n, free := len(p.take()), window-keys; n < free*3/5 {
			t.Errorf("beside %d keys, another app got %d of %d free places", keys, n, free)
		}
	}
}

func TestCallsThatWaitBehindTheirKeyLeaveMostOfTheBytesToOthers(t *testing.T) {
	limits := largeLimits
	limits.InstanceBytes = 6000
	s := newFixture(t, limits)
	p, busy := s.provider(1, 256), s.caller(shop)
	for range 20 {
		busy.call(strings.Repeat("x", 1000), keyed("k"))
	}
	p.take()
	s.caller(reports).call("other")
	p.expect("other")
}

func TestASlowKeyLeavesAnotherRoomToSendCallsAhead(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 256), s.caller(shop)
	for _, key := range []string{"slow", "fast"} {
		for range 400 {
			c.call("x", keyed(key))
		}
		if n := len(p.take()); n < 16 {
			t.Errorf("only %d calls with the key %q were sent to the instance", n, key)
		}
	}
}

func TestAKeysBacklogTakesAppsInTurnAndKeepsEachCallersOrder(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, first, second := s.provider(1, 3), s.caller(shop), s.caller(reports)
	for i := range 5 {
		first.call(fmt.Sprint("a", i), keyed("k"))
	}
	second.call("b0", keyed("k"))
	second.cancel(second.call("never", keyed("k")))
	second.call("b1", keyed("k"))
	pending := p.expect("a0 a1")
	for next := range strings.FieldsSeq("a2 b0 a3 b1 a4") {
		p.answer(pending[0])
		pending = append(pending[1:], p.expect(next)...)
	}
	p.answer(pending...)
	s.expectNoUsage()
}
