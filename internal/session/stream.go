package session

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/streams"
	"github.com/soe-router/soe/internal/wire"
)

// A Stream is one end of a stream, with methods that wait. It is safe for concurrent use.
//
// Its errors are io.EOF, os.ErrDeadlineExceeded, net.ErrClosed for a use after its own
// Close or CloseWrite, and otherwise the exported reason why the stream has ended.
type Stream struct {
	session          *Session
	reading, writing direction
	callID           wire.CallID // of the call that opened it; only the caller's end has it

	// The session's lock guards the fields below.
	state  *streams.Stream
	cancel context.CancelCauseFunc // ends its handler's context; nil at the caller's end
}

// A direction is the reading or the writing side of a Stream.
type direction struct {
	// mu is held for a whole Read or Write, so that at most one waits for changed, and
	// the bytes of two Writes never mix. It is taken before the session's lock.
	mu sync.Mutex
	// changed holds a value once it is worth trying again.
	changed chan struct{}

	// The session's lock guards these.
	deadline time.Duration
	closed   bool
}

func (s *Session) newStream() *Stream {
	st := &Stream{session: s}
	for _, d := range [...]*direction{&st.reading, &st.writing} {
		d.changed, d.deadline = make(chan struct{}, 1), calls.Never
	}
	return st
}

func (d *direction) wake() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

// check returns the error that keeps the direction from being used now, or nil.
func (d *direction) check(now time.Duration) error {
	switch {
	case d.closed:
		return net.ErrClosed
	case now >= d.deadline:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// wait releases the session's lock until the direction has changed or its deadline has come.
func (d *direction) wait(s *Session) { _ = s.await(context.Background(), d.deadline, d.changed) }

// A streamWatcher is a Stream as its table sees it, which is under the session's lock.
type streamWatcher Stream

func (w *streamWatcher) Readable() { w.reading.wake() }
func (w *streamWatcher) Writable() { w.writing.wake() }

func (w *streamWatcher) Ended() {
	w.reading.wake()
	w.writing.wake()
	if w.cancel != nil {
		w.cancel((*Stream)(w).endError())
	}
}

// endError returns why the stream has ended.
func (st *Stream) endError() error {
	err := fromWire(st.state.Err())
	err.CallID = st.CallID()
	return st.session.export(err)
}

// CallID returns the id of the call that opened the stream, or "" at the provider's end.
func (st *Stream) CallID() string { return st.callID.String() }

// Read waits for bytes, for their end or for an error. Bytes that have come are read first.
func (st *Stream) Read(p []byte) (int, error) {
	s, d := st.session, &st.reading
	d.mu.Lock()
	defer d.mu.Unlock()
	s.lock()
	defer s.unlock()
	for {
		if err := d.check(s.now); err != nil || len(p) == 0 {
			return 0, err
		}
		n := st.state.Read(s.now, p)
		switch {
		case n > 0:
			return n, nil
		case st.state.EOF():
			return 0, io.EOF
		case st.state.Err() != nil:
			return 0, st.endError()
		}
		d.wait(s)
	}
}

// Write waits until the stream has taken a copy of p.
func (st *Stream) Write(p []byte) (written int, err error) {
	s, d := st.session, &st.writing
	d.mu.Lock()
	defer d.mu.Unlock()
	s.lock()
	defer s.unlock()
	for {
		if err := d.check(s.now); err != nil {
			return written, err
		}
		if st.state.Err() != nil {
			return written, st.endError()
		}
		// A large write is copied in pieces, so that it does not keep the lock from calls.
		piece := p[written:min(len(p), written+writeSize)]
		n := st.state.Write(piece)
		written += n
		switch {
		case written == len(p):
			return written, nil
		case n < len(piece):
			d.wait(s)
		default:
			s.unlock()
			s.lock()
		}
	}
}

// CloseWrite ends the bytes that this end sends. A Write that is waiting fails.
func (st *Stream) CloseWrite() error {
	s := st.session
	s.lock()
	defer s.unlock()
	if st.reading.closed {
		return net.ErrClosed
	}
	st.writing.closed = true
	st.writing.wake()
	st.state.CloseWrite()
	// As with TCP, it is no error that the other end has closed first.
	if err := st.state.Err(); err != nil && err.Code != wire.CodeReset {
		return st.endError()
	}
	return nil
}

// Close ends the use of the stream, without waiting. The other end reads what was
// written, and then a clean end, or reason if that is not nil.
func (st *Stream) Close(reason *wire.Error) error {
	s := st.session
	s.lock()
	defer s.unlock()
	return st.close(reason)
}

// close is Close for a holder of the session's lock.
func (st *Stream) close(reason *wire.Error) error {
	if st.reading.closed {
		return net.ErrClosed
	}
	st.reading.closed, st.writing.closed = true, true
	st.reading.wake()
	st.writing.wake()
	st.state.Close(reason)
	if st.cancel != nil {
		st.cancel(nil)
	}
	return nil
}

// SetReadDeadline is that of a net.Conn.
func (st *Stream) SetReadDeadline(t time.Time) error { return st.setDeadline(&st.reading, t) }

// SetWriteDeadline is that of a net.Conn.
func (st *Stream) SetWriteDeadline(t time.Time) error { return st.setDeadline(&st.writing, t) }

func (st *Stream) setDeadline(d *direction, t time.Time) error {
	s := st.session
	s.mu.Lock() // not lock and unlock, because nothing becomes due
	defer s.mu.Unlock()
	if st.reading.closed {
		return net.ErrClosed
	}
	d.deadline = calls.Never
	if !t.IsZero() {
		// Going by the time that is left keeps a step of the wall clock from counting.
		now := time.Since(s.start)
		d.deadline = now + min(max(time.Until(t), 0), calls.Never-now)
	}
	d.wake()
	return nil
}
