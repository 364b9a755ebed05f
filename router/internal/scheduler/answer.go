package scheduler

import "github.com/soe-router/soe/internal/wire"

// handleAnswer passes a provider's answer on, and fills the room that it frees in
// the window. It ignores the answer unless the call is pending at this instance.
func (s *Session) handleAnswer(b Batch, conn Conn, f wire.Frame, h wire.Header, e *wire.Envelope) {
	a, in := s.app, s.instance
	if in == nil {
		return
	}
	a.mu.Lock()
	defer a.unlock(b)
	id := wire.CallID{Caller: e.Caller, Slot: e.Slot, MessageID: h.MessageID}
	c, limit := a.calls[id], a.scheduler.limits.MaxPayload
	if in.endpoint != nil && (c == nil || c.instance != in) {
		c, limit = a.legs[legID{id, in}], min(limit, maxBroadcastPayload)
	}
	if c == nil || c.instance != in || in.conn != conn {
		return
	}
	a.answersOut.count(len(e.Payload))
	if !c.abandoned && len(e.Payload) > limit {
		a.fail(b, c, wire.Errorf(wire.CodeTooLarge, "the answer has %d bytes; the limit is %d", len(e.Payload), limit))
	}
	switch {
	case c.abandoned:
	case c.leg != nil:
		a.finishLeg(c, h.Kind, e.Payload)
		a.complete(c, "")
	default:
		a.forwardAnswer(b, c, f, h.Kind, e)
	}
	a.discard(c)
	a.fillWindow(b, in)
}

// forwardAnswer completes a call and sends its caller the answer f. It rewrites
// the header and the stamp, so that a provider cannot speak as another.
func (a *app) forwardAnswer(b Batch, c *call, f wire.Frame, kind wire.Kind, e *wire.Envelope) {
	now, code := b.Now(), ""
	if kind == wire.KindError {
		code = a.recordProviderError(b, c, e.Payload)
	} else {
		a.recordSuccess(now, c, len(e.Payload))
	}
	a.countAnswer(now, c, kind, e.Payload)
	a.complete(c, code)
	a.outcomes(c.service).Observe(now - c.arrived)
	c.caller.app.in.count(len(e.Payload))

	reply := c.header.Reply(kind)
	reply.FromSn = c.instance.sn
	stamp := wire.Stamp{Caller: c.id.Caller, Slot: c.id.Slot, Epoch: a.scheduler.Epoch()}
	if len(e.Key) > 0 { // an answer has no key, so this one is dropped
		f = wire.AppendCall(nil, reply, &wire.Envelope{Headers: e.Headers, Payload: e.Payload})
	}
	f.SetHeader(reply)
	f.SetStamp(stamp)
	b.Send(c.conn, f)
}
