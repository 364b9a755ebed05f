package scheduler

import (
	"math/bits"
	"sync"
	"time"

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

	arrived, deadline time.Duration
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

// newCall returns a call that holds a copy of the request f, whose envelope is e.
func newCall(f wire.Frame, e *wire.Envelope) *call {
	c := allocCall(sizeClass(len(f)))
	c.frame = append(c.frame, f...)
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
// An OPEN is never repeated, since its stream can have only one provider.
func (c *call) idempotent() bool {
	return c.service != nil && c.service.idempotent && !c.isMessage() && !c.opens()
}

// isMessage reports whether the call delivers a message from a mailbox.
func (c *call) isMessage() bool { return c.header.Flags&wire.FlagDurable != 0 }

// pinned reports whether the call is for one instance rather than any.
func (c *call) pinned() bool { return c.keyed || c.header.ToSn != 0 }

// reroutable reports whether the call need not wait for a detached instance
// that may hold it, because any instance may run it again (failover rule 8).
func (c *call) reroutable() bool { return c.idempotent() && !c.pinned() }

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
	if c.header.Flags&wire.FlagRetry != 0 {
		a.startProbing(b, c)
	} else {
		a.route(c)
	}
}

// charge counts the call against the limits of its caller's session and app if
// sign is 1, and gives that credit back if sign is -1.
func (c *call) charge(sign int64) {
	c.caller.bytes.Add(sign * int64(c.payloadSize))
	c.caller.app.heldBytes.Add(sign * int64(len(c.frame)+callOverhead))
}

// complete counts the outcome of a call, whose code is "" after a success, and
// gives the caller its credit back. That must happen before the answer is sent,
// because the caller spends the credit again as soon as it has the answer.
func (a *app) complete(c *call, code string) {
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
}

// fail answers the call with an error of the router's.
func (a *app) fail(b Batch, c *call, err *wire.Error) {
	// These are copied first, because abandon may recycle the call.
	caller, header, conn := c.caller, c.header, c.conn
	stamp := wire.Stamp{Caller: c.id.Caller, Slot: c.id.Slot}
	err.MaybeRan = c.instance != nil
	a.abandon(c, err.Code)
	caller.refuse(b, conn, header, stamp, err)
}

// discard removes a completed call from every table and list, and recycles it.
func (a *app) discard(c *call) {
	delete(a.calls, c.id)
	if c.timeout != 0 {
		a.waitingMessages--
	}
	c.clearDoubt()
	if c.instance != nil {
		a.undispatch(c)
	}
	a.leaveKeyQueue(c)
	c.unlink()
	c.recycle()
}

// expire fails the calls whose deadline has passed.
func (a *app) expire(b Batch) {
	for c := a.deadlines.Due(b.Now()); c != nil; c = a.deadlines.Due(b.Now()) {
		a.failExpired(b, c)
	}
}

func (a *app) failExpired(b Batch, c *call) {
	if in := c.instance; in != nil && in.conn == nil && c.isMessage() {
		// The handler's timeout may be shorter than the grace of a provider that has died.
		a.fail(b, c, wire.Errorf(wire.CodeOutcomeUnknown, "instance %d of app %q had the message when its connection was lost", in.sn, a.name))
		return
	}
	where := "waiting in the router for an instance of"
	if c.instance != nil {
		where = "at an instance of"
	}
	a.fail(b, c, wire.Errorf(wire.CodeDeadline, "the deadline passed with the call %s app %q", where, a.name))
}
