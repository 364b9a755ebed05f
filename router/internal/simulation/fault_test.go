package simulation

import (
	"slices"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

var faults = []struct {
	name        string
	routerFault bool // no call may fail because of it
	inject      func(w *world, victim *client)
}{
	{"kill", true, func(w *world, _ *client) { w.leader().kill() }},
	{"depose", true, func(w *world, _ *client) { w.leader().depose() }},
	{"cut", true, func(_ *world, c *client) { c.conn.cut() }},
	{"stall", true, func(_ *world, c *client) { c.conn.stall() }},
	{"halfOpen", true, func(w *world, c *client) { c.conn.halfOpen(w.upTo(w.Span)) }},
	{"cutTrunk", true, func(_ *world, c *client) { c.cutTrunk() }},
	{"delayAnswers", true, func(w *world, _ *client) { w.delayAnswers() }},
	{"freezeEdge", true, func(_ *world, c *client) { c.freezeEdge() }},
	{"window", true, func(w *world, c *client) { c.setWindow(pick(w, 0, 1, w.Window)) }},
	{"split", true, func(w *world, _ *client) { w.changeSplit() }},
	{"join", true, func(w *world, _ *client) { w.join(firstTarget) }},
	{"deploy", true, func(w *world, _ *client) { w.deploy() }},
	{"reboot", true, func(w *world, c *client) { w.reboot(c) }},
	{"loginAgain", false, func(w *world, c *client) { w.loginAgain(c) }},
	{"loginTogether", false, func(w *world, c *client) { w.loginTogether(c) }},
	{"narrowKey", false, func(w *world, _ *client) { w.narrowKey() }},
	{"crash", false, func(_ *world, c *client) { c.crash() }},
	{"logout", false, func(_ *world, c *client) { c.logout() }},
	{"kick", false, func(w *world, c *client) { w.leader().endSession(c.id, fsm.ReasonKicked) }},
	{"loseSoleProvider", false, func(w *world, _ *client) { w.loseSoleProvider() }},
	{"kickUnheard", false, func(w *world, _ *client) { w.kickUnheard() }},
	{"forbid", false, func(w *world, _ *client) { w.forbid() }},
}

// kickUnheard ends the session of a busy provider while a caller hears nothing. That
// caller later resends calls which have failed, and meets the provider's next session.
func (w *world) kickUnheard() {
	provider := w.anyClient(func(c *client) bool { return c.running > 0 })
	caller := w.anyClient(func(c *client) bool { return c.conn != nil && c.Caller.Len() > 0 })
	if provider == nil || caller == nil {
		return
	}
	caller.conn.down.breakIn(0)
	w.after(w.upTo(w.Span), caller.conn.cut)
	w.leader().endSession(provider.id, fsm.ReasonKicked)
}

// loseSoleProvider ends the session and the process of the only instance that has the plain
// service. Its app then has instances, and none for that service.
func (w *world) loseSoleProvider() {
	c := w.anyClient(func(c *client) bool { return c.endpoint == "" && c.serves(firstTarget, plainService) })
	if c != nil && w.SoleProvider {
		c.logout()
	}
}

// faultBurst injects a few faults close together, so that some hit the recovery from the first.
func (w *world) faultBurst() {
	for range 1 + w.IntN(4) {
		w.after(w.spread(30*ms), w.fault)
	}
}

// fault injects one of the plan's faults. It prefers a victim with unfinished calls.
func (w *world) fault() {
	if len(w.Kinds) == 0 {
		return
	}
	name := pick(w, w.Kinds...)
	victim := w.anyClient(func(c *client) bool { return c.conn != nil && c.running+c.Caller.Len()+c.Streams.Len() > 0 })
	if victim == nil || w.chance(0.2) {
		victim = w.anyClient(func(c *client) bool { return c.conn != nil })
	}
	for _, f := range faults {
		if f.name == name && victim != nil {
			w.log("FAULT", "%s (%v, if it needs a victim)", name, victim)
			f.inject(w, victim)
		}
	}
}

// anyClient returns a living client that matches, or nil.
func (w *world) anyClient(matches func(*client) bool) *client {
	found := slices.DeleteFunc(slices.Clone(w.clients), func(c *client) bool { return c.dead || !matches(c) })
	if len(found) == 0 {
		return nil
	}
	return pick(w, found...)
}

// openWindows undoes the fault "window". Every other fault ends by itself.
func (w *world) openWindows() {
	w.log("plan", "no more faults")
	w.faultsOver = true
	for _, c := range w.clients {
		if !c.dead && c.window == 0 {
			c.setWindow(w.Window)
		}
	}
}

// kill crashes the leader, which loses what it had not yet sent or applied.
func (l *leader) kill() {
	if l.dead {
		return
	}
	l.dead, l.accepts = true, false
	for _, c := range l.conns {
		c.cut()
	}
	l.w.after(l.w.spread(l.w.Detection), l.w.elect)
}

// depose elects another leader without this one's knowledge. It goes on taking
// connections until it misses its quorum, and routing until it hears of the other.
func (l *leader) depose() {
	w := l.w
	if l.dead {
		return
	}
	w.elect()
	if w.Edges > 0 {
		pick(w, w.flap, w.flap, w.goBack, w.goBack, func() {})()
	}
	w.after(w.upTo(2*w.Detection), func() {
		l.accepts = false
		for _, c := range l.conns {
			c.goAway(wire.CodeNoLeader)
		}
		w.after(w.upTo(w.Detection), func() {
			l.dead = true
			for _, c := range l.conns {
				c.goAway(wire.CodeMoved)
			}
		})
	})
}
