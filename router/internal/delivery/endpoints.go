package delivery

import (
	"maps"
	"slices"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/wire"
)

// An endpoint's queue is delivered as an app's is. But the deliverer has it only while
// the endpoint has both messages and a session that offers the service. A post or a
// login starts it. It is removed when it is empty, or when the endpoint has left and
// the leases are released. So an endpoint that is away costs neither memory nor time.

const (
	// endpointCaller is set in the Caller of every message for an endpoint. Those have
	// MessageIds of their own, and the scheduler must not take one for a message for the app.
	endpointCaller = 1 << 15
	// endpointTick, in milliseconds, is the longest time between two ticks of such a queue.
	endpointTick = 1000
	// maxLookups is how many endpoints that came or went one step looks at.
	maxLookups = 1024
)

// A recipient is an endpoint, or with the empty name the instances of an app.
type recipient struct {
	app      uint16
	endpoint string
}

// A messageKey names a message that waits for an endpoint of an app.
type messageKey struct {
	app uint16
	seq uint64
}

// An attemptKey names an attempt at such a message.
type attemptKey struct {
	app       uint16
	messageID uint32
}

// endpointQueues holds the queues of endpoints.
type endpointQueues struct {
	byName map[recipient][]*queue
	// byMessage finds the queue for an event. It has each message that has a lease,
	// or whose removal after a success awaits its commit.
	byMessage map[messageKey]*queue
	// byAttempt finds the queue for an answer. It has each request that is in the scheduler.
	byAttempt map[attemptKey]*queue
	// bytesByApp sums the bytes of those requests.
	bytesByApp map[uint16]int
	timers     deadline.Heap[queue] // has every queue, at its next tick
	// changed has the endpoints whose sessions have begun or ended, and that are yet to be looked at.
	changed []recipient
}

// Follow tells the deliverer of the endpoints whose sessions a change has begun or ended.
// The scheduler must have had the change already.
func (d *Deliverer) Follow(change *fsm.Change) {
	d.mu.Lock()
	defer d.mu.Unlock()
	note := func(s *fsm.Session) {
		if s.Endpoint != "" && len(s.Services) > 0 {
			d.inbox.changed = append(d.inbox.changed, recipient{s.AppID, s.Endpoint})
		}
	}
	for _, s := range change.Started {
		note(s)
	}
	for _, ending := range change.Ended {
		note(ending.Session)
	}
	if len(d.inbox.changed) > 0 {
		notify(d.wake)
	}
}

// stepEndpoints ticks the queues that are due, and starts those of endpoints that have logged in.
func (d *Deliverer) stepEndpoints() error {
	e, now := &d.endpoints, sinceEpoch(d.now)
	for q := e.timers.Due(now); q != nil; q = e.timers.Due(now) {
		e.timers.Remove(&q.timer)
		q.tick()
	}
	n := min(len(e.changed), maxLookups)
	changed := e.changed[:n]
	e.changed = e.changed[n:]
	if len(e.changed) == 0 {
		e.changed = nil
	}
	for _, to := range changed {
		for _, q := range e.byName[to] {
			q.tick()
		}
		if d.sweeps[to.app] == nil {
			continue // no message waits for any endpoint of the app
		}
		backlog, err := d.state.DescribeEndpoint(to.app, to.endpoint)
		if err != nil {
			return err
		}
		for _, q := range backlog.Queues {
			if q.ID.Service() != mailbox.Parked {
				d.endpointQueueGrew(q.ID, to.endpoint)
			}
		}
	}
	return nil
}

// endpointQueueGrew is queueGrew for the queue of an endpoint, which it leaves alone if that is away.
func (d *Deliverer) endpointQueueGrew(id mailbox.QueueID, endpoint string) {
	to := recipient{id.App(), endpoint}
	if q := d.endpointQueue(id, endpoint); q != nil {
		q.unscanned = true
		q.markDirty()
		return
	}
	if !d.scheduler.EndpointOffers(to.app, endpoint, id.Service()) {
		return
	}
	q := &queue{d: d, id: id, stored: id.Shared(), recipient: to, budget: &d.endpointBudget, unscanned: true}
	q.consumer = d.scheduler.NewEndpointConsumer(q.caller(), to.app, endpoint, id.Service(), d)
	d.endpoints.byName[to] = append(d.endpoints.byName[to], q)
	q.tick()
}

// endpointQueue returns nil if the deliverer does not have that queue of the endpoint.
func (d *Deliverer) endpointQueue(id mailbox.QueueID, endpoint string) *queue {
	for _, q := range d.endpoints.byName[recipient{id.App(), endpoint}] {
		if q.id == id {
			return q
		}
	}
	return nil
}

// forEndpoint reports whether the queue is that of an endpoint, and not of an app.
func (q *queue) forEndpoint() bool { return q.recipient.endpoint != "" }

// caller returns the Caller of the queue's requests.
func (q *queue) caller() uint64 {
	if q.forEndpoint() {
		return uint64(q.id) | endpointCaller
	}
	return uint64(q.id)
}

// AttemptID returns the id of the call that delivers a message under a lease. stored is the
// queue that stores the message.
func AttemptID(stored mailbox.QueueID, lease mailbox.Lease) wire.CallID {
	caller := uint64(stored)
	if stored.Service() == mailbox.Endpoints {
		caller = uint64(mailbox.Queue(stored.App(), lease.Service)) | endpointCaller
	}
	return wire.CallID{Caller: caller, Slot: lease.Slot, MessageID: lease.MessageID}
}

// advanceEndpoint is advance for the queue of an endpoint. It also removes the queue when
// that has nothing more to do.
func (q *queue) advanceEndpoint() error {
	var err error
	if q.hasProvider && !q.closing {
		err = q.advance()
	} else {
		q.releaseLeases()
	}
	// A queue with held messages stays, or each new message would have it scan them all again.
	idle := len(q.leases) == 0 && q.scanned == 0 && !q.unscanned && !q.hasHeld
	if len(q.finishing) == 0 && (idle || q.closing && q.atRest()) {
		q.d.removeEndpointQueue(q)
		return err
	}
	next := min(q.timer.At(), q.delayed.Next(), sinceEpoch(q.d.now+endpointTick))
	q.d.endpoints.timers.Set(&q.timer, q, next)
	return err
}

// atRest reports whether no message of the queue is in the scheduler or awaits a commit.
func (q *queue) atRest() bool {
	return !slices.ContainsFunc(q.bySlot, func(l *lease) bool { return l != nil && l.state != leased })
}

// releaseLeases gives up the leases of an endpoint that has left, once all are at rest.
// A pinned one stays in the state, so that it is pinned again for whoever inherits it.
func (q *queue) releaseLeases() {
	if q.closing || !q.atRest() {
		return
	}
	q.closing = true
	// The last goes first. If the leader fails halfway, the leases that are left are
	// still the first of their keys.
	for _, seq := range slices.Backward(slices.Sorted(maps.Keys(q.leases))) {
		if l := q.leases[seq]; !l.pinnedByFailover {
			l.state = committing
			q.submit(mailbox.KindRelease, seq, 0, "")
		}
	}
}

// removeEndpointQueue forgets a queue that is at rest. If it was closing, it starts the
// queue anew in case the endpoint has come back meanwhile.
func (d *Deliverer) removeEndpointQueue(q *queue) {
	e := &d.endpoints
	for _, l := range q.leases {
		q.release(l)
	}
	q.budget.scanned -= q.scanned
	q.removed = true
	e.timers.Remove(&q.timer)
	e.byName[q.recipient] = slices.DeleteFunc(e.byName[q.recipient], func(other *queue) bool { return other == q })
	if len(e.byName[q.recipient]) == 0 {
		delete(e.byName, q.recipient)
	}
	if q.closing {
		d.endpointQueueGrew(q.id, q.recipient.endpoint)
	}
}
