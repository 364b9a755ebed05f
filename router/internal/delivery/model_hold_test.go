package delivery

import (
	"maps"
	"slices"
	"testing"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

var parkedQueue = mailbox.Queue(tillApp, mailbox.Parked)

// newHoldingWorld is a world whose mailbox holds keys, and whose app has an instance beside
// its endpoints. Messages are parked for failures, for their age and for a full fallback.
func newHoldingWorld(t *testing.T, seed uint64) *world {
	w := newWorld(t, seed)
	w.endpoints = append(w.endpoints[:1], &modelEndpoint{world: w})
	w.limits = mailbox.Limits{Attempts: uint8(1 + w.random.IntN(4)), Hold: mailbox.HoldKeys, Backoff: 10}
	if seed%3 == 0 {
		w.limits.Age = 1000
	}
	w.commit(fsm.Command{Mail: w.limits.Append(nil, tillApp)})
	w.commit(fsm.Command{Mail: mailbox.Limits{Messages: 3}.Append(nil, pushApp)})
	return w
}

// retryOrPurge does as an admin would with one parked message, which the leader may not know of yet.
func (w *world) retryOrPurge() {
	parked := w.stored(parkedQueue)
	if len(parked) == 0 {
		return
	}
	number := slices.Sorted(maps.Keys(parked))[w.random.IntN(min(len(parked), 3))]
	kind := mailbox.KindRequeue
	if w.random.IntN(3) == 0 {
		kind, w.messages[number].purged = mailbox.KindPurge, true
	}
	w.submitForParked(kind, number, parked[number])
}

func (w *world) submitForParked(kind mailbox.Kind, number int, seq uint64) {
	w.messages[number].retried = true
	w.writer.submit([]mailbox.Op{{Kind: kind, Queue: parkedQueue, Seq: seq}}, nil)
}

// waiting passes every message that waits to use.
func (w *world) waiting(use func(m *mailbox.Message)) {
	for _, service := range []int16{1, 2, mailbox.Endpoints} {
		_, _, err := w.state.Mail().Scan(mailbox.Queue(tillApp, service), 0, func(_ uint64, m *mailbox.Message) bool {
			use(m)
			return true
		})
		w.must(err)
	}
}

// The order within a key is checked each time that a handler runs.
func TestAHeldKeyStaysInOrderInAnySchedule(t *testing.T) {
	t.Parallel()
	held := 0
	for seed := *from; seed < *from+(*seeds+1)/2; seed++ {
		w := newHoldingWorld(t, seed)
		for range 1500 {
			if w.random.IntN(25) == 0 {
				w.retryOrPurge()
			}
			w.act(seed%4 > 0)
		}
		w.gentle = true
		w.commit(fsm.Command{Mail: mailbox.Limits{Age: 1e9}.Append(nil, tillApp)})
		w.connectAll()
		w.settle()
		w.waiting(func(m *mailbox.Message) {
			held++
			if m.HeldBy == 0 {
				w.Errorf("message %.9s waits, and nothing holds it", m.Payload)
			}
		})
		w.commit(fsm.Command{Mail: mailbox.Limits{Messages: 1000}.Append(nil, pushApp)})
		parked := w.stored(parkedQueue)
		for _, number := range slices.Backward(slices.Sorted(maps.Keys(parked))) {
			w.submitForParked(mailbox.KindRequeue, number, parked[number])
		}
		w.settle()
		if box := w.state.Mail().Describe(tillApp); box.Messages+box.HeldKeys > 0 {
			w.Errorf("after a retry of all, the mailbox has %+v", box.Counts)
		}
		w.checkEnd(map[string]int{})
		if t.Failed() {
			t.Fatalf("schedule %d: it broke a promise; replay it with -from %[1]d -seeds 1", seed)
		}
	}
	if *seeds > 1 && held == 0 {
		t.Error("no schedule ends with a message that is held")
	}
}
