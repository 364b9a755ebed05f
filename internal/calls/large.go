package calls

import (
	"time"

	"github.com/soe-router/soe/internal/streams"
	"github.com/soe-router/soe/internal/wire"
)

// This file has the part of "Large calls" in docs/protocol.md that concerns the tables.

// errOfferUnused closes an offered stream whose call was answered without it.
var errOfferUnused = wire.Errorf(wire.CodeCanceled, "the call was answered without this stream")

// MaxPayload returns the limit on a payload that the leader gave at the last login.
func (s *Session) MaxPayload() int { return s.Caller.maxPayload }

// Offer gives a call that has not been started a stream, which its provider can take for
// an answer that is too large for a frame. It does nothing if the leader has no streams,
// or if there is no room for one more stream or header. Nor does it if the user has set a
// header of the same name, which the offer would hide from a provider without streams.
// A broadcast gets no stream either, since it has many providers.
func (s *Session) Offer(call *Call, w streams.Watcher) {
	if !s.Caller.mayOpen || call.isBroadcast() {
		return
	}
	for name := range call.Headers.All() {
		if string(name) == wire.StreamHeader {
			return
		}
	}
	stream, _, refusal := s.Streams.Open(call.App, call.Service, nil, true, w)
	if refusal != nil {
		return
	}
	headers, fits := wire.WithStreamHeader(wire.OfferStream(s.id, stream.ID().Number), call.Headers)
	if !fits {
		stream.Close(errOfferUnused)
		return
	}
	call.Offer, call.Headers = stream, headers
}

// settleOffer decides whether the offered stream has the answer of a call, for which
// the frame e has just come.
func (c *Caller) settleOffer(now time.Duration, call *Call, e *wire.Envelope) {
	value, _, found := wire.CutStreamHeader(e.Headers)
	accepted := found && value == "" // a provider without streams may have echoed the offer
	switch {
	case call.Err == nil && !accepted:
		return
	case call.Offer.Bound():
		// The frame may come from a second run of an idempotent call, or say that the
		// provider has since left. Neither matters to the stream of the first run.
		call.Err = nil
	case call.Err != nil:
	case !c.mayOpen:
		call.Err = &wire.Error{Code: wire.CodeUnsupported, Message: noStreams, MaybeRan: true}
	default:
		call.Err = call.Offer.Accepted(now, e.Payload)
	}
	call.Answer, call.Streamed = nil, call.Err == nil
}

// takeStreamHeader takes the mark of a large call off a new task's headers, and notes what it says.
func (t *Task) takeStreamHeader() {
	value, rest, found := wire.CutStreamHeader(t.Headers)
	opens := t.Header.Kind == wire.KindOpen
	if !found || !wire.IsStreamMark(value, opens) {
		return
	}
	t.Headers = rest
	if opens {
		t.Large = true
		return
	}
	// A client without streams may have passed on the header of a call that it got.
	caller, number, _ := wire.ParseStreamOffer(value)
	t.Large, t.offer = caller == t.ID.Caller, number
}

// AnswerWithStream answers a running task that is Large by accepting its stream. The task
// keeps its place in the window and its key until Finish, whose result then goes nowhere.
func (s *Session) AnswerWithStream(now time.Duration, t *Task, w streams.Watcher) (*streams.Stream, *wire.Error) {
	p := &s.Provider
	switch {
	case t.answered || !p.isRunning(t):
		return nil, wire.Errorf(CodeHandler, "the call has been answered already")
	case t.Interrupted:
		return nil, wire.Errorf(wire.CodeCanceled, "the caller gave the call up")
	case now >= t.Deadline:
		return nil, wire.Errorf(wire.CodeDeadline, "the deadline came before the provider could accept the call's stream")
	case !s.Caller.mayOpen:
		return nil, wire.Errorf(wire.CodeTooLarge, "the call is over the cluster's limit of %d bytes, and %s", p.maxPayload, noStreams)
	}
	opening, opens := t.Payload, t.Header.Kind == wire.KindOpen
	if !opens {
		opening = wire.Opening{Number: t.offer, Fin: true}.Bytes()
	}
	stream, acceptance, refusal := s.Streams.Accept(t.Header, t.ID.Caller, opening, w)
	if refusal != nil {
		return nil, refusal
	}
	p.answer(now, t, result{payload: acceptance, takesOffer: !opens})
	t.answered, t.record = true, nil
	return stream, nil
}

// offerTaken is the headers of a RESPONSE that accepts an offered stream.
var offerTaken, _ = wire.WithStreamHeader("", nil)
