// Package coalesce gathers the TLS records of a write before they go to the socket. So a large
// write takes one system call, where crypto/tls makes one for each record of 16 KiB, and a write
// can be made without waiting, which crypto/tls cannot do.
package coalesce

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"net"
	"sync"

	"github.com/soe-router/soe/internal/nonblocking"
)

const (
	recordSize = 16 << 10
	// maxHeld bounds the bytes of one step of a write, and so the pooled buffers.
	maxHeld = 256 << 10
	// maxTried bounds the bytes that TryWrite encrypts before it knows that the socket has room.
	maxTried = 64 << 10
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// A Conn goes beneath a TLS connection, where it lets [Write] and [TryWrite] hold records back.
type Conn struct {
	net.Conn
	// Socket is the TCP connection that Conn writes to. If it is nil, [CanTryWrite] is false.
	Socket *nonblocking.Conn

	// socketMu is held during a write to Conn, and keeps the records in order.
	socketMu sync.Mutex

	mu sync.Mutex // guards the fields below
	// holding stays set while Write sends the records. TLS may also write from its Read and
	// its Close, and those records must neither overtake the others nor wait for the peer.
	holding bool
	held    *bytes.Buffer // the records that are not yet being sent, or nil if there are none
	// waiting counts the writes that began while holding was not set. They may be blocked on the peer.
	waiting int
}

// Write implements net.Conn.
func (c *Conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	if !c.holding {
		c.waiting++
		c.mu.Unlock()
		c.socketMu.Lock()
		defer c.endWaiting()
		return c.Conn.Write(p)
	}
	defer c.mu.Unlock()
	if c.held == nil {
		c.held = buffers.Get().(*bytes.Buffer)
	}
	return c.held.Write(p)
}

// endWaiting ends a write that is counted in waiting. It releases socketMu, which the caller holds.
func (c *Conn) endWaiting() {
	c.socketMu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting--
}

func (c *Conn) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding = true
}

// tryHold sets holding, unless another write may be blocked on the peer. That write could hold
// the lock of the TLS connection, on which TryWrite would then block too.
func (c *Conn) tryHold() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding = c.waiting == 0
	return c.holding
}

// send writes until nothing is held, and ends the holding.
func (c *Conn) send() (err error) {
	c.socketMu.Lock()
	defer c.socketMu.Unlock()
	for {
		c.mu.Lock()
		records := c.held
		c.held, c.holding = nil, records != nil
		c.mu.Unlock()
		if records == nil {
			return err
		}
		if err == nil {
			_, err = records.WriteTo(c.Conn)
		}
		release(records)
	}
}

// startSend sends the records that were held since tryHold, and clears holding.
// What the socket does not take at once is
// written by a goroutine, ahead of any later record.
func (c *Conn) startSend() {
	c.socketMu.Lock() // it is free, since every write since tryHold was held
	c.mu.Lock()
	records := c.held
	c.held, c.holding = nil, false
	c.waiting++
	c.mu.Unlock()
	if records == nil {
		c.endWaiting()
		return
	}
	records.Next(c.Socket.TryWrite(records.Bytes()))
	if records.Len() == 0 {
		release(records)
		c.endWaiting()
		return
	}
	go func() {
		defer c.endWaiting()
		defer release(records)
		if _, err := records.WriteTo(c.Conn); err != nil {
			_ = c.Close() // so that the connection's reader learns of it
		}
	}()
}

func release(records *bytes.Buffer) {
	records.Reset()
	buffers.Put(records)
}

// beneath returns the Conn beneath nc, or nil unless nc is TLS over one.
func beneath(nc net.Conn) *Conn {
	secure, ok := nc.(*tls.Conn)
	if !ok {
		return nil
	}
	c, _ := secure.NetConn().(*Conn)
	return c
}

// Write does what nc.Write does, in fewer system calls if nc is TLS over a [Conn]. The
// handshake must be over, and only one goroutine may write. After an error, nc must be closed.
func Write(nc net.Conn, p []byte) (written int, err error) {
	c := beneath(nc)
	if c == nil || len(p) <= recordSize {
		return nc.Write(p)
	}
	for written < len(p) {
		c.hold()
		n, err := nc.Write(p[written:min(len(p), written+maxHeld)])
		if err := cmp.Or(err, c.send()); err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// CanTryWrite reports whether nc is TLS over a [Conn] that has a Socket.
func CanTryWrite(nc net.Conn) bool {
	c := beneath(nc)
	return c != nil && c.Socket != nil
}

// TryWrite is [Write] for as much of p as can be taken without waiting, and returns how much that
// was. It leaves any error for the Write of the rest to report. [CanTryWrite] must be true of nc.
func TryWrite(nc net.Conn, p []byte) int {
	c := beneath(nc)
	held := c.tryHold()
	if !held {
		return 0
	}
	n, _ := nc.Write(p[:min(len(p), maxTried)])
	c.startSend()
	return n
}
