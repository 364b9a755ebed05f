package calls

import (
	"slices"
	"time"

	"github.com/soe-router/soe/internal/list"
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
	// Endpoint is the caller's name within its app, which the router has
	// verified. It is empty if the caller is no endpoint.
	Endpoint []byte
	// NewSlot is true if nothing was remembered of this caller's slot, as for
	// the first call of every session.
	NewSlot bool
	// Interrupted is true once a running task should stop.
	Interrupted bool
	// Large is true if the task can be answered with Session.AnswerWithStream.
	Large bool
	// Owner is for the owner's own use.
	Owner any

	// node is in Provider.ready, in Provider.running or in keyQueue.waiting.
	node     list.Node[Task]
	keyQueue *keyQueue // nil without a key
	record   *record   // nil once a later call has the slot, or the session has ended

	// requests counts the copies of the request that came on one connection, each
	// of which gets an answer. Those of earlier connections get none, because a
	// new leader knows no call until its caller has resent it.
	requests   int
	connection uint32
	retried    bool // whether any copy had RETRY

	answered bool   // whether a stream has answered it, so that Finish does not
	offer    uint64 // the number of the stream that a Large request offers

	buffer *borrowedBuffer // holds Payload, if that is borrowed
}

// A keyQueue holds the tasks with one key that wait behind the one that is ready
// or running. It exists while there is such a task.
type keyQueue struct {
	key     string
	waiting list.List[Task]
}

// A Provider is the receiving side of a session. It runs each call that it is
// given at most once, and those with one key in order. It answers a resent call
// from its cache (failover rule 3).
type Provider struct {
	newTask   func() *Task
	interrupt func(*Task)
	borrows   func(service int16) bool
	window    int

	ready, running list.List[Task]
	keyQueues      map[string]*keyQueue
	unfinished     int // the tasks that are waiting, ready or running

	cache dedupCache
	// displaced has the running tasks whose slot a later call has taken.
	displaced map[wire.CallID]*Task

	// These are about the current connection.
	connection   uint32 // its number
	maxPayload   int
	probeAnswers []byte // whole frames, not yet output
	replies      []reply
}

// refusal returns the result of a call that was not run.
func refusal(code, message string) result {
	return result{failure: &wire.Error{Code: code, Message: message}}
}

var (
	cancelled  = refusal(wire.CodeCanceled, "the caller gave the call up before it started")
	tooLate    = refusal(wire.CodeDeadline, "the deadline came before the provider could start the call")
	cacheFull  = refusal(wire.CodeOverloaded, "the provider remembers as many of this app's calls as it can")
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
func (p *Provider) Runnable() bool { return p.ready.Len() > 0 && p.running.Len() < p.window }

// Next returns a task to run now, or nil. It fails the expired tasks that it passes.
func (p *Provider) Next(now time.Duration) *Task {
	for p.Runnable() {
		t := p.ready.Front()
		if now < t.Deadline {
			p.running.MoveToBack(&t.node, t)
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
	if t.buffer.holds(payload) {
		res.buffer, res.size = t.buffer, cap(t.buffer.bytes)
	}
	if t.Header.Kind == wire.KindOpen {
		res.size = 0 // all acceptances share their bytes, so the cache never drops one
	}
	if failure != nil {
		res = result{failure: failure, size: len(failure.Code) + len(failure.Message)}
		if failure.HTTP != nil {
			res.size += len(failure.HTTP.Body)
		}
	}
	p.finish(now, t, res)
}

// Len returns how many tasks are waiting or running.
func (p *Provider) Len() int { return p.unfinished }

// Idle reports whether every task has finished and every answer has been output.
func (p *Provider) Idle() bool { return p.unfinished == 0 && !p.hasOutput() }

// CacheSize returns how many calls are remembered, and the bytes of their answers.
func (p *Provider) CacheSize() (records, bytes int) { return len(p.cache.records), p.cache.bytes }

func (p *Provider) isRunning(t *Task) bool { return t.node.List() == &p.running }

// find returns the record of a call's slot, which may be of another call, and
// the call's task if it has not finished. Either may be nil.
func (p *Provider) find(id wire.CallID) (*record, *Task) {
	r := p.cache.records[keyOf(id)]
	if r != nil && r.messageID == id.MessageID {
		return r, r.task
	}
	return r, p.displaced[id]
}

// handleRequest makes a task of a new call. A call that it has seen is not run again.
func (p *Provider) handleRequest(now time.Duration, h wire.Header, e *wire.Envelope) {
	id, retried := callID(h, e), h.Flags&wire.FlagRetry != 0
	deadline := now + min(time.Duration(e.Timeout)*time.Millisecond, wire.MaxTimeout)
	r, t := p.find(id)
	switch {
	case t != nil: // it has not finished, and is answered when it does
		p.countRequest(t, retried)
	case r != nil && r.messageID == id.MessageID: // it has finished
		p.queueReply(reply{h, id, r.result, true})
	case r != nil && before(id.MessageID, r.messageID):
		p.queueReply(reply{h, id, superseded, retried})
	default:
		newSlot := r == nil
		r = p.admit(now, r, h, e, deadline)
		if r == nil {
			p.queueReply(reply{h, id, cacheFull, retried})
			return
		}
		t = p.makeTask(h, e, deadline)
		t.NewSlot = newSlot
		p.displace(now, r)
		t.record = r
		p.cache.assign(r, t)
		p.countRequest(t, retried)
		p.enqueue(t)
	}
}

// admit returns the record for a new call, or nil if it must be refused. r is
// the record that its slot has, if any.
func (p *Provider) admit(now time.Duration, r *record, h wire.Header, e *wire.Envelope, deadline time.Duration) *record {
	id := callID(h, e)
	if h.Flags&wire.FlagRetry != 0 {
		refused := p.cache.refused.claim(now, id)
		if refused {
			return nil
		}
	}
	if r == nil {
		r = p.cache.add(h.FromID, e.Endpoint, keyOf(id))
	}
	if r == nil && len(e.Key) > 0 {
		p.cache.refused.add(now, id, deadline+ForgetAfter)
	}
	return r
}

// makeTask returns a task with a copy of the request.
func (p *Provider) makeTask(h wire.Header, e *wire.Envelope, deadline time.Duration) *Task {
	var t *Task
	if p.newTask != nil {
		t = p.newTask()
	} else {
		t = new(Task)
	}
	t.Header, t.ID, t.Deadline = h, callID(h, e), deadline
	t.Endpoint = slices.Clone(e.Endpoint)
	if len(e.Payload) >= minBorrowed && h.Kind == wire.KindRequest && p.borrows != nil && p.borrows(h.Service) {
		t.buffer = borrowBuffer(e.Payload)
		t.Payload = slices.Clip(t.buffer.bytes) // the rest may be of an earlier call
	} else {
		// The payload gets an allocation of its own. A handler may return it as the
		// answer, and the cache would then hold more memory than it counts.
		t.Payload = slices.Clone(e.Payload)
	}
	if n := len(e.Key); n+len(e.Headers) > 0 {
		both := slices.Concat(e.Key, e.Headers)
		t.Key, t.Headers = both[:n:n], both[n:]
		t.takeStreamHeader()
	}
	return t
}

// displace cancels the unfinished call of a record, if any, because its caller
// has made another on the slot. A running one is still held until it returns.
func (p *Provider) displace(now time.Duration, r *record) {
	t := r.task
	if t == nil {
		return
	}
	t.record = nil
	if p.isRunning(t) {
		if p.displaced == nil {
			p.displaced = map[wire.CallID]*Task{}
		}
		p.displaced[t.ID] = t
	}
	p.stop(now, t)
}

// countRequest notes that the current connection awaits one more answer of the task.
func (p *Provider) countRequest(t *Task, retried bool) {
	if t.connection != p.connection {
		t.connection, t.requests = p.connection, 0
	}
	t.requests++
	t.retried = t.retried || retried
}

// enqueue makes a new task ready, or has it wait behind an earlier one with its key.
func (p *Provider) enqueue(t *Task) {
	p.unfinished++
	if len(t.Key) > 0 {
		t.keyQueue = p.keyQueues[string(t.Key)]
		if t.keyQueue != nil {
			t.keyQueue.waiting.PushBack(&t.node, t)
			return
		}
		if p.keyQueues == nil {
			p.keyQueues = map[string]*keyQueue{}
		}
		t.keyQueue = &keyQueue{key: string(t.Key)}
		p.keyQueues[t.keyQueue.key] = t.keyQueue
	}
	p.ready.PushBack(&t.node, t)
}

// dequeue takes a task out of its list. If it was the first of its key, the next becomes ready.
func (p *Provider) dequeue(t *Task) {
	q := t.keyQueue
	wasFirst := q != nil && t.node.List() != &q.waiting
	t.node.Remove()
	p.unfinished--
	if !wasFirst {
		return
	}
	if next := q.waiting.Front(); next != nil {
		p.ready.MoveToBack(&next.node, next)
	} else {
		delete(p.keyQueues, q.key)
	}
}

func (p *Provider) handleCancel(now time.Duration, id wire.CallID) {
	if _, t := p.find(id); t != nil {
		p.stop(now, t)
	}
}

// stop answers a task that has not started, and interrupts one that has.
func (p *Provider) stop(now time.Duration, t *Task) {
	if !p.isRunning(t) {
		p.finish(now, t, cancelled)
	} else if !t.Interrupted {
		t.Interrupted = true
		if p.interrupt != nil {
			p.interrupt(t)
		}
	}
}

// finish ends a task, and answers it unless a stream has done so.
func (p *Provider) finish(now time.Duration, t *Task, res result) {
	p.dequeue(t)
	if !t.answered {
		p.answer(now, t, res)
	}
	t.buffer.release()
}

// answer answers the requests for a task that came on this connection, and
// caches the result for later ones.
func (p *Provider) answer(now time.Duration, t *Task, res result) {
	requested := t.connection == p.connection
	if requested {
		for range t.requests {
			p.queueReply(reply{t.Header, t.ID, res, t.retried})
		}
	}
	if t.record != nil {
		p.cache.store(now, t.record, res, requested)
	} else if p.displaced[t.ID] == t {
		delete(p.displaced, t.ID)
	}
}

// handleProbe tells the router which of the calls in doubt this provider holds
// (failover rule 4). Those are the unfinished, the cached and the refused ones.
func (p *Provider) handleProbe(now time.Duration, messageID uint32, ids []wire.CallID) {
	var body []byte
	for _, id := range ids {
		r, t := p.find(id)
		held := t != nil || r != nil && r.messageID == id.MessageID
		if !held {
			held = p.cache.refused.claim(now, id)
		}
		if held {
			body = wire.AppendCallID(body, id)
		}
	}
	h := wire.Header{Service: wire.OpProbe - 1, Kind: wire.KindResponse, MessageID: messageID}
	p.probeAnswers = wire.AppendFrame(p.probeAnswers, h, body)
}

// expire fails the tasks that did not start in time, and ages the cache.
func (p *Provider) expire(now time.Duration) {
	for r := p.cache.timers.Due(now); r != nil; r = p.cache.timers.Due(now) {
		if t := r.task; t != nil && !p.isRunning(t) && now >= t.Deadline {
			p.finish(now, t, tooLate)
		}
		p.cache.expire(now, r)
	}
}

func (p *Provider) attach(now time.Duration, w *wire.Welcome, resumed bool) {
	p.maxPayload = w.MaxPayload
	if resumed {
		p.cache.recoverUntil = now + RecoveryPeriod
	}
}

// detach drops the output, which only the lost connection had asked for.
func (p *Provider) detach() {
	p.connection++
	p.probeAnswers, p.replies = nil, nil
}

// end forgets the calls of a session that has ended and is detached, and starts
// none of them (failover rule 7). A handler that is still running keeps its place
// in the window and its key until it returns, as any interrupted one does, and
// its result goes nowhere.
func (p *Provider) end() {
	for _, q := range p.keyQueues {
		for q.waiting.Len() > 0 {
			p.dequeue(q.waiting.Front())
		}
	}
	for p.ready.Len() > 0 {
		p.dequeue(p.ready.Front())
	}
	for t := range p.running.All {
		t.record = nil
		p.stop(0, t) // the time does not matter for a running task
	}
	p.displaced = nil
	p.cache.clear()
}
