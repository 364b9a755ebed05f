package streams

import (
	"time"

	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
)

// A Watcher is told of changes in one stream. Its methods must not use the table.
type Watcher interface {
	// Readable says that bytes have come, or their end.
	Readable()
	// Writable says that Write may take more.
	Writable()
	// Ended is called once, when Err is no longer nil.
	Ended()
}

// A Stream is one end of a stream. Its owner must close it, even after it has ended.
type Stream struct {
	table   *Table
	id      endID  // its sessions are 0 until a provider has accepted it
	peerApp uint16 // the app at the other end
	watcher Watcher

	member list.Node[Stream] // in Table.all
	turn   list.Node[Stream] // in Table.ready or Table.delayed

	// These are about the bytes that it sends.
	out   buffer // those from acked on
	acked int64  // how many the other end is known to have
	sent  int64  // the offset of the next to send
	limit int64  // how many the other end takes in all
	fin   bool   // whether the last has been written
	ask   bool   // whether Write waits for an acknowledgement

	// These are about the bytes that it receives.
	in       buffer // those that have not been read
	received int64
	eof      bool // whether the last has come
	window   window

	closed bool        // whether its owner has closed it
	reason []byte      // the error that it was closed with, as JSON
	err    *wire.Error // why it has ended, or nil
}

// Bound reports whether the sessions at both ends are known.
func (s *Stream) Bound() bool { return s.id.Provider != 0 }

// written returns how many bytes Write has taken.
func (s *Stream) written() int64 { return s.acked + int64(s.out.size) }

// Err returns why the stream has ended, or nil. Bytes that came before can still be read.
func (s *Stream) Err() *wire.Error { return s.err }

// EOF reports whether the other end has finished its bytes, and all have been read.
func (s *Stream) EOF() bool { return s.eof && s.in.size == 0 }

// Read moves bytes that have come to p, and returns how many. If that is 0, the
// owner checks EOF and then Err, and otherwise waits for Readable or Ended.
func (s *Stream) Read(now time.Duration, p []byte) int {
	n := s.in.pop(p)
	if n > 0 && !s.eof && s.err == nil {
		s.grant(now)
	}
	return n
}

// Write copies as much of p as there is room for, and returns how much that was. If
// it is not all, the owner checks Err, and otherwise waits for Writable or Ended. It
// must not be called after CloseWrite or Close.
func (s *Stream) Write(p []byte) int {
	if s.err != nil {
		return 0
	}
	granted := int(min(int64(len(p)), s.limit-s.written()))
	n := min(granted, s.sendRoom())
	// Only an acknowledgement frees room here, and the other end cannot know that.
	s.ask = s.ask || n < granted
	if granted > 0 {
		before := s.sendExtra()
		s.out.push(p[:n])
		s.table.sendExtra += s.sendExtra() - before
		s.schedule()
	}
	return n
}

// CloseWrite finishes the bytes that this end sends.
func (s *Stream) CloseWrite() {
	if !s.fin && !s.closed && s.err == nil {
		s.fin = true
		s.schedule()
	}
}

// Close ends the owner's use of the stream. The bytes that were written are still
// delivered. The other end then reads a clean end, or else reason, if that is not nil
// and CloseWrite was not called (stream rule 5).
func (s *Stream) Close(reason *wire.Error) {
	if s.closed {
		return
	}
	s.closed = true
	s.in.discard(s.in.size)
	s.reserve(0)
	switch {
	case s.err != nil:
		s.release()
	case !s.Bound():
		s.end(reason) // a provider that has accepted it gets RESET for its first segment
	case reason == nil:
		s.fin = true
		s.schedule()
	default:
		s.reason = encodeReason(*reason)
		s.schedule()
	}
}

// encodeReason returns an error as JSON that fits a segment.
func encodeReason(e wire.Error) []byte {
	if data := e.JSON(); len(data) <= wire.MaxSegment {
		return data
	}
	const maxText = wire.MaxSegment / 16 // JSON takes up to six bytes for one
	return (&wire.Error{Code: excerpt.Shorten(e.Code, maxText), Message: excerpt.Shorten(e.Message, maxText)}).JSON()
}

// end takes the stream out of the table, so that it sends and receives no more.
func (s *Stream) end(err *wire.Error) {
	t := s.table
	if s.id.providing {
		delete(t.incoming, s.id.StreamID)
	} else {
		delete(t.outgoing, s.id.Number)
	}
	s.member.Remove()
	s.turn.Remove()
	s.acknowledge(s.written())
	s.reserve(s.in.size)
	s.err = &wire.Error{Code: err.Code, Message: err.Message, MaybeRan: true, HTTP: err.HTTP}
	if s.closed {
		s.release()
	}
	s.watcher.Ended()
}

// release stops counting a stream that has ended and is closed.
func (s *Stream) release() {
	t := s.table
	if !s.id.providing {
		t.opened--
		return
	}
	t.accepted--
	t.acceptedFrom[s.peerApp]--
	if t.acceptedFrom[s.peerApp] == 0 {
		delete(t.acceptedFrom, s.peerApp)
	}
}
