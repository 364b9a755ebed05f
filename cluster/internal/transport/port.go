// Package transport is the peer port, over which nodes talk to each other.
//
// A connection starts with a TLS handshake, in which both sides prove the cluster
// key (keys.go). The caller then sends one Request and gets one Reply
// (protocol.go). After that the connection is closed, or it carries Raft's
// messages (raft.go), or it carries the stream of a relayed client.
package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/handshake"
	"github.com/soe-router/soe/internal/dnscache"
)

// HandshakeTimeout bounds the TLS handshake and the request together.
const HandshakeTimeout = 3 * time.Second

// maxRelayDials bounds a node's relay handshakes at a time, so that a crowd of
// reconnecting clients cannot fill the leader's handshake.Limiter or starve Raft.
const maxRelayDials = 16

// Config describes the node that a Port belongs to.
type Config struct {
	// Self and RunID identify the node in its requests.
	Self  raft.ServerID
	RunID string
	// ClusterID returns the id of the node's cluster, or "" while it has none.
	ClusterID func() string
	Keys      Keyring
	Addresses *Addresses
	// DNS opens the TCP connections, and remembers where the peers' names lead.
	DNS    *dnscache.Cache
	Logger *slog.Logger
}

// A Port makes and takes the connections between one node and its peers.
type Port struct {
	cfg Config
	// ctx ends when the node closes, which interrupts every handshake.
	ctx context.Context
	// relayDials is a semaphore with maxRelayDials slots.
	relayDials chan struct{}
}

// NewPort returns a Port that works until ctx ends.
func NewPort(ctx context.Context, cfg Config) *Port {
	return &Port{cfg: cfg, ctx: ctx, relayDials: make(chan struct{}, maxRelayDials)}
}

// A peerConn closes without sending TLS's close_notify, which can block on a
// frozen peer.
type peerConn struct{ *tls.Conn }

func (c peerConn) Close() error { return c.NetConn().Close() }

// Dial opens a connection and makes a request. The caller owns the connection.
// If the peer turns the request down, the error is a RefusalError.
func (p *Port) Dial(ctx context.Context, address string, req Request) (net.Conn, Reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()

	var reply Reply
	conn, err := dnscache.Dial(ctx, p.cfg.DNS, address, func(ctx context.Context, route dnscache.Route) (conn net.Conn, err error) {
		conn, reply, err = p.dialRoute(ctx, route, address, req)
		return conn, err
	})
	return conn, reply, err
}

// dialRoute is one attempt of Dial.
func (p *Port) dialRoute(ctx context.Context, route dnscache.Route, address string, req Request) (net.Conn, Reply, error) {
	raw, err := route.Connect(ctx)
	if err != nil {
		return nil, Reply{}, err
	}
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	conn := peerConn{tls.Client(raw, p.cfg.Keys.clientTLS())}
	req.Cluster, req.From, req.RunID = p.cfg.ClusterID(), p.cfg.Self, p.cfg.RunID
	req.FromAddress = p.cfg.Addresses.Announcement()
	reply, err := exchange(conn, req)
	if interrupted := !stop(); interrupted {
		err = ctx.Err()
	}
	// A name's last known IP may be another node's by now. That node refuses a
	// request that names a member, but would answer any other as if it had the name.
	if req.To == "" && !reply.Status.isMemberAt(req.Cluster, address) {
		err = cmp.Or(route.Confirm(ctx), err)
	}
	if err != nil {
		raw.Close()
		return nil, Reply{}, err
	}
	p.cfg.Addresses.ObserveLocal(raw.LocalAddr())
	return conn, reply, nil
}

// exchange sends a request, which also runs the handshake, and reads the reply.
func exchange(conn net.Conn, req Request) (reply Reply, err error) {
	err = WriteMessage(conn, req)
	if err == nil {
		err = ReadMessage(conn, &reply)
	}
	op, _ := errors.AsType[*net.OpError](err)
	tlsAlert := op != nil && op.Op == "remote error"
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case tlsAlert, notTLS:
		return reply, ErrWrongKey
	case err == nil && reply.Refusal != "":
		return reply, RefusalError(reply.Refusal)
	}
	return reply, err
}

// dialMember is Dial for a request that any other node must refuse.
func (p *Port) dialMember(ctx context.Context, member raft.Server, req Request) (net.Conn, error) {
	req.To = member.ID
	conn, _, err := p.Dial(ctx, p.cfg.Addresses.Of(member), req)
	return conn, err
}

// DialRelay opens a stream to the leader for the client with this address.
func (p *Port) DialRelay(ctx context.Context, leader raft.Server, client string) (net.Conn, error) {
	select {
	case p.relayDials <- struct{}{}:
		defer func() { <-p.relayDials }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, HandshakeTimeout)
	defer cancel()
	return p.dialMember(ctx, leader, Request{Kind: KindRelay, Address: client})
}

// A Handler answers the request of a peer that has proved the key. If it returns
// nil it has closed conn or handed it on. Otherwise Serve closes conn.
type Handler func(conn net.Conn, req Request) error

// Serve handles each connection on a goroutine of its own. It returns once the
// listener is closed and those goroutines have ended.
func (p *Port) Serve(listener net.Listener, handle Handler) {
	config := p.cfg.Keys.serverTLS()
	var limiter handshake.Limiter
	var handlers sync.WaitGroup
	defer handlers.Wait()
	limiter.Serve(p.ctx, listener, func(raw net.Conn) {
		handlers.Go(func() {
			stop := context.AfterFunc(p.ctx, func() { raw.Close() })
			defer stop()
			conn := peerConn{tls.Server(raw, config)}
			_ = conn.SetDeadline(time.Now().Add(HandshakeTimeout))
			var req Request
			err := ReadMessage(conn, &req)
			limiter.Release(raw)
			if err == nil {
				_ = conn.SetDeadline(time.Time{})
				if req.FromAddress != "" && req.Cluster == p.cfg.ClusterID() {
					p.cfg.Addresses.recordAnnouncement(req.From, req.FromAddress)
				}
				err = handle(conn, req)
			}
			if err != nil {
				p.cfg.Logger.Debug("refused a connection to the peer port", "from", raw.RemoteAddr().String(), "error", err)
				conn.Close()
			}
		})
	})
}
