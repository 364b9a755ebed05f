package delivery

import "github.com/soe-router/soe/fsm/mailbox"

// When a provider dies, every message that it had is a suspect: any of them may
// have killed it. Sent together again, they would all fail again, and all be
// parked. So each app has one suspect at a time on trial, while its other messages
// go on. A suspect's last attempt is exclusive: no other message of the app runs
// beside it. Only a death in such an attempt parks a message.

// trialWait, in milliseconds, is how long a trial may wait for a provider that
// takes no calls. It then gives way to the app's other services for as long.
const trialWait = 1000

// A trial is one attempt at a suspect. It ends when the scheduler no longer has the request.
type trial struct {
	queue     *queue
	lease     *lease
	exclusive bool
	sentAt    int64 // in Unix milliseconds
}

// advanceTrial puts the queue's next suspect on trial if it is its turn, and sends
// it once it may run.
func (q *queue) advanceTrial() error {
	app := q.id.App()
	for q.d.trials[app] == nil && len(q.suspects) > 0 {
		l := q.suspects[0]
		q.suspects = q.suspects[1:]
		if l.state == leased {
			q.d.trials[app] = &trial{queue: q, lease: l, exclusive: l.Failures+1 >= maxAttempts}
		}
	}
	t := q.d.trials[app]
	if t == nil || t.queue != q || t.lease.state != leased {
		return nil
	}
	if t.exclusive {
		running := q.d.withdrawApp(app)
		if running {
			return nil
		}
	}
	t.sentAt = q.d.now
	q.d.frames = q.d.frames[:0]
	err := q.d.state.Read(q.id, []uint64{t.lease.seq}, func(_ int, m *mailbox.Message) bool {
		q.appendRequest(t.lease, m)
		return true
	})
	if err == nil {
		q.deliver([]*lease{t.lease})
	}
	return err
}

// withdrawApp takes back an app's messages that wait in the scheduler, and reports
// whether any are left there.
func (d *Deliverer) withdrawApp(app uint16) (running bool) {
	for id, q := range d.queues {
		if id.App() == app && q.bytes > 0 {
			q.withdrawAll()
			running = running || q.bytes > 0
		}
	}
	return running
}

// heldForTrial reports whether an exclusive trial keeps the queue from sending.
func (q *queue) heldForTrial() bool {
	t := q.d.trials[q.id.App()]
	return t != nil && t.exclusive
}

// ranAlone reports whether the lease's attempt is known to have been exclusive.
// One that an earlier leader may have sent is not.
func (q *queue) ranAlone(l *lease) bool {
	return q.heldForTrial() && q.d.trials[q.id.App()].lease == l && !l.inherited
}

// endTrial ends the lease's trial, if it has one. The app's other queues notice at their next tick.
func (q *queue) endTrial(l *lease) {
	if t := q.d.trials[q.id.App()]; t != nil && t.lease == l {
		delete(q.d.trials, q.id.App())
	}
}

// adjournTrial puts off the queue's trial if no provider takes it, so that a
// service that is offline or paused holds up no other.
func (q *queue) adjournTrial() {
	t := q.d.trials[q.id.App()]
	if t == nil || t.queue != q {
		return
	}
	l := t.lease
	switch {
	case l.state == leased && !q.hasProvider:
		q.endTrial(l)
		q.schedule(l)
	case l.state == sent && q.d.now-t.sentAt > trialWait:
		withdrawn := q.withdraw(l)
		if withdrawn {
			l.Due = q.d.now + trialWait
			q.schedule(l)
		}
	}
}
