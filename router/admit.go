package router

import (
	"net"
	"net/netip"
	"time"
)

// An origin is where a connection comes from.
type origin struct {
	address string // the client's own, also when it is relayed
	via     string // the node that relays it, if any
}

// ip returns the address in the form that bans are held in. It is not valid
// for a connection that is not over IP.
func ip(address string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(address)
	return parsed.Addr().Unmap().WithZone("")
}

func (r *Router) admit(nc net.Conn, from origin) {
	if s := r.state.Load(); s.term != nil {
		s.term.serve(nc, from, s)
	} else if !r.spawn(func() { r.findLeader(nc, from) }) {
		_ = nc.Close()
	}
}

// findLeader holds a connection until this node can serve it or relay it.
func (r *Router) findLeader(nc net.Conn, from origin) {
	r.connections.Add(1)
	defer r.connections.Add(-1)
	told := false
	for deadline := time.Now().Add(leaderWait); r.ctx.Err() == nil && time.Now().Before(deadline); {
		s := r.state.Load()
		if s.term != nil {
			s.term.serve(nc, from, s)
			return
		}
		wait := time.Until(deadline)
		if s.Leader != "" && s.Leader != r.cfg.Node {
			if from.via != "" {
				break // a second hop could lead in a circle; the client tries again
			}
			if r.relay(s.reign.ctx, nc, from) {
				return
			}
			wait = min(wait, redialInterval)
		}
		if !told {
			told = true
			if err := writeWithin(nc, s.noLeader(), time.Second); err != nil {
				break
			}
		}
		r.pause(wait, s.changed)
	}
	_ = nc.Close()
}

func writeWithin(nc net.Conn, b []byte, d time.Duration) error {
	_ = nc.SetWriteDeadline(time.Now().Add(d))
	defer func() { _ = nc.SetWriteDeadline(time.Time{}) }()
	_, err := nc.Write(b)
	return err
}
