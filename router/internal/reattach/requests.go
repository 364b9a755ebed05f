package reattach

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
)

// This file keeps what a client has asked and has had no answer to, and resends it.

const (
	never = deadline.Never
	// requestOverhead is more than a request takes beside its frame.
	requestOverhead = 256
	// maxRequests is well above a session's slots and control requests together.
	maxRequests = 1 << 13
	// maxPooledFrame bounds the buffer that a recycled request keeps.
	maxPooledFrame = 4 << 10
)

// A Budget bounds the memory for copies of requests on one node. It is safe for concurrent use.
type Budget struct {
	// Limit is in bytes.
	Limit int64
	used  atomic.Int64
}

// Used returns the bytes that are taken.
func (b *Budget) Used() int64 { return b.used.Load() }

// A key is a call's slot, or the MessageId of a control request.
type key uint64

func slotKey(slot uint16) key      { return key(slot) }
func controlKey(h wire.Header) key { return 1<<32 | key(h.MessageID) }

// A request is a call, a control request or a CANCEL that a new leader must be sent.
type request struct {
	node list.Node[request]
	key  key
	// frame is empty if there was no room for a copy.
	frame  wire.Frame
	header wire.Header
	// deadline is a call's, or that of the call which a CANCEL is for.
	deadline  time.Duration
	forwarded bool // whether any leader may have had it
}

func (r *request) isCall() bool { return !r.header.IsControl() && r.header.Kind != wire.KindCancel }

// A work is what one client has in flight.
type work struct {
	requests list.List[request] // in the order that the client sent them
	byKey    map[key]*request
	calls    int // how many of the requests are calls
	bytes    int // what they take of the budget
	// owed has the requests that the client has been handed and has not answered.
	owed map[wire.CallID]debt
}

var (
	workPool    = sync.Pool{New: func() any { return &work{byKey: map[key]*request{}, owed: map[wire.CallID]debt{}} }}
	requestPool = sync.Pool{New: func() any { return new(request) }}
)

func (c *Client) needWork() *work {
	if c.work == nil {
		c.work = workPool.Get().(*work)
	}
	return c.work
}

// releaseIfIdle keeps an idle client small.
func (c *Client) releaseIfIdle() {
	if w := c.work; w != nil && w.requests.Len()+len(w.owed) == 0 {
		c.work = nil
		workPool.Put(w)
	}
}

// takeRequest keeps a frame in place of any other with its key, and forwards it if the
// client is live. Without room for a copy it is forwarded all the same, and the client
// loses its connection only if the trunk changes before the answer comes.
func (c *Client) takeRequest(k key, f wire.Frame, deadline time.Duration, link Link) error {
	w := c.needWork()
	if old := w.byKey[k]; old != nil {
		c.forget(old)
	}
	if w.requests.Len() >= maxRequests {
		return errNoCopy
	}
	r := requestPool.Get().(*request)
	r.key, r.header, r.deadline = k, f.Header(), deadline
	w.requests.PushBack(&r.node, r)
	w.byKey[k] = r
	if r.isCall() {
		w.calls++
	}
	if c.state == live {
		r.forward(f, link)
	}
	// Twice the credit leaves room for keys and headers, which that does not count.
	size := len(f) + requestOverhead
	if w.bytes+size <= 2*c.bytes+wire.MaxOverhead && c.budget.Used()+int64(size) <= c.budget.Limit {
		r.frame = append(r.frame, f...)
		w.bytes += size
		c.budget.used.Add(int64(size))
	} else if c.state != live {
		return errNoCopy
	}
	return nil
}

// forward sends the request's frame f. A call that a leader may have had before is a
// RETRY (edge rule 2). One that none has had can take the present epoch, which spares an
// idle client's call the doubt of departures that it had not heard of.
func (r *request) forward(f wire.Frame, link Link) {
	switch {
	case !r.isCall():
	case r.forwarded:
		r.header.Flags |= wire.FlagRetry
		f.SetHeader(r.header)
	case r.header.Flags&wire.FlagRetry == 0:
		stamp := f.Stamp()
		stamp.Epoch = max(stamp.Epoch, link.Leader().Epoch)
		f.SetStamp(stamp)
	}
	r.forwarded = true
	link.ToLeader(f)
}

// takeCancel keeps a CANCEL in place of its call. If it were lost with a trunk, the
// leader would go on counting that call's bytes.
func (c *Client) takeCancel(now time.Duration, k key, f wire.Frame, link Link) error {
	switch old := c.needWork().byKey[k]; {
	case old == nil: // the call came on an earlier connection, or its answer is on the way
		return c.takeRequest(k, f, now+wire.MaxTimeout, link)
	case old.header.MessageID == f.Header().MessageID:
		return c.takeRequest(k, f, old.deadline, link)
	}
	return nil // a later call has the slot, which has cancelled this one
}

// answered forgets the request that an answer is for, and the CANCELs just before it,
// which the leader must have read.
func (c *Client) answered(k key, messageID uint32) {
	if c.work == nil {
		return
	}
	r := c.work.byKey[k]
	if r == nil || r.header.MessageID != messageID || r.header.Kind == wire.KindCancel {
		return
	}
	for before := r.node.Prev(); before != nil && before.header.Kind == wire.KindCancel; before = r.node.Prev() {
		c.forget(before)
	}
	c.forget(r)
}

func (c *Client) forget(r *request) {
	w := c.work
	r.node.Remove()
	delete(w.byKey, r.key)
	if r.isCall() {
		w.calls--
	}
	if len(r.frame) > 0 {
		w.bytes -= len(r.frame) + requestOverhead
		c.budget.used.Add(-int64(len(r.frame) + requestOverhead))
	}
	if cap(r.frame) <= maxPooledFrame {
		*r = request{frame: r.frame[:0]}
		requestPool.Put(r)
	}
}

// resend sends the leader all that is unanswered, in the first order (edge rule 2). It
// leaves out the calls that have expired, which their providers may have forgotten. A
// post's Timeout means nothing, and leaving one out could break a chain.
func (c *Client) resend(now time.Duration, link Link) {
	if c.work == nil {
		return
	}
	for r := range c.work.requests.All {
		if now >= r.deadline && r.header.Flags&wire.FlagDurable == 0 {
			c.forget(r)
			continue
		}
		if r.isCall() {
			stamp := r.frame.Stamp()
			stamp.Timeout = min(stamp.Timeout, wire.Millis(r.deadline-now))
			r.frame.SetStamp(stamp)
		}
		r.forward(r.frame, link)
	}
}

// detach makes the answers that the client owes stale. It fails if a request could not be resent.
func (w *work) detach() error {
	for r := range w.requests.All {
		if len(r.frame) == 0 {
			return errNoCopy
		}
	}
	for id, d := range w.owed {
		w.owed[id] = debt{stale: d.stale + d.fresh}
	}
	return nil
}
