package mailbox

import (
	"maps"
	"slices"
	"strings"
)

// A message that is parked while its mailbox has HoldKeys is a holder. It holds back the
// later messages with its endpoint, service and key until it is purged, or until a retry
// restores it to the place in its queue that it had. Two rules keep those messages in order:
//
//   - A message that is held has no lease. Parking a holder ends the leases behind it, and
//     a held message is refused one.
//   - The end of a hold can put a message ahead of those that the leader is about to lease.
//     So a lease is refused unless the leader asked for it knowing of the queue's LastUnhold.
//
// The holders are in the index of endpoints.go, under these keys:
//
//	0x03 Name 0x00                                   counts the held keys of an endpoint
//	0x03 Name 0x00 Service(2) KeyLen(1) Key          counts the holders of a key
//	0x03 Name 0x00 Service(2) KeyLen(1) Key Place(8) a holder, whose ID(8) is the value
//
// The Name is empty for the messages of the app itself.
const holdPrefix = "\x03"

// An Unhold says that a holder is no longer parked, so that messages of its queue may go on.
type Unhold struct {
	// Queue and Endpoint name the queue of its service.
	Queue    QueueID
	Endpoint string
	// Index is that of the log entry that ended the hold.
	Index uint64
}

// A holder is the first parked message that holds a key. It is zero for a key that is not held.
type holder struct{ id, place uint64 }

func heldKeysKey(name string) string { return holdPrefix + backlogKey(name) }

// holdersKey returns the key that counts the holders of a message's key, and starts their keys.
func holdersKey(m *Message) string {
	return holdPrefix + queuePrefix(string(m.Endpoint), m.Service) + string(append([]byte{byte(len(m.Key))}, m.Key...))
}

// indexHolder adds a holder to the index if sign is 1, and removes it if sign is -1. It
// returns the change in the number of held keys, and in unwritten bytes.
func (e *endpointTables) indexHolder(r *reader, m *Message, sign int64) (heldKeys int64, unwritten int, err error) {
	key := holdersKey(m)
	delete(r.holders, key)
	after, unwritten, err := e.addToBacklog(r, key, Parked, sign, 0)
	if err != nil {
		return 0, 0, err
	}
	var id []byte
	if sign > 0 {
		id = be.AppendUint64(nil, m.ID)
	}
	unwritten += e.index.set(keyWithSeq(key, m.Place), id, sign < 0)
	if after.messages() != max(sign, 0) {
		return 0, unwritten, nil // the key has another holder
	}
	_, more, err := e.addToBacklog(r, heldKeysKey(string(m.Endpoint)), Parked, sign, 0)
	return sign, unwritten + more, err
}

// heldBy returns the id of the parked message that holds back the waiting message m, which
// has the number seq. It is 0 if there is none.
func (b *box) heldBy(r *reader, seq uint64, m *Message) uint64 {
	if b.HeldKeys == 0 || len(m.Key) == 0 {
		return 0
	}
	key, index := holdersKey(m), &b.ensureEndpoints().index
	first, known := r.holders[key]
	if !known && index.get(r, key) != nil {
		index.ascend(r, keyWithSeq(key, 0), func(found string, id []byte) bool {
			if strings.HasPrefix(found, key) && len(id) == 8 {
				first = holder{be.Uint64(id), seqOfKey(found)}
			}
			return false
		})
		if r.holders == nil {
			r.holders = map[string]holder{}
		}
		r.holders[key] = first
	}
	if first.place > seq {
		return 0
	}
	return first.id
}

// park adds a copy of the message of op to the parked ones. If that makes it a holder, it
// ends the leases of the messages that it holds, and returns their numbers.
func (a *applier) park(q *queue, op operation, m Message, failures uint8, reason []byte) (unleased []uint64, err error) {
	limits := q.box.Limits
	if len(m.Endpoint) > 0 {
		limits = q.box.endpointLimits(string(m.Endpoint))
	}
	m.Place = 0
	if limits.Hold == HoldKeys && len(m.Key) > 0 {
		m.Place = op.seq
		unleased, err = a.endLeasesBehind(q, &m, op.arg&FlagPinned != 0)
		if err != nil {
			return nil, err
		}
	}
	return unleased, a.move(q.box, Queue(op.queue.App(), Parked), m, failures, reason)
}

// endLeasesBehind ends the leases of the messages that the new holder m holds, and returns
// their numbers.
func (a *applier) endLeasesBehind(q *queue, m *Message, pin bool) (ended []uint64, err error) {
	if lease, found := q.lease(m, m.Place); !found || lease.Released {
		return nil, nil // a key's messages are leased in order
	}
	byKey, err := a.leasesByKey(q, string(m.Endpoint))
	for _, seq := range byKey[holdersKey(m)] {
		if lease, found := q.lease(m, seq); seq > m.Place && found && !lease.Released {
			lease.Pinned = lease.Pinned || pin
			q.releaseLease(m, seq, lease)
			ended = append(ended, seq)
		}
	}
	return ended, err
}

// leasedKeys has the numbers of the messages of one queue or endpoint that had a lease, by
// their holdersKey. It lets a command park many holders and read each leased message once.
type leasedKeys struct {
	queue    *queue
	endpoint string
	byKey    map[string][]uint64
}

func (a *applier) leasesByKey(q *queue, endpoint string) (map[string][]uint64, error) {
	if a.leased.queue == q && a.leased.endpoint == endpoint {
		return a.leased.byKey, nil
	}
	byKey := map[string][]uint64{}
	for _, seq := range slices.Sorted(maps.Keys(q.leasesOf(endpoint))) {
		m, ok := a.reader.get(q, seq).parse()
		if !ok {
			return nil, damaged("a message that has a lease cannot be read")
		}
		key := holdersKey(&m)
		byKey[key] = append(byKey[key], seq)
	}
	a.leased = leasedKeys{q, endpoint, byKey}
	return byKey, nil
}

// refuseLease says why an operation may not give the message m a lease, if it may not.
func (a *applier) refuseLease(q *queue, op operation, m *Message, hasLease bool) Refusal {
	switch held := q.box.heldBy(a.reader, op.seq, m) != 0; {
	case op.kind == KindLease && op.arg>>slotBits < q.LastUnhold:
		return Outdated
	case op.kind == KindLease && held:
		return Held
	case op.kind != KindLease && !hasLease && (held || q.LastUnhold > 0):
		return Outdated // a holder has ended the lease that op was to renew
	}
	return NotRefused
}

// endHold announces that the holder m is leaving the parked messages. It returns the queue
// that m came from.
func (a *applier) endHold(b *box, app uint16, m *Message) *queue {
	id := Queue(app, m.Service)
	q := a.ensureQueue(b, m.storedIn(id).Service())
	q.LastUnhold = a.Index
	unhold := Unhold{id, string(m.Endpoint), a.Index}
	if n := len(a.out.Unholds); n == 0 || a.out.Unholds[n-1] != unhold {
		a.out.Unholds = append(a.out.Unholds, unhold)
	}
	return q
}

// retry adds a copy of a parked message to the queue of its service: at its old place if
// it is a holder, and otherwise at the end.
func (a *applier) retry(b *box, app uint16, m Message) error {
	id := Queue(app, m.Service)
	if m.Place == 0 {
		return a.move(b, id, m, 0, nil)
	}
	q := a.endHold(b, app, &m)
	m.Failures, m.Reason, m.Since = 0, nil, a.now
	r := m.record()
	q.front = min(q.front, m.Place)
	a.unwrittenBytes += q.restore(m.Place, r)
	return a.countAdded(q, id, m.Place, r, &m)
}
