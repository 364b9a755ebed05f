package scheduler

import (
	"slices"

	"github.com/soe-router/soe/internal/wire"
)

// This file has what the router tells the ends of a stream unasked: REPLAY when segments
// were lost on their way to the other end, and RESET when the stream cannot go on.

// attachStreams gives the session's streams a connection, or takes it away if conn is
// nil. What was sent to the former one may be lost, so the other ends replay (stream
// rule 3). s.mu must be held.
func (s *Session) attachStreams(b Batch, conn Conn) {
	t := &s.app.scheduler.streams
	t.mu.Lock()
	defer t.mu.Unlock()
	s.streams.conn = conn
	if conn == nil {
		return
	}
	s.streams.unsupported = false
	for e := range s.streams.ends.All {
		e.askForReplay(b)
	}
}

// refuseStreams is attachStreams for a client without wire.FeatureStreams. That client
// would never reset a binding, which would count as its load for ever. s.mu must be held.
func (s *Session) refuseStreams(b Batch) {
	t := &s.app.scheduler.streams
	t.mu.Lock()
	defer t.mu.Unlock()
	s.streams.conn, s.streams.unsupported = nil, true
	for s.streams.ends.Len() > 0 {
		t.reset(b, s.streams.ends.Front().binding, streamUnsupported())
	}
}

// askForReplay has the other end send again what this one may have missed. An other end
// that is detached does so anyway when it is back.
func (e *end) askForReplay(b Batch) {
	e.owedNode.Remove()
	e.peer().tell(b, wire.SegmentReplay, nil)
}

// hasRoomFor reports whether a segment may be added to the output to an end. Once one has
// been dropped, those behind it are of no use until the replay.
func (s *Scheduler) hasRoomFor(e *end) bool {
	conn := e.session.streams.conn
	return conn == nil || e.owedNode.List() == nil && conn.Unsent() < s.streamBytes()
}

// shortageDivisor lowers Limits.StreamBytes while the router is short of memory.
const shortageDivisor = 64

// streamBytes returns the size of output from which segments are dropped.
func (s *Scheduler) streamBytes() int {
	if s.appShare.Load() > 0 {
		return s.limits.StreamBytes / shortageDivisor
	}
	return s.limits.StreamBytes
}

// owe notes that a segment for the end was dropped for lack of room.
func (t *streamTable) owe(e *end) {
	streams := &e.session.streams
	if e.owedNode.List() == nil {
		streams.owed.PushBack(&e.owedNode, e)
	}
	if streams.node.List() == nil {
		t.backlogged.PushBack(&streams.node, e.session)
		e.session.app.scheduler.askForTick()
	}
}

// resumeBacklogged asks for the segments that were dropped for a session, once its output
// is half empty. It takes only as many streams at a time as fill that room with their
// initial windows, and those that have waited longest first.
func (s *Scheduler) resumeBacklogged(b Batch) {
	t := &s.streams
	t.mu.Lock()
	defer t.mu.Unlock()
	for session := range t.backlogged.All {
		streams := &session.streams
		if streams.conn == nil || streams.owed.Len() == 0 {
			streams.node.Remove() // attachStreams asks for all that is owed
			continue
		}
		for room := s.streamBytes()/2 - streams.conn.Unsent(); room > 0 && streams.owed.Len() > 0; room -= wire.InitialWindow {
			streams.owed.Front().askForReplay(b)
		}
		s.askForTick()
	}
}

// endStreams resets the streams of a session that has ended for the given reason (stream
// rule 7). Its own client learns of that from its connection. s.mu must be held.
func (s *Session) endStreams(b Batch, reason string) {
	t := &s.app.scheduler.streams
	t.mu.Lock()
	defer t.mu.Unlock()
	s.streams.conn, s.streams.ended = nil, true
	for s.streams.ends.Len() > 0 {
		why := wire.Errorf(wire.CodeOutcomeUnknown, "the session of app %q at the other end of the stream has ended: %s", s.app.name, reason)
		t.reset(b, s.streams.ends.Front().binding, why)
	}
}

// resetForbidden resets the streams that their callers' permissions no longer cover
// (stream rule 8).
func (t *streamTable) resetForbidden(b Batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for k := range t.all.All {
		if k.forbidden() {
			t.reset(b, k, streamNotAuthorized())
		}
	}
}

// resetForbidden is streamTable.resetForbidden for the streams that the session has opened.
func (s *Session) resetForbidden(b Batch) {
	t := &s.app.scheduler.streams
	t.mu.Lock()
	defer t.mu.Unlock()
	// The list is copied, because a stream to the session itself has both ends in it.
	for _, e := range slices.Collect(s.streams.ends.All) {
		if !e.providing() && e.binding.forbidden() {
			t.reset(b, e.binding, streamNotAuthorized())
		}
	}
}

func (k *binding) forbidden() bool {
	return !k.caller.session.mayCall(k.provider.session.app.name, k.service.name)
}

// reset ends a stream at both ends. One that misses this sends a segment on its next
// connection, and checkStream or the other end then refuses that.
func (t *streamTable) reset(b Batch, k *binding, why *wire.Error) {
	data := why.JSON()
	k.caller.tell(b, wire.SegmentReset, data)
	k.provider.tell(b, wire.SegmentReset, data)
	t.remove(k)
}
