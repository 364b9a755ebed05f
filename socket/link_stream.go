package socket

import (
	"io"
	"net"
)

const (
	// minStreamRead is the buffer that a quiet connection waits with.
	minStreamRead = 2 << 10
	// maxStreamWrite keeps blocking writes short enough to show progress.
	maxStreamWrite = 64 << 10
)

// A streamLink serves any net.Conn, with a goroutine that reads and one that
// does the writes which may block. It sets no deadlines, since some
// connections, such as TLS and WebSocket, do not survive an expired one.
type streamLink struct {
	conn       *Conn
	nc         net.Conn
	direct     *directWriter // nil where every write may block
	work       chan struct{}
	stop       chan struct{}
	inputEnded chan struct{}
	started    bool
}

func newStreamLink(c *Conn, nc net.Conn) (link, error) {
	direct, err := newDirectWriter(nc)
	if err != nil {
		return nil, err
	}
	return &streamLink{
		conn:       c,
		nc:         nc,
		direct:     direct,
		work:       make(chan struct{}, 1),
		stop:       make(chan struct{}),
		inputEnded: make(chan struct{}),
	}, nil
}

func (l *streamLink) start() error {
	l.started = true
	go l.readLoop()
	go l.writeLoop()
	return nil
}

func (l *streamLink) readLoop() {
	defer close(l.inputEnded)
	c := l.conn
	var b Batch
	k := newChunk(minStreamRead)
	for {
		n, err := l.nc.Read(k.buf[:cap(k.buf)])
		if n > 0 {
			c.markRead(&b)
			c.inMu.Lock()
			if !c.closing.Load() {
				c.receive(&b, k.buf[:n])
			}
			c.inMu.Unlock()
			b.Flush()
		}
		if err != nil {
			k.free()
			c.endInput(err)
			return
		}
		// The buffer follows the traffic, so one heartbeat shrinks it again.
		if size := min(max(4*n, minStreamRead), maxRead); size > cap(k.buf) || size < cap(k.buf)/8 {
			k.free()
			k = newChunk(size)
		}
	}
}

func (l *streamLink) writeLoop() {
	for {
		select {
		case <-l.work:
			l.writeAll()
		case <-l.stop:
			return
		}
	}
}

func (l *streamLink) writeAll() {
	c := l.conn
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for c.refill() {
		c.watchStall()
		next := c.sending.front()
		n, err := l.nc.Write(next[:min(len(next), maxStreamWrite)])
		c.wrote(n)
		if err != nil {
			c.Close(err, nil)
		}
	}
}

func (l *streamLink) tryWrite(q *queue) (int, error) {
	if l.direct == nil {
		return 0, nil
	}
	return l.direct.write(q)
}

func (l *streamLink) awaitRoom(left bool) {
	if left {
		// There is one writer at a time, so the channel has room.
		l.work <- struct{}{}
	}
}

func (l *streamLink) release() (io.WriteCloser, <-chan struct{}) {
	close(l.stop)
	if !l.started {
		go l.readLoop()
	}
	return l.nc, l.inputEnded
}
