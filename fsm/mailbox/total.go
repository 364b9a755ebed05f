package mailbox

// MessageOverhead is what a message counts against the total limit beside its
// Size: about what the storage needs to find it.
const MessageOverhead = 32

// AppendTotalLimit adds to a command a change of the limit over all mailboxes
// together, in bytes. 0 is no limit. The first release cannot apply it.
func AppendTotalLimit(command []byte, bytes int64) []byte {
	return appendOpHeader(command, kindTotalLimit, 0, 0, uint64(bytes), 0)
}

// Total returns the bytes that all messages count against the limit over all
// mailboxes, and that limit, which is 0 if there is none.
func (s *State) Total() (bytes, limit int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tables.totalBytes, s.tables.TotalLimit
}

// charge counts a record against its mailbox and the total if sign is 1, and
// takes it off if sign is -1.
func (t *tables) charge(b *box, r record, sign int64) {
	b.Messages += sign
	b.Bytes += sign * int64(len(r))
	t.totalBytes += sign * int64(len(r)+MessageOverhead)
}

// share returns the box's part of the total.
func (b *box) share() int64 { return b.Bytes + b.Messages*MessageOverhead }
