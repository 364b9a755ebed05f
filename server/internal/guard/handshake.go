package guard

import (
	"crypto/tls"
	"errors"
	"os"
	"time"
)

// errTLSRequired is the reason given to a client that does not start a handshake.
var errTLSRequired = errors.New("this port speaks only TLS")

// handshakeRecord is the first byte that a TLS client sends.
const handshakeRecord = 22

// A HandshakeLimiter is a semaphore that bounds the CPU taken by TLS handshakes.
// A handshake holds a slot only while it computes, and gives it up whenever it
// waits for the network, so a slow client holds up no other.
type HandshakeLimiter chan struct{}

// NewHandshakeLimiter lets n handshakes compute at once.
func NewHandshakeLimiter(n int) HandshakeLimiter { return make(HandshakeLimiter, n) }

func (h HandshakeLimiter) acquire() { h <- struct{}{} }
func (h HandshakeLimiter) release() { <-h }

// handshake does the server's side of the TLS handshake.
func (l *Listener) handshake(c *rawConn) (*tls.Conn, error) {
	if err := expectTLS(c); err != nil {
		return nil, err
	}
	_ = c.SetDeadline(time.Now().Add(handshakeTimeout))
	secure := tls.Server(c, l.cfg.TLS)

	// Only one new handshake at a time waits for a slot, so those that have begun
	// go first. Otherwise, in a burst of connections, all handshakes would advance
	// at the same pace and time out together.
	l.newHandshakes.Lock()
	l.cfg.Handshakes.acquire()
	l.newHandshakes.Unlock()

	c.handshakes = l.cfg.Handshakes
	err := secure.Handshake()
	c.handshakes = nil
	l.cfg.Handshakes.release()
	return secure, err
}

// expectTLS peeks at the client's first byte. It returns errTLSRequired if that
// does not start a handshake, or if the client waits for the node to speak.
func expectTLS(c *rawConn) error {
	if len(c.unread) == 0 {
		_ = c.SetDeadline(time.Now().Add(firstByteTimeout))
		first := make([]byte, 1)
		_, err := c.Read(first)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return errTLSRequired
		} else if err != nil {
			return err
		}
		c.unread = first
	}
	if c.unread[0] != handshakeRecord {
		return errTLSRequired
	}
	return nil
}
