package mailbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
)

const (
	// From flushWeight on, changes are written. At maxWeight, commands wait for that.
	flushWeight = 8 << 20
	maxWeight   = 32 << 20
	// changeWeight also bounds how many removed records a scan has to pass over.
	changeWeight = 128

	writeAgainAfter = 250 * time.Millisecond
)

// unwritten is what the file lacks of one queue. A message that is delivered
// soon after it was posted never gets any further.
type unwritten struct {
	// fresh has the records from the number base on, and nil for a removed one.
	base  uint64
	fresh []record
	// The records below taken may be in the file. gone has those to delete there.
	taken uint64
	gone  map[uint64]struct{}
}

// add and remove return the change in weight.
func (u *unwritten) add(r record) int {
	u.fresh = append(u.fresh, r)
	return len(r) + changeWeight
}

func (u *unwritten) remove(seq uint64) (weight int) {
	if seq >= u.base {
		weight, u.fresh[seq-u.base] = -len(u.fresh[seq-u.base]), nil
	}
	if seq >= u.taken {
		return weight
	}
	if u.gone == nil {
		u.gone = map[uint64]struct{}{}
	}
	u.gone[seq] = struct{}{}
	return changeWeight
}

func (s *State) noteWeight() {
	if s.weight >= flushWeight || len(s.dropped) > 0 {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

// AwaitRoom waits while too much is unwritten. It is called before Apply, with
// no lock held, and so slows the log down to the disk's speed.
func (s *State) AwaitRoom() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.db != nil && s.weight >= maxWeight {
		if s.stopped {
			return ErrClosing
		}
		s.room.Wait()
	}
	return nil
}

// ErrClosing says that the node closed while a command waited for the disk.
var ErrClosing = errors.New("the mailboxes are closing")

func (s *State) writeBehind(ctx context.Context) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stopped = true
		s.room.Broadcast()
	}()
	var again <-chan time.Time
	for {
		select {
		case <-s.wake:
		case <-again:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		due := s.weight >= flushWeight || len(s.dropped) > 0 || again != nil
		s.mu.Unlock()
		if again = nil; due && s.Flush() != nil {
			again = time.After(writeAgainAfter)
		}
	}
}

// A flush is one write: the state as it was at one index.
type flush struct {
	index   uint64
	tables  []byte
	weight  int
	dropped [][]byte
	queues  []queueFlush
}

type queueFlush struct {
	queue *queue
	base  uint64
	fresh []record
	gone  []uint64
}

// Flush returns once the file has every change so far, and is synced. Commands
// go on meanwhile.
func (s *State) Flush() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	f, err := s.beginFlush()
	if f == nil {
		return err
	}
	if s.BeforeWrite != nil {
		err = s.BeforeWrite()
	}
	if err == nil {
		err = s.report(guard(func() error { return s.db.Update(f.write) }))
	}
	if s.Wrote != nil {
		s.Wrote(err)
	}
	if err == nil {
		s.endFlush(f)
	}
	return err
}

func (s *State) beginFlush() (*flush, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.db == nil || s.written == s.tables.Index || s.broken != nil {
		return nil, s.broken
	}
	f := &flush{index: s.tables.Index, tables: seal(&s.tables), weight: s.weight, dropped: slices.Clone(s.dropped)}
	for _, b := range s.Boxes {
		for _, q := range b.Queues {
			if len(q.fresh)+len(q.gone) > 0 {
				q.taken = q.Next
				f.queues = append(f.queues, queueFlush{q, q.base, slices.Clone(q.fresh), slices.Collect(maps.Keys(q.gone))})
			}
		}
	}
	return f, nil
}

func (f *flush) write(tx *bbolt.Tx) error {
	for _, name := range f.dropped {
		if err := tx.DeleteBucket(name); err != nil && !errors.Is(err, berrors.ErrBucketNotFound) {
			return err
		}
	}
	for _, q := range f.queues {
		b, err := appendTo(tx, q.queue.bucket)
		slices.Sort(q.gone)
		for i := 0; i < len(q.gone) && err == nil; i++ {
			err = b.Delete(key(q.gone[i]))
		}
		for i := 0; i < len(q.fresh) && err == nil; i++ {
			if q.fresh[i] != nil {
				err = b.Put(key(q.base+uint64(i)), q.fresh[i])
			}
		}
		if err != nil {
			return err
		}
	}
	return putTables(tx, f.tables)
}

// appendTo returns a bucket that fills its pages, since keys only grow.
func appendTo(tx *bbolt.Tx, name []byte) (*bbolt.Bucket, error) {
	b, err := tx.CreateBucketIfNotExists(name)
	if err == nil {
		b.FillPercent = 1
	}
	return b, err
}

func putTables(tx *bbolt.Tx, sealed []byte) error {
	b, err := tx.CreateBucketIfNotExists(tablesName)
	if err != nil {
		return err
	}
	return b.Put(tablesName, sealed)
}

func (s *State) endFlush(f *flush) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written, s.weight, s.dropped = f.index, s.weight-f.weight, s.dropped[len(f.dropped):]
	for _, done := range f.queues {
		q := done.queue
		q.base, q.fresh = q.taken, append([]record(nil), q.fresh[len(done.fresh):]...)
		for _, seq := range done.gone {
			delete(q.gone, seq)
		}
		if len(q.gone) == 0 {
			q.gone = nil
		}
	}
	s.room.Broadcast()
}
