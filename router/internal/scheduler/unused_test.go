package scheduler

import (
	"slices"
	"testing"
	"time"
)

func TestOnlyAServiceThatStaysUnusedIsClosed(t *testing.T) {
	s := newFixture(t, largeLimits)
	caller := s.caller(shop)
	s.connect(s.start(billing, 1, billingOffers[1]), 1)
	s.advance(time.Minute)
	idle, _ := s.UnusedServices(billing, time.Second)
	if len(idle) != 2 || idle[lookup] {
		t.Fatalf("the idle services are %v", idle)
	}

	caller.cancel(caller.call("late", waiting))
	closed, reopen := s.CloseServices(billing, []int16{charge, unserved}, time.Second)
	if !slices.Equal(closed, []int16{unserved}) {
		t.Fatalf("the services %v were closed", closed)
	}
	caller.call("refused", toService(unserved), waiting)
	caller.expect("no_service")
	reopen()
	caller.call("waits", toService(unserved), waiting)
	caller.expect("")
}
