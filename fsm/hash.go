package fsm

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
)

// A digest is the XOR of the SHA-256 of distinct values. It depends on which
// values are present and not on how they came to be, and toggling a value
// again takes it out. It detects accidents, not forgery.
type digest [sha256.Size]byte

func (d *digest) toggle(value any) {
	h := sha256.New()
	// Every value was decoded from JSON or built from such values, so it encodes.
	_ = json.NewEncoder(h).Encode(value)
	subtle.XORBytes(d[:], d[:], h.Sum(nil))
}

// Hash returns the index of the last command applied and a hash of the state.
// Nodes at the same index have the same hash. It reads no app, session or
// message. The hash is empty while the mailboxes are ahead of the index, as
// they can be while a node replays its log.
func (s *State) Hash() (index uint64, hash string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.Snapshot()
	mailIndex, mailHash := s.mail.Hash()
	if mailIndex > now.Index() {
		return now.Index(), ""
	}
	// The index is left out, so that a refused command does not change the hash.
	sum, scalars := now.sum, now.counters
	scalars.Index = 0
	sum.toggle(scalars)
	if mailIndex > 0 {
		sum.toggle(mailHash)
	}
	return now.Index(), hex.EncodeToString(sum[:16])
}
