package scheduler

import (
	"cmp"
	"errors"
	"time"

	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/wire"
)

// ErrSlow ends a connection whose app is over a limit, when its call cannot just
// be refused. Later calls would overtake a refused call with a key, and refusing
// a RETRY would fail a call only because a router failed. The client resumes
// and resends.
//
// The scheduler takes no further call from that connection, but goes on answering
// the earlier ones. So it should be closed only after SlowLinger: closed at once,
// it would lose those answers, and its resends would meet the limit again.
var ErrSlow = errors.New("the app is over its limit of queued bytes or calls per second")

// SlowLinger is how long a connection should outlive ErrSlow.
const SlowLinger = 100 * time.Millisecond

// handleRequest admits a call, lets it take over the call that it repeats, or refuses it.
func (s *Session) handleRequest(b Batch, conn Conn, f wire.Frame, h wire.Header, e *wire.Envelope) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != conn {
		return nil
	}
	if h.Kind == wire.KindOpen && !s.hasStreams {
		return errNoStreams
	}
	if len(e.Endpoint) > 0 && !s.hasEndpoints {
		return errNoEndpoints
	}
	s.receipt.noteRequest(h)
	if h.Flags&wire.FlagDurable != 0 {
		return s.handlePost(b, conn, len(f), h, e)
	}
	sched := s.app.scheduler
	// The router says who is calling, whatever the frame claims.
	h.FromID, h.FromSn, e.Caller = s.app.id, s.sn, s.id
	h.Flags &= wire.FlagRetry | wire.FlagWait
	s.app.out.count(len(e.Payload))

	target := sched.app(h.ToID)
	selector, badSelector := sched.takeSelector(h, e)
	refusal := s.claimSlot(b, h, e, target)
	if target == nil {
		if refusal == nil {
			refusal = s.noSuchApp(h)
		}
		s.countRefusal(nil, h, e, refusal)
		s.refuse(b, conn, h, e.Stamp, refusal)
		return nil
	}

	target.mu.Lock()
	defer target.unlock(b)
	svc := target.services[h.Service]
	id := wire.CallID{Caller: s.id, Slot: e.Slot, MessageID: h.MessageID}
	if known := target.calls[id]; known != nil {
		refusal = takeOver(known, h, conn)
		if refusal == nil {
			return nil
		}
	}
	// Even a throttled connection takes its calls over, above. Otherwise such a call
	// could wait for ever on its former connection's congested output, and hold
	// the memory that the earlier resends need.
	if s.throttled {
		return nil
	}
	if refusal == nil {
		refusal = cmp.Or(s.checkRequest(target, svc, h, e), badSelector)
	}
	if refusal == nil && len(e.Endpoint) > 0 {
		refusal = s.checkName(target, h, e)
	}
	if refusal == nil {
		refusal = s.reserve(b, len(f))
		if refusal != nil && (len(e.Key) > 0 || h.Flags&wire.FlagRetry != 0) {
			s.throttled = true
			return ErrSlow
		}
	}
	if refusal != nil {
		s.countRefusal(target, h, e, refusal)
		s.refuse(b, conn, h, e.Stamp, refusal)
		return nil
	}

	c := newCall(f, h, e, s.endpoint)
	c.id, c.epoch, c.selector = id, e.Epoch, selector
	c.caller, c.conn, c.stats, c.service = s, conn, target.statsOf(s.app), svc
	c.arrived = b.Now()
	c.deadline = c.arrived + time.Duration(e.Timeout)*time.Millisecond
	s.noteDeadline(c.deadline)
	if len(e.Endpoint) > 0 {
		target.address(c, e.Endpoint)
	}
	target.admit(b, c)
	return nil
}

// claimSlot cancels the call that was on the slot before, unless this one
// repeats it. It runs before the target is locked, as that call may be another
// app's.
func (s *Session) claimSlot(b Batch, h wire.Header, e *wire.Envelope, target *app) *wire.Error {
	limits := &s.app.scheduler.limits
	if int(e.Slot) >= limits.Slots {
		return wire.Errorf(wire.CodeBadRequest, "slot %d is not below %d", e.Slot, limits.Slots)
	}
	for len(s.slots) <= int(e.Slot) {
		s.slots = append(s.slots, slot{})
	}
	claim := slot{target, h.MessageID}
	retry := h.Flags&wire.FlagRetry != 0
	if !retry || s.slots[e.Slot] != claim {
		s.cancelSlot(b, e.Slot, nil)
	}
	if !retry && !s.staleCancelled && s.overCredit(h, e) {
		// A caller resends before it makes any new call (failover rule 2). So what
		// still belongs to an earlier connection was given up while no CANCEL could
		// get through, and only holds credit.
		s.staleCancelled = true
		for i := range s.slots {
			s.cancelSlot(b, uint16(i), s.conn)
		}
	}
	s.slots[e.Slot] = claim
	return nil
}

// overCredit reports whether a request would take the session past its bytes.
// Resends get twice the credit, because the router cannot yet tell which of the
// earlier connection's calls were given up.
func (s *Session) overCredit(h wire.Header, e *wire.Envelope) bool {
	credit := int64(s.app.scheduler.limits.Bytes)
	if h.Flags&wire.FlagRetry != 0 {
		credit *= 2
	}
	return s.bytes.Load()+int64(len(e.Payload)) > credit
}

// takeOver lets a RETRY take over the call that it repeats, so that the answer
// goes to the new connection (failover rule 4).
func takeOver(c *call, h wire.Header, conn Conn) *wire.Error {
	switch {
	case h.Flags&wire.FlagRetry == 0:
		return wire.Errorf(wire.CodeBadRequest, "MessageId %d is still in use on slot %d", c.id.MessageID, c.id.Slot)
	case c.abandoned:
		return wire.Errorf(wire.CodeDeadline, "the call had expired or been cancelled")
	}
	c.conn = conn
	c.header.Flags |= wire.FlagRetry
	return nil
}

// checkRequest returns why a call or a post must be refused, or nil. svc is nil
// if the target has no such service. target.mu must be held.
func (s *Session) checkRequest(target *app, svc *service, h wire.Header, e *wire.Envelope) *wire.Error {
	limits := &s.app.scheduler.limits
	name := ""
	if svc != nil {
		name = svc.name
	}
	switch {
	case target.removed:
		return s.noSuchApp(h)
	case target.isStale(svc, h.Service) && s.Policy().Covers(target.name):
		// Even a call that would wait is refused, which makes its client look the name up again.
		return wire.Errorf(wire.CodeNoService, "the service id %d is no longer in use: its app was removed, or its unused name was freed; call again", h.Service)
	case !s.mayCall(target.name, name):
		return s.notAuthorized(h)
	case h.Service <= 0:
		return wire.Errorf(wire.CodeBadRequest, "ServiceId %d is neither a service nor a control code", h.Service)
	case e.Timeout == 0 || time.Duration(e.Timeout)*time.Millisecond > wire.MaxTimeout:
		return wire.Errorf(wire.CodeBadRequest, "a timeout of %d ms is not between 1 and %d", e.Timeout, wire.MaxTimeout.Milliseconds())
	case len(e.Payload) > limits.MaxPayload:
		return wire.Errorf(wire.CodeTooLarge, "the payload has %d bytes; the limit is %d", len(e.Payload), limits.MaxPayload)
	case s.overCredit(h, e):
		return wire.Errorf(wire.CodeOverloaded, "the session's unanswered calls would hold more than %d bytes", limits.Bytes)
	case h.Kind == wire.KindOpen:
		return s.checkOpen(target, h)
	}
	return nil
}

// noSuchApp returns the error for a call to an unused app id. Only a caller that
// may call every app learns that the id is unused.
func (s *Session) noSuchApp(h wire.Header) *wire.Error {
	if !s.app.policy.Load().everything || s.scope.Load().narrows() {
		return s.notAuthorized(h)
	}
	return wire.Errorf(wire.CodeNotFound, "no app has the id %d", h.ToID)
}

func (s *Session) notAuthorized(h wire.Header) *wire.Error {
	if s.scope.Load().narrows() {
		return wire.Errorf(wire.CodeNotAuthorized,
			"the may_call lists of app %q and of the endpoint's key do not both cover app %d, service %d", s.app.name, h.ToID, h.Service)
	}
	return wire.Errorf(wire.CodeNotAuthorized, "the may_call list of app %q does not cover app %d, service %d", s.app.name, h.ToID, h.Service)
}

// reserve checks that the app's memory has room for one more call of this size,
// and counts the call against the app's rate. It needs no lock.
func (a *app) reserve(b Batch, size int) *wire.Error {
	limits, held := &a.scheduler.limits, a.heldBytes.Load()
	if held+int64(size+callOverhead) > int64(limits.AppBytes) {
		return wire.Errorf(wire.CodeOverloaded, "the unanswered calls of app %q hold its limit of %d bytes", a.name, limits.AppBytes)
	}
	if share := a.scheduler.appShare.Load(); share > 0 && held > share {
		return wire.Errorf(wire.CodeOverloaded,
			"the router is short of memory, and the unanswered calls of app %q hold more than its share of %d bytes", a.name, share)
	}
	// This is the generic cell rate algorithm. Each call moves rateUsed on by its
	// share of a second. It may run a second ahead of the clock, which is the burst.
	now, cost := int64(b.Now()), int64(time.Second)/int64(limits.AppRate)
	for {
		old := a.rateUsed.Load()
		next := max(old, now) + cost
		if next-now > int64(time.Second) {
			return wire.Errorf(wire.CodeOverloaded, "app %q is over its limit of %s per second", a.name, plural.Count(limits.AppRate, "call"))
		}
		if a.rateUsed.CompareAndSwap(old, next) {
			return nil
		}
	}
}

// refuse sends one of the router's own errors for the request with header h.
func (s *Session) refuse(b Batch, conn Conn, h wire.Header, stamp wire.Stamp, err *wire.Error) {
	reply := h.Reply(wire.KindError)
	switch err.Code {
	case wire.CodeNotFound:
		reply.Service = wire.ServiceNotFound
	case wire.CodeNotAuthorized:
		reply.Service = wire.ServiceNotAuthorized
	default:
		reply.Service = wire.ServiceFailed
	}
	// An earlier copy of a resent call may have run.
	err.MaybeRan = err.MaybeRan || h.Flags&wire.FlagRetry != 0
	stamp.Epoch, stamp.Timeout = s.app.scheduler.Epoch(), 0
	e := wire.Envelope{Stamp: stamp, Payload: err.JSON()}
	s.app.in.count(len(e.Payload))
	b.Send(conn, wire.AppendCall(nil, reply, &e))
}
