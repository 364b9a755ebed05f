package logstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// The log of data format 1 is a bbolt file with two buckets. "stable" has the
// keys of the stable store, with a vote's term and candidate apart. "log" has
// each entry under its index as CRC(4) Term(8) Type(1) Data. A large entry is
// instead the only value in a nested bucket of that name.
const (
	format1Stable = "stable"
	format1Log    = "log"
	format1Header = 13
)

// A conversion holds one batch of entries in memory at a time.
const (
	batchEntries = 4096
	batchBytes   = 4 << 20
)

// unknownCandidate stands for the candidate of a converted vote. Format 1 may
// hold half of a vote, and nothing shows whether it does. Since this is no
// member's address, the node grants nobody a vote in that term, which is safe.
const unknownCandidate = "unknown"

// ErrWrite marks an error of ConvertFormat1 that is not the old file's fault.
var ErrWrite = errors.New("cannot write the converted log")

// ConvertFormat1 copies a log of data format 1 into a new file, and syncs that.
// It verifies every entry, and never changes the old file. A missing old file
// counts as an empty one. It returns the owner that the old file names.
func ConvertFormat1(oldPath, newPath string) (owner string, err error) {
	// One sync at the end is enough, since nothing uses an unfinished file.
	s, err := open(raftboltdb.Options{Path: newPath, NoSync: true})
	if err != nil {
		return "", writeError(err)
	}
	err = readFile(oldPath, func(tx *bbolt.Tx) error {
		stable, log := tx.Bucket([]byte(format1Stable)), tx.Bucket([]byte(format1Log))
		if stable == nil && log == nil && tx.Bucket([]byte("logs")) == nil {
			return nil // The node stopped while it created the file.
		}
		if stable == nil || log == nil {
			return errors.New("it is not a log of format 1")
		}
		if err := s.copyStable(stable); err != nil {
			return err
		}
		return s.copyEntries(log)
	})
	if err == nil {
		err = writeError(s.db.Sync())
	}
	owner = s.Owner()
	return owner, errors.Join(err, writeError(s.Close()))
}

func (s *Store) copyStable(stable *bbolt.Bucket) error {
	return stable.ForEach(func(key, value []byte) error {
		switch string(key) {
		case keyVoteCandidate:
			return nil
		case keyVoteTerm:
			return writeError(s.setVote(binary.BigEndian.Uint64(value), []byte(unknownCandidate)))
		}
		return writeError(s.db.Set(key, value))
	})
}

func (s *Store) copyEntries(log *bbolt.Bucket) error {
	var batch []*raft.Log
	var size int
	flush := func() error {
		err := s.StoreLogs(batch)
		batch, size = nil, 0
		return writeError(err)
	}
	err := log.ForEach(func(key, value []byte) error {
		if value == nil {
			value = log.Bucket(key).Get(key)
		}
		index := binary.BigEndian.Uint64(key)
		entry, err := decodeFormat1(index, value)
		if err != nil {
			return fmt.Errorf("log entry %d: %w", index, err)
		}
		batch = append(batch, entry)
		size += len(entry.Data)
		if len(batch) < batchEntries && size < batchBytes {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// decodeFormat1 returns an entry whose Data is part of value. Both formats
// compute the checksum over the same bytes.
func decodeFormat1(index uint64, value []byte) (*raft.Log, error) {
	if len(value) < format1Header {
		return nil, errChecksum
	}
	entry := &raft.Log{Index: index, Term: binary.BigEndian.Uint64(value[4:]), Type: raft.LogType(value[12]), Data: value[format1Header:]}
	if !bytes.Equal(value[:4], checksum(entry)) {
		return nil, errChecksum
	}
	return entry, nil
}

func writeError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrWrite, err)
}
