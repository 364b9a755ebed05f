package delivery

import (
	"hash/maphash"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// A queue is the state of the delivery of the messages for one service of an app or an endpoint.
type queue struct {
	d         *Deliverer
	id        mailbox.QueueID
	recipient recipient
	// stored is the queue that has the messages in the state.
	stored   mailbox.QueueID
	budget   *budget
	consumer *scheduler.MailboxConsumer
	// limits and hasProvider are as of the last tick.
	limits      mailbox.Limits
	hasProvider bool
	dirty       bool // whether it is in d.dirty
	removed     bool // whether the deliverer has forgotten it

	// Every message numbered below cursor is in a key's queue, held or gone.
	cursor    uint64
	unscanned bool // whether messages may follow from cursor on
	scanned   int  // messages that wait in a key's queue without a lease
	hasHeld   bool // whether any of the messages below cursor was held
	// startIndex is the log index at which it took over the leases. Earlier events are out of
	// date. It has acted on every hold that ended up to knownIndex.
	startIndex, knownIndex uint64
	// finishing has the delivered messages whose removal awaits its commit.
	finishing map[uint64]bool

	// leases is indexed by the message's number. It is nil until the leases of
	// earlier leaders have been taken over.
	leases    map[uint64]*lease
	bySlot    []*lease
	freeSlots []uint16
	keys      map[uint64]*keyQueue // by the hash of the key
	// earlierLeases has the numbers of the leased messages while leases is nil, for their expiry.
	earlierLeases map[uint64]bool

	// Both lists hold keys with messages to lease. An idle key has no lease, so
	// its next message could run at once. A busy key's would have to wait.
	idleKeys, busyKeys list.List[keyQueue]
	// ready holds the leases to send. Some may have changed state since they were added.
	ready []*lease
	// suspects is like ready, for the leases that wait for an isolated delivery.
	suspects []*lease
	// inheritedAt is when it took over the leases of earlier leaders, in Unix milliseconds.
	inheritedAt int64
	// delayed holds the leases that wait for the end of a backoff.
	delayed deadline.Heap[lease]
	bytes   int // of the requests in the scheduler

	// nextExpiry is when to look for messages that are too old, in Unix milliseconds.
	nextExpiry int64
	expiryNode list.Node[queue]

	// Only the queue of an endpoint uses the fields below.
	timer deadline.Entry[queue] // in endpointQueues.timers
	// accepting says that the endpoint took calls at the last tick.
	accepting bool
	// closing says that the endpoint has left, and that the leases are being released.
	closing bool
}

// A keyQueue holds the messages with one key, or one message without a key. Only
// its first lease is ever sent, so no message runs while an earlier one awaits a retry.
type keyQueue struct {
	hash    uint64
	keyed   bool
	leases  list.List[lease]
	waiting []uint64            // the numbers of the messages behind the leased ones
	node    list.Node[keyQueue] // in idleKeys or busyKeys
}

// keySeed seeds the hash of keys. Keys that collide share a keyQueue, which
// only orders more than was asked.
var keySeed = maphash.MakeSeed()

// markDirty has the queue advanced at the end of this step, or in the next.
func (q *queue) markDirty() {
	if !q.dirty {
		q.dirty = true
		q.d.dirty = append(q.d.dirty, q)
	}
}

// submit has an operation on a message committed after this step.
func (q *queue) submit(kind mailbox.Kind, seq, arg uint64, reason string) {
	q.d.ops = append(q.d.ops, mailbox.Op{Kind: kind, Queue: q.stored, Seq: seq, Arg: arg, Reason: reason})
}

// tick reacts to what no event announces: changed limits, providers that came
// or went, and the passing of time.
func (q *queue) tick() {
	if q.forEndpoint() {
		q.limits = q.d.state.EndpointLimits(q.id.App(), q.recipient.endpoint)
		q.accepting = q.consumer.HasAcceptingProvider()
	} else {
		q.limits = q.d.state.Limits(q.id.App())
	}
	q.hasProvider = q.consumer.HasProvider()
	if !q.hasProvider && q.bytes > 0 || q.wastesRoom() {
		q.withdrawAll() // they wait on disk, not in the scheduler's memory
	}
	q.postponeIsolation()
	q.resendInherited()
	now := sinceEpoch(q.d.now)
	for l := q.delayed.Due(now); l != nil; l = q.delayed.Due(now) {
		q.delayed.Remove(&l.timer)
		q.schedule(l)
	}
	if q.hasProvider || q.forEndpoint() {
		q.markDirty()
	}
	if !q.forEndpoint() && q.nextExpiry <= q.d.now {
		q.d.expiry.add(q)
	}
}

// advance sends the messages that are ready, and leases further ones.
func (q *queue) advance() error {
	if !q.hasProvider {
		return nil
	}
	if q.leases == nil {
		if err := q.inheritLeases(); err != nil {
			return err
		}
	}
	if err := q.advanceIsolation(); err != nil {
		return err
	}
	if err := q.send(); err != nil {
		return err
	}
	return q.fillSlots()
}

// keyQueue returns the queue of a key, which it makes if there is none.
func (q *queue) keyQueue(key []byte) *keyQueue {
	if len(key) == 0 {
		return new(keyQueue)
	}
	hash := maphash.Bytes(keySeed, key)
	k := q.keys[hash]
	if k == nil {
		k = &keyQueue{hash: hash, keyed: true}
		q.keys[hash] = k
	}
	return k
}

// classify puts a key that has changed in the list that it belongs in, if any,
// and forgets a key that has no message left.
func (q *queue) classify(k *keyQueue) {
	var to *list.List[keyQueue]
	switch {
	case len(k.waiting) == 0:
		if k.keyed && k.leases.Len() == 0 {
			delete(q.keys, k.hash)
		}
	case k.leases.Len() == 0:
		to = &q.idleKeys
	case k.leases.Len() < maxKeyLeases:
		to = &q.busyKeys
	}
	if to == nil {
		k.node.Remove()
	} else if k.node.List() != to {
		to.MoveToBack(&k.node, k)
	}
}

// scan sorts the next stored messages into the queues of their keys.
func (q *queue) scan() (err error) {
	seen := 0
	q.cursor, q.unscanned, err = q.d.state.ScanEndpoint(q.id, q.recipient.endpoint, q.cursor, func(seq uint64, m *mailbox.Message) bool {
		switch {
		case q.leases[seq] != nil || q.finishing[seq]: // it was inherited, or scanned before a hold ended
		case m.HeldBy != 0:
			q.hasHeld = true
		default:
			k := q.keyQueue(m.Key)
			k.waiting = append(k.waiting, seq)
			q.scanned++
			q.budget.scanned++
			q.classify(k)
		}
		seen++
		return seen < q.budget.max.scanSize
	})
	return err
}
