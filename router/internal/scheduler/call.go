package scheduler

import (
	"container/heap"
	"math/bits"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A call is a request that the router has taken and that is not yet over. It
// is in doubt, or waiting in one list or queue, or pending at an instance.
type call struct {
	id     wire.CallID
	header wire.Header // with FlagRetry once it may have run
	epoch  uint32
	caller *Session
	link   Conn // the connection that last sent it
	edge   *edge
	// service is nil while the id has no name.
	service *service
	// frame is kept until the answer comes, because rule 6 may send it again.
	frame   wire.Frame
	payload int
	keyed   bool
	key     uint64

	arrived, deadline time.Duration
	heapIndex         int
	// patience is the timeout of a mailbox's call, until it is first handed out.
	patience time.Duration

	node     node[*call]
	queue    *sessionQueue
	lane     *lane
	doubt    *doubt
	instance *instance
	// An abandoned call is over for its caller. It holds its instance's credit,
	// and its key, until the instance answers.
	abandoned bool
}

// callOverhead is about what a call takes beside its frame.
const callOverhead = 384

// Calls are pooled with their buffers, by power of two, up to 128 KiB.
const smallestClass, largestClass = 8, 17

var callPools [largestClass + 1]sync.Pool

func sizeClass(size int) int { return max(bits.Len(uint(size-1)), smallestClass) }

// newCall returns a call that holds a copy of f.
func newCall(f wire.Frame) *call {
	var c *call
	if class := sizeClass(len(f)); class > largestClass {
		c = new(call)
	} else if c, _ = callPools[class].Get().(*call); c == nil {
		c = &call{frame: make([]byte, 0, 1<<class)}
	}
	c.frame = append(c.frame, f...)
	c.node.value = c
	return c
}

func (c *call) recycle() {
	if class := sizeClass(cap(c.frame)); c.frame != nil && class <= largestClass {
		*c = call{frame: c.frame[:0]}
		callPools[class].Put(c)
	}
}

// idempotent reports whether the call may run twice.
func (c *call) idempotent() bool { return c.service != nil && c.service.idempotent }

// pinned reports whether the call is for one instance rather than any.
func (c *call) pinned() bool { return c.keyed || c.header.ToSn != 0 }

// roams reports whether rule 8 spares the call a wait for a detached instance.
func (c *call) roams() bool { return c.idempotent() && !c.pinned() }

// admit makes c one of the app's calls and charges its caller for it.
func (a *app) admit(c *call) {
	a.calls[c.id] = c
	heap.Push(&a.deadlines, c)
	c.charge(1)
}

func (c *call) charge(sign int64) {
	c.caller.bytes.Add(sign * int64(c.payload))
	c.caller.app.held.Add(sign * int64(len(c.frame)+callOverhead))
}

// conclude counts the outcome, "" for a success, and gives the caller its
// credit back. That must precede the answer, on which the caller spends it again.
func (a *app) conclude(c *call, code string) {
	heap.Remove(&a.deadlines, c.heapIndex)
	c.charge(-1)
	outcomes := a.outcomes(c.service)
	outcomes.Calls++
	c.edge.calls++
	if code != "" {
		outcomes.AddErrors(code, 1)
		c.edge.errors++
	}
}

// giveUp ends the call for its caller without an answer from a provider.
func (a *app) giveUp(c *call, code string) {
	a.conclude(c, code)
	if c.instance == nil {
		a.forget(c)
		return
	}
	c.instance.bytes -= len(c.frame)
	c.abandoned, c.frame = true, nil
}

// fail answers the call with an error of the router's.
func (a *app) fail(t Batch, c *call, err *wire.Error) {
	header, link, stamp := c.header, c.link, wire.Stamp{Caller: c.id.Caller, Slot: c.id.Slot}
	caller := c.caller
	err.MaybeRan = c.instance != nil
	a.giveUp(c, err.Code)
	caller.refuse(t, link, header, stamp, err)
}

// forget drops every trace of a call that has concluded.
func (a *app) forget(c *call) {
	delete(a.calls, c.id)
	if c.patience != 0 {
		a.deliveries--
	}
	c.clearDoubt()
	if c.instance != nil {
		a.takeBack(c)
	}
	a.leaveLane(c)
	c.unlink()
	c.recycle()
}

func (a *app) expire(t Batch) {
	for len(a.deadlines) > 0 && a.deadlines[0].deadline <= t.Now() {
		a.failLate(t, a.deadlines[0])
	}
}

func (a *app) failLate(t Batch, c *call) {
	where := "waiting in the router for an instance of"
	if c.instance != nil {
		where = "at an instance of"
	}
	a.fail(t, c, wire.Errorf(wire.CodeDeadline, "the deadline passed with the call %s app %q", where, a.name))
}

// deadlines is a heap of the calls that are not abandoned, soonest first.
type deadlines []*call

func (d deadlines) Len() int           { return len(d) }
func (d deadlines) Less(i, j int) bool { return d[i].deadline < d[j].deadline }

func (d deadlines) Swap(i, j int) {
	d[i], d[j] = d[j], d[i]
	d[i].heapIndex, d[j].heapIndex = i, j
}

func (d *deadlines) Push(x any) {
	c := x.(*call)
	c.heapIndex = len(*d)
	*d = append(*d, c)
}

func (d *deadlines) Pop() any {
	last := len(*d) - 1
	c := (*d)[last]
	(*d)[last], *d = nil, (*d)[:last]
	return c
}
