package simulation

import (
	"slices"

	"github.com/soe-router/soe/fsm"
)

// deploy replaces a provider, as a rolling deploy does. The old one shuts down once
// the new one has logged in.
func (w *world) deploy() {
	old := w.anyClient(func(c *client) bool {
		return c.offers != nil && c.endpoint == "" && c.successor == nil && c.running > 0
	})
	if old == nil || w.chance(0.5) {
		old = w.anyClient(func(c *client) bool { return c.offers != nil && c.endpoint == "" && c.successor == nil })
	}
	if old != nil {
		old.successor = w.start(role{app: old.app, offers: old.offers, steeringRole: old.steeringRole})
		old.shutDownOnceReplaced()
	}
}

func (c *client) shutDownOnceReplaced() {
	switch {
	case c.dead:
	case c.successor.id == 0 && !c.successor.dead:
		c.w.after(ms, c.shutDownOnceReplaced)
	default:
		c.w.log(c, "shuts down")
		c.leaving = true
		c.setWindow(0)
	}
}

// logOutIfDrained sends LOGOUT once on each connection, when the router knows that
// the window is closed and no call or stream is left. Unlike a real client it does not stay a
// second after a resume, so that it all rests on the router.
func (c *client) logOutIfDrained() {
	k := c.conn
	if c.Attached() && k.drained && !k.sentLogout && c.Provider.Idle() && c.Caller.Len()+c.Streams.Len() == 0 {
		k.sentLogout = true
		k.request(func(k *conn) { k.leader.logout(k.session) }, nil)
	}
}

// logout ends a session at its client's request. A drained provider first waits for
// its callers (failover rule 11).
func (l *leader) logout(s *session) {
	w := l.w
	if !s.scheduled.Drained() {
		l.commitSession(fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{s.ID}, Reason: fsm.ReasonLogout}}, s.Sn != 0, func(error) {})
		return
	}
	deadline := w.now + longTimeout
	if !w.RoutersOnly {
		deadline = w.now + pick(w, 0, w.Latency, w.Grace)
	}
	var try func()
	try = func() {
		if l.dead {
			return
		}
		leave := s.scheduled.Leave(l, deadline)
		if leave == nil {
			w.after(ms+w.spread(w.Latency), try)
			return
		}
		unconfirmed := leave.Unconfirmed
		w.log(l, "lets session %d leave; unconfirmed: %v", s.ID, unconfirmed)
		if len(unconfirmed) > 0 {
			w.reach("a provider left before a caller had confirmed")
		} else {
			w.reach("a provider left with all its answers confirmed")
		}
		if leave.Before != 0 {
			w.reach("a departure counted for the calls of earlier terms")
		}
		if slices.ContainsFunc(w.clients, func(c *client) bool { return c.noReceipts && slices.Contains(unconfirmed, c.id) }) {
			w.reach("a departure counted for a caller without receipts")
		}
		l.commitSession(fsm.Command{Leave: leave}, s.Sn != 0, func(error) {})
	}
	try()
}
