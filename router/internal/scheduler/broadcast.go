package scheduler

import (
	"time"

	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// A broadcast is one call for its caller, and is never pending itself. It has a leg for
// each session that it goes to. A leg is a call that is pinned to that session, so it keeps
// to the window, waits for a detached session and is sent again after a resume. All legs
// share the broadcast's frame, with its Caller, Slot and MessageId, so a session that gets
// a resent broadcast answers it from memory (failover rule 3). Their results become the
// broadcast's one answer (broadcast_answer.go).

const (
	// maxBroadcastPayload bounds the payload of a broadcast, and each session's answer to it.
	maxBroadcastPayload = 64 << 10
	// defaultFanOut is the default of Limits.FanOutPerTick.
	defaultFanOut = 4096
	// minLegs is how many legs a broadcast may have while its app is short of memory.
	minLegs = 64
)

// A broadcast is the state of a call that goes to many sessions.
type broadcast struct {
	resent  bool           // whether it came with RETRY, so that an earlier copy may have run
	started bool           // whether it has chosen its endpoints
	rest    []*endpoint    // those that it has yet to reach
	legs    list.List[leg] // those that have no result yet
	results broadcastResults
}

// A leg is the part of a broadcast that goes to one session.
type leg struct {
	call
	parent *call // it is valid only while the leg is in its broadcast's legs
	to     *instance
	member list.Node[leg] // in broadcast.legs
}

// A legID finds a leg from its answer.
type legID struct {
	call wire.CallID
	to   *instance
}

// broadcasting reports whether the call is a broadcast that has started.
func (c *call) broadcasting() bool { return c.broadcast != nil && c.broadcast.started }

// checkBroadcast returns why a broadcast must be refused, beyond what holds for any call, or nil.
func (s *Session) checkBroadcast(h wire.Header, e *wire.Envelope) *wire.Error {
	switch {
	case string(e.Endpoint) == names.AllEndpoints && !s.MayList():
		return wire.Errorf(wire.CodeNotAuthorized, "the endpoint's key does not allow it to list endpoints, or to broadcast to all of them")
	case h.Kind == wire.KindOpen:
		return wire.Errorf(wire.CodeBadRequest, "a stream cannot be broadcast")
	case len(e.Key) > 0:
		return wire.Errorf(wire.CodeBadRequest, "a broadcast cannot have an order key; wait for its answer before the next, or call each endpoint")
	case len(e.Payload) > maxBroadcastPayload:
		return wire.Errorf(wire.CodeTooLarge, "the payload has %d bytes; the limit for a broadcast is %d", len(e.Payload), maxBroadcastPayload)
	}
	return nil
}

// advanceBroadcast is place for a broadcast. It is called again after each tick until
// all endpoints are reached, and once more when the last leg has its result.
func (a *app) advanceBroadcast(b Batch, c *call) {
	bc := c.broadcast
	if !bc.started {
		a.startBroadcast(b, c)
	}
	a.fanOut(b, c)
	switch {
	case len(bc.rest) > 0:
		a.fanningOut.PushBack(&c.node, c)
	case bc.legs.Len() == 0:
		a.answerBroadcast(b, c)
	}
}

// startBroadcast chooses the endpoints. It also brings the deadline forward, so that the
// results which have come by then reach the caller in time.
func (a *app) startBroadcast(b Batch, c *call) {
	c.broadcast.started, c.broadcast.rest = true, a.fleet
	if c.endpoint != nil {
		c.broadcast.rest = []*endpoint{c.endpoint}
	}
	a.inFlight++
	c.dispatched = b.Now()
	left := c.deadline - b.Now()
	c.deadline -= min(max(left/10, 50*time.Millisecond), time.Second, left/2)
	a.deadlines.Set(&c.timer, c, c.deadline)
}

// fanOut makes the legs for as many further endpoints as it may now. The sessions that
// have room get the request in one SendAll.
func (a *app) fanOut(b Batch, c *call) {
	bc := c.broadcast
	for len(bc.rest) > 0 && a.mayFanOut(c) {
		e := bc.rest[0]
		bc.rest = bc.rest[1:]
		if c.endpoint == nil {
			a.fannedOut++
		}
		for _, in := range e.instances {
			if in.provides(c.service) {
				a.startLeg(b, c, in)
			}
		}
	}
	h := c.legHeader()
	h.ToSn = 0
	c.frame.SetHeader(h)
	c.frame.SetStamp(c.stamp(b))
	a.sendToRecipients(b, c.frame)
}

// sendToRecipients sends a frame to the connections gathered in a.recipients.
func (a *app) sendToRecipients(b Batch, f wire.Frame) {
	if len(a.recipients) > 0 {
		b.SendAll(a.recipients, f)
		clear(a.recipients)
		a.recipients = a.recipients[:0]
	}
}

// mayFanOut reports whether the broadcast may reach one more endpoint now. Its legs take
// at most half of the calling app's memory, so that the app's other calls go on.
func (a *app) mayFanOut(c *call) bool {
	if c.endpoint != nil {
		return true
	}
	limit := int64(a.scheduler.limits.AppBytes)
	if share := a.scheduler.appShare.Load(); share > 0 {
		limit = min(limit, share)
	}
	return a.fannedOut < a.scheduler.limits.FanOutPerTick && (c.broadcast.legs.Len() < minLegs || c.caller.app.heldBytes.Load() < limit/2)
}

// legHeader returns the header of the broadcast's legs. A RETRY that only took the
// broadcast over says nothing about them.
func (c *call) legHeader() wire.Header {
	h := c.header
	if !c.broadcast.resent {
		h.Flags &^= wire.FlagRetry
	}
	return h
}

// startLeg starts the broadcast on its way to one session.
func (a *app) startLeg(b Batch, parent *call, in *instance) {
	id := legID{parent.id, in}
	if a.legs[id] != nil { // the session is still at work on an earlier copy, which was given up
		a.addResult(parent, in, wire.KindError, lateAndMaybeRan)
		return
	}
	l := &leg{parent: parent, to: in}
	c := &l.call
	c.id, c.header, c.epoch, c.deadline = parent.id, parent.legHeader(), parent.epoch, parent.deadline
	c.caller, c.service, c.frame, c.payloadSize = parent.caller, parent.service, parent.frame, parent.payloadSize
	c.endpoint, c.leg = in.endpoint, l
	if a.legs == nil {
		a.legs = make(map[legID]*call)
	}
	a.legs[id] = c
	parent.broadcast.legs.PushBack(&l.member, l)
	in.endpoint.calls++
	c.caller.hold(callOverhead)

	switch {
	case parent.broadcast.resent && a.predecessorMayHaveRun(c):
		a.startProbing(b, c)
	case in.hasRoom() && !in.noNames:
		a.makePending(b, c, in)
		a.in.count(c.payloadSize)
		a.recipients = append(a.recipients, in.conn)
	default:
		a.makeReady(c)
	}
}

// predecessorMayHaveRun reports whether an earlier session of the leg's endpoint may have
// run the broadcast. The leg then goes only to a session that holds it, as a resent call
// would (failover rule 5). A clean departure counts too, because no caller confirms the
// answer to a leg. For a name with several logins, each session counts by itself.
func (a *app) predecessorMayHaveRun(c *call) bool {
	in := c.leg.to
	if in.several || in.declaresIdempotent(c.service) {
		return false
	}
	record := a.scheduler.state.Load().Endpoint(a.id, in.endpoint.name)
	return record == nil || max(record.LastDeparture, record.LastLeave) > c.epoch
}

// placeLeg is place for a leg.
func (a *app) placeLeg(b Batch, c *call) {
	switch in := c.leg.to; {
	case in.ended:
		a.fail(b, c, wire.Errorf(wire.CodeOffline, "the session of %s ended before it got the broadcast", a.describe(in)))
	case in.hasRoom():
		a.dispatch(b, c, in)
	case in.accepting():
		in.queue.push(c)
	default:
		c.endpoint.unroutable.PushBack(&c.node, c)
	}
}

// forgetLeg removes a leg from the app's table, and frees the table once it is empty.
func (a *app) forgetLeg(c *call) {
	delete(a.legs, legID{c.id, c.leg.to})
	if len(a.legs) == 0 {
		a.legs = nil
	}
}

// cancelLegs tells the sessions that may be running the broadcast to stop.
func (a *app) cancelLegs(b Batch, c *call) {
	for l := range c.broadcast.legs.All {
		if l.to.conn != nil && l.maybeRan() {
			a.recipients = append(a.recipients, l.to.conn)
		}
	}
	a.sendToRecipients(b, c.cancellation(b, 0))
}

// endBroadcast gives up the legs that are left of a broadcast that is over, and frees its results.
func (a *app) endBroadcast(c *call) {
	bc := c.broadcast
	for bc.legs.Len() > 0 {
		a.abandon(&bc.legs.Front().call, "")
	}
	c.caller.hold(-int64(len(bc.results.listed)))
	a.inFlight--
}
