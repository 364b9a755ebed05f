package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server/internal/guard"
)

// This file hands the router its connections: those of the client port, those
// that other nodes pass on, and those from within the process.

// localAddress is the address of a session that came through Node.Dial. It is
// not an IP address, so no limit or ban of addresses matches it.
const localAddress = "local"

// serveClientPort runs until the port is closed.
func (n *Node) serveClientPort(advertised string) {
	cfg := n.security.guardConfig(portClient, n.limiter, tls.RequireAndVerifyClientCert)
	// This is the one frame that clients of every release answer before the hello.
	// They ask to be served here, or else dial the advertised address and ask there.
	cfg.Prompt = wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, wire.GoAway{
		Code: wire.CodeNoLeader, Message: "this node is waiting for a PROXY header", Leader: advertised,
	})
	guard.NewListener(n.clientListener, cfg, encodeGoAway).Serve(func(c guard.Conn) {
		n.router.Serve(router.Client{Conn: c.Conn, Address: c.Address, Closed: c.Release})
	})
}

// serveRelayed takes a client's connection that the node named via relays to this
// one. It counts against the limits like a connection to the client port. With no
// address it is a trunk, whose clients count at the node that holds them.
func (n *Node) serveRelayed(conn net.Conn, clientAddress, via string) {
	<-n.opened
	if n.router == nil {
		_ = conn.Close()
		return
	}
	if clientAddress == "" {
		n.router.ServeTrunk(conn, via)
		return
	}
	release, err := n.limiter.Acquire(clientAddress)
	if err != nil {
		_, _ = conn.Write(encodeGoAway(err)) // this cannot block, since the stream's buffer is empty
		_ = conn.Close()
		return
	}
	n.router.Serve(router.Client{Conn: conn, Address: clientAddress, Via: via, Closed: release})
}

// encodeGoAway returns the frame that tells a client why its connection is refused.
func encodeGoAway(err error) []byte {
	body := wire.GoAway{Code: wire.CodeProtocol, Message: err.Error()}
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		body.Code, body.Message = refusal.Code, refusal.Message
	}
	return wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, body)
}

// Dial opens a connection in memory to this node, whatever the network and the
// address. It is meant as the Dialer of a client.Config or an admin.Config.
//
// The client logs in with its key like any other, whichever node
// leads. It must not use TLS, and no limit or ban of an address applies to it.
// It cannot move to another node when this one stops: Dial then returns an error
// that wraps [net.ErrClosed].
func (n *Node) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	select {
	case <-n.closed:
		return nil, errClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	default:
	}
	clientEnd, routerEnd := net.Pipe()
	n.router.Serve(router.Client{Conn: routerEnd, Address: localAddress})
	return clientEnd, nil
}
