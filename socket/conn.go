package socket

import (
	"fmt"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// A Conn is one connection of a Server. Its methods are safe from any
// goroutine, and none of them waits for the peer.
type Conn struct {
	server    *Server
	transport transport
	remote    net.Addr

	// These are set once, when Accept has returned.
	layers    []Protocol
	processor Processor

	closing  atomic.Bool  // set under mu, and read without it
	lastRead atomic.Int64 // the time since server.startTime
	inBytes  atomic.Int64 // the length of partial
	outBytes atomic.Int64 // the bytes in unencoded, queued and sending

	// The three locks below are taken in the order in which they are declared.

	// readMu guards partial. It is held while input is decoded and processed.
	readMu  sync.Mutex
	partial *chunk // the start of an incomplete message, or nil

	// writeMu guards sending, and is held during a write. It is separate from mu
	// so that Send never waits for a write.
	writeMu sync.Mutex
	sending queue // output that the writer has taken from queued

	// mu guards the fields below. It is never held during a system call.
	mu           sync.Mutex
	accepted     bool        // whether Accept has returned
	unencoded    [][]byte    // messages sent during Accept, before the layers were known
	queued       queue       // encoded output that the writer has not yet taken
	batch        *Batch      // a batch that already lists this connection, or nil
	writing      bool        // whether there is a writer, which will also write queued
	lastProgress time.Time   // when the writer last began to wait for the socket; zero without a writer
	writeTimer   *time.Timer // enforces Config.WriteTimeout; nil until a write has to wait
	idleTimer    *time.Timer // enforces Config.IdleTimeout
	closeReason  error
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
	return c.server.startTime.Add(time.Duration(c.lastRead.Load()))
}

// Close ends the connection: no further Process starts, and Closed gets the
// reason. The queued output is still written, and then the message last unless
// it is empty, for up to one second. last may exceed Config.MaxOutput. Only the
// first Close has any effect.
func (c *Conn) Close(reason error, last []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Load() {
		return
	}
	c.closing.Store(true)
	if reason == nil {
		reason = ErrClosed
	}
	c.closeReason = reason
	if c.accepted {
		go c.finish()
	}
	if len(last) > 0 {
		// The connection ends whether or not its last message can be encoded.
		_ = c.enqueue(last)
	}
}

// start runs accept, and then starts reading and writing.
func (c *Conn) start(accept Accept) {
	layers, processor := c.runAccept(accept)
	if processor == nil {
		c.Close(ErrClosed, nil)
	}

	// Holding readMu keeps finish from releasing a transport that is still starting.
	c.readMu.Lock()
	defer c.readMu.Unlock()
	defer c.recoverPanic()
	if err := c.install(layers, processor); err != nil {
		c.Close(err, nil)
	}
	if err := c.transport.start(); err != nil {
		c.Close(err, nil)
	}
	c.flush()
}

// runAccept returns a nil Processor if accept panics.
func (c *Conn) runAccept(accept Accept) ([]Protocol, Processor) {
	defer c.recoverPanic()
	return accept(c)
}

// install stores what Accept returned, and carries out the calls of Send and
// Close that were made before then.
func (c *Conn) install(layers []Protocol, processor Processor) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.layers, c.processor, c.accepted = layers, processor, true
	if c.closing.Load() {
		go c.finish()
	} else if timeout := c.server.cfg.IdleTimeout; timeout > 0 {
		c.idleTimer = time.AfterFunc(timeout, c.checkIdle)
	}
	unencoded := c.unencoded
	c.unencoded = nil
	c.outBytes.Store(0)
	for _, msg := range unencoded {
		if err := c.enqueue(msg); err != nil {
			return err
		}
	}
	return nil
}

// checkIdle runs when idleTimer fires. Reads do not reset the timer, which would
// be costly, so checkIdle sets it again if input has arrived meanwhile.
func (c *Conn) checkIdle() {
	remaining := c.server.cfg.IdleTimeout - time.Since(c.LastRead())
	if remaining <= 0 {
		c.Close(ErrIdle, nil)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closing.Load() {
		c.idleTimer.Reset(remaining)
	}
}

// recoverPanic confines a panic in the user's code to this connection. It must
// be called by defer.
func (c *Conn) recoverPanic() {
	if v := recover(); v != nil {
		c.server.cfg.Logger.Error("panic while serving a connection",
			"remote", c.remote, "panic", v, "stack", string(debug.Stack()))
		c.Close(fmt.Errorf("%w: %v", ErrPanic, v), nil)
	}
}
