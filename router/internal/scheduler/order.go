package scheduler

import (
	"hash/fnv"
	"sync"

	"github.com/soe-router/soe/internal/wire"
)

// Order by key rests on two things. A lane lets one caller's calls with a key
// leave the router only in the order sent. A flow keeps the key at one instance
// while any call with it is pending there.
//
// A key is known by its hash alone. Two that collide are treated as one, which
// only orders more than was asked.

type laneID struct {
	caller uint64
	key    uint64
}

// A lane is one caller's calls with one key that have not been handed out. Only
// its head can be placed, once it is out of doubt.
type lane struct {
	head *call
	rest list[*call]
}

// A flow exists while calls with its key are pending.
type flow struct {
	instance *instance
	pending  int
	// split says that a failover left the key's calls at several instances.
	split bool
	// waiters cannot go to instance. They wait for the flow to end, and so do all
	// later calls, or it might never.
	waiters list[*call]
}

var (
	lanePool = sync.Pool{New: func() any { return new(lane) }}
	flowPool = sync.Pool{New: func() any { return new(flow) }}
)

// enterLane puts a new call last. One that is sent again goes back to its place
// among the caller's MessageIds.
func (a *app) enterLane(c *call) {
	id := laneID{c.id.Caller, c.key}
	l := a.lanes[id]
	if l == nil {
		l = lanePool.Get().(*lane)
		a.lanes[id], c.lane = l, l
		a.lead(c)
		return
	}
	c.lane = l
	at := l.rest.last
	for at != nil && c.precedes(at.value) {
		at = at.prev
	}
	if at != nil || !c.precedes(l.head) {
		l.rest.insertAfter(at, &c.node)
		return
	}
	l.head.unlink()
	l.rest.insertAfter(nil, &l.head.node)
	a.lead(c)
}

func (c *call) precedes(other *call) bool {
	return c.header.Flags&wire.FlagRetry != 0 && int32(c.id.MessageID-other.id.MessageID) < 0
}

// lead makes c the head of its lane.
func (a *app) lead(c *call) {
	c.lane.head = c
	if c.doubt == nil {
		a.ready.pushBack(&c.node)
	}
}

func (a *app) leaveLane(c *call) {
	l := c.lane
	c.lane = nil
	switch {
	case l == nil:
	case l.head != c:
		c.node.remove()
	case l.rest.first != nil:
		a.lead(l.rest.first.remove())
	default:
		delete(a.lanes, laneID{c.id.Caller, c.key})
		l.head = nil
		lanePool.Put(l)
	}
}

// flow returns the flow of the call's key, or nil.
func (a *app) flow(c *call) *flow {
	if !c.keyed {
		return nil
	}
	return a.flows[c.key]
}

// admits reports whether c can follow the key's pending calls.
func (f *flow) admits(c *call) bool {
	in := f.instance
	return !f.split && f.waiters.first == nil && in.open() && in.serves(c.service) &&
		(c.header.ToSn == 0 || c.header.ToSn == in.sn)
}

func (a *app) enterFlow(c *call, in *instance) {
	f := a.flows[c.key]
	if f == nil {
		f = flowPool.Get().(*flow)
		a.flows[c.key], f.instance = f, in
	}
	f.split = f.split || f.instance != in
	f.pending++
}

func (a *app) leaveFlow(c *call) {
	f := a.flows[c.key]
	if f.pending--; f.pending > 0 {
		return
	}
	a.ready.takeAll(&f.waiters)
	delete(a.flows, c.key)
	*f = flow{}
	flowPool.Put(f)
}

// rendezvous returns the open server that scores highest for the key, or nil.
// The score depends on the instance's number alone, so a key returns to a
// provider that restarts, and every leader chooses alike.
func (svc *service) rendezvous(key uint64) *instance {
	var best *instance
	var bestScore uint64
	for _, in := range svc.servers {
		if score := mix(key + uint64(in.sn)*0x9e3779b97f4a7c15); in.open() && (best == nil || score > bestScore) {
			best, bestScore = in, score
		}
	}
	return best
}

// hashKey is FNV-1a. Unlike hash/maphash, it is the same in every process.
func hashKey(key []byte) uint64 {
	h := fnv.New64a()
	_, _ = h.Write(key) // never fails
	return h.Sum64()
}

// mix is the finalizer of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
