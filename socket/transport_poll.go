//go:build linux || darwin

package socket

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/cloudwego/netpoll"
)

// A pollTransport serves a TCP socket on a poller. It registers an FDOperator of
// its own in place of a netpoll.Connection, which would keep buffers while idle,
// read without limit, and hand every read to another goroutine.
// netpoll_private.go lists what it assumes about an FDOperator.
type pollTransport struct {
	conn   *Conn
	poller *poller
	fd     descriptor

	// detachMu is held while the socket is being taken off the poller.
	detachMu sync.Mutex
	// paused is true from a pause until the socket is back on the poller. conn.readMu guards it.
	paused bool

	// conn.writeMu guards these fields.
	op              *netpoll.FDOperator // nil while the socket is not on the poller
	backgroundWrite bool                // whether the poller is the writer
}

// newTransport moves the socket of tcp to one of the pollers. It closes tcp,
// because Go's own poller would otherwise be woken by every packet too.
func (g *pollerGroup) newTransport(c *Conn, tcp *net.TCPConn) (transport, error) {
	fd, err := duplicate(tcp)
	if err != nil {
		return nil, err
	}
	tcp.Close()
	return &pollTransport{conn: c, poller: g.next(), fd: fd}, nil
}

func (t *pollTransport) start() error {
	t.conn.writeMu.Lock()
	defer t.conn.writeMu.Unlock()
	t.op = t.poller.poll.Alloc()
	t.op.FD = int(t.fd)
	t.op.OnRead = t.onReadable
	t.op.OnHup = t.onHangUp
	// OnWrite must stay nil. On macOS netpoll takes it as the mark of a dial, and
	// would then leave the socket's read events on when it detaches.
	t.op.Outputs = t.onWritable
	if err := t.op.Control(netpoll.PollReadable); err != nil {
		return err
	}
	if t.backgroundWrite {
		return t.op.Control(netpoll.PollR2RW)
	}
	return nil
}

// onReadable reads once. The poller comes back for more after the other sockets.
func (t *pollTransport) onReadable(netpoll.Poll) error {
	p := t.poller
	p.afterRead(t.read(&p.batch, p.readBuf, false))
	return nil
}

// read reads and processes input once, and returns the number of bytes read. A pause does
// not hold back the last input of a peer that has hung up.
func (t *pollTransport) read(b *Batch, buf []byte, hungUp bool) int {
	c := t.conn
	c.readMu.Lock()
	defer c.readMu.Unlock()
	if c.closing.Load() || t.paused && !hungUp {
		return 0
	}
	n, err := c.readOnce(b, buf, &t.fd)
	if err != nil {
		c.endInput(err)
	}
	return n
}

// onHangUp processes the input that is left when the peer has ended its side.
// The poller has already detached the socket, and calls this on another
// goroutine.
func (t *pollTransport) onHangUp(netpoll.Poll) error {
	if t.conn.closing.Load() {
		return nil
	}
	var b Batch
	k := newChunk(2 * maxCopiedPartial)
	defer k.free()
	for {
		n := t.read(&b, k.buf[:cap(k.buf)], true)
		if n == 0 {
			break
		}
		b.Flush()
	}
	t.conn.endInput(io.EOF)
	return nil
}

// onWritable does the writing itself, and so gives netpoll nothing to write.
func (t *pollTransport) onWritable([][]byte) ([][]byte, bool) {
	t.conn.writeMu.Lock()
	defer t.conn.writeMu.Unlock()
	if t.backgroundWrite {
		t.conn.writeNonblocking()
	}
	return nil, false
}

func (t *pollTransport) tryWrite(q *queue) (int, error) { return t.fd.write(q) }

func (t *pollTransport) setBackgroundWrite(on bool) {
	if on == t.backgroundWrite {
		return
	}
	t.backgroundWrite = on
	if t.op == nil {
		return
	}
	event := netpoll.PollRW2R
	if on {
		event = netpoll.PollR2RW
	}
	// This fails once the peer has hung up, and then linger writes the rest.
	_ = t.op.Control(event)
}

// pause takes the socket off the poller for a while, since netpoll cannot turn only its
// reading off. An operator cannot be freed from its own callback, hence the goroutine.
func (t *pollTransport) pause(until <-chan struct{}) {
	if t.paused {
		return
	}
	t.paused = true
	go func() {
		c := t.conn
		t.detach()
		select {
		case <-until:
		case <-c.server.ctx.Done():
		}
		c.readMu.Lock()
		defer c.readMu.Unlock()
		t.paused = false
		if c.closing.Load() {
			return
		}
		if err := t.start(); err != nil {
			c.Close(err, nil)
		}
	}()
}

// detach takes the socket off the poller, if it is on it.
func (t *pollTransport) detach() {
	t.detachMu.Lock()
	defer t.detachMu.Unlock()
	t.conn.writeMu.Lock()
	op := t.op
	t.op = nil
	t.conn.writeMu.Unlock()
	if op != nil {
		// Detaching fails only for a socket that is not attached.
		_ = op.Control(netpoll.PollDetach)
		op.Free()
		// An event that was already fetched must be handled before the descriptor
		// is closed, or it could reach a new socket that gets the same number.
		t.poller.awaitRoundEnd()
	}
}

// release takes the socket off the poller and gives it back to Go's own.
func (t *pollTransport) release() (io.WriteCloser, <-chan struct{}) {
	t.conn.writeMu.Lock()
	t.setBackgroundWrite(false)
	t.conn.writeMu.Unlock()
	t.detach()

	f := lingerFile{os.NewFile(uintptr(t.fd), "socket")}
	inputEnded := make(chan struct{})
	go func() {
		defer close(inputEnded)
		_, _ = io.Copy(io.Discard, f.File)
	}()
	return f, inputEnded
}

// A lingerFile is a socket back on Go's poller, where a goroutine can wait on it.
type lingerFile struct{ *os.File }

// CloseWrite shuts down the sending side of the socket.
func (f lingerFile) CloseWrite() error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = syscall.Shutdown(int(fd), syscall.SHUT_WR) })
	if controlErr != nil {
		return controlErr
	}
	return err
}
