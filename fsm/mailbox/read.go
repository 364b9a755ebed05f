package mailbox

import (
	"maps"
	"runtime/debug"
	"slices"

	"go.etcd.io/bbolt"
)

// A reader sees the file through the changes that are not yet written to it.
// It is used under the state's lock, so no write can end in between.
type reader struct {
	db *bbolt.DB
	tx *bbolt.Tx // begun at first need
	// The bucket last used is kept, since reads come in runs.
	queue  *queue
	bucket *bbolt.Bucket
	err    error
}

func (s *State) read(use func(*reader) error) error {
	r := &reader{db: s.db}
	err := guard(func() error { return use(r) })
	if r.tx != nil {
		_ = r.tx.Rollback()
	}
	if r.err != nil {
		return r.err
	}
	return err
}

// guard turns bbolt's panic at a damaged page, or the fault at a truncated
// file, into an error.
func guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged("%s cannot be read: %v", FileName, cause)
		}
	}()
	return use()
}

func (r *reader) open(q *queue) *bbolt.Bucket {
	if r.tx == nil && r.db != nil && r.err == nil {
		r.tx, r.err = r.db.Begin(false)
	}
	if r.tx != nil && r.queue != q {
		r.queue, r.bucket = q, r.tx.Bucket(q.bucket)
	}
	return r.bucket
}

// get returns nil if the queue has no such record.
func (r *reader) get(q *queue, seq uint64) record {
	switch _, gone := q.gone[seq]; {
	case gone || seq >= q.Next:
		return nil
	case seq >= q.base:
		return q.fresh[seq-q.base]
	}
	if b := r.open(q); b != nil {
		return b.Get(key(seq))
	}
	return nil
}

// each passes on the records from a number on, until use says no.
func (r *reader) each(q *queue, from uint64, use func(uint64, record) bool) {
	if from < q.base && r.open(q) != nil {
		c := r.bucket.Cursor()
		for k, v := c.Seek(key(from)); k != nil && be.Uint64(k) < q.base; k, v = c.Next() {
			if _, gone := q.gone[be.Uint64(k)]; !gone && !use(be.Uint64(k), v) {
				return
			}
		}
	}
	for seq := max(from, q.base); seq < q.Next; seq++ {
		if v := q.fresh[seq-q.base]; v != nil && !use(seq, v) {
			return
		}
	}
}

func key(seq uint64) []byte { return be.AppendUint64(make([]byte, 0, 8), seq) }

// Scan passes on a queue's messages from the number from, until use returns
// false. It returns the number at which to go on, and whether use stopped it.
// The state is locked meanwhile, so use must soon stop, and must keep no slice.
// Checksums are not checked.
func (s *State) Scan(id QueueID, from uint64, use func(seq uint64, m *Message) bool) (next uint64, more bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, q := s.find(id)
	if q == nil {
		return from, false, nil
	}
	next = q.Next
	err = s.read(func(r *reader) (err error) {
		var m Message
		atFront := from <= q.front
		r.each(q, max(from, q.front), func(seq uint64, v record) (ok bool) {
			if atFront {
				q.front, atFront = seq, false
			}
			if m, ok = v.message(); !ok {
				err = damaged("a message is cut short")
			} else if ok = use(seq, &m); !ok {
				next, more = seq+1, true
			}
			return ok
		})
		return err
	})
	return next, more, s.report(err)
}

// Read passes on those of the messages that are still in the queue, with their
// index in seqs, until use returns false. The rules of Scan hold, but checksums
// are checked.
func (s *State) Read(id QueueID, seqs []uint64, use func(i int, m *Message) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, q := s.find(id)
	if q == nil {
		return nil
	}
	return s.report(s.read(func(r *reader) (err error) {
		var m Message
		for i, seq := range seqs {
			if v := r.get(q, seq); v != nil {
				if m, err = v.checked(); err != nil || !use(i, &m) {
					return err
				}
			}
		}
		return nil
	}))
}

// Leases returns a queue's leases by the number of their message.
func (s *State) Leases(id QueueID) map[uint64]Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, q := s.find(id); q != nil {
		return maps.Clone(q.Leases)
	}
	return nil
}

// Limits returns an app's limits.
func (s *State) Limits(app uint16) Limits {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.Boxes[app]; b != nil {
		return b.Limits
	}
	return defaultLimits
}

// A Summary describes one mailbox.
type Summary struct {
	// Number tells the mailbox from that of an earlier app with the same id. It
	// is 0 if the mailbox was never used.
	Number uint64
	Limits Limits
	Counts
	Parked int64
	// Queues has those with messages, in order of service, and so the parked first.
	Queues []QueueSummary
}

// A QueueSummary describes one queue.
type QueueSummary struct {
	ID    QueueID
	Count int64
	// Next is the number that the next message will have.
	Next uint64
}

// Describe returns the figures of an app's mailbox. It reads no message.
func (s *State) Describe(app uint16) Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.Boxes[app]
	if b == nil {
		return Summary{Limits: defaultLimits}
	}
	summary := Summary{Number: b.Number, Limits: b.Limits, Counts: b.Counts}
	for _, service := range slices.Sorted(maps.Keys(b.Queues)) {
		if q := b.Queues[service]; q.Count > 0 {
			summary.Queues = append(summary.Queues, QueueSummary{Queue(app, service), q.Count, q.Next})
			if service == Parked {
				summary.Parked = q.Count
			}
		}
	}
	return summary
}

// Apps returns the apps that have a mailbox, in order.
func (s *State) Apps() []uint16 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.Boxes))
}

// Messages counts those in all mailboxes.
func (s *State) Messages() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.messages()
}

func (t *tables) messages() (n int64) {
	for _, b := range t.Boxes {
		n += b.Messages
	}
	return n
}
