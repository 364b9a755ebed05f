package streams

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// maxSegment returns how many bytes go in one segment.
func (t *Table) maxSegment() int { return min(t.limits.InitialWindow/2, wire.MaxSegment) }

// sendExtra returns what the stream's unacknowledged bytes take from the budget.
func (s *Stream) sendExtra() int { return max(s.out.size-s.table.limits.InitialWindow, 0) }

// sendRoom returns how many more bytes the client's own limits let the stream keep,
// whatever the other end grants. The initial window is always there, so a stream that
// finds the budget spent still moves.
func (s *Stream) sendRoom() int {
	t := s.table
	most := t.limits.InitialWindow + s.sendExtra() + t.limits.Budget - t.sendExtra
	return min(most, t.limits.MaxWindow) - s.out.size
}

// acknowledge forgets the bytes before the offset.
func (s *Stream) acknowledge(offset int64) {
	before := s.sendExtra()
	s.out.discard(int(offset - s.acked))
	s.table.sendExtra += s.sendExtra() - before
	s.acked, s.sent = offset, max(s.sent, offset)
}

// replay has all that is not acknowledged sent again, or at least one segment (stream rule 3).
func (s *Stream) replay() {
	s.sent = s.acked
	s.restartWindow()
	s.schedule()
}

// schedule has the stream send a segment, with whatever it has to say by then.
func (s *Stream) schedule() {
	if t := s.table; s.turn.List() != &t.ready {
		t.ready.MoveToBack(&s.turn, s)
	}
}

// scheduleSoon is schedule within ackDelay. In an exchange of requests and answers the
// next segment comes sooner, so acknowledgements cost nothing.
func (s *Stream) scheduleSoon(now time.Duration) {
	t := s.table
	if s.turn.List() != nil {
		return
	}
	if t.delayed.Len() == 0 {
		t.ackAt = now + ackDelay
	}
	t.delayed.PushBack(&s.turn, s)
}

// appendSegment appends the stream's next segment, and schedules it again if it has more.
func (s *Stream) appendSegment(dst []byte) []byte {
	unsent := int(s.written() - s.sent)
	n := min(unsent, s.table.maxSegment())
	last := n == unsent
	segment := wire.Segment{
		ID: s.id.StreamID, Op: wire.SegmentData, FromProvider: s.id.providing, Fin: s.fin && last, Ask: s.ask && last,
		Offset: s.sent, Received: s.received, Limit: s.window.granted,
	}
	if s.closed && unsent == 0 {
		segment.Op, segment.Data = wire.SegmentClose, s.reason
	}
	pieces := make([][]byte, 0, wire.MaxSegment/chunkSize+1)
	for end := s.sent + int64(n); s.sent < end; {
		piece := s.out.piece(int(s.sent-s.acked), int(end-s.sent))
		pieces = append(pieces, piece)
		s.sent += int64(len(piece))
	}
	s.ask = s.ask && !last
	if !last || s.closed && segment.Op != wire.SegmentClose {
		s.schedule()
	}
	return wire.AppendSegment(dst, &segment, pieces...)
}
