package scheduler

import (
	"container/heap"
	"math"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A MailboxConsumer is the caller through which one queue of a mailbox is delivered. In
// the fair queues it has the share of one calling app. Its owner bounds what it
// has out, and gets the answers through the link.
type MailboxConsumer struct {
	core    *Scheduler
	target  uint16
	service int16
	link    Conn
	session Session
	edge    edge
}

// MailboxConsumer returns a caller with the given id, which no session may have.
func (c *Scheduler) NewMailboxConsumer(id uint64, target uint16, service int16, link Conn) *MailboxConsumer {
	return &MailboxConsumer{core: c, target: target, service: service, link: link, session: Session{app: &app{core: c}, id: id}}
}

// HasProvider reports whether an instance, connected or not, provides the service.
func (k *MailboxConsumer) HasProvider() bool {
	a := k.core.app(k.target)
	if a == nil {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	svc := a.services[k.service]
	return svc != nil && len(svc.servers) > 0
}

// Deliver routes a copy of a request. The request waits as long as it takes: its
// Timeout starts when an instance gets it. With FlagRetry it goes to the instance
// that holds it, or else anywhere, because a message is delivered at least once.
func (k *MailboxConsumer) Deliver(t Batch, f wire.Frame) {
	h := f.Header()
	e, _ := f.Envelope() // its owner made it
	a := k.core.app(k.target)
	if a == nil {
		k.session.refuse(t, k.link, h, e.Stamp, wire.Errorf(wire.CodeNotFound, "the app was removed"))
		return
	}
	a.mu.Lock()
	defer a.unlock(t)
	id := k.id(e.Slot, h.MessageID)
	if a.removed || a.calls[id] != nil {
		k.session.refuse(t, k.link, h, e.Stamp, wire.Errorf(wire.CodeNotFound, "the app was removed"))
		return
	}
	c := newCall(f)
	c.id, c.header, c.epoch = id, h, math.MaxUint32
	c.caller, c.link, c.edge, c.service = &k.session, k.link, &k.edge, a.services[k.service]
	c.payload = len(e.Payload)
	c.deadline, c.patience = math.MaxInt64, time.Duration(e.Timeout)*time.Millisecond
	if len(e.Key) > 0 {
		c.keyed, c.key = true, hashKey(e.Key)
	}
	a.admit(c)
	a.deliveries++
	if h.Flags&wire.FlagRetry != 0 {
		a.raiseDoubt(t, c)
	} else {
		a.route(c)
	}
}

func (k *MailboxConsumer) id(slot uint16, messageID uint32) wire.CallID {
	return wire.CallID{Caller: k.session.id, Slot: slot, MessageID: messageID}
}

// startClock gives a delivery its deadline, when it is first handed out.
func (a *app) startClock(t Batch, c *call) {
	c.arrived, c.deadline, c.patience = t.Now(), t.Now()+c.patience, 0
	heap.Fix(&a.deadlines, c.heapIndex)
	a.deliveries--
}

// Withdraw takes a request back if it is still waiting for an instance. It is
// then never answered.
func (k *MailboxConsumer) Withdraw(t Batch, slot uint16, messageID uint32) (withdrawn bool) {
	k.with(t, slot, messageID, func(a *app, c *call) {
		if withdrawn = c.instance == nil && c.doubt == nil; withdrawn {
			heap.Remove(&a.deadlines, c.heapIndex)
			c.charge(-1)
			a.forget(c)
		}
	})
	return withdrawn
}

// Cancel gives a request up, wherever it is.
func (k *MailboxConsumer) Cancel(t Batch, slot uint16, messageID uint32) {
	k.with(t, slot, messageID, func(a *app, c *call) {
		if c.instance != nil {
			sendCancel(t, c, c.instance)
		}
		a.giveUp(c, wire.CodeCanceled)
	})
}

func (k *MailboxConsumer) with(t Batch, slot uint16, messageID uint32, use func(*app, *call)) {
	if a := k.core.app(k.target); a != nil {
		a.mu.Lock()
		defer a.unlock(t)
		if c := a.calls[k.id(slot, messageID)]; c != nil && !c.abandoned {
			use(a, c)
		}
	}
}
