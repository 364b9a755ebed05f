package alerts

import (
	"testing"
	"time"
)

func TestTheBacklogAlertClearsBelowWhereItIsRaised(t *testing.T) {
	var m Monitor
	for _, step := range []struct {
		waiting         int64
		changed, raised int
	}{{backlogRaise - 1, 0, 0}, {backlogRaise, 1, 1}, {backlogClear, 0, 1}, {backlogClear - 1, 1, 0}, {backlogClear, 0, 0}} {
		changed := m.Review(time.Now(), map[string]int64{"mail": step.waiting}, nil)
		if len(changed) != step.changed || len(m.Raised()) != step.raised {
			t.Errorf("with %d waiting, %+v changed and %+v are raised", step.waiting, changed, m.Raised())
		}
	}
}

func TestTheQueueAlertNeedsAnUnbrokenRunOfReviews(t *testing.T) {
	var m Monitor
	busy := map[string]int{"billing": 1}
	for range 2 {
		m.Review(time.Now(), nil, nil)
		for range queuedReviews - 1 {
			m.Review(time.Now(), nil, busy)
		}
		if raised := m.Raised(); len(raised) != 0 {
			t.Fatalf("raised too early: %+v", raised)
		}
	}
	if changed := m.Review(time.Now(), nil, busy); len(changed) != 1 || !changed[0].Raised {
		t.Errorf("got %+v", changed)
	}
}
