package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/cluster/internal/mailstore"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

// A store is Raft's log, votes and snapshots, and the mailboxes. Every write
// is synced. It reports the writes that fail.
type store struct {
	*logstore.Store
	snapshots *raft.FileSnapshotStore
	mail      *mailbox.State
	// replayed counts the bytes of the commands that followed the snapshot at the start.
	replayed uint64
	// cut is the index from which Raft has deleted entries and not yet replaced them.
	cut atomic.Uint64
	storeOptions

	logFault, snapshotFault, mailFault fault
}

type storeOptions struct {
	// closing ends the wait for a disk that takes no writes.
	closing     context.Context
	log         *slog.Logger
	beforeWrite func() error
	// fail stops a node that finds its mailboxes damaged.
	fail func(error)
}

// openStore opens and checks an identity's store, and loads its snapshot into
// state. It returns that snapshot's index.
func openStore(f *datadir.Dir, id datadir.Identity, state *fsm.State, options storeOptions) (_ *store, snapshotIndex uint64, err error) {
	dir := f.StorePath(id.ID)
	s := &store{storeOptions: options}

	// bbolt panics on a damaged page, and faults on a truncated file.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%s cannot be read: %v", datadir.LogFile, r)
		}
		if err == nil {
			return
		}
		if err = f.Unusable(err); s.Store != nil {
			s.Close()
		}
	}()

	// Only a node that is in no cluster has promised nothing, and may start a store.
	fresh := id.Cluster == ""
	if fresh {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, 0, err
		}
	} else if err := f.CheckLogExists(id); err != nil {
		return nil, 0, err
	}
	s.Store, err = logstore.Open(filepath.Join(dir, datadir.LogFile))
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", datadir.LogFile, err)
	}
	if fresh {
		if err := errors.Join(s.SetOwner(id.ID), datadir.Sync(dir), datadir.Sync(f.Path)); err != nil {
			return nil, 0, err
		}
	}
	if s.Owner() != id.ID {
		return nil, 0, datadir.ErrWrongOwner
	}
	s.mail, err = mailstore.Open(dir, mailstore.Options{
		Closing: s.closing, BeforeWrite: s.beforeWrite, Damaged: s.fail,
		Wrote: func(err error) { s.mailFault.set(s.log, "mailboxes", err) },
	})
	if err != nil {
		return nil, 0, err
	}
	state.UseMail(s.mail)
	snapshotIndex, err = s.load(dir, state)
	return s, snapshotIndex, err
}

func (s *store) Close() (err error) {
	if s.mail != nil {
		err = s.mail.Close()
	}
	return errors.Join(err, s.Store.Close())
}

func (s *store) load(dir string, state *fsm.State) (snapshotIndex uint64, err error) {
	unfinished, _ := fs.Glob(os.DirFS(dir), "snapshots/*.tmp")
	for _, name := range unfinished {
		os.RemoveAll(filepath.Join(dir, name))
	}
	if s.snapshots, err = raft.NewFileSnapshotStoreWithLogger(dir, 1, raftLogger(s.log)); err != nil {
		return 0, err
	}
	list, err := s.snapshots.List()
	if err != nil {
		return 0, err
	}
	// List passes over a snapshot whose description it cannot read.
	if found, _ := fs.Glob(os.DirFS(dir), "snapshots/*/state.bin"); len(list) == 0 && len(found) > 0 {
		return 0, errors.New("the snapshot's meta.json cannot be read")
	}
	if len(list) == 0 {
		return 0, s.eachCommand(0, fsm.CheckFormat)
	}
	meta, data, err := s.snapshots.Open(list[0].ID)
	if err != nil {
		return 0, fmt.Errorf("snapshot %s: %w", list[0].ID, err)
	}
	defer data.Close()
	if err := readSnapshot(data, state); err != nil {
		return 0, err
	}
	if err := s.eachCommand(meta.Index, fsm.CheckFormat); err != nil {
		return 0, err
	}
	return meta.Index, s.discardBehind(meta.Index, meta.Term)
}

func (s *store) eachCommand(after uint64, use func([]byte) error) error {
	return s.eachEntry(after, func(entry *raft.Log) error {
		if entry.Type != raft.LogCommand {
			return nil
		}
		s.replayed += uint64(len(entry.Data))
		return use(entry.Data)
	})
}

// eachEntry checks the whole log, and passes on the entries after an index.
// Those must have no gap.
func (s *store) eachEntry(after uint64, use func(*raft.Log) error) error {
	first, err1 := s.FirstIndex()
	last, err2 := s.LastIndex()
	if err := errors.Join(err1, err2); err != nil || last == 0 {
		return err
	}
	if first > last {
		return errors.New("the log's entries are out of order")
	}
	term, _ := s.GetUint64([]byte(logstore.KeyTerm))
	for index := min(first, after+1); index <= last; index++ {
		var entry raft.Log
		err := s.GetLog(index, &entry)
		switch {
		case index <= after && errors.Is(err, raft.ErrLogNotFound):
			continue
		case err == nil && entry.Term > term:
			err = errors.New("its term is newer than the node's")
		case err == nil && index > after:
			err = use(&entry)
		}
		if err != nil {
			return fmt.Errorf("log entry %d: %w", index, err)
		}
	}
	return nil
}

// behind says whether the log has entries up to a snapshot's index that the
// snapshot does not vouch for. Raft would keep them and, as a leader, send them.
func (s *store) behind(index, term uint64) (first uint64, found bool) {
	var entry raft.Log
	first, _ = s.FirstIndex()
	return first, first != 0 && first <= index && (s.GetLog(index, &entry) != nil || entry.Term != term)
}

func (s *store) discardBehind(index, term uint64) error {
	if first, found := s.behind(index, term); found {
		return s.DeleteRange(first, index)
	}
	return nil
}

func (s *store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *store) StoreLogs(entries []*raft.Log) error {
	// Raft still counts the entries that it has cut off. If their replacements
	// failed, it would look for them, and refuse every entry until a restart.
	replacing := len(entries) > 0 && s.cut.Swap(0) == entries[0].Index
	for {
		err := s.write(func() error { return s.Store.StoreLogs(entries) })
		s.logFault.set(s.log, "log", err)
		if err == nil || !replacing || !sleep(s.closing, 100*time.Millisecond) {
			return err
		}
	}
}

func (s *store) DeleteRange(from, to uint64) error {
	if last, _ := s.LastIndex(); to >= last {
		s.cut.Store(from)
	}
	return s.Store.DeleteRange(from, to)
}

// SetUint64 waits for a disk that cannot take a new term, because Raft would
// panic and take the node's clients down with it.
func (s *store) SetUint64(key []byte, value uint64) error {
	if string(key) != logstore.KeyTerm {
		return s.write(func() error { return s.Store.SetUint64(key, value) })
	}
	if stored, err := s.GetUint64(key); err == nil && stored == value {
		return nil
	}
	for {
		err := s.write(func() error { return s.Store.SetUint64(key, value) })
		if err == nil {
			return err
		}
		s.logFault.set(s.log, "log", err)
		if !sleep(s.closing, 100*time.Millisecond) {
			return nil // The node's ports are closing, so no one learns of this term.
		}
	}
}

func (s *store) write(write func() error) error {
	if s.beforeWrite != nil {
		if err := s.beforeWrite(); err != nil {
			return err
		}
	}
	return write()
}

// createSnapshot stores a state that did not come from this log.
func (s *store) createSnapshot(index, term uint64, members raft.Configuration, state *fsm.State) error {
	// Only the deprecated list of peers needs a transport.
	_, encoder := raft.NewInmemTransport("")
	sink, err := s.snapshots.Create(1, index, term, members, index, encoder)
	if err != nil {
		return err
	}
	return s.capture(state).Persist(sink)
}

// problem is why the store takes no writes, or "".
func (s *store) problem() string {
	for _, f := range []*fault{&s.logFault, &s.snapshotFault, &s.mailFault} {
		if text := f.text.Load(); text != nil {
			return *text
		}
	}
	return ""
}

// A fault is the outcome of the last write of one kind.
type fault struct{ text atomic.Pointer[string] }

func (f *fault) set(log *slog.Logger, what string, err error) {
	if err == nil {
		if f.text.Swap(nil) != nil {
			log.Info("the data folder takes writes again", "what", what)
		}
	} else if f.text.Swap(new(err.Error())) == nil {
		log.Error("cannot write to the data folder; free some space or replace the disk", "what", what, "error", err)
	}
}
