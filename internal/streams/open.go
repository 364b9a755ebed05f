package streams

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// MaxFirstBytes returns how many bytes an OPEN can carry.
func (t *Table) MaxFirstBytes() int { return min(t.maxSegment(), t.maxPayload-wire.OpeningSize) }

// Open makes the caller's end of a stream, and the payload of its OPEN. That carries
// first, which must be within MaxFirstBytes, and with fin the end of the caller's bytes.
// The owner uses the stream only once the OPEN has succeeded. If that fails, package
// calls closes the stream.
func (t *Table) Open(app uint16, service int16, first []byte, fin bool, w Watcher) (s *Stream, payload []byte, err *wire.Error) {
	if t.opened >= t.limits.Streams {
		return nil, nil, wire.Errorf(wire.CodeOverloaded, "the client has opened %d streams that are not closed, which is its limit", t.opened)
	}
	t.lastNumber++
	s = t.add(endID{StreamID: wire.StreamID{Number: t.lastNumber, Service: service}}, app, w)
	// The call is what delivers these bytes, so the stream need not keep them.
	s.acked, s.sent, s.fin = int64(len(first)), int64(len(first)), fin
	if t.outgoing == nil {
		t.outgoing = map[uint64]*Stream{}
	}
	t.outgoing[s.id.Number] = s
	t.opened++
	return s, wire.Opening{Number: s.id.Number, Data: first, Fin: fin}.Bytes(), nil
}

// Accepted takes the RESPONSE to the stream's OPEN. An error fails the OPEN.
func (s *Stream) Accepted(now time.Duration, answer []byte) *wire.Error {
	provider := wire.ParseAcceptance(answer)
	if provider == 0 || s.Bound() && provider != s.id.Provider {
		return &wire.Error{Code: wire.CodeProtocol, Message: "the answer to OPEN does not name the stream's provider", MaybeRan: true}
	}
	if !s.Bound() {
		s.bind(provider)
		// The provider's first segment may never come. The router must hear of the stream
		// all the same, or it could not report the end of that session (stream rule 1).
		s.scheduleSoon(now)
	}
	return nil
}

// ID returns the stream's name, whose sessions are 0 until it is Bound.
func (s *Stream) ID() wire.StreamID { return s.id.StreamID }

// bind records which session has accepted an outgoing stream.
func (s *Stream) bind(provider uint64) { s.id.Caller, s.id.Provider = s.table.session, provider }

// Accept makes the provider's end of a stream from its OPEN, which has the header h and
// comes from the session caller. It returns the payload of the RESPONSE, or the error to
// answer with.
func (t *Table) Accept(h wire.Header, caller uint64, payload []byte, w Watcher) (s *Stream, answer []byte, refusal *wire.Error) {
	opening, err := wire.ParseOpening(payload)
	id := wire.StreamID{Caller: caller, Provider: t.session, Number: opening.Number, Service: h.Service}
	switch {
	case err != nil:
		return nil, nil, wire.Errorf(wire.CodeBadRequest, "%v", err)
	case t.incoming[id] != nil:
		return nil, nil, wire.Errorf(wire.CodeBadRequest, "the stream number %d is in use", id.Number)
	case t.acceptedFrom[h.FromID] >= t.limits.Streams:
		return nil, nil, wire.Errorf(wire.CodeOverloaded, "the instance has %d streams from this app, which is its limit", t.limits.Streams)
	case t.accepted >= 2*t.limits.Streams:
		return nil, nil, wire.Errorf(wire.CodeOverloaded, "the instance has %d streams, which is its limit", t.accepted)
	}
	s = t.add(endID{id, true}, h.FromID, w)
	s.in.push(opening.Data)
	s.received, s.eof = int64(len(opening.Data)), opening.Fin
	if t.incoming == nil {
		t.incoming, t.acceptedFrom = map[wire.StreamID]*Stream{}, map[uint16]int{}
	}
	t.incoming[id] = s
	t.accepted++
	t.acceptedFrom[h.FromID]++
	s.schedule() // a caller that has given up answers this with RESET (stream rule 1)
	return s, t.acceptance, nil
}

// add makes a stream with the initial window in both directions.
func (t *Table) add(id endID, peerApp uint16, w Watcher) *Stream {
	initial := t.limits.InitialWindow
	s := &Stream{
		table: t, id: id, peerApp: peerApp, watcher: w,
		limit: int64(initial), window: window{size: initial, granted: int64(initial)},
	}
	t.all.PushBack(&s.member, s)
	return s
}
