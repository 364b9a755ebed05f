// Package delivery is the leader's work for mailboxes. A Writer commits posts
// and what becomes of them. A Deliverer leases messages, hands them to the
// routing core, and decides on retries and parking.
//
// Nothing here outlives a term. A message is sent only under a committed lease,
// which fixes its Caller, Slot and MessageId. The next leader sends every leased
// message again with RETRY, and a provider that has run it answers from memory.
package delivery

import (
	"encoding/json"
	"sync"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// TickInterval is how often Step should be told to tick.
const TickInterval = 50 * time.Millisecond

// The bounds of all queues together. Past one of them, each queue still gets
// the small share beside it, so that stuck queues cannot starve the others.
const (
	totalItems, shareOfItems = 64 << 10, 16
	totalAhead, shareOfAhead = 1 << 20, 256
	totalBytes               = 64 << 20 // the share is one message
)

// A Deliverer is the link of its couriers. Only Step must not be called concurrently.
type Deliverer struct {
	state      *mailbox.State
	core       *scheduler.Scheduler
	writer     *Writer
	maxPayload int
	wake       chan struct{}

	mu    sync.Mutex
	inbox inbox

	// These belong to Step.
	taken               inbox
	queues              map[mailbox.QueueID]*queue
	touched             []*queue
	ops                 []mailbox.Op
	items, ahead, bytes int
	expiry              expiry
	turn                scheduler.Batch
	now                 int64 // Unix milliseconds
	frames              []byte
	headers             wire.Headers
}

type inbox struct {
	answers  []answer
	outcomes []mailbox.Outcome
}

type answer struct {
	queue     mailbox.QueueID
	slot      uint16
	messageID uint32
	failure   *wire.Error
}

// New returns a deliverer for a term that has just begun. It reads no message.
func New(state *mailbox.State, core *scheduler.Scheduler, writer *Writer, maxPayload int) *Deliverer {
	d := &Deliverer{
		state: state, core: core, writer: writer, maxPayload: maxPayload,
		wake: make(chan struct{}, 1), queues: map[mailbox.QueueID]*queue{},
	}
	for _, app := range state.Apps() {
		for _, q := range state.Describe(app).Queues {
			if q.ID.Service() != mailbox.Parked {
				d.grown(q.ID)
			}
		}
	}
	raise(d.wake)
	return d
}

// Wake signals when Step has something to do.
func (d *Deliverer) Wake() <-chan struct{} { return d.wake }

// Congested implements scheduler.Conn.
func (d *Deliverer) Congested() bool { return false }

// Receive takes a frame that the core has sent to this link.
func (d *Deliverer) Receive(f wire.Frame) {
	h := f.Header()
	e, _ := f.Envelope() // the core has checked it
	a := answer{queue: mailbox.QueueID(e.Caller), slot: e.Slot, messageID: h.MessageID}
	if h.Kind == wire.KindError {
		a.failure = parseFailure(e.Payload)
		if h.Service < 0 && a.failure.Code == wire.CodeTooLarge {
			a.failure = nil // the handler's answer was, and no one wants that
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.inbox.answers = append(d.inbox.answers, a); len(d.inbox.answers) == 1 {
		raise(d.wake)
	}
}

// parseFailure runs on a socket's thread, so it reads only so much.
func parseFailure(payload []byte) *wire.Error {
	e := &wire.Error{MaybeRan: true}
	if len(payload) > 64<<10 || json.Unmarshal(payload, e) != nil || e.Code == "" {
		return &wire.Error{Code: "handler_error", Message: string(payload[:min(len(payload), mailbox.MaxReason)]), MaybeRan: true}
	}
	return e
}

// Committed takes the outcome of each of the writer's entries, in order.
func (d *Deliverer) Committed(out mailbox.Outcome) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inbox.outcomes = append(d.inbox.outcomes, out)
	raise(d.wake)
}

// Step deals with all that has come since the last. A tick also looks at every
// queue, for instances that came or went and for times that have passed. An
// error means that the state cannot be read, which stops the node.
func (d *Deliverer) Step(t scheduler.Batch, now time.Time, tick bool) error {
	d.turn, d.now = t, now.UnixMilli()
	d.mu.Lock()
	d.inbox, d.taken = d.taken, d.inbox
	d.mu.Unlock()
	for _, out := range d.taken.outcomes {
		d.follow(out)
	}
	for _, a := range d.taken.answers {
		if q := d.queues[a.queue]; q != nil {
			q.answered(a)
		}
	}
	clear(d.taken.outcomes)
	d.taken = inbox{d.taken.answers[:0], d.taken.outcomes[:0]}

	if tick {
		for _, q := range d.queues {
			q.tick()
		}
	}
	err := d.expire()
	touched := d.touched
	d.touched = nil
	for _, q := range touched {
		if q.touched = false; err == nil && d.queues[q.id] == q {
			err = q.advance()
		}
	}
	if len(d.ops) > 0 {
		d.writer.submit(d.ops, nil)
		d.ops = d.ops[:0]
	}
	if len(d.touched) > 0 {
		raise(d.wake)
	}
	return err
}

func (d *Deliverer) follow(out mailbox.Outcome) {
	for _, event := range out.Events {
		d.expiry.follow(event)
		if q := d.queues[event.Queue]; q != nil {
			q.follow(event)
		}
	}
	for _, id := range out.Grown {
		d.grown(id)
	}
}

func (d *Deliverer) grown(id mailbox.QueueID) {
	q := d.queues[id]
	if q == nil {
		q = &queue{d: d, id: id, courier: d.core.NewMailboxConsumer(uint64(id), id.App(), id.Service(), d)}
		d.queues[id] = q
		q.tick()
	}
	q.more = true
	q.touch()
}
