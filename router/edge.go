package router

import (
	"context"
	"net"
	"runtime"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/edge"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

// This file ties the node's edge, which holds connections across changes of leader, to
// the cluster. trunks.go is the other end of its trunks.

const (
	// maxLinks bounds a node's trunks. Each is read by one goroutine at the leader.
	maxLinks = 4
	// maxCopyBytes bounds the edge's copies of requests, and so does a copyDivisor of Limits.Memory.
	maxCopyBytes, copyDivisor = 256 << 20, 16
)

func (r *Router) newEdge() *edge.Edge {
	copyBytes := maxCopyBytes
	if memory := r.cfg.Limits.Memory; memory > 0 {
		copyBytes = min(copyBytes, memory/copyDivisor)
	}
	return edge.New(edge.Config{
		Links: min(max(runtime.GOMAXPROCS(0)/2, 1), maxLinks), Dial: r.dialTrunk, CopyBytes: copyBytes,
		NoLeader: func() wire.Frame { return r.leadership.Load().noLeaderFrame() },
		Sockets:  r.sockets, Trunks: r.trunks, Liveness: r.liveness, Logger: r.log,
	})
}

// hasTrunks reports whether every node that could lead takes trunks.
func (r *Router) hasTrunks() bool { return r.cluster.State().Snapshot().Level() >= fsm.Level1 }

// dialTrunk implements edge.Config.Dial. On the leader, the trunk is a pipe in memory.
func (r *Router) dialTrunk(ctx context.Context) (net.Conn, context.Context, error) {
	for ctx.Err() == nil {
		switch l := r.leadership.Load(); {
		case !r.hasTrunks():
			l.awaitChange(ctx, redialInterval)
		case l.accepting != nil:
			near, far := net.Pipe()
			started := r.spawn(func() { l.accepting.serveTrunk(far, "") })
			if started {
				return near, l.leader.ctx, nil
			}
		case l.Leader != "" && l.Leader != r.cfg.Node:
			nc, err := r.dialLeader(l.leader.ctx, "")
			if err == nil {
				return nc, l.leader.ctx, nil
			}
			r.log.Debug("cannot open a trunk", "leader", l.Leader, "error", err)
			l.awaitChange(ctx, redialInterval)
		default:
			l.awaitChange(ctx, time.Minute)
		}
	}
	return nil, nil, ctx.Err()
}

// A clientPort is the Protocol and Processor of a socket that the leader has greeted. It
// passes the input to a conn, or to the edge once that has taken the socket over.
type clientPort struct {
	// Handler is changed only while input is being processed.
	edge.Handler
	sock *socket.Conn
	// pinned is Client.Pinned.
	pinned bool
}

// Encode implements socket.Protocol. It may run while Handler changes.
func (*clientPort) Encode(dst, frame []byte) ([]byte, error) { return append(dst, frame...), nil }

// handToEdge gives the connection with its LOGIN to this node's edge, if the client
// should stay when the node steps down. Instances and consumers follow the leader
// instead, which saves their calls a hop.
func (c *conn) handToEdge(b *socket.Batch, f wire.Frame) (handed bool) {
	port, t := c.port, c.term
	if port == nil || c.from.via != "" {
		return false
	}
	var login struct {
		App string `json:"app"`
		wire.EndpointLogin
	}
	_ = f.Decode(&login) // the login itself reports a bad body
	stays := login.Endpoint != "" && !login.CallOnly || port.pinned && login.App != names.ConsoleApp
	if !stays {
		return false
	}
	onClose := c.onClose
	handler := t.router.edge.TakeOver(b, port.sock, t.number, trunk.Opening{Address: c.from.address, Nonce: c.nonce[:]},
		func() { t.router.release(onClose) })
	if handler == nil {
		return false
	}
	c.tracker.Stop()
	t.conns.remove(c)
	port.Handler = handler
	handler.Process(b, f)
	return true
}
