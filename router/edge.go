package router

import (
	"bytes"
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
	// trunkAddress stands for the client's address in Cluster.DialLeader to ask for a trunk.
	trunkAddress = ""
)

func linkCount() int { return min(max(runtime.GOMAXPROCS(0)/2, 1), maxLinks) }

func (r *Router) newEdge() *edge.Edge {
	copyBytes := maxCopyBytes
	if memory := r.cfg.Limits.Memory; memory > 0 {
		copyBytes = min(copyBytes, memory/copyDivisor)
	}
	links := linkCount()
	return edge.New(edge.Config{
		Links: links, Dial: r.dialTrunk, CopyBytes: copyBytes, TrunkBytes: r.cfg.Limits.trunkBytes() / links,
		Backlogged: r.backlogged,
		NoLeader:   func() wire.Frame { return r.leadership.Load().noLeaderFrame() },
		Sockets:    r.sockets, Trunks: r.trunks, Liveness: r.liveness, Logger: r.log,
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
		case l.accepting != nil || l.starting:
			near, far := net.Pipe()
			r.ServeTrunk(far, "")
			return near, l.leader.ctx, nil
		case l.Leader != "" && l.Leader != r.cfg.Node:
			nc, err := r.dialLeader(l.leader.ctx, trunkAddress)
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
	if port == nil || c.from.via != "" || !staysAtEdge(f.Body(), port.pinned) {
		return false
	}
	// The closure lives as long as the connection, so it must hold neither c nor the term.
	r, onClose := t.router, c.onClose
	handler := r.edge.TakeOver(b, port.sock, t.number, trunk.Opening{Address: c.from.address, Nonce: c.nonce[:]},
		func() { r.release(onClose) })
	if handler == nil {
		return false
	}
	c.tracker.Stop()
	t.conns.remove(c)
	port.Handler = handler
	handler.Process(b, f)
	return true
}

// staysAtEdge reports whether a LOGIN is that of an endpoint that goes online, or of a pinned
// client other than the console. It runs on the socket's thread, so it only searches the body.
// An unusual encoding can mislead it, but any client works on either path.
func staysAtEdge(login []byte, pinned bool) bool {
	name := valueAfter(login, `"endpoint"`)
	isEndpoint := bytes.HasPrefix(name, []byte(`"`)) && !bytes.HasPrefix(name, []byte(`""`))
	if isEndpoint && !bytes.HasPrefix(valueAfter(login, `"call_only"`), []byte("true")) {
		return true
	}
	return pinned && !bytes.HasPrefix(valueAfter(login, `"app"`), []byte(`"`+names.ConsoleApp+`"`))
}

// valueAfter returns the JSON text from the value of the first member with the quoted key, or nil.
func valueAfter(text []byte, key string) []byte {
	const space = " \t\r\n"
	for len(text) > 0 {
		_, text, _ = bytes.Cut(text, []byte(key))
		if value, ok := bytes.CutPrefix(bytes.TrimLeft(text, space), []byte(":")); ok {
			return bytes.TrimLeft(value, space)
		}
	}
	return nil
}
