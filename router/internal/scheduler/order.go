package scheduler

import (
	"cmp"
	"hash/fnv"
	"sync"

	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
)

// Order by key rests on two things. A keyQueue lets one caller's calls with a
// key leave the router only in the order sent. A keyAffinity keeps the key at
// one instance while any call with it is pending there.
//
// An instance runs a key's calls one at a time. Those that are sent ahead of their
// turn save a round trip each, but take room in the window and do nothing there.
// So they get only a part of it, and the rest of them wait in the router.
//
// A key is known by its hash alone. Two that collide are treated as one, which
// only orders more than was asked.

type keyQueueID struct {
	caller uint64
	key    uint64
}

// A keyQueue holds one caller's calls with one key that have not been
// dispatched. Only its head can be placed, once that is out of doubt. The head
// is kept apart because its node is needed for whichever list it waits in.
type keyQueue struct {
	head *call
	rest list.List[call]
}

// A keyAffinity ties a key to an instance. It exists while calls with the key are pending.
type keyAffinity struct {
	instance *instance
	pending  int
	// scattered says that a failover left the key's calls at several instances.
	scattered bool
	// waiters cannot go to instance, so they wait for the affinity to end. All
	// later calls wait too, or it might never end.
	waiters list.List[call]
	// backlog has the calls for which instance has no room ahead of their turn.
	backlog fairQueue
}

// aheadDivisor gives the calls that are sent ahead of their turn a third of an
// instance's window and bytes.
const aheadDivisor = 3

var (
	keyQueuePool = sync.Pool{New: func() any { return new(keyQueue) }}
	affinityPool = sync.Pool{New: func() any { return new(keyAffinity) }}
)

// enterKeyQueue puts a new call last in the queue of its key. A call that is
// sent again goes back to its place among the caller's MessageIds.
func (a *app) enterKeyQueue(c *call) {
	p, id := a.poolOf(c.endpoint), keyQueueID{c.id.Caller, c.key}
	q := p.keyQueues[id]
	if q == nil {
		if p.keyQueues == nil {
			p.keyQueues, p.affinities = make(map[keyQueueID]*keyQueue), make(map[uint64]*keyAffinity)
		}
		q = keyQueuePool.Get().(*keyQueue)
		p.keyQueues[id], c.keyQueue = q, q
		a.makeHead(c)
		return
	}
	c.keyQueue = q
	prev := q.rest.Back()
	for prev != nil && c.precedes(prev) {
		prev = prev.node.Prev()
	}
	switch {
	case prev != nil:
		q.rest.InsertAfter(&prev.node, &c.node, c)
	case !c.precedes(q.head):
		q.rest.PushFront(&c.node, c)
	default:
		q.head.unlink()
		q.rest.PushFront(&q.head.node, q.head)
		a.makeHead(c)
	}
}

// precedes reports whether c is a resend of a call that was made before other.
// MessageIds wrap, so they are compared by their difference.
func (c *call) precedes(other *call) bool {
	return c.header.Flags&wire.FlagRetry != 0 && int32(c.id.MessageID-other.id.MessageID) < 0
}

// makeHead makes c the head of its key's queue, and ready unless it is in doubt.
func (a *app) makeHead(c *call) {
	c.keyQueue.head = c
	if c.doubt == nil {
		a.makeReady(c)
	}
}

// leaveKeyQueue takes the call out of its key's queue, if it is in one. If it
// was the head, the next call follows.
func (a *app) leaveKeyQueue(c *call) {
	q := c.keyQueue
	c.keyQueue = nil
	switch {
	case q == nil:
	case q.head != c:
		c.node.Remove()
	case q.rest.Len() > 0:
		a.makeHead(q.rest.PopFront())
	default:
		delete(a.poolOf(c.endpoint).keyQueues, keyQueueID{c.id.Caller, c.key})
		q.head = nil
		keyQueuePool.Put(q)
	}
}

// affinity returns the affinity of the call's key, or nil.
func (a *app) affinity(c *call) *keyAffinity {
	if !c.keyed {
		return nil
	}
	return a.poolOf(c.endpoint).affinities[c.key]
}

// admits reports whether c can follow the key's pending calls to their instance.
func (k *keyAffinity) admits(c *call) bool {
	in := k.instance
	return !k.scattered && k.waiters.Len() == 0 && in.accepting() && in.provides(c.service) &&
		(c.header.ToSn == 0 || c.header.ToSn == in.sn)
}

// hasRoomAhead reports whether one more of the key's calls may wait for its turn
// at the instance. A key may have only as many there as it leaves room for, so
// that a slow key does not take the room from all others.
func (k *keyAffinity) hasRoomAhead() bool {
	in := k.instance
	return k.pending-1 < in.window/aheadDivisor-in.sentAhead && in.keyedBytes < in.maxBytes/aheadDivisor
}

// holdAffinity counts a keyed call as pending at an instance.
func (a *app) holdAffinity(c *call, in *instance) {
	k := a.poolOf(c.endpoint).affinities[c.key]
	if k == nil {
		k = affinityPool.Get().(*keyAffinity)
		a.poolOf(c.endpoint).affinities[c.key], k.instance = k, in
	} else {
		k.instance.sentAhead++
	}
	k.scattered = k.scattered || k.instance != in
	k.pending++
	in.keyedBytes += c.payloadSize
}

// releaseAffinity undoes holdAffinity, and offers the room to the key's backlog.
// The key's last pending call ends the affinity, and all calls that waited are
// placed anew.
func (a *app) releaseAffinity(c *call, in *instance) {
	k := a.poolOf(c.endpoint).affinities[c.key]
	k.pending--
	in.keyedBytes -= c.payloadSize
	if k.pending > 0 {
		k.instance.sentAhead--
		if !k.backlog.empty() {
			a.makeReady(k.backlog.pop())
		}
		return
	}
	a.ready.TakeAll(&k.waiters)
	k.backlog.drainTo(&a.ready)
	delete(a.poolOf(c.endpoint).affinities, c.key)
	*k = keyAffinity{}
	affinityPool.Put(k)
}

// rendezvous chooses an accepting provider for a key by rendezvous hashing, or
// returns nil. A score depends only on the key and the instance's number, so a
// key returns to a provider that restarts, and every leader chooses alike. An endpoint's
// session has no number, and is known by its id.
func rendezvous(providers []*instance, key uint64) *instance {
	var best *instance
	var bestScore uint64
	for _, in := range providers {
		if score := mix(key + cmp.Or(uint64(in.sn), in.session)*0x9e3779b97f4a7c15); in.accepting() && (best == nil || score > bestScore) {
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
