// Package coalesce sends the TLS records of one large write in one system call.
// By itself, crypto/tls makes one for each record of 16 KiB.
package coalesce

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"net"
	"sync"
)

const (
	recordSize = 16 << 10
	// maxHeld bounds the bytes of one step of a write, and so the pooled buffers.
	maxHeld = 256 << 10
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// A Conn goes beneath a TLS connection, where it lets [Write] hold records back.
type Conn struct {
	net.Conn

	mu sync.Mutex // guards the fields below
	// holding stays set while the records are sent. TLS may also write from its Read and
	// its Close, and those records must neither overtake the others nor wait for the peer.
	holding bool
	held    *bytes.Buffer // the records that are not yet being sent, or nil if there are none
}

// Write implements net.Conn.
func (c *Conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	if !c.holding {
		c.mu.Unlock()
		return c.Conn.Write(p)
	}
	defer c.mu.Unlock()
	if c.held == nil {
		c.held = buffers.Get().(*bytes.Buffer)
	}
	return c.held.Write(p)
}

func (c *Conn) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding = true
}

// send writes until nothing is held, and ends the holding.
func (c *Conn) send() (err error) {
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
		records.Reset()
		buffers.Put(records)
	}
}

// Write does what nc.Write does, in fewer system calls if nc is TLS over a [Conn]. The
// handshake must be over, and only one goroutine may write. After an error, nc must be closed.
func Write(nc net.Conn, p []byte) (written int, err error) {
	var beneath *Conn
	if secure, ok := nc.(*tls.Conn); ok && len(p) > recordSize {
		beneath, _ = secure.NetConn().(*Conn)
	}
	if beneath == nil {
		return nc.Write(p)
	}
	for written < len(p) {
		beneath.hold()
		n, err := nc.Write(p[written:min(len(p), written+maxHeld)])
		if err := cmp.Or(err, beneath.send()); err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}
