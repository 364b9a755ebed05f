package scheduler

import (
	"fmt"
	"math/bits"
	"sync"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
)

// A call is a request that the scheduler has admitted and that is not yet over.
// It is in doubt, or waiting in one list or queue, or pending at an instance.
type call struct {
	id     wire.CallID
	header wire.Header // with FlagRetry once it may have run
	epoch  uint32      // that its caller knew when it first sent the call
	caller *Session
	conn   Conn // the connection that last sent it, and that gets the answer
	stats  *callerStats
	// service is nil while the app has no service with the id.
	service *service
	// endpoint is the one that it is for, if any. A broadcast to all of them has none.
	endpoint *endpoint
	// At most one of these two is set; see broadcast.go.
	broadcast *broadcast
	leg       *leg
	// frame is kept until the answer comes, because a provider that resumes gets
	// its pending calls again (failover rule 6).
	frame       wire.Frame
	payloadSize int
	key         uint64 // the hash of its key, if keyed
	keyed       bool
	// An abandoned call is over for its caller. It holds its instance's credit,
	// and its key, until the instance answers.
	abandoned bool
	// unsent is the size of an abandoned call's request, while that may be in its instance's output.
	unsent int
	// priority puts a message from a mailbox ahead of its consumer's others in a fair queue.
	priority bool
	// repeats says that it may have run at a session which cannot answer for it now. It
	// goes to another only if it is idempotent at that moment.
	repeats bool
	// side is the one that it was given under split. selector is "" unless it selects by label.
	side     side
	split    *fsm.Split
	selector string

	arrived, deadline time.Duration
	dispatched        time.Duration        // when it last became pending
	timer             deadline.Entry[call] // in app.deadlines
	// timeout is set for a message from a mailbox until it is first dispatched.
	// Only then does it get a deadline.
	timeout time.Duration

	// node is in the list that the call waits in, or in instance.pending.
	node     list.Node[call]
	queue    *sessionQueue // while it waits in a fair queue
	keyQueue *keyQueue     // while it is keyed and not pending
	doubt    *doubt        // while it is in doubt
	instance *instance     // while it is pending
}

// callOverhead is about the memory that a call takes beside its frame.
const callOverhead = 384

// Calls are pooled with their buffers, whose sizes are the powers of two from
// 256 bytes to 128 KiB. A size class is the exponent.
const smallestClass, largestClass = 8, 17

var callPools [largestClass + 1]sync.Pool

func sizeClass(size int) int { return max(bits.Len(uint(size-1)), smallestClass) }

// newCall returns a call that holds a copy of the request f, whose envelope is e. The copy
// names the calling endpoint, if from is not empty, in place of the one that is called. It lacks
// any headers that were taken off e.
func newCall(f wire.Frame, h wire.Header, e *wire.Envelope, from string) *call {
	var c *call
	if len(e.Endpoint)+len(from) == 0 && e.FrameSize() == len(f) {
		c = allocCall(sizeClass(len(f)))
		c.frame, c.header = append(c.frame, f...), h
	} else {
		renamed := *e
		renamed.Endpoint = []byte(from)
		c = allocCall(sizeClass(renamed.FrameSize()))
		c.frame = wire.AppendCall(c.frame, h, &renamed)
		c.header = c.frame.Header()
	}
	c.payloadSize = len(e.Payload)
	if len(e.Key) > 0 {
		c.keyed, c.key = true, hashKey(e.Key)
	}
	return c
}

func allocCall(class int) *call {
	if class > largestClass {
		return new(call)
	}
	if c, ok := callPools[class].Get().(*call); ok {
		return c
	}
	return &call{frame: make([]byte, 0, 1<<class)}
}

// recycle returns the call to its pool, unless it has lost its buffer or that is too large.
func (c *call) recycle() {
	if class := sizeClass(cap(c.frame)); c.frame != nil && class <= largestClass {
		*c = call{frame: c.frame[:0]}
		callPools[class].Put(c)
	}
}

// idempotent reports whether the call may run twice. A message from a mailbox is
// repeated only by its deliverer, which must learn of each provider that it may have killed.
// An OPEN is never repeated, since its stream can have only one provider, and a leg has
// nowhere else to go.
func (c *call) idempotent() bool {
	declared := c.service != nil && c.service.idempotent
	if c.endpoint != nil {
		declared = c.leg == nil && c.endpoint.idempotent(c.service)
	}
	return declared && !c.isMessage() && !c.opens()
}

// declarationKnown reports whether any provider has said if the call's service is idempotent.
func (c *call) declarationKnown() bool {
	if c.endpoint != nil {
		return c.endpoint.provides(c.service)
	}
	return c.service != nil && c.service.declared
}

// waits reports whether the call waits for a provider if there is none.
func (c *call) waits() bool { return c.keyed || c.header.Flags&wire.FlagWait != 0 }

// maybeRan reports whether a handler may have run the call, or an earlier copy of it.
func (c *call) maybeRan() bool {
	return c.instance != nil || c.broadcasting() || c.header.Flags&wire.FlagRetry != 0
}

// isMessage reports whether the call delivers a message from a mailbox.
func (c *call) isMessage() bool { return c.header.Flags&wire.FlagDurable != 0 }

// pinned reports whether the call is for one instance rather than any.
func (c *call) pinned() bool { return c.keyed || c.header.ToSn != 0 }

// reroutable reports whether the call need not wait for a detached instance
// that may hold it, because any instance may run it again (failover rule 8). An endpoint's
// only session is always waited for: it may be leaving, and then gets only the calls that it holds.
func (c *call) reroutable() bool {
	return c.idempotent() && !c.pinned() && (c.endpoint == nil || len(c.endpoint.instances) > 1)
}

// stamp returns the stamp with which the call goes to an instance now.
func (c *call) stamp(b Batch) wire.Stamp {
	return wire.Stamp{Caller: c.id.Caller, Slot: c.id.Slot, Epoch: c.epoch, Timeout: wire.Millis(c.deadline - b.Now())}
}

// admit makes c one of the app's calls, charges its caller for it, and starts it
// on its way. A resent call is in doubt first (failover rule 4).
func (a *app) admit(b Batch, c *call) {
	a.calls[c.id] = c
	if c.service != nil {
		c.service.lastUsed = b.Now()
	}
	a.deadlines.Set(&c.timer, c, c.deadline)
	c.charge(1)
	if c.endpoint != nil {
		c.endpoint.calls++
	}
	if c.header.Flags&wire.FlagRetry != 0 && c.broadcast == nil {
		a.startProbing(b, c)
	} else {
		a.route(c)
	}
}

// charge counts the call against the limits of its caller's session and app if
// sign is 1, and gives that credit back if sign is -1.
func (c *call) charge(sign int64) {
	c.caller.bytes.Add(sign * int64(c.payloadSize))
	c.caller.hold(sign * int64(len(c.frame)+callOverhead))
}

// complete counts the outcome of a call, whose code is "" after a success, and
// gives the caller its credit back. That must happen before the answer is sent,
// because the caller spends the credit again as soon as it has the answer.
func (a *app) complete(c *call, code string) {
	if c.leg != nil {
		c.leg.member.Remove()
		c.caller.hold(-callOverhead)
		return
	}
	a.deadlines.Remove(&c.timer)
	c.charge(-1)
	outcomes := a.outcomes(c.service)
	outcomes.Calls++
	c.stats.calls++
	if code != "" {
		outcomes.AddErrors(code, 1)
		c.stats.errors++
	}
}

// abandon ends the call for its caller without an answer from a provider. A
// pending call stays at its instance, but without its frame.
func (a *app) abandon(c *call, code string) {
	a.complete(c, code)
	if c.instance == nil {
		a.discard(c)
		return
	}
	c.instance.bytes -= len(c.frame)
	if c.instance.unsentOutput() > 0 {
		c.setUnsent(len(c.frame))
	}
	c.abandoned, c.frame = true, nil
	a.noteAbandoned(c.instance)
}

// fail answers the call with an error of the router's.
func (a *app) fail(b Batch, c *call, err *wire.Error) {
	err.MaybeRan = err.MaybeRan || c.maybeRan()
	if c.leg != nil {
		a.finishLeg(c, wire.KindError, err.JSON())
		a.abandon(c, err.Code)
		return
	}
	a.recordFailure(b, c, err)
	// These are copied first, because abandon may recycle the call.
	caller, header, conn := c.caller, c.header, c.conn
	stamp := wire.Stamp{Caller: c.id.Caller, Slot: c.id.Slot}
	a.abandon(c, err.Code)
	caller.refuse(b, conn, header, stamp, err)
}

// discard removes a completed call from every table and list, and recycles it.
func (a *app) discard(c *call) {
	if c.leg != nil {
		a.forgetLeg(c)
	} else {
		delete(a.calls, c.id)
	}
	if c.broadcasting() {
		a.endBroadcast(c)
	}
	if c.timeout != 0 {
		a.waitingMessages--
	}
	c.clearDoubt()
	if c.instance != nil {
		a.undispatch(c)
	}
	a.leaveKeyQueue(c)
	c.unlink()
	if e := c.endpoint; e != nil {
		e.calls--
		a.shrinkEndpoint(e)
	}
	if c.leg == nil { // a leg's frame is its broadcast's
		c.recycle()
	}
}

// expire fails the calls whose deadline has passed.
func (a *app) expire(b Batch) {
	for c := a.deadlines.Due(b.Now()); c != nil; c = a.deadlines.Due(b.Now()) {
		a.failExpired(b, c)
	}
}

func (a *app) failExpired(b Batch, c *call) {
	switch in := c.instance; {
	case c.broadcasting():
		a.answerBroadcast(b, c)
	case in != nil && in.conn == nil && c.isMessage():
		// The handler's timeout may be shorter than the grace of a provider that has died.
		a.fail(b, c, wire.Errorf(wire.CodeOutcomeUnknown, "%s had the message when its connection was lost", a.describe(in)))
	default:
		a.fail(b, c, a.deadlineError(c))
	}
}

// deadlineError says where a call was when its deadline passed.
func (a *app) deadlineError(c *call) *wire.Error {
	if c.instance != nil || c.broadcasting() {
		return wire.Errorf(wire.CodeDeadline, "the deadline passed with the call at %s", a.describeTarget(c))
	}
	return wire.Errorf(wire.CodeDeadline, "the deadline passed with the call waiting in the router for %s", a.describeTarget(c))
}

// nearDeadline reports whether the call's deadline may have passed at its caller. The
// router's own is later by the time that the request took to arrive.
func (c *call) nearDeadline(now time.Duration) bool {
	const maxSlack = 25 * time.Millisecond
	return now >= c.deadline-min((c.deadline-c.arrived)/4, maxSlack)
}

// describeTarget says in an error whom the call is for.
func (a *app) describeTarget(c *call) string {
	if c.endpoint != nil {
		return a.describeEndpoint(c.endpoint)
	}
	if c.selector != "" {
		return fmt.Sprintf("an instance of app %q with %s", a.name, c.selector)
	}
	return fmt.Sprintf("an instance of app %q", a.name)
}
