package calls

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/streams"
	"github.com/soe-router/soe/internal/wire"
)

// A Call is an outgoing call. Its owner fills in the first group of fields,
// passes it to Start, and leaves it alone until Finished returns it.
type Call struct {
	App uint16
	// Endpoint is the name of the app's endpoint that the call is for, if it is for one.
	Endpoint []byte
	// Sn is the instance, or 0 for any. With an Endpoint it is 0, or wire.EveryLogin.
	Sn      uint8
	Service int16
	Flags   wire.Flags
	Key     []byte
	Headers wire.Headers
	Selects bool // whether Headers has a wire.SelectHeader
	Payload []byte
	// AnswerBuffer, unless nil, is where Answer is put if it fits.
	AnswerBuffer []byte
	Deadline     time.Duration
	Owner        any // for the owner's own use
	// Stream, if set, makes the call the OPEN of that stream, which is closed if it fails.
	Stream *streams.Stream

	// Offer is set by Session.Offer. If the call has finished with Streamed, its answer
	// comes in that stream. Otherwise the stream has been closed.
	Offer    *streams.Stream
	Streamed bool

	// A finished call has an Answer, or an Err. ByRouter marks the router's own errors.
	Answer   []byte
	Err      *wire.Error
	ByRouter bool

	node  list.Node[Call]      // in Caller.pending, and then in Caller.finished
	timer deadline.Entry[Call] // in Caller.deadlines
	sends int                  // how many connections it was written to

	// These are fixed at the first send, so that a resend is the same call.
	id, epoch uint32
	slot      uint16
	session   uint64

	// interrupted says that a connection to which it was written has been lost.
	interrupted bool
	// expired says that its deadline has passed, and it awaits the leader's word on whether it may have run.
	expired bool
}

// ID returns the call's id, which is zero until it is sent or passed to Identify.
func (c *Call) ID() wire.CallID { return wire.CallID{Caller: c.session, Slot: c.slot, MessageID: c.id} }

// Sent reports whether the call was ever written to a connection.
func (c *Call) Sent() bool { return c.sends > 0 }

func (c *Call) header(kind wire.Kind) wire.Header {
	return wire.Header{ToID: c.App, ToSn: c.Sn, Service: c.Service, Kind: kind, MessageID: c.id}
}

func (c *Call) isBroadcast() bool { return len(c.Endpoint) > 0 && c.Sn == wire.EveryLogin }

// A Caller is the sending side of a session. It sends calls in the order started,
// within the session's credit, and resends the unanswered ones on each new
// connection (failover rule 2).
type Caller struct {
	// pending is in the order started, so the calls that were ever sent come
	// first. cursor is the first that this connection has not been given, or nil.
	pending   list.List[Call]
	cursor    *Call
	deadlines deadline.Heap[Call]
	finished  list.List[Call]

	slots []*Call // the pending calls that were sent, by slot
	// free is a stack: the fewer slots a caller uses, the less its providers remember.
	free    []uint16
	bytes   int    // the payloads of the calls in slots
	session uint64 // its id, or 0 between sessions
	lastID  uint32 // the last MessageId given out
	epoch   uint32 // the highest seen in this session

	// These are the limits that the leader gave at the last login.
	maxSlots, maxBytes, maxPayload int
	// mayOpen says whether that leader knows streams, and mayName whether it knows endpoints.
	mayOpen, mayName bool
	maySelect        bool // whether it has wire.FeatureSteering
	// mayAsk says that the leader of the present connection has wire.FeatureExpiry.
	mayAsk bool

	// A CANCEL that is lost leaves the router holding credit that the caller
	// counts as free, so each is kept, and repeated on a new connection, until
	// a later call's answer shows that it arrived.
	cancels     []cancellation
	cancelsSent int // how many of them this connection has been given
}

// A cancellation is a CANCEL that is not yet known to have arrived.
type cancellation struct {
	header  wire.Header
	stamp   wire.Stamp
	payload string
	after   uint32 // the last MessageId given out when it was written
}

// maxSentCancels bounds the CANCELs that are kept for repeating.
const maxSentCancels = 4096

// Start queues a call. The session must have been attached once.
func (c *Caller) Start(call *Call) {
	c.pending.PushBack(&call.node, call)
	if c.cursor == nil {
		c.cursor = call
	}
	c.deadlines.Set(&call.timer, call, call.Deadline)
	if c.unsendable(call) {
		c.failUnsendable(call)
	}
}

// Cancel gives a call up with the given error, unless it has finished.
func (c *Caller) Cancel(call *Call, code, message string) {
	if call.node.List() != &c.pending {
		return
	}
	if call.sends > 0 && !call.expired {
		c.queueCancel(call, "")
	}
	call.Err = &wire.Error{Code: code, Message: message, MaybeRan: call.sends > 0}
	c.finish(call)
}

func (c *Caller) queueCancel(call *Call, payload string) {
	stamp := wire.Stamp{Slot: call.slot, Epoch: call.epoch, Timeout: 1}
	c.cancels = append(c.cancels, cancellation{header: call.header(wire.KindCancel), stamp: stamp, payload: payload})
}

// FailAll cancels every call.
func (c *Caller) FailAll(code, message string) {
	for c.pending.Len() > 0 {
		c.Cancel(c.pending.Front(), code, message)
	}
}

// Finished returns the next call that has its result, or nil.
func (c *Caller) Finished() *Call { return c.finished.PopFront() }

// Len returns how many calls have no result yet.
func (c *Caller) Len() int { return c.pending.Len() }

// finish frees the slot and the credit of a call that has its result.
func (c *Caller) finish(call *Call) {
	if c.cursor == call {
		c.cursor = call.node.Next()
	}
	if call.sends > 0 {
		c.slots[call.slot] = nil
		c.bytes -= len(call.Payload)
		if int(call.slot) < c.maxSlots {
			c.free = append(c.free, call.slot)
		}
	}
	if call.Stream != nil && call.Err != nil {
		call.Stream.Close(call.Err)
	}
	if call.Offer != nil && !call.Streamed {
		call.Offer.Close(cmp.Or(call.Err, errOfferUnused))
	}
	c.deadlines.Remove(&call.timer)
	c.finished.MoveToBack(&call.node, call)
}

// unsendable reports whether the call's payload is over the leader's limit, or the
// call needs a feature that the leader lacks. Such a call is never sent, because
// it could cost the connection, and again at each resend.
func (c *Caller) unsendable(call *Call) bool {
	return len(call.Payload) > c.maxPayload || call.Stream != nil && !c.mayOpen || len(call.Endpoint) > 0 && !c.mayName ||
		call.Selects && !c.maySelect
}

// These are the messages for a leader without wire.FeatureStreams, wire.FeatureEndpoints or wire.FeatureSteering.
const (
	noStreams   = "the leader runs a release that has no streams; upgrade the cluster"
	noEndpoints = "the leader runs a release that has no endpoints; upgrade the cluster"
	NoSteering  = "the leader runs a release that has no labels, standby or slow start; upgrade the cluster"
)

func (c *Caller) failUnsendable(call *Call) {
	switch {
	case len(call.Endpoint) > 0 && !c.mayName:
		c.Cancel(call, wire.CodeUnsupported, noEndpoints)
	case call.Selects && !c.maySelect:
		c.Cancel(call, wire.CodeUnsupported, NoSteering)
	case call.Stream != nil && !c.mayOpen:
		c.Cancel(call, wire.CodeUnsupported, noStreams)
	default:
		c.Cancel(call, wire.CodeTooLarge,
			fmt.Sprintf("the payload has %d bytes; the cluster's limit is %d", len(call.Payload), c.maxPayload))
	}
}

// attach starts over on a new connection, so that every pending call and CANCEL is sent on it.
func (c *Caller) attach(w *wire.Welcome) {
	c.ObserveEpoch(w.Epoch)
	c.session = w.Session
	c.maxSlots, c.maxBytes, c.maxPayload = min(w.Slots, 1<<16), w.Bytes, w.MaxPayload
	c.cursor, c.cancelsSent = c.pending.Front(), 0
	// This leader may allow more or fewer slots than the last.
	c.free = c.free[:0]
	for slot := min(len(c.slots), c.maxSlots) - 1; slot >= 0; slot-- {
		if c.slots[slot] == nil {
			c.free = append(c.free, uint16(slot))
		}
	}
}

// end fails the calls that were sent in a session that is over. They cannot be
// resent, because under another session's id no provider would recognize them.
// The rest of a chain of posts fails too, or it might overtake the part that was sent.
func (c *Caller) end() {
	for call := c.pending.Front(); call != nil && (call.sends > 0 || call.Flags&wire.FlagChain != 0); call = c.pending.Front() {
		c.Cancel(call, wire.CodeOutcomeUnknown, "the caller's session ended before the answer came")
	}
	c.cancels, c.cancelsSent, c.epoch, c.session = nil, 0, 0, 0
}

// ObserveEpoch takes an epoch that a router has stated in this session.
func (c *Caller) ObserveEpoch(epoch uint32) { c.epoch = max(c.epoch, epoch) }

// handleAnswer finishes the call that a RESPONSE or an ERROR is for, if it is still pending.
func (c *Caller) handleAnswer(now time.Duration, h wire.Header, e *wire.Envelope) {
	c.ObserveEpoch(e.Epoch)
	if int(e.Slot) >= len(c.slots) {
		return
	}
	call := c.slots[e.Slot]
	if call == nil || call.id != h.MessageID {
		return
	}
	switch {
	case call.expired:
		call.Err = lateAnswer(h, e)
	case h.Kind == wire.KindError:
		call.Err, call.ByRouter = ParseError(e.Payload), h.Service < 0
		// Whoever answers a resent call cannot speak for its earlier copies.
		call.Err.MaybeRan = call.Err.MaybeRan || call.sends > 1
	case call.Stream != nil:
		call.Err = call.Stream.Accepted(now, e.Payload)
	case call.AnswerBuffer != nil:
		call.Answer = call.AnswerBuffer[:0]
		call.Answer = append(call.Answer, e.Payload...)
	default:
		call.Answer = bytes.Clone(e.Payload)
	}
	if call.Offer != nil && !call.expired {
		c.settleOffer(now, call, e)
	}
	c.finish(call)

	// The router reads in order, so it has every CANCEL that was written before this call.
	arrived := 0
	for arrived < c.cancelsSent && before(c.cancels[arrived].after, call.id) {
		arrived++
	}
	c.dropCancels(arrived)
}

// dropCancels forgets the n oldest CANCELs, which must have been sent.
func (c *Caller) dropCancels(n int) {
	if n > 0 {
		c.cancels = slices.Delete(c.cancels, 0, n)
		c.cancelsSent -= n
	}
}

// ParseError decodes an ERROR's payload. A provider in any language may have
// written it, so a payload that is not the expected JSON becomes the message.
func ParseError(payload []byte) *wire.Error {
	e := &wire.Error{MaybeRan: true}
	if err := json.Unmarshal(payload, e); err != nil || e.Code == "" {
		return &wire.Error{Code: CodeHandler, Message: string(payload), MaybeRan: true}
	}
	return e
}

// CodeHandler is the code of a handler's error that has none of its own.
const CodeHandler = wire.CodeHandler

func (c *Caller) hasOutput() bool {
	return c.cancelsSent < len(c.cancels) || c.cursor != nil && c.hasCredit(c.cursor)
}

// hasCredit reports whether the call can be sent now. A resend has its credit
// already, and a call that is alone may be larger than the limit of bytes.
func (c *Caller) hasCredit(call *Call) bool {
	if call.sends > 0 {
		return true
	}
	return (len(c.free) > 0 || len(c.slots) < c.maxSlots) &&
		(c.bytes == 0 || c.bytes+len(call.Payload) <= c.maxBytes)
}

// output appends the CANCELs that are due, and then requests until dst has limit
// bytes or the credit is used up.
func (c *Caller) output(now time.Duration, dst []byte, limit int) []byte {
	c.expire(now)
	// A CANCEL goes before any call that uses the credit which it frees.
	dst = c.outputCancels(dst)
	for c.cursor != nil && len(dst) < limit && c.hasCredit(c.cursor) {
		call := c.cursor
		if c.unsendable(call) { // this leader may take less than the last
			c.failUnsendable(call)
			dst = c.outputCancels(dst)
			continue
		}
		if call.sends == 0 {
			c.assign(call)
		}
		h := call.header(wire.KindRequest)
		if call.Stream != nil {
			h.Kind = wire.KindOpen
		}
		h.Flags = call.Flags
		if call.sends > 0 {
			h.Flags |= wire.FlagRetry
		}
		call.sends++
		c.cursor = call.node.Next()
		dst = wire.AppendCall(dst, h, &wire.Envelope{
			Stamp: wire.Stamp{Slot: call.slot, Epoch: call.epoch, Timeout: wire.Millis(call.Deadline - now)},
			Key:   call.Key, Headers: call.Headers, Endpoint: call.Endpoint, Payload: call.Payload,
		})
	}
	return dst
}

// outputCancels appends the CANCELs that this connection has not been given.
func (c *Caller) outputCancels(dst []byte) []byte {
	for ; c.cancelsSent < len(c.cancels); c.cancelsSent++ {
		cancel := &c.cancels[c.cancelsSent]
		cancel.after = c.lastID
		dst = wire.AppendCall(dst, cancel.header, &wire.Envelope{Stamp: cancel.stamp, Payload: []byte(cancel.payload)})
	}
	if c.cancelsSent > maxSentCancels {
		c.dropCancels(c.cancelsSent - maxSentCancels/2)
	}
	return dst
}

// assign gives a call its slot, MessageId and epoch, when it is first sent.
func (c *Caller) assign(call *Call) {
	if last := len(c.free) - 1; last >= 0 {
		call.slot, c.free = c.free[last], c.free[:last]
	} else {
		call.slot, c.slots = uint16(len(c.slots)), append(c.slots, nil)
	}
	c.Identify(call)
	call.epoch = c.epoch
	c.slots[call.slot] = call
	c.bytes += len(call.Payload)
}

// Identify gives a call its id. Its owner does so for one that fails before it is sent.
func (c *Caller) Identify(call *Call) {
	c.lastID++
	call.session, call.id = c.session, c.lastID
}
