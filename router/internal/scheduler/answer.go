package scheduler

import "github.com/soe-router/soe/internal/wire"

// answer passes a provider's answer on and takes its credit back.
func (s *Session) answer(t Batch, link Conn, f wire.Frame, h wire.Header, e *wire.Envelope) {
	a, in := s.app, s.instance
	if in == nil {
		return
	}
	a.mu.Lock()
	defer a.unlock(t)
	c := a.calls[wire.CallID{Caller: e.Caller, Slot: e.Slot, MessageID: h.MessageID}]
	if c == nil || c.instance != in || in.link != link {
		return
	}
	a.out.count(len(e.Payload))
	in.calls++
	if limit := a.core.limits.MaxPayload; !c.abandoned && len(e.Payload) > limit {
		a.fail(t, c, wire.Errorf(wire.CodeTooLarge, "the answer has %d bytes; the limit is %d", len(e.Payload), limit))
	}
	if !c.abandoned {
		a.deliver(t, c, f, h.Kind, e)
	}
	a.forget(c)
	a.feed(t, in)
}

func (a *app) deliver(t Batch, c *call, f wire.Frame, kind wire.Kind, e *wire.Envelope) {
	code := ""
	if kind == wire.KindError {
		code = "provider"
	}
	a.conclude(c, code)
	a.outcomes(c.service).Observe(t.Now() - c.arrived)
	c.caller.app.in.count(len(e.Payload))

	reply := c.header.Reply(kind)
	reply.FromSn = c.instance.sn
	stamp := wire.Stamp{Caller: c.id.Caller, Slot: c.id.Slot, Epoch: a.core.Epoch()}
	if len(e.Key) > 0 {
		f = wire.AppendCall(nil, reply, &wire.Envelope{Headers: e.Headers, Payload: e.Payload})
	}
	f.SetHeader(reply)
	f.SetStamp(stamp)
	t.Send(c.link, f)
}
