package mailbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"time"
)

// A QueueID names the messages that wait for one service of an app, or that
// app's parked messages. It is never 0 and is below 2^31.
type QueueID uint32

// Parked stands for the service in the id of an app's parked messages.
const Parked int16 = 0

// Endpoints stands for the service in the id of the queue that stores the messages
// that wait for any of an app's endpoints.
const Endpoints int16 = -1

// Queue returns the id of a queue.
func Queue(app uint16, service int16) QueueID { return QueueID(app)<<16 | QueueID(uint16(service)) }

// App returns the app that the queue belongs to.
func (q QueueID) App() uint16 { return uint16(q >> 16) }

// Service returns the service that the queue's messages wait for, or Parked.
func (q QueueID) Service() int16 { return int16(q) }

// Shared returns the queue that stores the messages of an endpoint's queue with this id.
func (q QueueID) Shared() QueueID {
	if q.Service() == Parked {
		return q
	}
	return Queue(q.App(), Endpoints)
}

// Limits are the settings of one mailbox, or of an endpoint's part of it. The state
// enforces Messages and Bytes. The leader acts on the others, which are in milliseconds.
type Limits struct {
	// Messages and Bytes bound the waiting and the parked messages together.
	Messages int64 `json:"messages"`
	Bytes    int64 `json:"bytes"`
	// Age is how long a message may wait before it is parked.
	Age int64 `json:"age"`
	// Timeout is how long one attempt at a message may take.
	Timeout int64 `json:"timeout"`
	// Backoff is the pause after the first failed attempt.
	Backoff int64 `json:"backoff"`

	// The fields below need fsm.Level1.

	// Attempts is how often a message is tried before it is parked. 0 stands for three.
	Attempts uint8 `json:"attempts,omitempty"`
	// Hold says what parking a message does to the later ones with its key.
	Hold Hold `json:"hold,omitempty"`
}

const defaultAttempts = 3

// A Hold is the value of Limits.Hold. It is 0 if it was never set, which acts as HoldNothing.
type Hold uint8

// The values of a Hold.
const (
	HoldNothing Hold = 1 + iota // the later messages go on
	HoldKeys                    // they wait until the parked one is retried or purged
)

// AttemptCount returns how often a message is tried.
func (l Limits) AttemptCount() int { return int(cmp.Or(l.Attempts, defaultAttempts)) }

// Describe lists the limits that are not 0, for the audit record. That record is replicated,
// so the text is part of the format.
func (l Limits) Describe() string {
	var parts []string
	values := []int64{l.Messages, l.Bytes, l.Age, l.Timeout, l.Backoff, int64(l.Attempts)}
	for i, name := range []string{"max_messages", "max_bytes", "max_age_ms", "timeout_ms", "backoff_ms", "attempts"} {
		if values[i] != 0 {
			parts = append(parts, fmt.Sprint(name, " ", values[i]))
		}
	}
	if l.Hold != 0 {
		parts = append(parts, fmt.Sprint("hold_key ", l.Hold == HoldKeys))
	}
	return strings.Join(parts, ", ")
}

// defaultLimits must never change: a node with other defaults would refuse
// other posts than its peers do.
var defaultLimits = Limits{
	Messages: 2_000_000, Bytes: 2 << 30,
	Age: (7 * 24 * time.Hour).Milliseconds(), Timeout: (5 * time.Minute).Milliseconds(), Backoff: 1000,
}

// update takes over the limits that are not 0.
func (l *Limits) update(to Limits) {
	*l = Limits{
		cmp.Or(to.Messages, l.Messages), cmp.Or(to.Bytes, l.Bytes),
		cmp.Or(to.Age, l.Age), cmp.Or(to.Timeout, l.Timeout), cmp.Or(to.Backoff, l.Backoff),
		cmp.Or(to.Attempts, l.Attempts), cmp.Or(to.Hold, l.Hold),
	}
}

// Counts are the size and the history of one mailbox.
type Counts struct {
	// Messages counts the waiting and the parked messages, and Bytes sums their Size.
	Messages int64 `json:"messages"`
	Bytes    int64 `json:"bytes"`
	// Posted counts the stored posts. It is also the id of the newest message.
	Posted uint64 `json:"posted"`
	// Delivered counts the messages that a handler has finished.
	Delivered uint64 `json:"delivered"`
	// Failures counts the failed attempts.
	Failures uint64 `json:"failures"`
	// Refused counts the posts that did not fit.
	Refused uint64 `json:"refused"`
	// FellBack counts the messages for endpoints that went to their fallback.
	FellBack uint64 `json:"fell_back,omitempty"`
	// HeldKeys counts the keys that a parked message holds back. A key counts once for
	// each service and endpoint.
	HeldKeys int64 `json:"held_keys,omitempty"`
}

// A Lease identifies one attempt at a message. It is committed before the
// attempt is made, so every later leader sends the same Slot and MessageId, and
// a provider can tell that it has the attempt already.
type Lease struct {
	Slot      uint16 `json:"slot"`
	MessageID uint32 `json:"id"`
	// Failures counts the earlier attempts that failed.
	Failures uint8 `json:"failures,omitempty"`
	// Due is when the attempt may be made, in Unix milliseconds.
	Due int64 `json:"due,omitempty"`
	// Suspect says that its provider died during the last attempt that ran.
	Suspect bool `json:"suspect,omitempty"`
	// Service is set in the lease of an endpoint's message.
	Service int16 `json:"service,omitempty"`
	// Released says that the attempt was never made, and that its Slot is free. Such a
	// lease only keeps the history of the earlier attempts.
	Released bool `json:"released,omitempty"`
	// Pinned says that an endpoint may have taken the message under an earlier lease, which
	// a holder has ended. The leader must not let such a message fall back.
	Pinned bool `json:"pinned,omitempty"`
}

// A State is the mailboxes of all apps. It is safe for concurrent use.
type State struct {
	// These never change, and are zero for a state in memory.
	storage     Storage
	onDamage    func(error)
	flushDue    chan struct{} // wakes the flusher
	stopFlusher context.CancelFunc
	flusher     sync.WaitGroup

	// writeMu is held while the storage is written or replaced. It is taken before mu.
	writeMu sync.Mutex

	// mu guards the fields below it.
	mu     sync.Mutex
	tables tables
	// hash is the hash of the tables as they were at hashIndex.
	hash      [sha256.Size]byte
	hashIndex uint64
	// storedIndex is the index of the tables in the storage.
	storedIndex uint64
	// unwrittenBytes estimates the memory of the changes that the storage lacks.
	unwrittenBytes int
	// deletedQueues names the queues of removed apps and freed services that the storage may still have.
	deletedQueues []string
	exports       map[*Export]struct{}
	// flushed is signaled when unwrittenBytes falls, and when the flusher stops.
	flushed        sync.Cond
	flusherStopped bool
	// broken is the error that left the state half changed. Nothing is applied
	// or written after it.
	broken error
}

// New returns a state without messages that keeps everything in memory.
func New() *State {
	s := &State{tables: tables{Boxes: map[uint16]*box{}, Senders: map[uint64]*sender{}}}
	s.flushed.L = &s.mu
	return s
}

// Index returns the index of the last log entry that changed the state, or 0.
func (s *State) Index() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tables.Index
}

// Hash returns Index and a hash of the state, by which nodes can compare their
// mailboxes. It covers the messages through their checksums, and reads none.
func (s *State) Hash() (uint64, [sha256.Size]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hashIndex != s.tables.Index {
		s.hash, s.hashIndex = s.tables.hash(), s.tables.Index
	}
	return s.hashIndex, s.hash
}
