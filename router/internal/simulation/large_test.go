package simulation

import (
	"github.com/soe-router/soe/internal/calls"
)

// offerStream has a call offer a stream for its answer, as "Large calls" in
// docs/protocol.md says.
func (c *client) offerStream(k *call) {
	e := c.newEnd(k, "", answer)
	e.data, e.finished = nil, true
	c.Offer(&k.Call, e)
	e.Stream, k.end = k.Offer, e
}

// answerWithStream has a run take the stream that its call offers, and go on for a while.
// It reports whether it did.
func (c *client) answerWithStream(t *calls.Task, r *run) bool {
	w, k := c.w, c.w.callWith(t.Payload)
	if !t.Large || c.noStreams || r.stream != nil || !k.largeAnswer {
		return false
	}
	e := c.newEnd(k, string(r.answer), closeAtOnce, closeAtOnce, abort)
	e.Stream, _ = c.AnswerWithStream(w.now, t, e)
	if e.Stream == nil {
		e.closed = true
		return false
	}
	w.log(c, "ANSWERS %v with a stream", k)
	e.peer, r.stream = k.end, e
	e.start()
	w.after(w.spread(w.Work), func() { c.finish(t, nil) })
	return true
}

// settleOffer takes the result of a call that has offered a stream, and reports whether
// its answer comes in that.
func (w *world) settleOffer(k *call) bool {
	if !k.Streamed {
		k.end.closed = true
		return false
	}
	for _, r := range k.runs {
		if r.stream != nil && r.stream.session == k.Offer.ID().Provider {
			k.answered, k.end.peer = r, r.stream
		}
	}
	if k.answered == nil {
		w.violate(mixUp, "call %v got a stream that none of its runs accepted", k)
		return true
	}
	w.reach("a large answer came in a stream")
	if len(k.runs) > 1 {
		w.reach("a large answer came from one of several runs")
	}
	k.end.start()
	return true
}

// unwanted reports whether e is a provider's end of an offered stream, whose caller has
// taken another answer.
func (e *streamEnd) unwanted() bool {
	k := e.open
	return k.Offer != nil && e != k.end && k.end.peer != e && (k.done || k.Offer.Bound() && k.Offer.ID().Provider != e.session)
}
