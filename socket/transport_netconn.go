package socket

import (
	"io"
	"net"

	"github.com/soe-router/soe/internal/coalesce"
)

const (
	// minReadBuffer is the size of an idle connection's read buffer.
	minReadBuffer = 2 << 10
	// maxBlockingWrite keeps blocking writes short enough to show progress.
	maxBlockingWrite = 64 << 10
	// maxDirectTLS is the most output that a flush encrypts itself.
	maxDirectTLS = 64 << 10
)

// A netConnTransport serves any net.Conn. One goroutine reads, and another does
// the writes that may block. It sets no deadlines, because some connections,
// such as TLS and WebSocket, do not survive an expired one.
type netConnTransport struct {
	conn       *Conn
	nc         net.Conn
	direct     *directWriter // nil unless nc is a bare socket
	wakeWriter chan struct{} // makes writeLoop the writer
	stopWriter chan struct{} // closed by release
	inputEnded chan struct{} // closed when readLoop returns
	// pausedUntil is the channel of the last pause, or nil. Only readLoop uses it.
	pausedUntil <-chan struct{}
	started     bool // whether start was called
}

func newNetConnTransport(c *Conn, nc net.Conn) (transport, error) {
	direct, err := newDirectWriter(nc)
	if err != nil {
		return nil, err
	}
	return &netConnTransport{
		conn:       c,
		nc:         nc,
		direct:     direct,
		wakeWriter: make(chan struct{}, 1),
		stopWriter: make(chan struct{}),
		inputEnded: make(chan struct{}),
	}, nil
}

func (t *netConnTransport) start() error {
	t.started = true
	go t.readLoop()
	go t.writeLoop()
	return nil
}

// readLoop reads until the connection fails or ends. Once the Conn is closing,
// it discards what it reads.
func (t *netConnTransport) readLoop() {
	defer close(t.inputEnded)
	c := t.conn
	var b Batch
	k := newChunk(minReadBuffer)
	for {
		n, err := t.nc.Read(k.buf[:cap(k.buf)])
		if n > 0 {
			c.markRead(&b)
			c.readMu.Lock()
			if !c.closing.Load() {
				c.receive(&b, k.buf[:n])
			}
			c.readMu.Unlock()
			b.Flush()
		}
		if err != nil {
			k.free()
			c.endInput(err)
			return
		}
		if t.pausedUntil != nil {
			select {
			case <-t.pausedUntil:
			case <-t.stopWriter:
			}
			t.pausedUntil = nil
		}
		// The buffer is sized by the last read, so it shrinks again when only small
		// messages arrive.
		if size := min(max(4*n, minReadBuffer), maxRead); size > cap(k.buf) || size < cap(k.buf)/8 {
			k.free()
			k = newChunk(size)
		}
	}
}

func (t *netConnTransport) pause(until <-chan struct{}) {
	if t.pausedUntil == nil {
		t.pausedUntil = until
	}
}

func (t *netConnTransport) writeLoop() {
	for {
		select {
		case <-t.wakeWriter:
			t.writeAll()
		case <-t.stopWriter:
			return
		}
	}
}

// writeAll writes until no output is left or the Conn is closing.
func (t *netConnTransport) writeAll() {
	c := t.conn
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for {
		more := c.takeQueued()
		if !more {
			return
		}
		c.resetWriteTimeout()
		next := c.sending.front()
		n, err := coalesce.Write(t.nc, next[:min(len(next), maxBlockingWrite)])
		c.markWritten(n)
		if err != nil {
			c.Close(err, nil)
		}
	}
}

func (t *netConnTransport) tryWrite(q *queue) (int, error) {
	switch {
	case t.direct != nil:
		return t.direct.write(q)
	case coalesce.CanTryWrite(t.nc):
		return t.tryWriteTLS(q), nil
	}
	return 0, nil
}

// tryWriteTLS writes q if that is small, and leaves a large one to writeLoop. So the goroutine
// that flushes, which may serve other connections too, spends little time on encrypting.
func (t *netConnTransport) tryWriteTLS(q *queue) int {
	if _, out := t.conn.Backlog(); out > maxDirectTLS {
		return 0
	}
	return coalesce.TryWrite(t.nc, q.gather())
}

func (t *netConnTransport) setBackgroundWrite(on bool) {
	if on {
		// There is one writer at a time, so the channel has room.
		t.wakeWriter <- struct{}{}
	}
}

func (t *netConnTransport) release() (io.WriteCloser, <-chan struct{}) {
	close(t.stopWriter)
	if !t.started {
		// A panic during Conn.start skipped start, but the input must still be drained.
		go t.readLoop()
	}
	return t.nc, t.inputEnded
}
