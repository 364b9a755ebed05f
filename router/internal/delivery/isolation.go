package delivery

import (
	"maps"
	"slices"

	"github.com/soe-router/soe/fsm/mailbox"
)

// When a provider dies, every message that it had is a suspect: any of them may
// have killed it. Sent together again, they would all fail again, and all be
// parked. So each app's suspects are isolated from each other: they are delivered
// one at a time, ahead of its other messages, which go on. A suspect's last attempt
// is exclusive: no other message of the app runs beside it. Only a death in such an
// attempt parks a message. Each endpoint counts as an app of its own here.

// isolationWait, in milliseconds, is how long an isolated delivery may wait for a
// provider that takes no calls. It then gives way to the app's other services for as long.
const isolationWait = 1000

// A provider remembers for a limited time that it has run a message. If isolation held an
// inherited lease back for longer, its RETRY would run the message again. So isolation
// gives way to those leases from resendAfter, in milliseconds after they were inherited.
// By resendUntil a provider that the last leader knew has resumed or expired, even with
// the longest grace and in an overload, unless it has also chosen a long heartbeat.
const resendAfter, resendUntil = 10_000, 130_000

// An isolatedDelivery is one attempt at a suspect. It ends when the scheduler no
// longer has the request.
type isolatedDelivery struct {
	queue     *queue
	lease     *lease
	exclusive bool
	sentAt    int64 // in Unix milliseconds
}

// advanceIsolation isolates the queue's next suspect if it is its turn, and sends
// it once it may run.
func (q *queue) advanceIsolation() error {
	to := q.recipient
	for q.d.isolated[to] == nil && len(q.suspects) > 0 {
		l := q.suspects[0]
		q.suspects = q.suspects[1:]
		if l.state == leased {
			q.d.isolated[to] = &isolatedDelivery{queue: q, lease: l, exclusive: int(l.Failures)+1 >= q.limits.AttemptCount()}
		}
	}
	current := q.d.isolated[to]
	if current == nil || current.queue != q || current.lease.state != leased {
		return nil
	}
	if current.exclusive {
		running := q.d.withdrawFor(to)
		if running {
			return nil
		}
	}
	current.sentAt = q.d.now
	q.d.frames = q.d.frames[:0]
	err := q.d.state.Read(q.stored, []uint64{current.lease.seq}, func(_ int, m *mailbox.Message) bool {
		q.appendRequest(current.lease, m)
		return true
	})
	if err == nil {
		q.deliver([]*lease{current.lease})
	}
	return err
}

// withdrawFor takes back a recipient's messages that wait in the scheduler, and reports
// whether any are left there.
func (d *Deliverer) withdrawFor(to recipient) (running bool) {
	queues := maps.Values(d.queues)
	if to.endpoint != "" {
		queues = slices.Values(d.endpoints.byName[to])
	}
	for q := range queues {
		if q.recipient == to && q.bytes > 0 {
			q.withdrawAll()
			running = running || q.bytes > 0
		}
	}
	return running
}

// blockedByExclusive reports whether an exclusive delivery keeps the queue from sending.
func (q *queue) blockedByExclusive() bool {
	current := q.d.isolated[q.recipient]
	return current != nil && current.exclusive
}

// ranAlone reports whether the lease's attempt is known to have been exclusive.
// One that an earlier leader may have sent is not.
func (q *queue) ranAlone(l *lease) bool {
	return q.blockedByExclusive() && q.d.isolated[q.recipient].lease == l && !l.inherited
}

// endIsolation ends the lease's isolated delivery, if it has one. The app's other
// queues notice at their next tick.
func (q *queue) endIsolation(l *lease) {
	if current := q.d.isolated[q.recipient]; current != nil && current.lease == l {
		delete(q.d.isolated, q.recipient)
	}
}

// postponeIsolation postpones the queue's isolated delivery if no provider takes calls,
// so that a service that is offline or paused holds up no other. A provider that is
// only busy takes it next.
func (q *queue) postponeIsolation() {
	current := q.d.isolated[q.recipient]
	if current == nil || current.queue != q {
		return
	}
	l := current.lease
	switch {
	case l.state == leased && !q.hasProvider:
		q.endIsolation(l)
		q.schedule(l)
	case l.state == sent && q.d.now-current.sentAt > isolationWait && !q.consumer.HasAcceptingProvider():
		withdrawn := q.withdraw(l)
		if withdrawn {
			l.Due = q.d.now + isolationWait
			q.schedule(l)
		}
	}
}

// resendInherited makes the inherited leases ready that isolation has held back for too
// long. An attempt that they then run beside is no longer exclusive, and so parks nothing.
func (q *queue) resendInherited() {
	if age := q.d.now - q.inheritedAt; !q.hasProvider || age < resendAfter || age > resendUntil {
		return
	}
	isDelayed := func(l *lease) bool { return l.inherited && l.state == leased }
	for _, l := range q.suspects {
		if isDelayed(l) {
			q.ready = append(q.ready, l)
		}
	}
	q.suspects = slices.DeleteFunc(q.suspects, isDelayed)
	if current := q.d.isolated[q.recipient]; current != nil && (isDelayed(current.lease) || slices.ContainsFunc(q.ready, isDelayed)) {
		current.exclusive = false
	}
}
