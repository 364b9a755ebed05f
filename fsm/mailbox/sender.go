package mailbox

// A sender remembers a session's recent posts, so that a resent post is not stored twice.
type sender struct {
	// Slots has the last post on each slot, as MessageId<<8 | PostStatus.
	Slots []uint64 `json:"slots"`
	// Refused says that a post of the session's latest chain found a mailbox full.
	Refused bool `json:"refused,omitempty"`
}

// digest is the sender's share of the hash. It is a sum, so that a post changes it without
// reading the other slots.
func (s *sender) digest(session uint64) uint64 {
	sum := s.refusedDigest(session)
	for slot := range s.Slots {
		sum += s.slotDigest(session, slot)
	}
	return sum
}

func (s *sender) slotDigest(session uint64, slot int) uint64 {
	if s.Slots[slot] == 0 {
		return 0
	}
	return mix(session, uint64(slot)<<40|s.Slots[slot])
}

func (s *sender) refusedDigest(session uint64) uint64 {
	if !s.Refused {
		return 0
	}
	return mix(session, 0)
}
