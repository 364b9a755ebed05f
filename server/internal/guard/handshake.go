package guard

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"time"

	"github.com/soe-router/soe/internal/coalesce"
	"github.com/soe-router/soe/internal/nonblocking"
)

// errTLSRequired is the reason given to a client that does not start a handshake.
var errTLSRequired = errors.New("this port speaks only TLS")

// handshakeRecord is the first byte that a TLS client sends.
const handshakeRecord = 22

// maxReadAhead bounds what is read from a client before its handshake starts. It is
// the size of a TLS record, which is several times that of a usual ClientHello.
const maxReadAhead = 16 << 10

// errHandshakeBacklog is the reason logged for a handshake that never got its turn.
var errHandshakeBacklog = errors.New("too many TLS handshakes are waiting")

// handshake does the server's side of the TLS handshake.
func (l *Listener) handshake(c *rawConn) (*tls.Conn, error) {
	if err := expectTLS(c); err != nil {
		return nil, err
	}
	if err := l.awaitTurn(c); err != nil {
		return nil, err
	}
	_ = c.SetDeadline(time.Now().Add(handshakeTimeout))
	c.socket = nonblocking.New(c.Conn)
	if c.socket != nil {
		c.socket.SetQuiet(true) // no frame keeps a processor of the router busy for long
	}
	secure := tls.Server(&coalesce.Conn{Conn: c, Socket: c.socket}, l.cfg.TLS)
	c.handshakes = l.cfg.Handshakes
	err := secure.Handshake()
	c.handshakes = nil
	l.cfg.Handshakes.release()
	return secure, err
}

// awaitTurn waits for the handshake's first slot. It reads ahead meanwhile, and so sees
// a client that gives up, whose handshake would be wasted work.
func (l *Listener) awaitTurn(c *rawConn) (err error) {
	_ = c.SetDeadline(time.Now().Add(handshakeTimeout))
	readAhead := func() {
		ahead := bytes.NewBuffer(c.unread)
		_, err = io.CopyN(ahead, c.Conn, maxReadAhead)
		c.unread = ahead.Bytes()
	}
	interrupt := func() { _ = c.SetReadDeadline(time.Now()) }
	started := l.cfg.Handshakes.start(readAhead, interrupt)
	switch {
	case started:
		return nil
	case err == nil, errors.Is(err, os.ErrDeadlineExceeded):
		return errHandshakeBacklog
	}
	return err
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
