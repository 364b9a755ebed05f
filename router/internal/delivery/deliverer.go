package delivery

import (
	"errors"
	"sync"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// TickInterval is how often Step should be told to tick.
const TickInterval = 50 * time.Millisecond

// A Deliverer delivers the messages of all mailboxes during one term. To the
// scheduler it is the connection that their answers come back on. Its methods
// are safe for concurrent use, except that only one Step may run at a time.
type Deliverer struct {
	state      *mailbox.State
	scheduler  *scheduler.Scheduler
	writer     *Writer
	maxPayload int
	wake       chan struct{}
	// level returns the feature level of the replicated state.
	level func() fsm.Level

	// mu guards inbox.
	mu    sync.Mutex
	inbox inbox

	// Only Step uses the fields below.
	spare     inbox                      // swapped with inbox at each step, to reuse its buffers
	queues    map[mailbox.QueueID]*queue // of apps
	endpoints endpointQueues
	dirty     []*queue     // the queues that may be able to send or lease
	ops       []mailbox.Op // the operations to commit after this step
	expiry    expiry
	// sweeps has a sweep for each app with messages that wait for endpoints. sweepDue says
	// that one may have work, and sweepStep is the step of theirs that is in flight.
	sweeps    map[uint16]*sweep
	sweepDue  bool
	sweepStep bulkStep
	// isolated has the isolated delivery of each recipient that has one under way.
	isolated                  map[recipient]*isolatedDelivery
	appBudget, endpointBudget budget
	// batch and now, in Unix milliseconds, are those of the current step.
	batch scheduler.Batch
	now   int64
	// frames and headers are scratch space for the requests being built.
	frames  []byte
	headers wire.Headers
}

// An inbox holds what other goroutines have left for the next Step.
type inbox struct {
	answers  []answer
	outcomes []mailbox.Outcome
	changed  []recipient
}

// New returns a deliverer for a term that has just begun. It reads no message. Follow
// must be given the whole state that the term begins with, and then each change.
func New(state *mailbox.State, sched *scheduler.Scheduler, writer *Writer, maxPayload int, level func() fsm.Level) *Deliverer {
	d := &Deliverer{
		state: state, scheduler: sched, writer: writer, maxPayload: maxPayload, level: level,
		wake: make(chan struct{}, 1), queues: map[mailbox.QueueID]*queue{}, isolated: map[recipient]*isolatedDelivery{},
		endpoints: endpointQueues{
			byName: map[recipient][]*queue{}, byMessage: map[messageKey]*queue{}, byAttempt: map[attemptKey]*queue{}, bytesByApp: map[uint16]int{},
		},
		sweeps: map[uint16]*sweep{}, appBudget: budget{max: appBounds}, endpointBudget: budget{max: endpointBounds},
	}
	for _, app := range state.Apps() {
		for _, q := range state.Describe(app).Queues {
			switch q.ID.Service() {
			case mailbox.Parked:
			case mailbox.Endpoints:
				d.sweeps[app] = &sweep{app: app}
			default:
				d.queueGrew(q.ID)
			}
		}
	}
	notify(d.wake)
	return d
}

// Wake signals when Step has something to do.
func (d *Deliverer) Wake() <-chan struct{} { return d.wake }

// Idle reports whether no mailbox has a message to deliver, so that ticks have nothing to do.
// It must not run beside Step.
func (d *Deliverer) Idle() bool { return len(d.queues)+len(d.sweeps)+len(d.endpoints.byName) == 0 }

// Congested implements scheduler.Conn. Answers never back up, because the
// number of leases bounds them.
func (d *Deliverer) Congested() bool { return false }

// Unsent implements scheduler.Conn. A deliverer has no output.
func (d *Deliverer) Unsent() int { return 0 }

// Receive takes an answer that the scheduler has sent to the deliverer.
func (d *Deliverer) Receive(f wire.Frame) {
	a := parseAnswer(f)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inbox.answers = append(d.inbox.answers, a)
	if len(d.inbox.answers) == 1 {
		notify(d.wake)
	}
}

// Committed takes the outcome of each of the writer's commits, in order.
func (d *Deliverer) Committed(out mailbox.Outcome) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inbox.outcomes = append(d.inbox.outcomes, out)
	notify(d.wake)
}

// Step handles the answers and commits that have come since the last step, and
// then sends and leases what it can. A tick also checks the queue of every app for
// instances that came or went and for times that have passed. An error means
// that the state cannot be read, which stops the node.
func (d *Deliverer) Step(batch scheduler.Batch, now time.Time, tick bool) error {
	d.batch, d.now = batch, now.UnixMilli()
	d.drainInbox()
	if tick {
		for _, q := range d.queues {
			q.tick()
		}
		d.sweepDue = true
	}
	err := errors.Join(d.expire(), d.stepEndpoints(), d.sweepEndpoints())
	dirty := d.dirty
	d.dirty = nil
	for _, q := range dirty {
		q.dirty = false
		switch {
		case err != nil || q.removed:
		case q.forEndpoint():
			err = q.advanceEndpoint()
		default:
			err = q.advance()
		}
	}
	if len(d.ops) > 0 {
		d.writer.submit(d.ops, nil)
		d.ops = d.ops[:0]
	}
	if len(d.dirty)+len(d.endpoints.changed) > 0 {
		notify(d.wake)
	}
	return err
}

func (d *Deliverer) drainInbox() {
	d.mu.Lock()
	in := d.inbox
	d.inbox = d.spare
	d.mu.Unlock()
	for _, out := range in.outcomes {
		d.applyOutcome(out)
	}
	for _, a := range in.answers {
		q := d.queues[a.queue]
		if a.queue&endpointCaller != 0 {
			q = d.endpoints.byAttempt[attemptKey{a.queue.App(), a.messageID}]
		}
		if q != nil {
			q.handleAnswer(a)
		}
	}
	d.endpoints.changed = append(d.endpoints.changed, in.changed...)
	clear(in.outcomes)
	d.spare = inbox{answers: in.answers[:0], outcomes: in.outcomes[:0]}
}

// applyOutcome brings the queues up to date with a commit.
func (d *Deliverer) applyOutcome(out mailbox.Outcome) {
	for _, event := range out.Events {
		d.expiry.applyEvent(event)
		d.sweepStep.applyEvent(event)
		for _, seq := range event.Unleased {
			d.applyEvent(mailbox.Event{Queue: event.Queue, Seq: seq, Index: event.Index, Refused: mailbox.Held})
		}
		d.applyEvent(event)
	}
	for _, unhold := range out.Unholds {
		d.applyUnhold(unhold)
	}
	for _, id := range out.Grown {
		d.queueGrew(id)
	}
	for _, arrival := range out.Arrivals {
		d.noteArrival(arrival)
		d.endpointQueueGrew(arrival.Queue, arrival.Endpoint)
	}
}

// applyEvent gives an event to the queue that has its message, if any does.
func (d *Deliverer) applyEvent(event mailbox.Event) {
	q := d.queues[event.Queue]
	if event.Queue.Service() == mailbox.Endpoints {
		q = d.endpoints.byMessage[messageKey{event.Queue.App(), event.Seq}]
	}
	if q != nil && event.Index > q.startIndex {
		q.applyEvent(event)
	}
}

// queueGrew notes that a queue has messages to scan, and starts its delivery if need be.
func (d *Deliverer) queueGrew(id mailbox.QueueID) {
	q := d.queues[id]
	if q == nil {
		q = &queue{d: d, id: id, stored: id, recipient: recipient{app: id.App()}, budget: &d.appBudget}
		q.consumer = d.scheduler.NewMailboxConsumer(q.caller(), id.App(), id.Service(), d)
		d.queues[id] = q
		q.tick()
	}
	q.unscanned = true
	q.markDirty()
}
