package storage

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/internal/wait"
)

// A node whose disk is full keeps running, and catches up when there is room.
// Raft copes with most failed writes. The two that it cannot cope with, a new
// term and the replacement of deleted entries, are retried here.

// retryInterval is the pause before such a write is tried again.
const retryInterval = 100 * time.Millisecond

// minFreeBytes is the free space below which a disk counts as full. File systems
// begin to refuse writes while a few blocks are left.
const minFreeBytes = 1 << 20

var errDiskFull = errors.New("less than 1 MiB is free")

// StoreLog stores one entry.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs stores entries. If they replace ones that Raft has just deleted, it
// waits until the disk takes them. Raft still counts the deleted entries, so
// after a failure it would refuse every further entry until a restart.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	if len(entries) == 0 {
		return nil
	}
	truncatedFrom := s.truncatedFrom.Swap(0)
	for {
		err := s.write(func() error { return s.Store.StoreLogs(entries) })
		s.logStatus.record(s.options.Logger, "log", err)
		if err == nil || truncatedFrom != entries[0].Index || !wait.Sleep(s.options.Closing, retryInterval) {
			return err
		}
	}
}

// DeleteRange deletes a prefix or a suffix of the log.
func (s *Store) DeleteRange(first, last uint64) error {
	if end, _ := s.LastIndex(); last >= end {
		s.truncatedFrom.Store(first)
	}
	return s.Store.DeleteRange(first, last)
}

// SetUint64 stores a number. For the current term it waits until the disk takes
// the write, because Raft would panic and take the node's clients down with it.
func (s *Store) SetUint64(key []byte, value uint64) error {
	set := func() error { return s.Store.SetUint64(key, value) }
	if string(key) != logstore.KeyTerm {
		return s.write(set)
	}
	// Raft stores its term again when it starts, which must work on a full disk.
	if stored, err := s.GetUint64(key); err == nil && stored == value {
		return nil
	}
	for {
		err := s.write(set)
		if err == nil {
			return nil
		}
		s.logStatus.record(s.options.Logger, "log", err)
		if !wait.Sleep(s.options.Closing, retryInterval) {
			return nil // The node's ports are closing, so no one learns of this term.
		}
	}
}

func (s *Store) write(write func() error) error {
	if s.options.BeforeWrite != nil {
		if err := s.options.BeforeWrite(); err != nil {
			return err
		}
	}
	return write()
}

// CheckFreeSpace makes WriteError report the disk that has the path while it is full.
// Calls write nothing and the log reuses its pages, so the first write to fail could
// otherwise be one that follows the stop of another node, when the quorum needs it.
func (s *Store) CheckFreeSpace(path string) {
	s.spaceStatus.record(s.options.Logger, "free space", CheckDisk(path))
}

// CheckDisk fails if the disk that has the path is full.
func CheckDisk(path string) error {
	// Some file systems do not tell their size. Only a failed write counts there.
	if size, free, err := datadir.DiskSpace(path); err == nil && size > 0 && free < minFreeBytes {
		return errDiskFull
	}
	return nil
}

// WriteError returns why the store takes no writes, or is about to take none, or "".
func (s *Store) WriteError() string {
	for _, status := range []*writeStatus{&s.logStatus, &s.snapshotStatus, &s.mailStatus, &s.spaceStatus} {
		if text := status.failure.Load(); text != nil {
			return *text
		}
	}
	return ""
}

// SnapshotFailed reports whether the last snapshot could not be written.
func (s *Store) SnapshotFailed() bool { return s.snapshotStatus.failure.Load() != nil }

// A writeStatus is the outcome of the last write of one kind.
type writeStatus struct {
	failure atomic.Pointer[string] // nil after a success
}

// record notes an outcome. It logs only a change between failing and working.
func (w *writeStatus) record(log *slog.Logger, what string, err error) {
	var failure *string
	if err != nil {
		failure = new(err.Error())
	}
	previous := w.failure.Swap(failure)
	switch {
	case failure != nil && previous == nil:
		log.Error("cannot write to the data folder; free some space or replace the disk", "what", what, "error", err)
	case failure == nil && previous != nil:
		log.Info("the data folder takes writes again", "what", what)
	}
}
