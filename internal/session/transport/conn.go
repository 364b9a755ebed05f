// Package transport opens a client's connections to nodes, over TCP, TLS or
// WebSocket, and carries frames on them. It takes a connection as far as the
// leader's hello. The login and all that follows belong to package session.
package transport

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/soe-router/soe/internal/coalesce"
	"github.com/soe-router/soe/internal/nonblocking"
	"github.com/soe-router/soe/internal/wire"
)

var (
	// ErrPeerClosed says that the other end closed the connection.
	ErrPeerClosed = errors.New("the connection was closed")
	// ErrNoHello says that a dial was connected when its context ended.
	ErrNoHello = errors.New("it has not said hello")
	// errRedirected ends a dial that follows a busy follower's advice to go to the leader.
	errRedirected = errors.New("it is a busy follower")
)

// A Conn is a connection on which a leader has said hello, directly or through
// a follower that relays. One goroutine may read while another writes, and any
// may close it.
type Conn struct {
	// Address is what was dialed.
	Address string
	// Hello is the leader's first frame.
	Hello wire.Hello
	// RTT is how long the TCP connection took to open, which estimates the round trip.
	RTT time.Duration

	stream net.Conn // carries the frames
	socket net.Conn // the TCP connection beneath stream
	reader frameReader
	// nonblocking is socket, or nil if that cannot be written without waiting.
	nonblocking *nonblocking.Conn
}

func newConn(address string, socket net.Conn, rtt time.Duration) *Conn {
	tcp := nonblocking.New(socket)
	if tcp != nil {
		socket = tcp
	}
	return &Conn{Address: address, RTT: rtt, stream: socket, socket: socket, nonblocking: tcp}
}

// Close closes the connection without blocking. It bypasses TLS and WebSocket,
// whose own Close would try to write to a peer that may be dead.
func (c *Conn) Close() { _ = c.socket.Close() }

// NextFrame returns the next frame that Fill has read, or nil if there is no
// whole one. The frame is valid until the next Fill.
func (c *Conn) NextFrame(maxLength int) (wire.Frame, error) { return c.reader.next(maxLength) }

// HasPartialFrame reports, after NextFrame has returned nil, whether a frame has begun.
func (c *Conn) HasPartialFrame() bool { return c.reader.taken < len(c.reader.buf) }

// Fill waits for more bytes. Call it only after NextFrame has returned nil,
// which checks the length of any frame that has begun. now is the time since any
// fixed moment, and serves to shrink the buffer of an idle connection.
func (c *Conn) Fill(now time.Duration) error {
	err := c.reader.fill(c.stream, now)
	if errors.Is(err, io.EOF) {
		return ErrPeerClosed
	}
	return err
}

// Write writes all of frames, and blocks if it must.
func (c *Conn) Write(frames []byte) error {
	_, err := coalesce.Write(c.stream, frames)
	return err
}

// CanTryWrite reports whether TryWrite works, as it does for TCP and TLS on Unix.
func (c *Conn) CanTryWrite() bool { return c.nonblocking != nil && !isWebSocket(c.Address) }

// TryWrite writes as much as the socket takes without blocking, and returns how
// much that was. It leaves any error for the Write of the rest to report.
func (c *Conn) TryWrite(frames []byte) int {
	if c.stream == c.socket {
		return c.nonblocking.TryWrite(frames)
	}
	return coalesce.TryWrite(c.stream, frames)
}

// SetQuiet says whether the connection carries one call at a time. See [nonblocking.Conn.SetQuiet].
func (c *Conn) SetQuiet(quiet bool) {
	if c.nonblocking != nil {
		c.nonblocking.SetQuiet(quiet)
	}
}

// awaitHello reads until the leader's hello. See Dialer.Dial for onNoLeader.
func (c *Conn) awaitHello(onNoLeader func(wire.GoAway) (leave bool)) error {
	for {
		f, err := c.NextFrame(wire.MaxLoginLength)
		if err != nil {
			return fmt.Errorf("this is not the client port of an SOE node, or it wants TLS: %w", err)
		}
		switch {
		case f == nil:
			err = c.Fill(0)
		case f.Header().Service == wire.OpHello:
			return f.Decode(&c.Hello)
		case f.Header().Service == wire.OpGoAway:
			err = c.handleGoAway(f, onNoLeader)
		}
		if err != nil {
			return err
		}
	}
}

// handleGoAway takes a GOAWAY that comes before the hello. It returns nil if the
// hello is still worth waiting for.
func (c *Conn) handleGoAway(f wire.Frame, onNoLeader func(wire.GoAway) (leave bool)) error {
	var away wire.GoAway
	if err := f.Decode(&away); err != nil {
		return err
	}
	if away.Code != wire.CodeNoLeader {
		return &wire.Error{Code: away.Code, Message: away.Message}
	}
	leave := onNoLeader(away)
	switch {
	case leave:
		return errRedirected
	case away.Leader != "":
		return c.Write(wire.RelayRequest())
	}
	return nil
}
