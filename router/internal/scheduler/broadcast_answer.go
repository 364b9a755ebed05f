package scheduler

import (
	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/wire"
)

// broadcastResults are the results of a broadcast's legs so far.
type broadcastResults struct {
	listed []byte // the payload of the answer; it counts against the calling app's memory
	// omitted counts those for which it had no room, and omittedErrors the errors among them.
	omitted, omittedErrors int
}

// summaryRoom is kept free in an answer for the results that name no endpoint.
const summaryRoom = 384

// These are the results of the legs that are left at the deadline. Thousands may be
// listed in one answer, so they are short.
var (
	lateAndMaybeRan = (&wire.Error{Code: wire.CodeDeadline, Message: "no answer came in time", MaybeRan: true}).JSON()
	lateAndNotSent  = (&wire.Error{Code: wire.CodeDeadline, Message: "it could not be sent in time"}).JSON()
)

// finishLeg makes an answer or an error the result of a leg, which the caller must then
// complete or abandon. After the last result the broadcast is answered.
func (a *app) finishLeg(c *call, kind wire.Kind, body []byte) {
	parent := c.leg.parent
	a.addResult(parent, c.leg.to, kind, body)
	if bc := parent.broadcast; bc.legs.Len() == 1 && len(bc.rest) == 0 {
		a.makeReady(parent)
	}
}

// addResult lists one session's result, or only counts it if the answer, the calling
// app's memory or the caller's share of that is full.
func (a *app) addResult(c *call, of *instance, kind wire.Kind, body []byte) {
	results, limits := &c.broadcast.results, &a.scheduler.limits
	result := wire.BroadcastResult{Kind: kind, Endpoint: []byte(of.endpoint.name), Body: body}
	size := result.Size()
	answerFull := len(results.listed)+size+summaryRoom > limits.MaxPayload
	memoryFull := c.caller.app.heldBytes.Load()+int64(size) > int64(limits.AppBytes)
	if answerFull || memoryFull || c.caller.overShareOfBytes(size) {
		results.omitted++
		if kind == wire.KindError {
			results.omittedErrors++
		}
		return
	}
	results.listed = result.Append(results.listed)
	c.caller.hold(int64(size))
}

// answerBroadcast sends the caller the results. A leg that has none yet has missed the deadline.
func (a *app) answerBroadcast(b Batch, c *call) {
	bc := c.broadcast
	for l := range bc.legs.All {
		body := lateAndNotSent
		if l.maybeRan() {
			body = lateAndMaybeRan
		}
		a.addResult(c, l.to, wire.KindError, body)
	}
	e := wire.Envelope{
		Stamp:   wire.Stamp{Caller: c.id.Caller, Slot: c.id.Slot, Epoch: a.scheduler.Epoch()},
		Payload: bc.appendSummaries(bc.results.listed),
	}
	conn, answer := c.conn, wire.AppendCall(nil, c.header.Reply(wire.KindResponse), &e)
	a.outcomes(c.service).Observe(b.Now() - c.arrived)
	c.caller.app.in.count(len(e.Payload))
	a.recordSuccess(b.Now(), c, len(e.Payload))
	a.abandon(c, "")
	b.Send(conn, answer)
}

// appendSummaries appends the results that count the endpoints which are not listed.
func (bc *broadcast) appendSummaries(dst []byte) []byte {
	if len(bc.rest) > 0 {
		err := wire.Errorf(wire.CodeDeadline, "the deadline came before the broadcast had reached up to %s", plural.Count(len(bc.rest), "more endpoint"))
		err.MaybeRan = bc.resent
		dst = wire.BroadcastResult{Kind: wire.KindError, Body: err.JSON()}.Append(dst)
	}
	if r := &bc.results; r.omitted > 0 {
		err := wire.Errorf(wire.CodeTooLarge, "the answer had no room for %s, with %s among them",
			plural.Count(r.omitted, "more result"), plural.Count(r.omittedErrors, "error"))
		err.MaybeRan = true
		dst = wire.BroadcastResult{Kind: wire.KindError, Body: err.JSON()}.Append(dst)
	}
	return dst
}
