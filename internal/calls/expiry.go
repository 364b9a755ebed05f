package calls

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A caller's deadline passes just before the router's, and only the router knows whether the
// call still waits in its queue. So the caller asks, with a CANCEL that is answered, and holds
// the call's error back until then. The call fails with deadline whatever the answer is.

// expiryTimeout is how long after its deadline a call waits for that answer.
const expiryTimeout = 250 * time.Millisecond

const noAnswer = "no answer came before the deadline"

// Expire is Cancel for a call whose time is up. The call may finish up to expiryTimeout later.
func (c *Caller) Expire(now time.Duration, call *Call) {
	switch {
	case call.node.List() != &c.pending || call.expired:
	case call.sends == 0:
		c.Cancel(call, wire.CodeDeadline, "the deadline came before the call could be sent")
	case !c.mayAsk || call.interrupted || call.Flags&wire.FlagDurable != 0:
		// No leader can speak for a copy that went to another, and a post is never withdrawn.
		c.Cancel(call, wire.CodeDeadline, noAnswer)
	default:
		call.expired = true
		c.queueCancel(call, wire.CodeDeadline)
		c.deadlines.Set(&call.timer, call, now+expiryTimeout)
	}
}

// expire deals with the calls whose deadline has come, or whose wait after it is over.
func (c *Caller) expire(now time.Duration) {
	for call := c.deadlines.Due(now); call != nil; call = c.deadlines.Due(now) {
		if call.expired {
			c.Cancel(call, wire.CodeDeadline, noAnswer)
		} else {
			c.Expire(now, call)
		}
	}
}

// lateAnswer returns the error of an expired call that has been answered.
func lateAnswer(h wire.Header, e *wire.Envelope) *wire.Error {
	late := &wire.Error{Code: wire.CodeDeadline, Message: noAnswer, MaybeRan: true}
	if h.Kind == wire.KindError {
		answer := ParseError(e.Payload)
		late.MaybeRan = answer.MaybeRan
		if h.Service < 0 && answer.Code == wire.CodeDeadline {
			late.Message = answer.Message
		}
	}
	return late
}

// detach notes that the connection is lost. The expired calls fail, since they are never resent.
func (c *Caller) detach() {
	c.mayAsk = false
	for call := range c.pending.All {
		if call.sends == 0 {
			return
		}
		call.interrupted = true
		if call.expired {
			c.Cancel(call, wire.CodeDeadline, noAnswer)
		}
	}
}
