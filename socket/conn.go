package socket

import (
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// lingerTime is how long a closed connection's last output may take to leave.
const lingerTime = time.Second

// A Conn is one connection of a Server. Its methods are safe from any
// goroutine, and none of them waits for the peer.
type Conn struct {
	server *Server
	link   link
	remote net.Addr

	// Set once, when Accept has returned.
	layers    []Protocol
	processor Processor

	closing  atomic.Bool  // set under mu
	lastRead atomic.Int64 // time since the server was born
	inBytes  atomic.Int64
	outBytes atomic.Int64 // in early, queued and sending

	// inMu is held while input is decoded and processed.
	inMu    sync.Mutex
	partial *chunk // an incomplete message

	// writeMu is held during a write, so that Send need not wait for one.
	writeMu sync.Mutex
	sending queue

	// mu is taken last, and never held during a system call.
	mu        sync.Mutex
	started   bool     // Accept has returned
	early     [][]byte // sent before the layers were known
	queued    queue
	listed    *Batch    // a batch that is sure to flush this connection
	writing   bool      // a writer is at work or waits for room, and will take queued
	stalledAt time.Time // when the writer last began to wait, zero when there is no writer
	stall     *time.Timer
	idle      *time.Timer
	reason    error
}

// A link moves a Conn's bytes: through a poller, or through a net.Conn.
type link interface {
	// start begins to feed input to the Conn.
	start() error
	// tryWrite writes what the socket takes without waiting.
	tryWrite(q *queue) (int, error)
	// awaitRoom says whether output is left that tryWrite did not take. If so,
	// the link becomes the writer. It is called with writeMu held.
	awaitRoom(left bool)
	// release is called once the Conn is closing. It returns the socket for
	// blocking writes, and a channel that is closed when the input, which is
	// discarded from now on, has ended.
	release() (io.WriteCloser, <-chan struct{})
}

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// Backlog returns the bytes of an incomplete message that have been read, and
// the bytes of output that the socket has not yet taken. It takes no lock.
func (c *Conn) Backlog() (in, out int) {
	return int(c.inBytes.Load()), int(c.outBytes.Load())
}

// LastRead returns when the last byte arrived, or before any has, when the
// connection was adopted. It takes no lock.
func (c *Conn) LastRead() time.Time {
	return c.server.born.Add(time.Duration(c.lastRead.Load()))
}

// Close ends the connection: no further Process starts, and Closed gets the
// reason. Queued output, and then last unless it is empty, have one second to
// leave. last may pass Config.MaxOutput. Only the first Close has any effect.
func (c *Conn) Close(reason error, last []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Swap(true) {
		return
	}
	if reason == nil {
		reason = ErrClosed
	}
	c.reason = reason
	if c.started {
		go c.finish()
	}
	if len(last) > 0 {
		// The connection ends whether or not its last words can be encoded.
		_ = c.enqueue(last)
	}
}

// start runs accept, and then lets bytes flow.
func (c *Conn) start(accept Accept) {
	layers, processor := c.accept(accept)
	if processor == nil {
		c.Close(ErrClosed, nil)
	}

	// Holding inMu keeps finish from releasing a link that is still starting.
	c.inMu.Lock()
	defer c.inMu.Unlock()
	defer c.recoverPanic()
	if err := c.install(layers, processor); err != nil {
		c.Close(err, nil)
	}
	if err := c.link.start(); err != nil {
		c.Close(err, nil)
	}
	c.flush()
}

func (c *Conn) accept(accept Accept) ([]Protocol, Processor) {
	defer c.recoverPanic()
	return accept(c)
}

// install sets the stack, and carries out what Accept asked for.
func (c *Conn) install(layers []Protocol, processor Processor) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.layers, c.processor, c.started = layers, processor, true
	if c.closing.Load() {
		go c.finish()
	} else if timeout := c.server.cfg.IdleTimeout; timeout > 0 {
		c.idle = time.AfterFunc(timeout, c.checkIdle)
	}
	early := c.early
	c.early = nil
	c.outBytes.Store(0)
	for _, msg := range early {
		if err := c.enqueue(msg); err != nil {
			return err
		}
	}
	return nil
}

func (c *Conn) checkIdle() {
	left := c.server.cfg.IdleTimeout - time.Since(c.LastRead())
	if left <= 0 {
		c.Close(ErrIdle, nil)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closing.Load() {
		c.idle.Reset(left)
	}
}

// finish ends a closing connection, on a goroutine of its own.
func (c *Conn) finish() {
	defer c.server.forget(c)

	c.inMu.Lock()
	c.dropPartial()
	c.inMu.Unlock()

	c.mu.Lock()
	for _, t := range []*time.Timer{c.stall, c.idle} {
		if t != nil {
			t.Stop()
		}
	}
	c.mu.Unlock()

	c.notifyClosed()
	c.linger(c.link.release())
}

func (c *Conn) notifyClosed() {
	defer c.recoverPanic()
	if c.processor != nil {
		c.processor.Closed(c.reason)
	}
}

// linger writes the remaining output and closes the socket. Closing with input
// unread would reset the connection and destroy output on its way, so the
// socket stays open until the peer has ended its side, or time is up.
func (c *Conn) linger(w io.WriteCloser, inputEnded <-chan struct{}) {
	closeSocket := sync.OnceFunc(func() { w.Close() })
	limit := time.AfterFunc(lingerTime, closeSocket)
	defer func() {
		limit.Stop()
		closeSocket()
		<-inputEnded
	}()

	rest := c.takeOutput()
	defer c.outBytes.Store(0)
	for !rest.empty() {
		n, err := w.Write(rest.front())
		if err != nil {
			return
		}
		rest.drop(n)
	}

	if half, ok := w.(interface{ CloseWrite() error }); ok {
		if half.CloseWrite() == nil {
			<-inputEnded
		}
		return
	}
	// This peer cannot be told of the end, so a pause in its input must do.
	const pause = 50 * time.Millisecond
	for time.Since(c.LastRead()) < pause {
		select {
		case <-inputEnded:
			return
		case <-time.After(pause):
		}
	}
}

// recoverPanic, deferred, confines a panic in the user's code to this connection.
func (c *Conn) recoverPanic() {
	if v := recover(); v != nil {
		c.server.cfg.Logger.Error("panic while serving a connection",
			"remote", c.remote, "panic", v, "stack", string(debug.Stack()))
		c.Close(fmt.Errorf("%w: %v", ErrPanic, v), nil)
	}
}
