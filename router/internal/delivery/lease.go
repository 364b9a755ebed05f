package delivery

import (
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
)

// A lease is a message that has a slot.
type lease struct {
	mailbox.Lease
	seq   uint64 // the message's number in its queue
	key   *keyQueue
	node  list.Node[lease]      // in key.leases
	timer deadline.Entry[lease] // in queue.delayed
	bytes int                   // of its request, while the scheduler has that
	size  int                   // of its message, or 0 until that has been read for sending
	state leaseState
	// granted says that the state has given it its slot.
	granted bool
	// maybeSent says that a provider may already have this attempt, so it must
	// be sent with RETRY.
	maybeSent bool
	// inherited says that an earlier leader committed this attempt.
	inherited bool

	// The fields below matter only for a message for an endpoint.

	// pinnedByFailover says that an earlier leader may have delivered it, so it must not fall back.
	pinnedByFailover bool
	// hasFallback is set when the message is first read for sending.
	hasFallback bool
	// eviction is committed in place of its next attempt, unless it is nil.
	eviction *mailbox.Op
}

// mustStay reports whether the message must not fall back.
func (l *lease) mustStay() bool { return l.pinnedByFailover || l.Pinned }

type leaseState uint8

const (
	committing leaseState = iota // an operation on the message awaits its commit
	leased                       // the lease is committed, and the message is not in the scheduler
	sent                         // the message is in the scheduler
	released                     // the slot is free again
)

// inheritLeases takes over the leases of earlier leaders. Their messages are the
// first of their keys, since a key's messages are leased in order.
func (q *queue) inheritLeases() (err error) {
	q.leases, q.keys, q.finishing = map[uint64]*lease{}, map[uint64]*keyQueue{}, map[uint64]bool{}
	q.inheritedAt, q.earlierLeases = q.d.now, nil
	q.startIndex, err = q.d.state.ReadLeased(q.id, q.recipient.endpoint, func(seq uint64, stored mailbox.Lease, m *mailbox.Message) {
		l := q.newLease(seq, q.keyQueue(m.Key), stored.Slot)
		l.Lease, l.state, l.granted, l.maybeSent, l.inherited = stored, leased, true, true, true
		// The endpoint may have taken the message and told only the last leader.
		l.pinnedByFailover = true
		// The last leader's clock may have been ahead of this one's.
		l.Due = min(l.Due, q.d.now+q.backoff(max(int(l.Failures), 2)))
		q.schedule(l)
	})
	q.knownIndex = q.startIndex
	for slot, l := range q.bySlot {
		if l == nil {
			q.freeSlots = append(q.freeSlots, uint16(slot))
		}
	}
	return err
}

// fillSlots leases messages for the free slots. It prefers those that could run
// at once, and scans for more of them before it leases ahead for a busy key.
func (q *queue) fillSlots() error {
	scans, limit := 0, &q.budget.max
	for q.mayLease() {
		switch {
		case q.idleKeys.Len() > 0:
			q.leaseNext(q.idleKeys.PopFront())
		case scans < limit.leases/limit.scanSize && q.mayScan():
			scans++
			if err := q.scan(); err != nil {
				return err
			}
		case q.busyKeys.Len() > 0 && len(q.leases) < limit.leases/2:
			q.leaseNext(q.busyKeys.PopFront())
		default:
			if q.mayScan() {
				q.markDirty() // it goes on after the other queues have had their turn
			}
			return nil
		}
	}
	return nil
}

// leaseNext gives a slot to the first waiting message of a key, and submits its lease.
func (q *queue) leaseNext(k *keyQueue) {
	slot := uint16(len(q.bySlot))
	if last := len(q.freeSlots) - 1; last >= 0 {
		slot, q.freeSlots = q.freeSlots[last], q.freeSlots[:last]
	}
	seq := k.waiting[0]
	k.waiting = k.waiting[1:]
	q.scanned--
	q.budget.scanned--
	q.newLease(seq, k, slot)
	q.submit(mailbox.KindLease, seq, mailbox.LeaseArg(slot, q.knownIndex), "")
	q.classify(k)
}

// newLease records a lease in the state committing, as the last of its key.
func (q *queue) newLease(seq uint64, k *keyQueue, slot uint16) *lease {
	l := &lease{Lease: mailbox.Lease{Slot: slot}, seq: seq, key: k}
	for len(q.bySlot) <= int(slot) {
		q.bySlot = append(q.bySlot, nil)
	}
	q.leases[seq], q.bySlot[slot] = l, l
	k.leases.PushBack(&l.node, l)
	q.budget.leases++
	if q.forEndpoint() {
		q.d.endpoints.byMessage[messageKey{q.id.App(), seq}] = q
	}
	return l
}

// applyEvent takes a committed operation, which is the deliverer's own or an admin's.
func (q *queue) applyEvent(event mailbox.Event) {
	switch l := q.leases[event.Seq]; {
	case l == nil:
		if event.Gone {
			q.confirmRemoval(event.Seq)
		}
	case event.Gone:
		q.cancel(l)
	case event.Refused == mailbox.Held:
		q.dropHeld(l)
	case event.Refused == mailbox.Outdated:
		q.rescanAfter(event.LastUnhold)
	case event.Lease.Released:
		q.drop(l)
	default:
		if !q.forEndpoint() {
			event.Lease.Suspect = l.Suspect // at Level0 the state does not have it
		}
		l.Lease, l.state, l.granted, l.maybeSent, l.inherited = event.Lease, leased, true, false, false
		q.schedule(l)
	}
	if q.forEndpoint() {
		q.markDirty() // it may now be at rest
	}
}

// awaitRemoval remembers a delivered message until it is gone from the state. A scan, or a
// new queue for the same endpoint, would otherwise find it there and deliver it again.
func (q *queue) awaitRemoval(seq uint64) {
	q.finishing[seq] = true
	if q.forEndpoint() {
		q.d.endpoints.byMessage[messageKey{q.id.App(), seq}] = q
	}
}

// confirmRemoval undoes awaitRemoval.
func (q *queue) confirmRemoval(seq uint64) {
	delete(q.finishing, seq)
	if q.forEndpoint() {
		delete(q.d.endpoints.byMessage, messageKey{q.id.App(), seq})
	}
}

// cancel ends the lease of a message that is gone, and stops its handler if one runs.
func (q *queue) cancel(l *lease) {
	if l.state == sent {
		q.consumer.Cancel(q.d.batch, l.Slot, l.MessageID)
	}
	q.release(l)
}

// release frees a lease's slot, and lets the next message of its key go. The slot
// can be leased again at once, because the writer commits the new lease after
// the operation that ends this one.
func (q *queue) release(l *lease) {
	q.releaseBytes(l)
	l.state = released
	q.delayed.Remove(&l.timer)
	delete(q.leases, l.seq)
	q.bySlot[l.Slot] = nil
	q.freeSlots = append(q.freeSlots, l.Slot)
	q.budget.leases--
	if q.forEndpoint() {
		delete(q.d.endpoints.byMessage, messageKey{q.id.App(), l.seq})
	}

	k := l.key
	wasFirst := k.leases.Front() == l
	l.node.Remove()
	if wasFirst && k.leases.Len() > 0 {
		q.schedule(k.leases.Front())
	}
	q.classify(k)
	q.markDirty()
}
