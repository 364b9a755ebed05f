package guard

import (
	"errors"
	"net"

	"github.com/soe-router/soe/internal/nonblocking"
)

// A rawConn is an accepted connection, beneath any TLS, with what the Listener
// has learned about it.
type rawConn struct {
	net.Conn
	remote  net.Addr // the client's address, even behind a trusted proxy
	release func()   // frees the connection's place in the Limiter
	unread  []byte   // bytes that the Listener read ahead, which Read returns first
	// handshakes is set only during the TLS handshake, which holds one of its
	// slots. Read and Write give that slot up while they wait for the network.
	handshakes *HandshakeLimiter
	// socket, if set, is Conn in the form that is quicker to read.
	socket *nonblocking.Conn
}

func (c *rawConn) Read(b []byte) (int, error) {
	if len(c.unread) > 0 {
		n := copy(b, c.unread)
		c.unread = c.unread[n:]
		if len(c.unread) == 0 {
			c.unread = nil // so that a long-lived connection does not keep the buffer
		}
		return n, nil
	}
	if c.handshakes != nil {
		c.handshakes.release()
		defer c.handshakes.resume()
	}
	if c.socket != nil {
		return c.socket.Read(b)
	}
	return c.Conn.Read(b)
}

func (c *rawConn) Write(b []byte) (int, error) {
	if c.handshakes != nil {
		c.handshakes.release()
		defer c.handshakes.resume()
	}
	return c.Conn.Write(b)
}

func (c *rawConn) RemoteAddr() net.Addr { return c.remote }

func (c *rawConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}

// CloseWrite passes on the half-close of TCP, which embedding a net.Conn hides.
func (c *rawConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
