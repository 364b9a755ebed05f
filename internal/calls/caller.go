package calls

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A Call is an outgoing call. Its owner fills in the first group of fields,
// passes it to Start, and leaves it alone until Finished returns it.
type Call struct {
	App      uint16
	Sn       uint8
	Service  int16
	Flags    wire.Flags
	Key      []byte
	Headers  wire.Headers
	Payload  []byte
	Deadline time.Duration
	Owner    any

	// A finished call has an Answer, or an Err. ByRouter marks the router's own errors.
	Answer   []byte
	Err      *wire.Error
	ByRouter bool

	node    node[Call]
	alarm   alarm[Call]
	pending bool
	sends   int // how many connections it was written to

	// Fixed at the first send.
	id, epoch uint32
	slot      uint16
}

func (c *Call) header(kind wire.Kind) wire.Header {
	return wire.Header{ToID: c.App, ToSn: c.Sn, Service: c.Service, Kind: kind, MessageID: c.id}
}

// A Caller sends calls in the order started, within the session's credit, and
// resends the unanswered ones on each new connection (rule 2).
type Caller struct {
	// pending is in the order started, so the calls that were ever sent come
	// first. cursor is the first that this connection has not been given.
	pending   list[Call]
	cursor    *node[Call]
	deadlines schedule[Call]
	finished  list[Call]

	slots []*Call
	// free is a stack: the fewer slots a caller uses, the less its providers remember.
	free   []uint16
	bytes  int
	lastID uint32
	epoch  uint32

	maxSlots, maxBytes, maxPayload int

	// A CANCEL that is lost leaves the router holding credit that the caller
	// counts as free, so each is kept, and repeated on a new connection, until
	// a later call's answer shows that it arrived.
	cancels     []cancellation
	cancelsSent int
}

type cancellation struct {
	header wire.Header
	stamp  wire.Stamp
	after  uint32 // the last MessageId given out when it was written
}

// maxSentCancels bounds the CANCELs that are kept for repeating.
const maxSentCancels = 4096

// Start queues a call. The session must have been attached once.
func (c *Caller) Start(call *Call) {
	call.pending = true
	c.pending.push(&call.node, call)
	if c.cursor == nil {
		c.cursor = &call.node
	}
	c.deadlines.set(&call.alarm, call, call.Deadline)
	c.fits(call)
}

// Cancel gives a call up with the given error, unless it has finished.
func (c *Caller) Cancel(call *Call, code, message string) {
	if !call.pending {
		return
	}
	if call.sends > 0 {
		stamp := wire.Stamp{Slot: call.slot, Epoch: call.epoch, Timeout: 1}
		c.cancels = append(c.cancels, cancellation{header: call.header(wire.KindCancel), stamp: stamp})
	}
	call.Err = &wire.Error{Code: code, Message: message, MaybeRan: call.sends > 0}
	c.finish(call)
}

// FailAll cancels every call.
func (c *Caller) FailAll(code, message string) {
	for c.pending.len > 0 {
		c.Cancel(c.pending.first(), code, message)
	}
}

// Finished returns the next call that has its result, or nil.
func (c *Caller) Finished() *Call {
	call := c.finished.first()
	if call != nil {
		c.finished.remove(&call.node)
	}
	return call
}

// Len returns how many calls have no result yet.
func (c *Caller) Len() int { return c.pending.len }

func (c *Caller) finish(call *Call) {
	if c.cursor == &call.node {
		c.cursor = call.node.next
	}
	if call.sends > 0 {
		c.slots[call.slot] = nil
		c.bytes -= len(call.Payload)
		if int(call.slot) < c.maxSlots {
			c.free = append(c.free, call.slot)
		}
	}
	call.pending = false
	c.pending.remove(&call.node)
	c.deadlines.remove(&call.alarm)
	c.finished.push(&call.node, call)
}

// fits fails a call that the router would not take. One far over the limit
// would cost the connection, and again at each resend.
func (c *Caller) fits(call *Call) bool {
	if len(call.Payload) <= c.maxPayload {
		return true
	}
	c.Cancel(call, wire.CodeTooLarge,
		fmt.Sprintf("the payload has %d bytes; the cluster's limit is %d", len(call.Payload), c.maxPayload))
	return false
}

func (c *Caller) expire(now time.Duration) {
	for call := c.deadlines.due(now); call != nil; call = c.deadlines.due(now) {
		message := "no answer came before the deadline"
		if call.sends == 0 {
			message = "the deadline came before the call could be sent"
		}
		c.Cancel(call, wire.CodeDeadline, message)
	}
}

func (c *Caller) attach(w *wire.Welcome) {
	c.sawEpoch(w.Epoch)
	c.maxSlots, c.maxBytes, c.maxPayload = min(w.Slots, 1<<16), w.Bytes, w.MaxPayload
	c.cursor, c.cancelsSent = c.pending.head, 0
	// This leader may allow more or fewer slots than the last.
	c.free = c.free[:0]
	for slot := min(len(c.slots), c.maxSlots) - 1; slot >= 0; slot-- {
		if c.slots[slot] == nil {
			c.free = append(c.free, uint16(slot))
		}
	}
}

// end fails what was sent in a session that is over: under another session's
// number no provider would know it for the same call. The rest of a chain of
// posts goes with it, or it might overtake the part that was sent.
func (c *Caller) end() {
	for call := c.pending.first(); call != nil && (call.sends > 0 || call.Flags&wire.FlagChain != 0); call = c.pending.first() {
		c.Cancel(call, wire.CodeOutcomeUnknown, "the caller's session ended before the answer came")
	}
	c.cancels, c.cancelsSent, c.epoch = nil, 0, 0
}

func (c *Caller) sawEpoch(epoch uint32) { c.epoch = max(c.epoch, epoch) }

func (c *Caller) answer(h wire.Header, e *wire.Envelope) {
	c.sawEpoch(e.Epoch)
	if int(e.Slot) >= len(c.slots) {
		return
	}
	call := c.slots[e.Slot]
	if call == nil || call.id != h.MessageID {
		return
	}
	if h.Kind == wire.KindError {
		call.Err, call.ByRouter = parseError(e.Payload), h.Service < 0
		// Whoever answers a resent call cannot speak for its earlier copies.
		call.Err.MaybeRan = call.Err.MaybeRan || call.sends > 1
	} else {
		call.Answer = bytes.Clone(e.Payload)
	}
	c.finish(call)

	arrived := 0
	for arrived < c.cancelsSent && before(c.cancels[arrived].after, call.id) {
		arrived++
	}
	c.dropCancels(arrived)
}

func (c *Caller) dropCancels(n int) {
	if n > 0 {
		c.cancels = slices.Delete(c.cancels, 0, n)
		c.cancelsSent -= n
	}
}

// parseError makes what it can of an ERROR's payload, which a provider in any
// language may have written.
func parseError(payload []byte) *wire.Error {
	e := &wire.Error{MaybeRan: true}
	if err := json.Unmarshal(payload, e); err != nil || e.Code == "" {
		return &wire.Error{Code: CodeHandler, Message: string(payload), MaybeRan: true}
	}
	return e
}

// CodeHandler is the code of a handler's error that has none of its own.
const CodeHandler = "handler_error"

func (c *Caller) hasOutput() bool {
	return c.cancelsSent < len(c.cancels) || c.cursor != nil && c.hasCredit(c.cursor.item)
}

func (c *Caller) hasCredit(call *Call) bool {
	if call.sends > 0 {
		return true
	}
	return (len(c.free) > 0 || len(c.slots) < c.maxSlots) &&
		(c.bytes == 0 || c.bytes+len(call.Payload) <= c.maxBytes)
}

func (c *Caller) output(now time.Duration, dst []byte, limit int) []byte {
	c.expire(now)
	// A CANCEL goes before any call that uses the credit which it frees.
	dst = c.outputCancels(dst)
	for c.cursor != nil && len(dst) < limit && c.hasCredit(c.cursor.item) {
		call := c.cursor.item
		if !c.fits(call) {
			dst = c.outputCancels(dst)
			continue
		}
		if call.sends == 0 {
			c.assign(call)
		}
		h := call.header(wire.KindRequest)
		h.Flags = call.Flags
		if call.sends > 0 {
			h.Flags |= wire.FlagRetry
		}
		call.sends++
		c.cursor = call.node.next
		dst = wire.AppendCall(dst, h, &wire.Envelope{
			Stamp: wire.Stamp{Slot: call.slot, Epoch: call.epoch, Timeout: wire.Millis(call.Deadline - now)},
			Key:   call.Key, Headers: call.Headers, Payload: call.Payload,
		})
	}
	return dst
}

func (c *Caller) outputCancels(dst []byte) []byte {
	for ; c.cancelsSent < len(c.cancels); c.cancelsSent++ {
		cancel := &c.cancels[c.cancelsSent]
		cancel.after = c.lastID
		dst = wire.AppendCall(dst, cancel.header, &wire.Envelope{Stamp: cancel.stamp})
	}
	if c.cancelsSent > maxSentCancels {
		c.dropCancels(c.cancelsSent - maxSentCancels/2)
	}
	return dst
}

func (c *Caller) assign(call *Call) {
	if last := len(c.free) - 1; last >= 0 {
		call.slot, c.free = c.free[last], c.free[:last]
	} else {
		call.slot, c.slots = uint16(len(c.slots)), append(c.slots, nil)
	}
	c.lastID++
	call.id, call.epoch = c.lastID, c.epoch
	c.slots[call.slot] = call
	c.bytes += len(call.Payload)
}
