package fsm

import (
	"slices"
	"testing"
	"testing/synctest"
)

func TestASubscriberGetsTheWholeStateFirstAndNothingOnceClosed(t *testing.T) {
	l := newLog(t, "billing")
	l.must(login(1, 0))
	first, feed := l.Subscribe()
	l.must(login(2, 0))
	feed.Close()
	l.must(login(3, 0))
	if len(first.Apps) != 2 || len(first.Started) != 1 || first.State.Term() != 1 || !slices.Equal(first.Apps[0].MayCall, []string{"*"}) {
		t.Errorf("the subscriber first got %+v", first)
	}
	equal(t, "the later changes", len(feed.Changes()), 1)
}

func TestAStalledSubscriberHoldsApplyUpOnlyOnceItsFeedIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLog(t, "billing")
		_, stalled := l.Subscribe()
		for id := range uint64(feedCapacity) {
			l.must(login(id+1, 0))
		}
		equal(t, "the last index", stalled.LastIndex(), l.index)

		applied := make(chan uint64, 2)
		go func() {
			for id := uint64(feedCapacity + 1); id <= feedCapacity+2; id++ {
				_, _ = l.apply(login(id, 0))
				applied <- id
			}
		}()
		synctest.Wait()
		equal(t, "commands applied past a full feed", len(applied), 0)
		l.Hash() // readers do not wait with it

		// Room for one lets one more through, and nothing is lost or out of order.
		equal(t, "the first change", (<-stalled.Changes()).Started[0].ID, 1)
		synctest.Wait()
		equal(t, "commands applied after one was taken", len(applied), 1)
		stalled.Close()
		synctest.Wait()
		equal(t, "commands applied after the close", len(applied), 2)
		for id := uint64(2); id <= feedCapacity+1; id++ {
			change := <-stalled.Changes()
			equal(t, "the session", change.Started[0].ID, id)
			equal(t, "the sessions in its state", change.State.Counts().Sessions, int(id))
		}
	})
}

func TestAScanNeitherBlocksNorSeesLaterCommands(t *testing.T) {
	l := newLog(t, "billing")
	var want, got []uint64
	for id := uint64(1); id <= 100; id++ {
		l.must(login(id, uint8(id), Offer{Name: "charge"}))
		want = append(want, id)
	}
	before := l.Snapshot()
	for session := range before.Sessions() {
		l.must(end(ReasonLogout, 101-session.ID))
		l.must(login(1000+session.ID, 0))
		got = append(got, session.ID)
	}
	equal(t, "the sessions scanned", got, want)
	equal(t, "the instances before", len(slices.Collect(before.Instances(2))), 100)
	equal(t, "the instances after", len(slices.Collect(l.Snapshot().Instances(2))), 0)
}
