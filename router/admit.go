package router

import (
	"net"
	"net/netip"
	"time"
)

// A Client is a connection for the router to serve or relay.
type Client struct {
	Conn net.Conn
	// Address is the client's own, whatever stands between it and this node.
	Address string
	// Via is the node that relays it, if any.
	Via string
	// Closed, if set, is called once the router has done with the connection.
	Closed func()
}

// An origin is where a connection comes from.
type origin struct {
	address, via string
}

// ip returns the address in the form that bans are held in. It is not valid
// for a connection that is not over IP.
func ip(address string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(address)
	return parsed.Addr().Unmap().WithZone("")
}

// Serve takes a client's connection over. It does not block.
func (r *Router) Serve(c Client) {
	r.connections.Add(1)
	if s := r.state.Load(); s.term != nil {
		s.term.serve(c, s)
	} else if !r.spawn(func() { r.findLeader(c) }) {
		_ = c.Conn.Close()
		r.release(c.Closed)
	}
}

func (r *Router) release(closed func()) {
	r.connections.Add(-1)
	if closed != nil {
		closed()
	}
}

// findLeader holds a connection until this node can serve it or relay it.
func (r *Router) findLeader(c Client) {
	told := false
	for deadline := time.Now().Add(leaderWait); r.ctx.Err() == nil && time.Now().Before(deadline); {
		s := r.state.Load()
		if s.term != nil {
			s.term.serve(c, s)
			return
		}
		wait := time.Until(deadline)
		if s.Leader != "" && s.Leader != r.cfg.Node {
			// A second hop could lead in a circle, so that client must try again.
			if c.Via != "" || r.divert(c.Conn, s) || r.relay(s.reign.ctx, c.Conn, c.Address) {
				break
			}
			wait = min(wait, redialInterval)
		}
		if !told {
			told = true
			if err := writeWithin(c.Conn, s.noLeader(), time.Second); err != nil {
				break
			}
		}
		r.pause(wait, s.changed)
	}
	_ = c.Conn.Close()
	r.release(c.Closed)
}

func writeWithin(nc net.Conn, b []byte, d time.Duration) error {
	_ = nc.SetWriteDeadline(time.Now().Add(d))
	defer func() { _ = nc.SetWriteDeadline(time.Time{}) }()
	_, err := nc.Write(b)
	return err
}
