package session

import (
	"runtime"
	"sync"
)

// writeSize is roughly the most that is gathered for one write.
const writeSize = 128 << 10

// writeBuffers are shared by all sessions, so that an idle one holds none.
var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// releaseBuffer returns buf to the pool, unless a large payload has made it grow.
func releaseBuffer(buf *[]byte) {
	if cap(*buf) <= 8*writeSize {
		writeBuffers.Put(buf)
	}
}

func (s *Session) hasOutput(cn *conn) bool {
	return cn.err == nil && (len(cn.controlOut) > 0 || !cn.confirming && s.tables.HasOutput())
}

// gather fills buf with the frames to write next, control frames first.
func (s *Session) gather(cn *conn, buf *[]byte) {
	*buf = append((*buf)[:0], cn.controlOut...)
	if !cn.confirming {
		*buf = s.tables.Output(s.now, *buf, writeSize)
	}
	cn.controlOut = nil
	if cn.loggedIn {
		cn.expectBytes(s.now)
	}
}

// oneAtATime reports whether the connection has so little traffic that nothing can be batched.
func (s *Session) oneAtATime(cn *conn) bool {
	return !cn.busy && s.tables.Caller.Len() <= 1 && s.tables.Provider.Len() <= 1
}

// claimWrite returns the connection if it has output and no writer, and makes
// the caller its writer, who must then call startWrite.
//
// If there is little traffic it also returns the frames, for the caller to write
// itself, which is quickest. Under load a goroutine writes, which makes batches.
func (s *Session) claimWrite() (*conn, *[]byte) {
	cn := s.conn
	if cn == nil || cn.writing || !s.hasOutput(cn) {
		return nil, nil
	}
	cn.writing = true
	if !cn.CanTryWrite() || !s.oneAtATime(cn) {
		return cn, nil
	}
	buf := writeBuffers.Get().(*[]byte)
	s.gather(cn, buf)
	return cn, buf
}

// startWrite writes what the socket takes at once, and leaves the rest to a
// goroutine. It is called without the lock, and never waits for the network.
func (s *Session) startWrite(cn *conn, buf *[]byte) {
	if buf == nil {
		go s.writeLoop(cn, writeBuffers.Get().(*[]byte), nil)
		return
	}
	written := cn.TryWrite(*buf)
	rest := (*buf)[written:]
	s.mu.Lock() // not lock and unlock, because this runs inside unlock
	more := len(rest) > 0 || s.hasOutput(cn)
	cn.writing = more
	s.mu.Unlock()
	if more {
		go s.writeLoop(cn, buf, rest)
	} else {
		releaseBuffer(buf)
	}
}

// writeLoop writes frames, which lie in buf, and then all further output until there is none.
func (s *Session) writeLoop(cn *conn, buf *[]byte, frames []byte) {
	defer releaseBuffer(buf)
	for {
		var err error
		if len(frames) > 0 {
			err = cn.Write(frames)
		}
		// Yielding lets goroutines that are about to add a frame do so, and share
		// the next system call.
		runtime.Gosched()
		s.lock()
		if err != nil {
			s.drop(cn, err)
		}
		if !s.hasOutput(cn) {
			cn.writing = false
			s.unlock()
			return
		}
		s.gather(cn, buf)
		s.unlock()
		frames = *buf
	}
}
