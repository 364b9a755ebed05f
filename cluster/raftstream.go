package cluster

import (
	"context"
	"net"
	"time"

	"github.com/hashicorp/raft"
)

// A raftStream is the peer port as Raft's transport sees it. Its connections
// close when the node does, which frees Raft from any call that it waits in.
type raftStream struct {
	node     *Node
	address  raftAddress
	incoming chan net.Conn
}

type raftAddress string

func (raftAddress) Network() string  { return "tcp" }
func (a raftAddress) String() string { return string(a) }

func (s *raftStream) Addr() net.Addr { return s.address }
func (s *raftStream) Close() error   { return nil }

func (s *raftStream) Accept() (net.Conn, error) {
	select {
	case conn := <-s.incoming:
		return conn, nil
	case <-s.node.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (s *raftStream) deliver(conn net.Conn, from raft.ServerID) {
	select {
	case s.incoming <- s.own(impatientConn{conn}, func() { s.node.hungUp(from) }):
	case <-s.node.ctx.Done():
	}
}

func (s *raftStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.node.ctx, timeout)
	defer cancel()
	conn, _, err := s.node.dialMember(ctx, serverAt(address), request{Kind: kindRaft})
	if err != nil {
		return nil, dialError{err}
	}
	return s.own(conn, func() {}), nil
}

// A dialError tells a member that is away from a pooled connection gone stale.
type dialError struct{ error }

func (s *raftStream) own(conn net.Conn, closed func()) net.Conn {
	stop := context.AfterFunc(s.node.ctx, func() { conn.Close() })
	return &raftConn{conn, func() {
		if stop() {
			closed()
		}
	}}
}

// An impatientConn gives up on a peer that sends nothing. Otherwise a leader
// that froze while it sent a snapshot would hold Raft's main loop for ever.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(b []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(rpcTimeout))
	return c.Conn.Read(b)
}

type raftConn struct {
	net.Conn
	closed func()
}

func (c *raftConn) Close() error {
	c.closed()
	return c.Conn.Close()
}
