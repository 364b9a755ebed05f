package scheduler

import (
	"errors"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// ErrSlow ends a connection whose app is over a limit, when its call cannot be
// refused: a keyed call would lose its place, and a RETRY would be failed by
// the router alone. The client resumes and resends.
//
// The core takes no further call from that connection, but goes on answering
// the earlier ones. So it should be closed only after SlowLinger: closed at once,
// it would lose those answers, and its resends would meet the limit again.
var ErrSlow = errors.New("the app is over its limit of queued bytes or calls per second")

// SlowLinger is how long a connection should outlive ErrSlow.
const SlowLinger = 100 * time.Millisecond

func (s *Session) request(t Batch, link Conn, f wire.Frame, h wire.Header, e *wire.Envelope) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link != link {
		return nil
	}
	if h.Flags&wire.FlagDurable != 0 {
		return s.post(t, link, len(f), h, e)
	}
	core := s.app.core
	h.FromID, h.FromSn, e.Caller = s.app.id, s.sn, s.id
	h.Flags &= wire.FlagRetry | wire.FlagWait
	s.app.out.count(len(e.Payload))

	target := core.app(h.ToID)
	refusal := s.claimSlot(t, h, e, target)
	if target == nil {
		if refusal == nil {
			refusal = s.noSuchApp(h)
		}
		core.leaf.Lock()
		countRefusal(&core.retired.Outcomes, refusal)
		core.leaf.Unlock()
		s.refuse(t, link, h, e.Stamp, refusal)
		return nil
	}

	target.mu.Lock()
	defer target.unlock(t)
	svc := target.services[h.Service]
	id := wire.CallID{Caller: s.id, Slot: e.Slot, MessageID: h.MessageID}
	if known := target.calls[id]; known != nil {
		if refusal = takeOver(known, h, link); refusal == nil {
			return nil
		}
	}
	// Only now: a call that was not taken over could wait for ever on its former
	// connection's output, and hold the memory that the earlier resends need.
	if s.choked {
		return nil
	}
	if refusal == nil {
		refusal = s.check(target, svc, h, e)
	}
	if refusal == nil {
		refusal = s.app.spend(t, len(f))
		if refusal != nil && (len(e.Key) > 0 || h.Flags&wire.FlagRetry != 0) {
			s.choked = true
			return ErrSlow
		}
	}
	if refusal != nil {
		countRefusal(target.outcomes(svc), refusal)
		s.refuse(t, link, h, e.Stamp, refusal)
		return nil
	}

	c := newCall(f)
	c.id, c.header, c.epoch = id, h, e.Epoch
	c.caller, c.link, c.edge, c.service = s, link, target.edge(s.app), svc
	c.payload = len(e.Payload)
	c.arrived = t.Now()
	c.deadline = c.arrived + time.Duration(e.Timeout)*time.Millisecond
	if len(e.Key) > 0 {
		c.keyed, c.key = true, hashKey(e.Key)
	}
	target.admit(c)
	if h.Flags&wire.FlagRetry != 0 {
		target.raiseDoubt(t, c)
	} else {
		target.route(c)
	}
	return nil
}

// claimSlot cancels the call that was on the slot before, unless this one
// repeats it. It runs before the target is locked, as that call may be another
// app's.
func (s *Session) claimSlot(t Batch, h wire.Header, e *wire.Envelope, target *app) *wire.Error {
	limits := &s.app.core.limits
	if int(e.Slot) >= limits.Slots {
		return wire.Errorf(wire.CodeBadRequest, "slot %d is not below %d", e.Slot, limits.Slots)
	}
	for len(s.slots) <= int(e.Slot) {
		s.slots = append(s.slots, slot{})
	}
	claim := slot{target, h.MessageID}
	retry := h.Flags&wire.FlagRetry != 0
	if !retry || s.slots[e.Slot] != claim {
		s.cancelSlot(t, e.Slot, nil)
	}
	if !retry && !s.swept && s.overCredit(h, e) {
		// Resends come before any new call (rule 2), so what still belongs to an
		// earlier connection was given up while no CANCEL could get through.
		s.swept = true
		for i := range s.slots {
			s.cancelSlot(t, uint16(i), s.link)
		}
	}
	s.slots[e.Slot] = claim
	return nil
}

// overCredit gives resends twice the credit, because the router cannot yet
// tell which of the earlier connection's calls were given up.
func (s *Session) overCredit(h wire.Header, e *wire.Envelope) bool {
	credit := int64(s.app.core.limits.Bytes)
	if h.Flags&wire.FlagRetry != 0 {
		credit *= 2
	}
	return s.bytes.Load()+int64(len(e.Payload)) > credit
}

// takeOver lets a RETRY take over the call that it repeats (rule 4).
func takeOver(c *call, h wire.Header, link Conn) *wire.Error {
	switch {
	case h.Flags&wire.FlagRetry == 0:
		return wire.Errorf(wire.CodeBadRequest, "MessageId %d is still in use on slot %d", c.id.MessageID, c.id.Slot)
	case c.abandoned:
		return wire.Errorf(wire.CodeDeadline, "the call had expired or been cancelled")
	}
	c.link = link
	c.header.Flags |= wire.FlagRetry
	return nil
}

func (s *Session) check(target *app, svc *service, h wire.Header, e *wire.Envelope) *wire.Error {
	limits := &s.app.core.limits
	name := ""
	if svc != nil {
		name = svc.name
	}
	switch {
	case target.removed:
		return s.noSuchApp(h)
	case !s.app.policy.Load().Allows(target.name, name):
		return s.notAuthorized(h)
	case h.Service <= 0:
		return wire.Errorf(wire.CodeBadRequest, "ServiceId %d is neither a service nor a control code", h.Service)
	case e.Timeout == 0 || time.Duration(e.Timeout)*time.Millisecond > wire.MaxTimeout:
		return wire.Errorf(wire.CodeBadRequest, "a timeout of %d ms is not between 1 and %d", e.Timeout, wire.MaxTimeout.Milliseconds())
	case len(e.Payload) > limits.MaxPayload:
		return wire.Errorf(wire.CodeTooLarge, "the payload has %d bytes; the limit is %d", len(e.Payload), limits.MaxPayload)
	case s.overCredit(h, e):
		return wire.Errorf(wire.CodeOverloaded, "the session's unanswered calls would hold more than %d bytes", limits.Bytes)
	}
	return nil
}

// noSuchApp tells only a caller that may call every app which ids are free.
func (s *Session) noSuchApp(h wire.Header) *wire.Error {
	if !s.app.policy.Load().everything {
		return s.notAuthorized(h)
	}
	return wire.Errorf(wire.CodeNotFound, "no app has the id %d", h.ToID)
}

func (s *Session) notAuthorized(h wire.Header) *wire.Error {
	return wire.Errorf(wire.CodeNotAuthorized, "the may_call list of app %q does not cover app %d, service %d", s.app.name, h.ToID, h.Service)
}

// spend holds one more call of the app's against its limits.
func (a *app) spend(t Batch, size int) *wire.Error {
	limits := &a.core.limits
	if limit := a.core.appBytes.Load(); a.held.Load()+int64(size+callOverhead) > limit {
		return wire.Errorf(wire.CodeOverloaded, "the unanswered calls of app %q hold its limit of %d bytes", a.name, limit)
	}
	// Each call moves paidTo on by its share of a second. It may run a second
	// ahead of the clock, which is the burst.
	now, cost := int64(t.Now()), int64(time.Second)/int64(limits.AppRate)
	for {
		old := a.paidTo.Load()
		next := max(old, now) + cost
		if next-now > int64(time.Second) {
			return wire.Errorf(wire.CodeOverloaded, "app %q is over its limit of %d calls per second", a.name, limits.AppRate)
		}
		if a.paidTo.CompareAndSwap(old, next) {
			return nil
		}
	}
}

// refuse sends one of the router's own errors for the request with header h.
func (s *Session) refuse(t Batch, link Conn, h wire.Header, stamp wire.Stamp, err *wire.Error) {
	reply := h.Reply(wire.KindError)
	switch err.Code {
	case wire.CodeNotFound:
		reply.Service = wire.ServiceNotFound
	case wire.CodeNotAuthorized:
		reply.Service = wire.ServiceNotAuthorized
	default:
		reply.Service = wire.ServiceFailed
	}
	err.MaybeRan = err.MaybeRan || h.Flags&wire.FlagRetry != 0
	stamp.Epoch, stamp.Timeout = s.app.core.Epoch(), 0
	e := wire.Envelope{Stamp: stamp, Payload: err.JSON()}
	s.app.in.count(len(e.Payload))
	t.Send(link, wire.AppendCall(nil, reply, &e))
}
