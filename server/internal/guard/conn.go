package guard

import (
	"errors"
	"net"
)

// A conn is an accepted connection with what the door has learnt of it.
type conn struct {
	net.Conn
	remote net.Addr
	leave  func()
	unread []byte // what the door read beyond its own business
	// turns is set during the handshake, which holds one of them.
	turns chan struct{}
}

func (c *conn) Read(b []byte) (int, error) {
	if len(c.unread) > 0 {
		n := copy(b, c.unread)
		if c.unread = c.unread[n:]; len(c.unread) == 0 {
			c.unread = nil
		}
		return n, nil
	}
	defer c.yield()()
	return c.Conn.Read(b)
}

func (c *conn) Write(b []byte) (int, error) {
	defer c.yield()()
	return c.Conn.Write(b)
}

// yield gives up the handshake's turn while it waits for the client. So turns
// bound the CPU that handshakes take, and a slow client holds up no other.
func (c *conn) yield() (resume func()) {
	if c.turns == nil {
		return func() {}
	}
	<-c.turns
	return c.takeTurn
}

func (c *conn) takeTurn() { c.turns <- struct{}{} }

func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) Close() error {
	defer c.leave()
	return c.Conn.Close()
}

func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
