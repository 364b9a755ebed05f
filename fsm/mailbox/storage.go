package mailbox

import (
	"context"
	"errors"
)

// A Storage keeps the mailboxes of one node durably. It holds the records of
// named queues by number, the values of named indexes by key, and one value with
// the state's tables. All of these are opaque to it.
//
// A State calls View while an Update runs, but runs only one Update at a time.
// It calls Replace and Close only when no Update runs and no Reader is open.
type Storage interface {
	// Name names the storage in error messages.
	Name() string
	// View returns a reader of the current contents. Later updates do not change what it sees.
	View() (Reader, error)
	// Guard calls use, and returns an error that wraps ErrDamaged if damage to
	// the storage makes it panic. A State uses a Reader, and the slices that it
	// returns, only within Guard, so a storage may hand out mapped memory.
	Guard(use func() error) error
	// Update makes all of write's changes durable, or none of them.
	Update(write func(Writer) error) error
	// Stage returns an empty storage that may later replace this one. Closing it discards it.
	Stage() (Storage, error)
	// Replace atomically takes over the contents of a storage that Stage returned.
	Replace(staged Storage) error
	// Close releases the storage. It may be called more than once.
	Close() error
}

// A Reader is a consistent view of a Storage. The slices that it returns are
// valid until Close.
type Reader interface {
	// Tables returns the stored tables, and whether any were ever written.
	Tables() (data []byte, found bool)
	// Get returns a record, or nil if there is none.
	Get(queue string, seq uint64) []byte
	// Scan passes a queue's records to use in order, starting at the number
	// from, until use returns false.
	Scan(queue string, from uint64, use func(seq uint64, record []byte) bool)
	// Lookup returns the value of a key in an index, or nil if there is none.
	Lookup(index, key string) []byte
	// Range passes an index's keys to use in order, starting at from, until use
	// returns false. use may call the reader.
	Range(index, from string, use func(key string, value []byte) bool)
	// Close releases the view.
	Close()
}

// A Writer makes the changes of one update of a Storage. The slices that it is
// given do not change until the update has ended.
type Writer interface {
	// PutTables replaces the tables.
	PutTables(data []byte) error
	// Put adds a record. A queue's records are added in order of their numbers,
	// except that a number which was removed may be used again.
	Put(queue string, seq uint64, record []byte) error
	// Delete removes a record, if it exists.
	Delete(queue string, seq uint64) error
	// Set gives a key of an index a value, or removes the key if the value is nil.
	Set(index, key string, value []byte) error
	// DeleteQueue removes a queue or an index with all that it has, if it exists.
	DeleteQueue(queue string) error
}

// Open returns the state that a storage holds, and takes the storage over: it
// is closed with the state, or at once if Open fails.
//
// The state writes to the storage in the background until ctx ends or Close is
// called. onDamage, which may be nil, is told when stored data turns out to be
// damaged. It must not call the state.
func Open(ctx context.Context, storage Storage, onDamage func(error)) (*State, error) {
	s := New()
	s.storage, s.onDamage, s.flushDue = storage, onDamage, make(chan struct{}, 1)
	if err := s.load(); err != nil {
		_ = storage.Close() // the error of load says more
		return nil, err
	}
	ctx, s.stopFlusher = context.WithCancel(ctx)
	s.flusher.Go(func() { s.flushLoop(ctx) })
	return s, nil
}

// load replaces the tables with the stored ones, and drops all unwritten changes.
func (s *State) load() error {
	t := s.tables
	err := s.read(func(r *reader) (err error) {
		if view := r.open(); view != nil {
			if data, found := view.Tables(); found {
				t, err = unmarshalTables(data)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	s.tables, s.storedIndex, s.unwrittenBytes, s.deletedQueues = t, t.Index, 0, nil
	return nil
}

// guard calls use, which may read from the storage.
func (s *State) guard(use func() error) error {
	if s.storage == nil {
		return use()
	}
	return s.storage.Guard(use)
}

// report tells onDamage of an error that means damage, and returns the error.
func (s *State) report(err error) error {
	if errors.Is(err, ErrDamaged) && s.onDamage != nil {
		s.onDamage(err)
	}
	return err
}

// Close ends any export and closes the storage. It writes nothing, because the
// Raft log has what the storage lacks.
func (s *State) Close() error {
	if s.storage == nil {
		return nil
	}
	s.stopFlusher()
	s.flusher.Wait()
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endExports()
	return s.storage.Close()
}
