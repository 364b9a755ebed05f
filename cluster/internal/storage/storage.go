// Package storage is all that Raft keeps on a node's disk: the log, the
// snapshots and the mailboxes, which are stored apart from the rest of the state.
//
// Open checks the whole store and loads its snapshot. While the node runs, a
// Store reports the writes that fail instead of letting Raft panic (write.go),
// and a Machine applies the committed entries to the state.
package storage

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

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/cluster/internal/mailstore"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

// Options tie a Store to the node around it.
type Options struct {
	// Closing ends any wait for a disk that takes no writes.
	Closing    context.Context
	Logger     *slog.Logger
	RaftLogger hclog.Logger
	// BeforeWrite, if set, is called before each write. Tests fail writes with it.
	BeforeWrite func() error
	// Damaged, if set, is called when the mailboxes turn out to be damaged.
	Damaged func(error)
}

// Offline returns the options for a store that no node runs on.
func Offline() Options {
	return Options{Closing: context.Background(), Logger: slog.New(slog.DiscardHandler), RaftLogger: hclog.NewNullLogger()}
}

// A Store is a raft.LogStore and a raft.StableStore. Every write is synced.
type Store struct {
	*logstore.Store
	// Snapshots is the raft.SnapshotStore that goes with the log.
	Snapshots *Snapshots
	// StartIndex is the index of the snapshot that the node starts from, or 0.
	StartIndex uint64
	// ReplayBytes is the size of the commands that followed it at the start.
	ReplayBytes uint64

	options Options
	mail    *mailbox.State
	// truncatedFrom is the index from which Raft has deleted the end of the log
	// and not yet replaced it, or 0.
	truncatedFrom atomic.Uint64

	logStatus, snapshotStatus, mailStatus, spaceStatus writeStatus
}

// Open opens and checks an identity's store, gives state its mailboxes, and
// loads the snapshot into it. For a node that is in no cluster it creates the store.
func Open(dir *datadir.Dir, id datadir.Identity, state *fsm.State, options Options) (_ *Store, err error) {
	s := &Store{options: options}
	// bbolt panics on a damaged page, and faults on a truncated file.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%s cannot be read: %v", datadir.LogFile, r)
		}
		if err != nil {
			s.Close()
			err = dir.Unusable(err)
		}
	}()

	if err := s.openLog(dir, id); err != nil {
		return nil, err
	}
	s.mail, err = mailstore.Open(dir.StorePath(id.ID), mailstore.Options{
		Closing: options.Closing, BeforeWrite: options.BeforeWrite, Damaged: options.Damaged,
		Wrote: func(err error) { s.mailStatus.record(options.Logger, "mailboxes", err) },
	})
	if err != nil {
		return nil, err
	}
	state.UseMail(s.mail)
	if err := s.load(dir.StorePath(id.ID), state); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Store) openLog(dir *datadir.Dir, id datadir.Identity) (err error) {
	if err := dir.CheckLogExists(id); err != nil {
		return err
	}
	path := dir.StorePath(id.ID)
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	s.Store, err = logstore.Open(filepath.Join(path, datadir.LogFile))
	if err != nil {
		return fmt.Errorf("%s: %w", datadir.LogFile, err)
	}
	if id.Cluster == "" {
		// The file may be new, and must be durable before the node promises anything.
		return errors.Join(s.SetOwner(id.ID), datadir.Sync(path), datadir.Sync(dir.Path))
	}
	if s.Owner() != id.ID {
		return datadir.ErrWrongOwner
	}
	return nil
}

// Close closes the log and the mailboxes.
func (s *Store) Close() (err error) {
	if s.mail != nil {
		err = s.mail.Close()
	}
	if s.Store != nil {
		err = errors.Join(err, s.Store.Close())
	}
	return err
}

// load reads the newest snapshot into state, and checks the log that follows it.
func (s *Store) load(path string, state *fsm.State) error {
	unfinished, _ := fs.Glob(os.DirFS(path), "snapshots/*.tmp")
	for _, name := range unfinished {
		os.RemoveAll(filepath.Join(path, name))
	}
	files, err := raft.NewFileSnapshotStoreWithLogger(path, 1, s.options.RaftLogger)
	if err != nil {
		return err
	}
	s.Snapshots = &Snapshots{SnapshotStore: files, mail: s.mail}
	list, err := files.List()
	if err != nil {
		return err
	}
	if len(list) == 0 {
		// List silently skips a snapshot whose description it cannot read.
		if found, _ := fs.Glob(os.DirFS(path), "snapshots/*/state.bin"); len(found) > 0 {
			return errors.New("the snapshot's meta.json cannot be read")
		}
		return s.checkCommands()
	}
	meta, data, err := files.Open(list[0].ID)
	if err != nil {
		return fmt.Errorf("snapshot %s: %w", list[0].ID, err)
	}
	defer data.Close()
	if err := ReadSnapshot(data, state); err != nil {
		return err
	}
	s.StartIndex = meta.Index
	if err := s.checkCommands(); err != nil {
		return err
	}
	if first, stale := s.stalePrefix(meta.Index, meta.Term); stale {
		return s.DeleteRange(first, meta.Index)
	}
	return nil
}

// checkCommands makes sure that this build can read what Raft will replay.
func (s *Store) checkCommands() error {
	return s.EachCommand(s.StartIndex, func(entry *raft.Log) error {
		s.ReplayBytes += uint64(len(entry.Data))
		return fsm.CheckFormat(entry.Data)
	})
}

// EachCommand checks the whole log, and calls visit for each command after an
// index. The entries after that index must have no gap.
func (s *Store) EachCommand(after uint64, visit func(*raft.Log) error) error {
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil || last == 0 {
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
		case err == nil && index > after && entry.Type == raft.LogCommand:
			err = visit(&entry)
		}
		if err != nil {
			return fmt.Errorf("log entry %d: %w", index, err)
		}
	}
	return nil
}

// DiscardStalePrefix deletes the entries up to a newly installed snapshot, unless
// they are known to agree with it. It deletes through log, the cache in front of s.
func (s *Store) DiscardStalePrefix(log raft.LogStore, index, term uint64) {
	if first, stale := s.stalePrefix(index, term); stale {
		s.logStatus.record(s.options.Logger, "log", log.DeleteRange(first, index))
	}
}

// stalePrefix reports whether the log has entries up to a snapshot's index, but
// not the snapshot's own last entry. They may then never have been committed,
// yet Raft would keep them and, as a leader, send them to others.
func (s *Store) stalePrefix(index, term uint64) (first uint64, stale bool) {
	first, _ = s.FirstIndex()
	if first == 0 || first > index {
		return first, false
	}
	var entry raft.Log
	err := s.GetLog(index, &entry)
	return first, err != nil || entry.Term != term
}
