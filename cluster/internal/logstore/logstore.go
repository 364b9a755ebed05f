// Package logstore keeps Raft's log, term and vote in one file.
//
// hashicorp/raft-boltdb does the storing. This package adds what that library
// lacks: a checksum on each entry, a vote that is stored in one write, and a
// check of the file before it is opened. It also has a cache for the newest
// entries, and converts the log of data format 1.
package logstore

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// The keys of the stable store. The first three are Raft's own.
const (
	// KeyTerm holds the node's current term.
	KeyTerm          = "CurrentTerm"
	keyVoteTerm      = "LastVoteTerm"
	keyVoteCandidate = "LastVoteCand"
	// keyVote holds Term(8) Candidate, in place of the two keys above.
	keyVote = "Vote"
	// keyOwner holds the id of the identity that the file belongs to.
	keyOwner = "Owner"
)

// lockTimeout bounds the wait for bbolt's lock on a file.
const lockTimeout = time.Second

var errChecksum = errors.New("its checksum does not match")

// A Store is a raft.LogStore and a raft.StableStore. Every write is synced.
type Store struct {
	db *raftboltdb.BoltStore
	// voteTerm is the term of the vote that Raft is storing, between its two
	// calls. It is 0 at other times.
	voteTerm atomic.Uint64
}

// Open opens the store in a file, which it creates if need be.
func Open(path string) (*Store, error) {
	if err := checkFile(path); err != nil {
		return nil, err
	}
	return open(raftboltdb.Options{Path: path})
}

func open(options raftboltdb.Options) (*Store, error) {
	options.BoltOptions = &bbolt.Options{
		Timeout:      lockTimeout,
		FreelistType: bbolt.FreelistMapType,
		// Otherwise every commit writes the list of free pages, which takes
		// megabytes once a long log has been compacted.
		NoFreelistSync: true,
	}
	db, err := raftboltdb.New(options)
	if err != nil {
		return nil, err
	}
	return &Store{db: db}, nil
}

// Close closes the file.
func (s *Store) Close() error { return s.db.Close() }

// Owner returns the id that SetOwner stored, or "".
func (s *Store) Owner() string {
	id, _ := s.db.Get([]byte(keyOwner))
	return string(id)
}

// SetOwner records which identity the file belongs to.
func (s *Store) SetOwner(id string) error { return s.db.Set([]byte(keyOwner), []byte(id)) }

// FirstIndex returns the index of the first entry, or 0 for an empty log.
func (s *Store) FirstIndex() (uint64, error) { return s.db.FirstIndex() }

// LastIndex returns the index of the last entry, or 0 for an empty log.
func (s *Store) LastIndex() (uint64, error) { return s.db.LastIndex() }

// DeleteRange deletes the entries from first to last, both included.
func (s *Store) DeleteRange(first, last uint64) error { return s.db.DeleteRange(first, last) }

// GetLog reads an entry and verifies its checksum.
func (s *Store) GetLog(index uint64, entry *raft.Log) error {
	var stored raft.Log
	if err := s.db.GetLog(index, &stored); err != nil {
		return err
	}
	if stored.Index != index || !slices.Equal(stored.Extensions, checksum(&stored)) {
		return errChecksum
	}
	stored.Extensions = nil
	*entry = stored
	return nil
}

// StoreLog stores one entry.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs stores entries in one transaction. Each has its checksum in
// Extensions, which SOE has no other use for. AppendedAt is dropped, since only
// Raft's metrics read it.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	// These are copies, because Raft sends the originals to other nodes.
	stored := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		stored[i] = &raft.Log{Index: entry.Index, Term: entry.Term, Type: entry.Type, Data: entry.Data, Extensions: checksum(entry)}
	}
	return s.db.StoreLogs(stored)
}

// checksum returns the CRC-32 of Index(8) Term(8) Type(1) Data.
func checksum(entry *raft.Log) []byte {
	header := binary.BigEndian.AppendUint64(make([]byte, 0, 17), entry.Index)
	header = binary.BigEndian.AppendUint64(header, entry.Term)
	header = append(header, byte(entry.Type))
	sum := crc32.Update(crc32.ChecksumIEEE(header), crc32.IEEETable, entry.Data)
	return binary.BigEndian.AppendUint32(header[:0], sum)
}
