package delivery

import (
	"fmt"
	"testing"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

// newCrampedWorld returns a world whose endpoints have room for one large message, and a reserve for a few more.
func newCrampedWorld(t *testing.T) *world {
	w := newWorld(t, 1)
	w.gentle, w.endpoints = true, nil
	return w
}

// online logs an endpoint in with a window.
func (w *world) online(name string, window int) *modelEndpoint {
	e := &modelEndpoint{world: w, name: name}
	e.logIn()
	w.report()
	e.connect(window)
	return e
}

// offer posts a message of a size, and lets the leader send what it can.
func (w *world) offer(e *modelEndpoint, service int16, size int) {
	number := len(w.messages)
	w.messages = append(w.messages, new(modelMessage))
	p := mailbox.Post{App: tillApp, Session: w.poster, Message: mailbox.Message{
		Service: service, Endpoint: []byte(e.name), Payload: fmt.Appendf(nil, "%0*d", size, number),
	}}
	w.applied = append(w.applied, w.commit(fsm.Command{Mail: p.Append(nil)}).Mail)
	w.settle()
}

func TestEndpointsThatTakeNoCallsHoldUpNoOther(t *testing.T) {
	w := newCrampedWorld(t)
	for i := range 8 {
		w.offer(w.online(fmt.Sprint("paused", i), 0), 1, largeSize)
	}
	e := w.online("ready", 1)
	w.offer(e, 1, largeSize)
	if len(e.conn.down) != 1 {
		t.Errorf("it was sent %d frames", len(e.conn.down))
	}
}

func TestEndpointsThatNeverAnswerLeaveRoomForSmallMessagesAndOtherApps(t *testing.T) {
	w := newCrampedWorld(t)
	for i := range 8 {
		stuck := w.online(fmt.Sprint("stuck", i), 8)
		w.offer(stuck, 1, largeSize)
		w.offer(stuck, 2, largeSize)
		if len(stuck.conn.down) > 1 {
			t.Errorf("%s holds %d large messages", stuck.name, len(stuck.conn.down))
		}
	}
	e := w.online("ready", 1)
	w.offer(e, 1, 1)
	if len(e.conn.down) != 1 {
		t.Errorf("it was sent %d frames", len(e.conn.down))
	}
	other := &queue{d: w.deliverer, id: mailbox.Queue(pushApp, 1), budget: &w.deliverer.endpointBudget, accepting: true}
	if !other.hasRoom(largeSize) {
		t.Errorf("one app has taken all the room: %+v", other.budget)
	}
}
