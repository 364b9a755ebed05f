package logstore

import (
	"encoding/binary"
	"errors"
)

// Raft stores a vote with two calls: SetUint64 for its term, then Set for its
// candidate (hashicorp/raft#661). If only the first reached the disk, the node
// would seem to have voted in the new term for its previous candidate, and would
// repeat that vote without comparing logs. So the first call only remembers the
// term, and the second writes both as one value. Raft grants no vote before the
// second call has returned, so a crash between the two loses nothing.

// SetUint64 stores a number. The term of a vote is held back until Set is given
// the candidate.
func (s *Store) SetUint64(key []byte, value uint64) error {
	if string(key) == keyVoteTerm {
		s.voteTerm.Store(value)
		return nil
	}
	return s.db.SetUint64(key, value)
}

// Set stores a value.
func (s *Store) Set(key, value []byte) error {
	if string(key) != keyVoteCandidate {
		return s.db.Set(key, value)
	}
	term := s.voteTerm.Swap(0)
	if term == 0 {
		return errors.New("a vote's candidate came without its term")
	}
	return s.setVote(term, value)
}

// GetUint64 reads a number. A missing key gives the error "not found", which
// Raft recognises by its text.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	if string(key) == keyVoteTerm {
		term, _, err := s.vote()
		return term, err
	}
	return s.db.GetUint64(key)
}

// Get reads a value. It reports a missing key as GetUint64 does.
func (s *Store) Get(key []byte) ([]byte, error) {
	if string(key) == keyVoteCandidate {
		_, candidate, err := s.vote()
		return candidate, err
	}
	return s.db.Get(key)
}

func (s *Store) setVote(term uint64, candidate []byte) error {
	return s.db.Set([]byte(keyVote), append(binary.BigEndian.AppendUint64(nil, term), candidate...))
}

func (s *Store) vote() (term uint64, candidate []byte, err error) {
	value, err := s.db.Get([]byte(keyVote))
	if err != nil {
		return 0, nil, err
	}
	if len(value) < 8 {
		return 0, nil, errors.New("the stored vote is truncated")
	}
	return binary.BigEndian.Uint64(value), value[8:], nil
}
