package delivery

import "github.com/soe-router/soe/fsm/mailbox"

// A parked message can hold back the later ones with its key. The state decides which
// messages are held, and gives them no lease (see fsm/mailbox/hold.go). A queue keeps
// nothing about them, so any number of them holds up no other key: its scan passes over
// them, and starts again from the front when a hold ends.

// applyUnhold lets the messages go on that a hold has kept back.
func (d *Deliverer) applyUnhold(u mailbox.Unhold) {
	q := d.queues[u.Queue]
	if u.Endpoint != "" {
		q = d.endpointQueue(u.Queue, u.Endpoint)
	}
	if q != nil {
		q.rescanAfter(u.Index)
	}
	if u.Endpoint == "" {
		d.queueGrew(u.Queue)
	} else {
		d.endpointQueueGrew(u.Queue, u.Endpoint)
	}
}

// rescanAfter starts the scan again, unless the queue knows already that a hold has ended
// at this log index. It forgets the leases that it has asked for and not yet been given,
// since the state will refuse them all.
func (q *queue) rescanAfter(unhold uint64) {
	if q.leases == nil || unhold <= q.knownIndex {
		return
	}
	q.knownIndex = unhold
	for _, l := range q.bySlot {
		if l != nil && !l.granted {
			q.drop(l)
		}
	}
	for _, k := range q.keys {
		q.forgetWaiting(k)
	}
	for q.idleKeys.Len() > 0 { // the messages without a key
		q.forgetWaiting(q.idleKeys.Front())
	}
	q.cursor, q.unscanned, q.hasHeld = 0, true, false
	q.markDirty()
}

// dropHeld forgets a message that has turned out to be held, and those that wait behind it.
func (q *queue) dropHeld(l *lease) {
	q.hasHeld = true
	q.forgetWaiting(l.key)
	q.drop(l)
}

// drop forgets a lease that the state does not have. An eviction that was waiting for it goes ahead.
func (q *queue) drop(l *lease) {
	q.cancel(l)
	if l.eviction != nil {
		q.d.ops = append(q.d.ops, *l.eviction)
	}
}

// forgetWaiting forgets the scanned messages of a key that have no lease.
func (q *queue) forgetWaiting(k *keyQueue) {
	q.scanned -= len(k.waiting)
	q.budget.scanned -= len(k.waiting)
	k.waiting = nil
	q.classify(k)
}

// parkFlags returns the Arg of an operation that parks the lease's message. If an earlier
// leader may have delivered it, that leader may have delivered those behind it too.
func (q *queue) parkFlags(l *lease) uint64 {
	if q.forEndpoint() && l.mustStay() {
		return mailbox.FlagPinned
	}
	return 0
}
