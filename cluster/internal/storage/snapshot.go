package storage

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

// A snapshot is the mailboxes followed by the rest of the state. In a snapshot
// that a node takes for itself, the first part is only a mark, which says that the
// mailbox file has every command up to an index. So taking a snapshot costs the
// same with any number of messages.

// WriteSnapshot writes a snapshot with a mark for mailIndex. It first syncs the
// mailboxes, since a crash could otherwise leave a mark for messages that never
// reached the disk, after the log that had them was compacted.
func WriteSnapshot(w io.Writer, mail *mailbox.State, mailIndex uint64, rest *fsm.Snapshot) error {
	if err := mail.Flush(); err != nil {
		return err
	}
	if _, err := w.Write(mailbox.Mark(mailIndex)); err != nil {
		return err
	}
	return rest.Write(w)
}

// ReadSnapshot replaces a state with a snapshot, which has either a mark or the
// mailboxes in full.
func ReadSnapshot(r io.Reader, state *fsm.State) error {
	if err := state.Mail().Import(r); err != nil {
		return err
	}
	return state.Restore(r)
}

// Seed makes a state that did not come from this log the store's first snapshot.
// Call it before Raft starts.
func (s *Store) Seed(state *fsm.State, index, term uint64, members []raft.Server) error {
	// This bypasses the retries of s.SetUint64, so that a full disk fails the start.
	if err := s.Store.SetUint64([]byte(logstore.KeyTerm), term); err != nil {
		return err
	}
	// Create needs a transport only to encode a deprecated list of peers.
	_, encoder := raft.NewInmemTransport("")
	sink, err := s.Snapshots.Create(1, index, term, raft.Configuration{Servers: members}, index, encoder)
	if err != nil {
		return err
	}
	if err := s.capture(state).Persist(sink); err != nil {
		return err
	}
	s.StartIndex = index
	return nil
}

// A capturedState is a raft.FSMSnapshot: the state at one index, not yet written.
type capturedState struct {
	store     *Store
	mailIndex uint64
	rest      *fsm.Snapshot
}

func (s *Store) capture(state *fsm.State) capturedState {
	return capturedState{store: s, rest: state.Snapshot(), mailIndex: s.mail.Index()}
}

func (c capturedState) Persist(sink raft.SnapshotSink) error {
	err := c.store.write(func() error { return WriteSnapshot(sink, c.store.mail, c.mailIndex, c.rest) })
	if err == nil {
		err = sink.Close()
	} else {
		_ = sink.Cancel()
	}
	c.store.snapshotStatus.record(c.store.options.Logger, "snapshot", err)
	return err
}

func (capturedState) Release() {}

// Snapshots is the snapshot store as Raft sees it.
type Snapshots struct {
	raft.SnapshotStore
	mail *mailbox.State
	// readers counts the snapshots that are open.
	readers atomic.Int32
}

// InUse reports whether a snapshot is being sent or installed.
func (s *Snapshots) InUse() bool { return s.readers.Load() > 0 }

// Open returns a snapshot that another node can use, with the mailboxes in place
// of a mark. They are exported as they are now, which may be ahead of the rest.
// The receiver then skips the commands that they cover, as it does after a restart.
func (s *Snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, file, err := s.SnapshotStore.Open(id)
	if err != nil {
		return nil, nil, err
	}
	stored := bufio.NewReader(file)
	reader := &snapshotReader{Reader: stored, closers: []io.Closer{file}, readers: &s.readers}
	s.readers.Add(1)
	markSize := mailbox.SkipMark(stored)
	if markSize == 0 {
		return meta, reader, nil
	}
	export, err := s.mail.Export()
	if err != nil {
		return nil, nil, errors.Join(err, reader.Close())
	}
	reader.Reader = io.MultiReader(export, stored)
	reader.closers = append(reader.closers, export)
	expanded := *meta
	expanded.Size += export.Size - int64(markSize)
	return &expanded, reader, nil
}

// A snapshotReader is an open snapshot. It may be closed more than once.
type snapshotReader struct {
	io.Reader
	closers []io.Closer // nil once it is closed
	readers *atomic.Int32
}

func (r *snapshotReader) Close() (err error) {
	if r.closers != nil {
		r.readers.Add(-1)
	}
	for _, c := range r.closers {
		err = errors.Join(err, c.Close())
	}
	r.Reader, r.closers = bytes.NewReader(nil), nil
	return err
}
