package streams

import (
	"encoding/json"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// These are why a stream ends if the other end gives no reason.
var (
	errPeerClosed = wire.Errorf(wire.CodeReset, "the other end has closed the stream")
	errPeerReset  = wire.Errorf(wire.CodeReset, "the other end has given the stream up")
)

// Receive takes a frame of KindStream, and keeps no reference to it. An error means
// that the router broke the protocol.
func (t *Table) Receive(now time.Duration, f wire.Frame) error {
	segment, err := f.Segment()
	if err != nil {
		return err
	}
	id := endID{segment.ID, !segment.FromProvider}
	s := t.find(id, f.Header().FromID)
	switch {
	case s == nil && segment.Op == wire.SegmentReset:
	case s == nil:
		t.reset(id) // stream rule 6
	case segment.Op == wire.SegmentReset:
		s.end(decodeReason(segment.Data, errPeerReset))
	case segment.Op == wire.SegmentReplay:
		s.replay()
	default:
		s.handleSegment(now, &segment)
	}
	return nil
}

// find returns the end with the id, or nil. A provider's segments can overtake its
// answer to the OPEN, so the first that comes from the app which was called binds the stream.
func (t *Table) find(id endID, from uint16) *Stream {
	if id.providing {
		return t.incoming[id.StreamID]
	}
	s := t.outgoing[id.Number]
	if s != nil && !s.Bound() && s.peerApp == from && s.id.Service == id.Service {
		s.bind(id.Provider)
	}
	if s == nil || s.id != id {
		return nil
	}
	return s
}

// handleSegment takes a DATA or a CLOSE.
func (s *Stream) handleSegment(now time.Duration, segment *wire.Segment) {
	data, closing := segment.Data, segment.Op == wire.SegmentClose
	if closing {
		data = nil
	}
	if fault := s.check(segment, segment.Offset+int64(len(data))); fault != "" {
		s.table.reset(s.id)
		s.end(wire.Errorf(wire.CodeProtocol, "the other end of the stream %s", fault))
		return
	}
	if segment.Received > s.acked || segment.Limit > s.limit {
		s.acknowledge(max(s.acked, segment.Received))
		s.limit = max(s.limit, segment.Limit)
		s.watcher.Writable()
	}
	// After a loss, segments come that lie beyond a gap. A replay follows them, so they
	// are dropped, with any end that they announce (stream rule 2).
	inOrder := segment.Offset <= s.received
	if inOrder && !s.closed {
		s.take(now, data[min(s.received-segment.Offset, int64(len(data))):], segment.Fin)
	}
	switch {
	case closing && (inOrder || s.closed):
		s.table.reset(s.id)
		s.end(decodeReason(segment.Data, errPeerClosed))
	case segment.Ask && !s.closed:
		s.schedule()
	}
}

// check returns how a segment whose bytes reach up to end breaks the rules, or "".
func (s *Stream) check(segment *wire.Segment, end int64) (fault string) {
	switch {
	case segment.Received > s.written():
		return "acknowledged bytes that were never sent"
	case end > s.window.granted:
		return "sent more than it was granted"
	case s.eof && end > s.received, segment.Fin && end < s.received:
		return "sent bytes beyond its FIN"
	}
	return ""
}

// take adds the bytes that come next, which may be none.
func (s *Stream) take(now time.Duration, data []byte, fin bool) {
	if len(data) > 0 {
		s.timeArrival(now, len(data))
		s.in.push(data)
		s.received += int64(len(data))
		s.scheduleSoon(now)
	}
	if len(data) > 0 || fin && !s.eof {
		s.eof = fin
		s.watcher.Readable()
	}
}

// decodeReason returns the error in a CLOSE or a RESET, or otherwise if it has none.
func decodeReason(data []byte, otherwise *wire.Error) *wire.Error {
	if len(data) == 0 {
		return otherwise
	}
	reason := new(wire.Error)
	if err := json.Unmarshal(data, reason); err != nil || reason.Code == "" {
		return &wire.Error{Code: wire.CodeReset, Message: string(data)}
	}
	return reason
}
