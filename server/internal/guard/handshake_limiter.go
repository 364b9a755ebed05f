package guard

import (
	"container/list"
	"sync"
	"time"
)

// A HandshakeLimiter bounds the CPU taken by TLS handshakes. A handshake holds one of
// its slots only while it computes, and gives it up whenever it waits for the network,
// so a slow client holds up no other.
//
// Handshakes that have begun go first. Otherwise all those of a burst would advance at
// the same pace, and time out together. Of the others the newest goes first: the oldest
// is the likeliest to be given up before it ends, and an admin who dials into a backlog
// of thousands need not wait behind them.
type HandshakeLimiter struct {
	mu   sync.Mutex // guards the fields below
	free int
	// These hold *slotRequest, in the order of service. Both are empty while a slot is free.
	begun, waiting list.List
}

// A slotRequest is a handshake that waits for a slot.
type slotRequest struct {
	since time.Time
	// wake is called, with the limiter's lock held, when it is given the slot.
	wake    func()
	granted bool
}

// NewHandshakeLimiter lets n handshakes compute at once.
func NewHandshakeLimiter(n int) *HandshakeLimiter { return &HandshakeLimiter{free: n} }

// backlogAge is how long a handshake may wait before the limiter counts as backlogged.
const backlogAge = time.Second

// Backlogged reports whether some handshake has waited long for its start.
func (h *HandshakeLimiter) Backlogged() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	oldest := h.waiting.Back()
	return oldest != nil && time.Since(oldest.Value.(*slotRequest).since) > backlogAge
}

// start gets a new handshake its first slot, and reports whether it has one. If none is
// free it calls wait, which must return when wake is called, and may give up before.
func (h *HandshakeLimiter) start(wait, wake func()) bool {
	request := &slotRequest{since: time.Now(), wake: wake}
	queued := h.takeOrQueue(func() *list.Element { return h.waiting.PushFront(request) })
	if queued == nil {
		return true
	}
	wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.waiting.Remove(queued)
	return request.granted
}

// resume waits for a slot for a handshake that has begun.
func (h *HandshakeLimiter) resume() {
	granted := make(chan struct{})
	request := &slotRequest{wake: func() { close(granted) }}
	queued := h.takeOrQueue(func() *list.Element { return h.begun.PushBack(request) })
	if queued != nil {
		<-granted
	}
}

// takeOrQueue takes a free slot and returns nil, or else returns what enqueue does.
func (h *HandshakeLimiter) takeOrQueue(enqueue func() *list.Element) *list.Element {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.free == 0 {
		return enqueue()
	}
	h.free--
	return nil
}

// release passes a slot on.
func (h *HandshakeLimiter) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, queue := range []*list.List{&h.begun, &h.waiting} {
		if next := queue.Front(); next != nil {
			request := queue.Remove(next).(*slotRequest)
			request.granted = true
			request.wake()
			return
		}
	}
	h.free++
}
