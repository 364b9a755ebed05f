package mailbox

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

const (
	// From flushBytes of unwritten changes on, they are written. At
	// maxUnwrittenBytes, commands wait for that.
	flushBytes        = 8 << 20
	maxUnwrittenBytes = 32 << 20
	// changeOverhead is what a change counts for beside its record. Counting it
	// also bounds how many removed records a scan has to pass over.
	changeOverhead = 128

	flushRetryDelay = 250 * time.Millisecond
)

// ErrClosing says that the node closed while a command waited for the storage.
var ErrClosing = errors.New("the mailboxes are closing")

// unwritten holds the changes of one queue that the storage lacks. A message
// that is delivered soon after it was posted never reaches the storage.
type unwritten struct {
	// added has the records from the number base on, with nil for a removed one.
	base  uint64
	added []record
	// The records numbered below storedBelow may be in the storage, or on their
	// way there. deleted has those of them that have been removed since.
	storedBelow uint64
	deleted     map[uint64]struct{}
	// restored has the records that take the place of removed ones. All their numbers are in deleted.
	restored restoredRecords
}

// restore gives a record the number of a removed one, and returns the change in unwritten bytes.
func (u *unwritten) restore(seq uint64, r record) int {
	u.markDeleted(seq)
	u.restored.put(seq, r)
	return len(r) + changeOverhead
}

func (u *unwritten) markDeleted(seq uint64) {
	if u.deleted == nil {
		u.deleted = map[uint64]struct{}{}
	}
	u.deleted[seq] = struct{}{}
}

// add appends a record, and returns the change in unwritten bytes.
func (u *unwritten) add(r record) int {
	u.added = append(u.added, r)
	return len(r) + changeOverhead
}

// remove removes a record, and returns the change in unwritten bytes.
func (u *unwritten) remove(seq uint64) int {
	u.restored.remove(seq)
	freed := 0
	if seq >= u.base {
		freed = len(u.added[seq-u.base])
		u.added[seq-u.base] = nil
	}
	if seq >= u.storedBelow {
		return -freed
	}
	// A flush has taken the record, and accounts for its bytes when it ends.
	u.markDeleted(seq)
	return changeOverhead
}

// needsFlush reports whether enough has changed to write it. s.mu must be held.
func (s *State) needsFlush() bool { return s.unwrittenBytes >= flushBytes || len(s.deletedQueues) > 0 }

// wakeFlusher starts a flush in the background if one is needed. s.mu must be held.
func (s *State) wakeFlusher() {
	if s.needsFlush() {
		select {
		case s.flushDue <- struct{}{}:
		default:
		}
	}
}

// AwaitRoom waits while too many changes are unwritten, which slows the log down
// to the speed of the storage. Call it before Apply, with no lock held. It
// returns ErrClosing if the state stops writing meanwhile.
func (s *State) AwaitRoom() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.storage != nil && s.unwrittenBytes >= maxUnwrittenBytes {
		if s.flusherStopped {
			return ErrClosing
		}
		s.flushed.Wait()
	}
	return nil
}

// flushLoop flushes whenever enough has changed, and repeats a flush that has
// failed, until ctx ends.
func (s *State) flushLoop(ctx context.Context) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.flusherStopped = true
		s.flushed.Broadcast()
	}()
	var retry <-chan time.Time // nil unless the last flush failed
	for {
		select {
		case <-s.flushDue:
		case <-retry:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		due := s.needsFlush() || retry != nil
		s.mu.Unlock()
		if !due {
			continue
		}
		retry = nil
		if err := s.Flush(); err != nil {
			retry = time.After(flushRetryDelay)
		}
	}
}

// A flush is one update of the storage. It holds the unwritten changes as they
// were at one index, so that it can be written without the state's lock.
type flush struct {
	index         uint64
	tables        frozenTables
	bytes         int // the state's unwrittenBytes
	deletedQueues []string
	queues        []queueFlush
	indexes       []indexFlush
}

// A queueFlush is a copy of one queue's unwritten changes.
type queueFlush struct {
	queue    *queue
	base     uint64
	added    []record
	deleted  []uint64
	restored restoredRecords
}

// Flush returns once every change so far is durable in the storage. Commands go
// on meanwhile.
func (s *State) Flush() error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	f, err := s.beginFlush()
	if f == nil {
		return err
	}
	if err := s.storage.Update(f.write); err != nil {
		return s.report(err)
	}
	s.endFlush(f)
	return nil
}

// beginFlush captures the unwritten changes. It returns nil if there are none to write.
func (s *State) beginFlush() (*flush, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.storage == nil || s.storedIndex == s.tables.Index || s.broken != nil {
		return nil, s.broken
	}
	f := &flush{index: s.tables.Index, tables: s.tables.freeze(), bytes: s.unwrittenBytes, deletedQueues: slices.Clone(s.deletedQueues)}
	for _, b := range s.tables.Boxes {
		for _, q := range b.Queues {
			if len(q.added)+len(q.deleted) > 0 {
				q.storedBelow = q.Next
				f.queues = append(f.queues, queueFlush{q, q.base, slices.Clone(q.added), slices.Collect(maps.Keys(q.deleted)), q.restored.clone()})
			}
		}
		if e := b.Endpoints; e != nil && e.index.changes.Len() > 0 {
			f.indexes = append(f.indexes, e.index.beginFlush())
		}
	}
	return f, nil
}

func (f *flush) write(w Writer) error {
	for _, name := range f.deletedQueues {
		if err := w.DeleteQueue(name); err != nil {
			return err
		}
	}
	for _, q := range f.queues {
		if err := q.write(w); err != nil {
			return err
		}
	}
	for _, x := range f.indexes {
		if err := x.write(w); err != nil {
			return err
		}
	}
	return w.PutTables(f.tables.marshal())
}

func (f *queueFlush) write(w Writer) error {
	slices.Sort(f.deleted)
	for _, seq := range f.deleted {
		err := w.Delete(f.queue.name, seq)
		if r := f.restored.get(seq); err == nil && r != nil {
			err = w.Put(f.queue.name, seq, r)
		}
		if err != nil {
			return err
		}
	}
	for i, r := range f.added {
		if r == nil {
			continue
		}
		if err := w.Put(f.queue.name, f.base+uint64(i), r); err != nil {
			return err
		}
	}
	return nil
}

// endFlush drops the changes that f has written, and keeps those made since it began.
func (s *State) endFlush(f *flush) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.storedIndex = f.index
	s.unwrittenBytes -= f.bytes
	s.deletedQueues = s.deletedQueues[len(f.deletedQueues):]
	for _, written := range f.queues {
		q := written.queue
		// The copy lets the written records be collected.
		q.base, q.added = q.storedBelow, append([]record(nil), q.added[len(written.added):]...)
		for _, seq := range written.deleted {
			// The record may have been restored or removed again since the flush began.
			if bytes.Equal(q.restored.get(seq), written.restored.get(seq)) {
				delete(q.deleted, seq)
				q.restored.remove(seq)
			}
		}
		if len(q.deleted) == 0 {
			q.deleted = nil
		}
	}
	for _, written := range f.indexes {
		written.index.endFlush()
	}
	s.flushed.Broadcast()
}
