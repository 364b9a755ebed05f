package router

import (
	"context"
	"net"
	"time"

	"github.com/soe-router/soe/router/internal/trunk"
)

const (
	// leaderWait is how long a connection is held for a leader to appear.
	leaderWait = 5 * time.Second
	// redialInterval spaces the attempts to reach a leader that is known.
	redialInterval = 100 * time.Millisecond
	// trunkWait is how long a client waits for a trunk to a leader that is known, before
	// it is told that there is none.
	trunkWait = 500 * time.Millisecond
	// maxTermStart is how long an edge is asked to wait for a term that is starting.
	maxTermStart = time.Minute
)

// A Client is a connection for the router to serve.
type Client struct {
	// Conn carries the wire protocol. Any TLS handshake is the caller's job.
	Conn net.Conn
	// Address is the client's own, whatever stands between it and this node.
	Address string
	// Via is the node that relays it, if any.
	Via string
	// Pinned says that the client cannot follow the leader, as one on a WebSocket cannot.
	// It then keeps its connection when this node steps down.
	Pinned bool
	// Closed, if set, is called once the router has done with the connection.
	Closed func()
}

// Serve takes a client's connection over, and closes it in the end. It does not block.
func (r *Router) Serve(c Client) {
	r.connections.Add(1)
	if l := r.leadership.Load(); l.accepting != nil {
		l.accepting.serve(c, l)
		return
	}
	started := r.spawn(func() { r.findLeader(c) })
	if !started {
		r.refuse(c)
	}
}

// ServeTrunk takes over a trunk that the node named via has opened with
// Cluster.DialLeader, and closes it in the end. It does not block.
func (r *Router) ServeTrunk(nc net.Conn, via string) {
	started := r.spawn(func() {
		defer nc.Close()
		if t := r.awaitTerm(nc); t != nil {
			t.serveTrunk(nc, via)
		}
	})
	if !started {
		_ = nc.Close()
	}
}

// awaitTerm returns the term that takes a new trunk, or nil. The cluster may know that this
// node leads before the router does, and a term with very many sessions takes seconds to
// start. The edge is told of that, so that it keeps its clients.
func (r *Router) awaitTerm(nc net.Conn) *term {
	began := time.Now()
	for r.ctx.Err() == nil {
		l, waited := r.leadership.Load(), time.Since(began)
		switch {
		case l.accepting != nil:
			return l.accepting
		case waited > maxTermStart, waited > dialTimeout && !l.starting:
			return nil
		case l.starting:
			if err := writeWithin(nc, trunk.StartingMessage(), dialTimeout); err != nil {
				return nil
			}
		}
		l.awaitChange(r.ctx, trunk.PingInterval)
	}
	return nil
}

// release must be called exactly once for each call of Serve.
func (r *Router) release(closed func()) {
	r.connections.Add(-1)
	if closed != nil {
		closed()
	}
}

// findLeader holds a connection until this node can serve it or pass it on. The
// client is told once that there is no leader, so that it can try other nodes.
func (r *Router) findLeader(c Client) {
	told := false
	for deadline := time.Now().Add(leaderWait); r.ctx.Err() == nil && time.Now().Before(deadline); {
		l := r.leadership.Load()
		if l.accepting != nil {
			l.accepting.serve(c, l)
			return
		}
		timeout := time.Until(deadline)
		if l.Leader != "" && l.Leader != r.cfg.Node {
			done := r.forward(c, l)
			if done {
				return
			}
			timeout = min(timeout, redialInterval)
		}
		if !told {
			told = true
			if err := writeWithin(c.Conn, l.noLeaderFrame(), time.Second); err != nil {
				break
			}
		}
		l.awaitChange(r.ctx, timeout)
	}
	r.refuse(c)
}

// refuse ends a connection that no term and no edge has taken.
func (r *Router) refuse(c Client) {
	_ = c.Conn.Close()
	r.release(c.Closed)
}

// forward gets a client to the leader, which is another node. It reports false if
// the leader cannot be reached and the client is still waiting.
func (r *Router) forward(c Client, l *leadership) (done bool) {
	switch {
	case c.Via != "": // a second hop could lead in a circle, so the client must try again
		done = true
	case r.hasTrunks():
		ctx, cancel := context.WithTimeout(l.leader.ctx, trunkWait)
		defer cancel()
		closed := c.Closed // the closure lives as long as the connection, so it must not hold c
		return r.edge.Serve(ctx, c.Conn, c.Address, func() { r.release(closed) })
	default:
		done = r.redirect(c.Conn, l) || r.relay(l.leader.ctx, c.Conn, c.Address)
	}
	if done {
		r.refuse(c)
	}
	return done
}

func writeWithin(nc net.Conn, b []byte, timeout time.Duration) error {
	_ = nc.SetWriteDeadline(time.Now().Add(timeout))
	defer func() { _ = nc.SetWriteDeadline(time.Time{}) }()
	_, err := nc.Write(b)
	return err
}
