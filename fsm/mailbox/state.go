// Package mailbox is the replicated part of mailboxes: the messages, which of
// them are leased for delivery, and which posts have been seen. Applying a
// command is deterministic.
//
// The messages live in a bbolt file. Changes gather in memory and are written
// in the background, together with the index of the last command that they
// cover; the Raft log has the rest. So the file may be ahead of the node's
// snapshot, and commands up to its index are passed over when the log is replayed.
package mailbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"sync"
	"time"
)

// A QueueID names the messages that wait for one service of an app, or that
// app's parked ones. It is never 0 and is below 2^31.
type QueueID uint32

// Parked stands for the service in the id of an app's parked messages.
const Parked int16 = 0

// Queue returns the id of a queue.
func Queue(app uint16, service int16) QueueID { return QueueID(app)<<16 | QueueID(uint16(service)) }

// App returns the app that the queue belongs to.
func (q QueueID) App() uint16 { return uint16(q >> 16) }

// Service returns the service that the queue's messages wait for, or Parked.
func (q QueueID) Service() int16 { return int16(q) }

// Limits are the settings of one mailbox.
type Limits struct {
	Messages int64 `json:"messages"`
	Bytes    int64 `json:"bytes"`
	// These three are in milliseconds. Only the leader acts on them.
	Age     int64 `json:"age"`
	Timeout int64 `json:"timeout"`
	Backoff int64 `json:"backoff"`
}

// defaultLimits are part of the format: a node with others would refuse other posts.
var defaultLimits = Limits{
	Messages: 2_000_000, Bytes: 2 << 30,
	Age: (7 * 24 * time.Hour).Milliseconds(), Timeout: (5 * time.Minute).Milliseconds(), Backoff: 1000,
}

// Counts are the size and the history of one mailbox.
type Counts struct {
	Messages int64 `json:"messages"` // waiting and parked
	Bytes    int64 `json:"bytes"`    // of their records
	// Posted is also the id of the newest message.
	Posted    uint64 `json:"posted"`
	Delivered uint64 `json:"delivered"`
	Failures  uint64 `json:"failures"`
	Refused   uint64 `json:"refused"`
}

// A Lease fixes how a provider will know one attempt at a message. It is
// committed before the attempt is made, so every later leader makes the same.
type Lease struct {
	Slot      uint16 `json:"slot"`
	MessageID uint32 `json:"id"`
	Failures  uint8  `json:"failures,omitempty"`
	// Due is when the attempt may be made, in Unix milliseconds.
	Due int64 `json:"due,omitempty"`
}

// tables is all that is replicated, beside the records themselves.
type tables struct {
	// Index is that of the last log entry that changed anything here.
	Index   uint64             `json:"index"`
	LastBox uint64             `json:"last_box"`
	Boxes   map[uint16]*box    `json:"boxes"`
	Senders map[uint64]*sender `json:"senders"`
}

type box struct {
	// Number names the box on disk. Unlike an app's id, it is never used again.
	Number uint64 `json:"number"`
	Limits Limits `json:"limits"`
	Counts
	Queues map[int16]*queue `json:"queues"`
}

// A queue numbers its records in the order added. Any of them can be removed.
type queue struct {
	Next  uint64 `json:"next"`
	Count int64  `json:"count"`
	// Sum covers each record's number and checksum.
	Sum           uint64           `json:"sum"`
	LastMessageID uint32           `json:"last_message_id"`
	Leases        map[uint64]Lease `json:"leases"`

	bucket []byte
	// No record is below front. It spares a scan the removed ones that an earlier scan passed.
	front uint64
	unwritten
}

// A sender is what a session's posts came to.
type sender struct {
	// Slots has the last post on each: its MessageId, shifted past its PostStatus.
	Slots []uint64 `json:"slots"`
	// Refused says that a post of its latest chain found a mailbox full.
	Refused bool `json:"refused,omitempty"`
}

// A State is safe for concurrent use.
type State struct {
	mu sync.Mutex
	tables
	disk

	hash      [sha256.Size]byte
	hashIndex uint64
}

// New returns a state without messages that keeps everything in memory.
func New() *State {
	s := &State{tables: tables{Boxes: map[uint16]*box{}, Senders: map[uint64]*sender{}}}
	s.room.L = &s.mu
	return s
}

// Index returns the index of the last log entry that changed the state, or 0.
func (s *State) Index() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tables.Index
}

// Hash returns Index and a hash of the state. It reads no message.
func (s *State) Hash() (uint64, [sha256.Size]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hashIndex != s.tables.Index {
		s.hash, s.hashIndex = sha256.Sum256(s.encode()), s.tables.Index
	}
	return s.hashIndex, s.hash
}

// encode gives equal tables equal bytes, since JSON sorts the keys of maps.
func (t *tables) encode() []byte {
	data, _ := json.Marshal(t) // numbers always encode
	return data
}

func decodeTables(data []byte) (tables, error) {
	var t tables
	if err := json.Unmarshal(data, &t); err != nil || t.Boxes == nil || t.Senders == nil {
		return t, damaged("the list of mailboxes cannot be read")
	}
	sound := true
	for _, s := range t.Senders {
		sound = sound && s != nil
	}
	for _, b := range t.Boxes {
		if sound = sound && b != nil && b.Queues != nil; !sound {
			break
		}
		for service, q := range b.Queues {
			if sound = sound && q != nil && q.Leases != nil; sound {
				q.bucket, q.base, q.taken = bucketName(b, service), q.Next, q.Next
			}
		}
	}
	if !sound {
		return t, damaged("the list of mailboxes has a gap")
	}
	return t, nil
}

func (t *tables) box(app uint16) *box {
	b := t.Boxes[app]
	if b == nil {
		t.LastBox++
		b = &box{Number: t.LastBox, Limits: defaultLimits, Queues: map[int16]*queue{}}
		t.Boxes[app] = b
	}
	return b
}

func (t *tables) queue(b *box, service int16) *queue {
	q := b.Queues[service]
	if q == nil {
		// No command adds 65536 records, so a queue shares no number with that of
		// a removed app with the same id, for which an Op may still be on its way.
		first := t.Index << 16
		q = &queue{Next: first, Leases: map[uint64]Lease{}, bucket: bucketName(b, service)}
		q.base, q.taken = first, first
		b.Queues[service] = q
	}
	return q
}

// find returns nil for a queue that was never used.
func (t *tables) find(id QueueID) (*box, *queue) {
	if b := t.Boxes[id.App()]; b != nil {
		return b, b.Queues[id.Service()]
	}
	return nil, nil
}

func (l *Limits) set(to Limits) {
	*l = Limits{
		cmp.Or(to.Messages, l.Messages), cmp.Or(to.Bytes, l.Bytes),
		cmp.Or(to.Age, l.Age), cmp.Or(to.Timeout, l.Timeout), cmp.Or(to.Backoff, l.Backoff),
	}
}
