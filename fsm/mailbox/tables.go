package mailbox

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
)

// formatVersion is the version of the stored tables and of an export.
const formatVersion = 1

// tables is all that is replicated, apart from the records themselves. Its JSON
// is stored and hashed, so the names and the order of the fields must not change.
type tables struct {
	// Index is that of the last log entry that changed anything here.
	Index uint64 `json:"index"`
	// LastBox is the Number of the newest box.
	LastBox uint64             `json:"last_box"`
	Boxes   map[uint16]*box    `json:"boxes"`   // by app
	Senders map[uint64]*sender `json:"senders"` // by session
	// TotalLimit bounds totalBytes, unless it is 0.
	TotalLimit int64 `json:"total_limit,omitempty"`
	// totalBytes is the sum of the boxes' shares.
	totalBytes int64
	// senderSum is the sum of the senders' digests.
	senderSum uint64
}

// A box is the mailbox of one app.
type box struct {
	// Number names the box in the storage. Unlike an app's id, it is never used again.
	Number uint64 `json:"number"`
	Limits Limits `json:"limits"`
	Counts
	Queues map[int16]*queue `json:"queues"` // by service, or Parked, or Endpoints
	// Endpoints is nil until an endpoint posts here, one of the app's has a message or a
	// limit, or a key is held.
	Endpoints *endpointTables `json:"endpoints,omitempty"`
}

// storageName returns the name of a queue in the storage, which is Number(8) Service(2).
func (b *box) storageName(service int16) string {
	return string(be.AppendUint16(be.AppendUint64(nil, b.Number), uint16(service)))
}

// A queue numbers its records in the order added. Any of them can be removed, and
// a holder can be restored.
type queue struct {
	// Next is the number that the next record will have.
	Next  uint64 `json:"next"`
	Count int64  `json:"count"`
	// Sum adds up the digests of the records, so that the hash covers them.
	Sum uint64 `json:"sum"`
	// LastMessageID is that of the newest lease.
	LastMessageID uint32           `json:"last_message_id"`
	Leases        map[uint64]Lease `json:"leases"` // by the number of the record
	// LastUnhold is the index of the last log entry that ended a hold on messages of this queue.
	LastUnhold uint64 `json:"last_unhold,omitempty"`

	// The fields below differ between nodes.
	name    string // in the storage
	box     *box
	service int16
	// No record is numbered below front, so a scan can skip the removed ones at once.
	front uint64
	unwritten
}

// json gives equal tables equal bytes, since JSON sorts the keys of maps.
func (t *tables) json() []byte {
	data, _ := json.Marshal(t) // numbers always encode
	return data
}

// hash returns a hash of the tables. There can be a sender for each of a million sessions,
// so it covers them by their sum. The first release hashes them all, and nodes compare their
// hashes, so that is done until there is a total limit, which the first release cannot have.
func (t *tables) hash() [sha256.Size]byte {
	if t.TotalLimit == 0 {
		return sha256.Sum256(t.json())
	}
	rest := *t
	rest.Senders = nil
	return sha256.Sum256(be.AppendUint64(rest.json(), t.senderSum))
}

// marshal encodes the tables for a storage or an export, as Version(1) CRC(4) JSON.
func (t *tables) marshal() []byte { return withChecksum(t.json()) }

func withChecksum(data []byte) []byte {
	return append(be.AppendUint32([]byte{formatVersion}, crc32.Checksum(data, castagnoli)), data...)
}

// frozenTables is a copy of the tables that can be encoded without the state's lock.
// Encoding many senders takes far longer than copying them.
type frozenTables struct {
	tables
	Boxes json.RawMessage `json:"boxes"`
}

func (t *tables) freeze() frozenTables {
	f := frozenTables{tables: *t}
	f.Boxes, _ = json.Marshal(t.Boxes) // numbers always encode
	f.Senders = make(map[uint64]*sender, len(t.Senders))
	copies := make([]sender, 0, len(t.Senders))
	for session, s := range t.Senders {
		copies = append(copies, sender{slices.Clone(s.Slots), s.Refused})
		f.Senders[session] = &copies[len(copies)-1]
	}
	return f
}

func (f frozenTables) marshal() []byte {
	data, _ := json.Marshal(f)
	return withChecksum(data)
}

// unmarshalTables decodes tables whose records are all in the storage.
func unmarshalTables(data []byte) (tables, error) {
	var t tables
	switch {
	case len(data) > 0 && data[0] > formatVersion:
		return t, newerFormat(data[0])
	case len(data) < 5 || data[0] == 0 || be.Uint32(data[1:]) != crc32.Checksum(data[5:], castagnoli):
		return t, damaged("the list of mailboxes does not match its checksum")
	}
	if err := json.Unmarshal(data[5:], &t); err != nil || t.Boxes == nil || t.Senders == nil {
		return t, damaged("the list of mailboxes cannot be read")
	}
	if t.hasNil() {
		return t, damaged("the list of mailboxes has a gap")
	}
	for session, s := range t.Senders {
		t.senderSum += s.digest(session)
	}
	for _, b := range t.Boxes {
		t.totalBytes += b.share()
		for service, q := range b.Queues {
			q.init(b, service)
		}
		if b.Endpoints != nil {
			b.Endpoints.init(b)
		}
	}
	return t, nil
}

func newerFormat(version byte) error {
	return fmt.Errorf("the mailboxes have format %d, this node knows %d: %w", version, formatVersion, ErrNewerFormat)
}

// hasNil reports whether decoding has left a nil where the state expects a value.
func (t *tables) hasNil() bool {
	for _, s := range t.Senders {
		if s == nil {
			return true
		}
	}
	for _, b := range t.Boxes {
		if b == nil || b.Queues == nil || b.Endpoints != nil && b.Endpoints.hasNil() {
			return true
		}
		for _, q := range b.Queues {
			if q == nil || q.Leases == nil {
				return true
			}
		}
	}
	return false
}

// init sets up the node's own fields of a queue that has no unwritten change.
func (q *queue) init(b *box, service int16) {
	q.name, q.box, q.service = b.storageName(service), b, service
	q.base, q.storedBelow = q.Next, q.Next
}

// ensureBox returns an app's box, which it makes at first use.
func (t *tables) ensureBox(app uint16) *box {
	b := t.Boxes[app]
	if b == nil {
		t.LastBox++
		b = &box{Number: t.LastBox, Limits: defaultLimits, Queues: map[int16]*queue{}}
		t.Boxes[app] = b
	}
	return b
}

// ensureQueue returns a queue of a box, which it makes at first use.
func (t *tables) ensureQueue(b *box, service int16) *queue {
	q := b.Queues[service]
	if q == nil {
		// An Op for a removed app with the same id may still be on its way, and
		// must find no message here. No command adds 65536 records, so numbers
		// that start at Index<<16 are above all that an earlier queue has used.
		q = &queue{Next: t.Index << 16, Leases: map[uint64]Lease{}}
		q.init(b, service)
		b.Queues[service] = q
	}
	return q
}

// find returns a nil queue if it was never used.
func (t *tables) find(id QueueID) (*box, *queue) {
	if b := t.Boxes[id.App()]; b != nil {
		return b, b.Queues[id.Service()]
	}
	return nil, nil
}

// sortedQueues returns all queues in order of app and then service.
func (t *tables) sortedQueues() (all []*queue) {
	for _, app := range slices.Sorted(maps.Keys(t.Boxes)) {
		b := t.Boxes[app]
		for _, service := range slices.Sorted(maps.Keys(b.Queues)) {
			all = append(all, b.Queues[service])
		}
	}
	return all
}
