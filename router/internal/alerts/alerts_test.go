package alerts

import (
	"fmt"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
)

func TestTheBacklogAlertClearsBelowWhereItIsRaised(t *testing.T) {
	var m Monitor
	for _, step := range []struct {
		waiting         int64
		changed, raised int
	}{{backlogRaise - 1, 0, 0}, {backlogRaise, 1, 1}, {backlogClear, 0, 1}, {backlogClear - 1, 1, 0}, {backlogClear, 0, 0}} {
		changed := m.Review(time.Now(), Readings{Backlogs: map[string]int64{"mail": step.waiting}})
		if len(changed) != step.changed || len(m.Raised()) != step.raised {
			t.Errorf("with %d waiting, %+v changed and %+v are raised", step.waiting, changed, m.Raised())
		}
	}
}

func TestTheQueueAlertNeedsAnUnbrokenRunOfReviews(t *testing.T) {
	var m Monitor
	busy := Readings{Queued: map[string]int{"billing": 1}}
	for range 2 {
		m.Review(time.Now(), Readings{})
		for range queuedReviews - 1 {
			m.Review(time.Now(), busy)
		}
		if raised := m.Raised(); len(raised) != 0 {
			t.Fatalf("raised too early: %+v", raised)
		}
	}
	if changed := m.Review(time.Now(), busy); len(changed) != 1 || !changed[0].Raised {
		t.Errorf("got %+v", changed)
	}
}

func TestAMailboxIsFullFromItsLimitOrARefusalUntilItHasRoom(t *testing.T) {
	var m Monitor
	now := time.Unix(1e9, 0)
	for i, step := range []struct {
		messages, bytes int64
		refuses, full   bool
	}{
		{messages: 99}, {messages: 100, full: true}, {messages: 90, full: true}, {messages: 89},
		{bytes: 950}, {bytes: 950, refuses: true, full: true}, {bytes: 950, full: true}, {bytes: 10},
		{refuses: true, full: true}, {},
	} {
		now = now.Add(refusalMemory)
		if step.refuses {
			m.NoteRefusal("mail", now)
		}
		box := mailbox.Summary{Limits: mailbox.Limits{Messages: 100, Bytes: 1000}, Counts: mailbox.Counts{Messages: step.messages, Bytes: step.bytes}}
		m.Review(now, Readings{Mailboxes: map[string]mailbox.Summary{"mail": box}})
		if raised := m.Raised(); (len(raised) == 1) != step.full || !step.full && m.Refusals("mail") > 0 {
			t.Errorf("step %d: %+v are raised, with %d refusals", i, raised, m.Refusals("mail"))
		}
	}
}

func TestOnlySoManyEndpointsAreWatchedForRefusals(t *testing.T) {
	var m Monitor
	now := time.Unix(1e9, 0)
	for i := range 2 * maxRefusing {
		m.NoteRefusal(fmt.Sprint(i, "@till"), now)
	}
	m.NoteRefusal("till", now)
	if n := len(m.RefusingEndpoints()); n != maxRefusing || m.Refusals("till") != 1 {
		t.Errorf("%d endpoints are watched, and the app has %d refusals", n, m.Refusals("till"))
	}
	m.Review(now.Add(refusalMemory), Readings{})
	if left := m.RefusingEndpoints(); len(left) != 0 {
		t.Errorf("%d are left of an app that is gone", len(left))
	}
}
