package transport

import (
	"context"
	"net"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
)

// A streamLayer is the peer port as a raft.StreamLayer. Its connections close
// when the node does, which frees Raft from any call that it is blocked in.
type streamLayer struct {
	port     *Port
	address  raftAddress
	incoming chan net.Conn
}

// A raftAddress is a raft.ServerAddress as a net.Addr.
type raftAddress string

func (raftAddress) Network() string  { return "tcp" }
func (a raftAddress) String() string { return string(a) }

func (s *streamLayer) Addr() net.Addr { return s.address }

// Close does nothing, because the node owns the listener.
func (s *streamLayer) Close() error { return nil }

func (s *streamLayer) Accept() (net.Conn, error) {
	select {
	case conn := <-s.incoming:
		return conn, nil
	case <-s.port.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (s *streamLayer) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.port.ctx, timeout)
	defer cancel()
	conn, err := s.port.dialMember(ctx, membership.ServerAt(address), Request{Kind: KindRaft})
	if err != nil {
		return nil, dialError{err}
	}
	return s.track(conn, func() {}), nil
}

// A dialError tells a member that cannot be reached from a pooled connection
// that has gone stale.
type dialError struct{ error }

// track closes conn when the node closes. If Raft closes it first, onClose is called.
func (s *streamLayer) track(conn net.Conn, onClose func()) net.Conn {
	stop := context.AfterFunc(s.port.ctx, func() { conn.Close() })
	return &trackedConn{Conn: conn, stop: stop, onClose: onClose}
}

type trackedConn struct {
	net.Conn
	// stop returns true the first time, unless the node has closed.
	stop    func() bool
	onClose func()
}

func (c *trackedConn) Close() error {
	if first := c.stop(); first {
		c.onClose()
	}
	return c.Conn.Close()
}

// An idleTimeoutConn fails a read when the peer sends nothing. Otherwise a leader
// that froze while it sent a snapshot would block Raft's main loop for ever.
type idleTimeoutConn struct{ net.Conn }

func (c idleTimeoutConn) Read(b []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(rpcTimeout))
	return c.Conn.Read(b)
}
