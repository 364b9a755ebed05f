//go:build linux || darwin

package socket

import (
	"io"
	"net"
	"os"
	"syscall"

	"github.com/cloudwego/netpoll"
)

// A pollLink serves a TCP socket on a poller. It registers an FDOperator of
// its own in place of a netpoll.Connection, which would keep buffers while
// idle, read without bound, and hand every read to another goroutine.
type pollLink struct {
	conn   *Conn
	poller *poller
	fd     descriptor
	op     *netpoll.FDOperator // nil until started
	armed  bool                // the poller is the writer; guarded by conn.writeMu
}

// link takes the socket away from Go's own poller, which would otherwise be
// woken by every packet too.
func (ps *pollers) link(c *Conn, tcp *net.TCPConn) (link, error) {
	fd, err := duplicate(tcp)
	if err != nil {
		return nil, err
	}
	tcp.Close()
	return &pollLink{conn: c, poller: ps.pick(), fd: fd}, nil
}

func (l *pollLink) start() error {
	l.conn.writeMu.Lock()
	defer l.conn.writeMu.Unlock()
	l.op = l.poller.poll.Alloc()
	l.op.FD = int(l.fd)
	l.op.OnRead = l.onRead
	l.op.OnHup = l.onHangUp
	// Not OnWrite: on macOS that marks a dial, whose detach leaves reading on.
	l.op.Outputs = l.onRoom
	if err := l.op.Control(netpoll.PollReadable); err != nil {
		return err
	}
	if l.armed {
		return l.op.Control(netpoll.PollR2RW)
	}
	return nil
}

// onRead reads once. The poller comes back for more after the other sockets.
func (l *pollLink) onRead(netpoll.Poll) error {
	p := l.poller
	p.afterRead(l.read(&p.batch, p.buf))
	return nil
}

func (l *pollLink) read(b *Batch, buf []byte) int {
	c := l.conn
	c.inMu.Lock()
	defer c.inMu.Unlock()
	if c.closing.Load() {
		return 0
	}
	n, err := c.readOnce(b, buf, &l.fd)
	if err != nil {
		c.endInput(err)
	}
	return n
}

// onHangUp runs off the poller, which has given the socket up although input
// may be left in it.
func (l *pollLink) onHangUp(netpoll.Poll) error {
	if l.conn.closing.Load() {
		return nil
	}
	var b Batch
	k := newChunk(2 * maxCarry)
	defer k.free()
	for l.read(&b, k.buf[:cap(k.buf)]) > 0 {
		b.Flush()
	}
	l.conn.endInput(io.EOF)
	return nil
}

// onRoom does the writing itself, and so gives netpoll nothing to write.
func (l *pollLink) onRoom([][]byte) ([][]byte, bool) {
	l.conn.writeMu.Lock()
	defer l.conn.writeMu.Unlock()
	if l.armed {
		l.conn.pump()
	}
	return nil, false
}

func (l *pollLink) tryWrite(q *queue) (int, error) { return l.fd.write(q) }

func (l *pollLink) awaitRoom(left bool) {
	if left == l.armed {
		return
	}
	l.armed = left
	if l.op == nil {
		return
	}
	event := netpoll.PollRW2R
	if left {
		event = netpoll.PollR2RW
	}
	// This fails once the peer has hung up, and then linger writes the rest.
	_ = l.op.Control(event)
}

func (l *pollLink) release() (io.WriteCloser, <-chan struct{}) {
	l.conn.writeMu.Lock()
	l.awaitRoom(false)
	op := l.op
	l.op = nil
	l.conn.writeMu.Unlock()
	if op != nil {
		// Detaching fails only for a socket that is not attached.
		_ = op.Control(netpoll.PollDetach)
		op.Free()
		// An event already fetched must not reach the next socket with this number.
		l.poller.awaitRoundEnd()
	}

	f := lingerFile{os.NewFile(uintptr(l.fd), "socket")}
	inputEnded := make(chan struct{})
	go func() {
		defer close(inputEnded)
		_, _ = io.Copy(io.Discard, f.File)
	}()
	return f, inputEnded
}

// A lingerFile is a socket back on Go's poller, where a goroutine can wait on it.
type lingerFile struct{ *os.File }

func (f lingerFile) CloseWrite() error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = syscall.Shutdown(int(fd), syscall.SHUT_WR) }); closed != nil {
		return closed
	}
	return err
}
