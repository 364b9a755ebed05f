package calls

import (
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A Task is an incoming call. Its owner gets it from Next, may read its
// exported fields, and must pass it to Finish.
type Task struct {
	Header   wire.Header
	ID       wire.CallID
	Key      []byte
	Headers  wire.Headers
	Payload  []byte
	Deadline time.Duration
	// NewSlot is true if nothing was remembered of this caller's slot, as for
	// the first call of every session.
	NewSlot bool
	// Interrupted is true once a running task should stop.
	Interrupted bool
	Owner       any

	node   node[Task]
	queue  *list[Task] // the one that node is in
	line   *line
	record *record // nil once a later call has the slot, or the session has ended

	// owed counts the requests for it that connection has made. Only a request
	// is answered: a new leader knows no call until its caller has resent it.
	connection uint32
	owed       int
	retried    bool
}

// A line is the tasks with one key that wait behind the one that is ready or running.
type line struct {
	key     string
	waiting list[Task]
}

// A Provider runs each call that it is given at most once, those with one key
// in order, and answers a resent call from memory (rules 3 and 7).
type Provider struct {
	newTask   func() *Task
	interrupt func(*Task)
	window    int

	ready, running list[Task]
	lines          map[string]*line
	unfinished     int

	memory memory
	// displaced has the running tasks whose slot a later call has taken.
	displaced map[wire.CallID]*Task

	connection uint32 // counts them
	maxPayload int
	probed     []byte // frames
	replies    []reply
}

type reply struct {
	request wire.Header
	id      wire.CallID
	result  result
	retried bool
}

func refusal(code, message string) result {
	return result{failure: &wire.Error{Code: code, Message: message}}
}

var (
	cancelled  = refusal(wire.CodeCanceled, "the caller gave the call up before it started")
	tooLate    = refusal(wire.CodeDeadline, "the deadline came before the provider could start the call")
	memoryFull = refusal(wire.CodeOverloaded, "the provider remembers as many of this app's calls as it can")
	superseded = result{failure: &wire.Error{
		Code: wire.CodeCanceled, Message: "the caller has made a later call on this slot", MaybeRan: true,
	}}
)

// SetWindow changes how many tasks run at once. Zero changes nothing: it stops
// the router from sending calls, and those that were sent must still run.
func (p *Provider) SetWindow(window int) {
	if window > 0 {
		p.window = window
	}
}

// Runnable reports whether Next has work to do.
func (p *Provider) Runnable() bool { return p.ready.len > 0 && p.running.len < p.window }

// Next returns a task to run now, or nil.
func (p *Provider) Next(now time.Duration) *Task {
	for p.Runnable() {
		t := p.ready.first()
		if now < t.Deadline {
			t.move(&p.running)
			return t
		}
		p.finish(now, t, tooLate)
	}
	return nil
}

// Finish takes the result of a running task: a failure, or else a payload,
// which must not change afterwards.
func (p *Provider) Finish(now time.Duration, t *Task, payload []byte, failure *wire.Error) {
	res := result{payload: payload, size: len(payload)}
	if failure != nil {
		res = result{failure: failure, size: len(failure.Code) + len(failure.Message)}
	}
	p.finish(now, t, res)
}

// Len returns how many tasks are waiting or running.
func (p *Provider) Len() int { return p.unfinished }

// Idle reports whether every task has finished and every answer has been output.
func (p *Provider) Idle() bool { return p.unfinished == 0 && !p.hasOutput() }

// CacheSize returns how many calls are on record, and the bytes of their answers.
func (p *Provider) CacheSize() (records, bytes int) { return len(p.memory.records), p.memory.bytes }

// move takes the task out of its queue and puts it in another, unless that is nil.
func (t *Task) move(to *list[Task]) {
	if t.queue != nil {
		t.queue.remove(&t.node)
	}
	if t.queue = to; to != nil {
		to.push(&t.node, t)
	}
}

// find returns the record of a call's slot, and the call's task if it has not finished.
func (p *Provider) find(id wire.CallID) (*record, *Task) {
	r := p.memory.records[keyOf(id)]
	if r != nil && r.id == id.MessageID {
		return r, r.task
	}
	return r, p.displaced[id]
}

func (p *Provider) request(now time.Duration, h wire.Header, e *wire.Envelope) {
	id, retried := callID(h, e), h.Flags&wire.FlagRetry != 0
	deadline := now + min(time.Duration(e.Timeout)*time.Millisecond, wire.MaxTimeout)
	r, t := p.find(id)
	switch {
	case t != nil:
		p.owe(t, retried)
	case r != nil && r.id == id.MessageID:
		p.replies = append(p.replies, reply{h, id, r.result, true})
	case r != nil && before(id.MessageID, r.id):
		p.replies = append(p.replies, reply{h, id, superseded, retried})
	default:
		newSlot := r == nil
		if r = p.admit(now, r, h, e, deadline); r == nil {
			p.replies = append(p.replies, reply{h, id, memoryFull, retried})
			return
		}
		t = p.makeTask(h, e, deadline)
		t.NewSlot = newSlot
		p.displace(now, r)
		t.record = r
		p.memory.assign(r, t)
		p.owe(t, retried)
		p.enqueue(t)
	}
}

// admit returns the record for a new call, or nil if it must be refused. r is
// the record that its slot has, if any.
func (p *Provider) admit(now time.Duration, r *record, h wire.Header, e *wire.Envelope, deadline time.Duration) *record {
	id := callID(h, e)
	if h.Flags&wire.FlagRetry != 0 && p.memory.refused.claim(now, id) {
		return nil
	}
	if r == nil {
		r = p.memory.add(p.memory.account(h.FromID), keyOf(id))
	}
	if r == nil && len(e.Key) > 0 {
		p.memory.refused.add(now, id, deadline+ForgetAfter)
	}
	return r
}

func (p *Provider) makeTask(h wire.Header, e *wire.Envelope, deadline time.Duration) *Task {
	var t *Task
	if p.newTask != nil {
		t = p.newTask()
	} else {
		t = new(Task)
	}
	t.Header, t.ID, t.Deadline = h, callID(h, e), deadline
	// The payload is copied apart from the rest, because an echo of it is kept,
	// and only its own length is counted.
	t.Payload = slices.Clone(e.Payload)
	if n := len(e.Key); n+len(e.Headers) > 0 {
		both := slices.Concat(e.Key, e.Headers)
		t.Key, t.Headers = both[:n:n], both[n:]
	}
	return t
}

// displace cancels the call that still has a slot on which its caller has made another.
func (p *Provider) displace(now time.Duration, r *record) {
	t := r.task
	if t == nil {
		return
	}
	t.record = nil
	if t.queue == &p.running {
		if p.displaced == nil {
			p.displaced = map[wire.CallID]*Task{}
		}
		p.displaced[t.ID] = t
	}
	p.stop(now, t)
}

func (p *Provider) owe(t *Task, retried bool) {
	if t.connection != p.connection {
		t.connection, t.owed = p.connection, 0
	}
	t.owed++
	t.retried = t.retried || retried
}

func (p *Provider) enqueue(t *Task) {
	p.unfinished++
	if len(t.Key) > 0 {
		if t.line = p.lines[string(t.Key)]; t.line != nil {
			t.move(&t.line.waiting)
			return
		}
		if p.lines == nil {
			p.lines = map[string]*line{}
		}
		t.line = &line{key: string(t.Key)}
		p.lines[t.line.key] = t.line
	}
	t.move(&p.ready)
}

func (p *Provider) cancel(now time.Duration, id wire.CallID) {
	if _, t := p.find(id); t != nil {
		p.stop(now, t)
	}
}

// stop answers a task that has not started, and interrupts one that has.
func (p *Provider) stop(now time.Duration, t *Task) {
	if t.queue != &p.running {
		p.finish(now, t, cancelled)
	} else if !t.Interrupted {
		t.Interrupted = true
		if p.interrupt != nil {
			p.interrupt(t)
		}
	}
}

func (p *Provider) finish(now time.Duration, t *Task, res result) {
	p.release(t)
	asked := t.connection == p.connection
	if asked {
		for range t.owed {
			p.replies = append(p.replies, reply{t.Header, t.ID, res, t.retried})
		}
	}
	if t.record != nil {
		p.memory.keep(now, t.record, res, asked)
	} else if p.displaced[t.ID] == t {
		delete(p.displaced, t.ID)
	}
}

// release takes a task out of the queues, and passes its key on if it had it.
func (p *Provider) release(t *Task) {
	hadKey := t.line != nil && t.queue != &t.line.waiting
	t.move(nil)
	p.unfinished--
	if !hadKey {
		return
	}
	if next := t.line.waiting.first(); next != nil {
		next.move(&p.ready)
	} else {
		delete(p.lines, t.line.key)
	}
}

func (p *Provider) probe(now time.Duration, messageID uint32, ids []wire.CallID) {
	var held []byte
	for _, id := range ids {
		if r, t := p.find(id); t != nil || r != nil && r.id == id.MessageID || p.memory.refused.claim(now, id) {
			held = wire.AppendCallID(held, id)
		}
	}
	h := wire.Header{Service: wire.OpProbe - 1, Kind: wire.KindResponse, MessageID: messageID}
	p.probed = wire.AppendFrame(p.probed, h, held)
}

func (p *Provider) expire(now time.Duration) {
	for r := p.memory.alarms.due(now); r != nil; r = p.memory.alarms.due(now) {
		if t := r.task; t != nil && t.queue != &p.running && now >= t.Deadline {
			p.finish(now, t, tooLate)
		}
		p.memory.age(now, r)
	}
}

func (p *Provider) attach(now time.Duration, w *wire.Welcome, resumed bool) {
	p.maxPayload = w.MaxPayload
	if resumed {
		p.memory.recoverUntil = now + RecoveryPeriod
	}
}

func (p *Provider) detach() {
	p.connection++
	p.probed, p.replies = nil, nil
}

// end forgets a session's calls, once it is detached. A handler that is still
// running keeps its place in the window and its key until it returns, as any
// interrupted one does, and its result goes nowhere.
func (p *Provider) end() {
	for _, l := range p.lines {
		for l.waiting.len > 0 {
			p.release(l.waiting.first())
		}
	}
	for p.ready.len > 0 {
		p.release(p.ready.first())
	}
	for n := p.running.head; n != nil; n = n.next {
		n.item.record = nil
		p.stop(0, n.item)
	}
	p.displaced = nil
	p.memory.clear()
}

func (p *Provider) hasOutput() bool { return len(p.replies)+len(p.probed) > 0 }

func (p *Provider) output(dst []byte, limit int) []byte {
	dst, p.probed = append(dst, p.probed...), nil
	n := 0
	for ; n < len(p.replies) && len(dst) < limit; n++ {
		dst = p.appendReply(dst, &p.replies[n])
	}
	p.replies = slices.Delete(p.replies, 0, n)
	return dst
}

func (p *Provider) appendReply(dst []byte, r *reply) []byte {
	kind, payload, failure := wire.KindResponse, r.result.payload, r.result.failure
	if len(payload) > p.maxPayload {
		failure = &wire.Error{
			Code:     wire.CodeTooLarge,
			Message:  fmt.Sprintf("the answer has %d bytes; the cluster's limit is %d", len(payload), p.maxPayload),
			MaybeRan: true,
		}
	}
	if failure != nil {
		// An earlier copy of a resent call may have gone to another instance.
		e := *failure
		e.MaybeRan = e.MaybeRan || r.retried
		kind, payload = wire.KindError, e.JSON()
	}
	return wire.AppendCall(dst, r.request.Reply(kind), &wire.Envelope{
		Stamp: wire.Stamp{Caller: r.id.Caller, Slot: r.id.Slot}, Payload: payload,
	})
}
