package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/reattach"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// An edge is the node that holds one connection. It drives a reattach.Client as package
// edge does. The connection has two parts, each a conn: outer leads from the client to the
// edge, and a channel from there to a leader.
type edge struct {
	reattach.Client
	w       *world
	outer   *conn
	channel *conn // nil between trunks
	// inbox holds all that reaches the edge, and holds it up while the edge is frozen.
	inbox  pipe
	terms  reattach.Terms
	leader wire.LeaderChange
	// hasTicket is set once the login has been answered. window and scope are those in the ticket.
	hasTicket, closed bool
	window            int
	scope             *scheduler.Scope
	// requests has the client's control requests, by MessageId from 1.
	requests []controlRequest
}

// A controlRequest is what a request does at the leader, and what its answer does at the
// client. Without answered, it gets no answer.
type controlRequest struct {
	serve    func(*conn)
	answered func()
}

// edgeStates are the states that schedules with edges must reach.
var edgeStates = []string{
	"an edge resent a call",
	"an edge attached a client that had left",
	"a leader refused an overtaken ticket",
	"an edge told a client of a new leader",
	"an edge could not stand in for a client",
	"a deposed leader found no quorum for a resume",
	"a provider ran a call that it had refused",
}

func (e *edge) String() string { return fmt.Sprint("edge", e.outer.id) }

// putBehindEdge makes k the outer part of a connection, and returns its first channel.
func (k *conn) putBehindEdge() *conn {
	e := &edge{w: k.w, outer: k, scope: k.scope, inbox: pipe{w: k.w, brokenAt: never}}
	k.edge = e
	e.terms.Accept(k.leader.term)
	return e.openChannel(k.leader)
}

// openChannel returns a channel with the id of the login, which orders it as a ticket does.
func (e *edge) openChannel(l *leader) *conn {
	w := e.w
	e.channel = &conn{
		w: w, id: e.outer.id, client: e.outer.client, leader: l, edge: e, window: e.window, scope: e.scope,
		up: pipe{w: w, brokenAt: never}, down: pipe{w: w, brokenAt: never}, keys: map[wire.CallID]string{},
	}
	e.outer.leader, l.conns = l, append(l.conns, e.channel)
	return e.channel
}

func (k *conn) isOuter() bool   { return k.edge != nil && k.edge.outer == k }
func (k *conn) isChannel() bool { return k.edge != nil && k.edge.outer != k }

// take has the edge do something, once it runs, unless it has closed the connection by then.
func (e *edge) take(do func()) {
	e.inbox.send(func() {
		if !e.closed {
			do()
		}
	})
}

// takeFrom is take for what comes over a channel.
func (e *edge) takeFrom(k *conn, do func()) {
	k.down.send(func() {
		e.take(func() {
			if e.channel == k {
				do()
			}
		})
	})
}

// sendFrame sends a client's frame.
func (k *conn) sendFrame(f wire.Frame) {
	if e := k.edge; e != nil {
		k.up.send(func() { e.take(func() { e.check(e.FromClient(e.w.now, f, e)) }) })
	} else {
		k.toLeader(func() { k.leader.receive(k, f) })
	}
}

// request sends a client's control request. serve gets the connection as the leader has it.
func (k *conn) request(serve func(*conn), answered func()) {
	if e := k.edge; e != nil {
		e.requests = append(e.requests, controlRequest{serve, answered})
		k.sendFrame(wire.AppendControl(nil, wire.KindRequest, wire.OpWindow, uint32(len(e.requests)), nil))
		return
	}
	k.toLeader(func() {
		serve(k)
		if answered != nil {
			k.toClient(answered)
		}
	})
}

// deliver sends a leader's frame.
func (k *conn) deliver(f wire.Frame) {
	if e := k.edge; e == nil {
		k.toClient(func() { k.client.receive(f) })
	} else if !k.closed {
		e.takeFrom(k, func() { e.check(e.FromLeader(e.w.now, f, e)) })
	}
}

// welcome answers a login or a ticket.
func (k *conn) welcome(welcome *wire.Welcome) {
	e, c := k.edge, k.client
	if e == nil {
		k.toClient(func() { c.loggedIn(welcome) })
		return
	}
	e.takeFrom(k, func() {
		e.leader = wire.LeaderChange{Term: k.leader.term, Epoch: welcome.Epoch}
		if e.hasTicket {
			if c.conn != e.outer {
				e.w.reach("an edge attached a client that had left")
			}
			e.check(e.Attach(e.w.now, e))
			return
		}
		budget := &reattach.Budget{Limit: int64(e.w.CopyBytes)}
		e.Client = reattach.NewClient(reattach.Config{Bytes: 1 << 20, Notices: !c.noNotices, Epoch: welcome.Epoch, Budget: budget})
		e.hasTicket, e.window, e.outer.session = true, k.window, k.session
		e.outer.toClient(func() { c.loggedIn(welcome) })
	})
}

// passGoAway is goAway for a channel. The end of a term ends only the trunk.
func (e *edge) passGoAway(k *conn, code string) {
	switch {
	case k.closed:
	case k.leader.dead:
		k.cut()
	case code == wire.CodeNoLeader:
		e.takeFrom(k, func() {
			if e.hasTicket && e.w.chance(0.3) {
				e.NoteSearching()
				e.outer.goAway(code)
			}
		})
	default:
		e.takeFrom(k, func() { e.outer.goAway(code) })
		k.leader.closed(k)
	}
}

// check closes the connection after an error of the reattach.Client.
func (e *edge) check(err error) {
	if err != nil {
		e.w.log(e, "gives %v up: %v", e.outer, err)
		e.w.reach("an edge could not stand in for a client")
		e.outer.goAway(wire.CodeMoved)
		e.close()
	}
}

// close ends the outer part, and tells the leader.
func (e *edge) close() {
	if k := e.channel; k != nil && !e.closed {
		k.toLeader(func() { k.leader.closed(k) })
	}
	e.closed, e.outer.closed = true, true
}

// lose ends the trunk of a channel, and looks for a leader.
func (e *edge) lose(k *conn) {
	e.take(func() {
		if e.channel != k {
			return
		}
		e.w.log(e, "loses its trunk to %v", k.leader)
		e.channel = nil
		e.w.after(e.w.spread(e.w.Detection), func() { k.leader.closed(k) })
		if !e.hasTicket {
			e.check(fmt.Errorf("it has no ticket"))
			return
		}
		e.check(e.Detach())
		e.dial()
	})
}

// dial presents the ticket to any leader that takes trunks, deposed or not.
func (e *edge) dial() {
	w := e.w
	e.take(func() {
		l := e.outer.client.findLeader()
		accepted := l.accepts && e.terms.Accept(l.term)
		if !accepted {
			w.after(w.spread(4*w.Latency), e.dial)
			return
		}
		w.log(e, "presents the ticket of %v to %v", e.outer, l)
		k := e.openChannel(l)
		k.toLeader(func() { l.reattach(k, e.outer.session.ID) })
	})
}

// reattach takes a ticket.
func (l *leader) reattach(k *conn, id uint64) {
	switch s := l.find(func(s *session) bool { return s.ID == id }); {
	case s == nil:
		k.goAway(wire.CodeMoved)
	case s.last != nil && s.last.id > k.id:
		l.w.reach("a leader refused an overtaken ticket")
		k.goAway(wire.CodeMoved)
	default:
		l.attach(k, s)
	}
}

// lacksQuorumFor reports whether the leader refuses a resume, because it is deposed and
// the client may have acted in a later term without knowing.
func (l *leader) lacksQuorumFor(c *client) bool {
	if c.noNotices && l != l.w.leader() {
		l.w.reach("a deposed leader found no quorum for a resume")
		return true
	}
	return false
}

// heartbeat answers the client's, if that has news. The edge hears of a new leader by itself.
func (e *edge) heartbeat() {
	k, w, c := e.channel, e.w, e.outer.client
	switch {
	case k == nil:
	case k.leader != w.leader():
		e.lose(k)
	case k.leader.scheduler.Epoch() != c.epoch:
		c.epoch = k.leader.scheduler.Epoch()
		epoch := c.epoch
		e.takeFrom(k, func() { e.leader.Epoch = max(e.leader.Epoch, epoch) })
		if w.RareHeartbeats {
			return
		}
		e.take(func() {
			epoch, err := e.Heartbeat(w.now, e)
			e.check(err)
			e.ToClient(wire.AppendControl(nil, wire.KindResponse, wire.OpHeartbeat-1, 0, wire.HeartbeatReply{Epoch: epoch}))
		})
	}
}

// idle reports whether nothing is on its way through the edge.
func (e *edge) idle() bool { return e.channel != nil && e.channel.idle() && e.inbox.backlog == 0 }

// ToClient implements reattach.Link.
func (e *edge) ToClient(f wire.Frame) {
	f, k := slices.Clone(f), e.outer
	switch h := f.Header(); h.Service {
	case wire.OpWindow - 1:
		k.toClient(e.requests[h.MessageID-1].answered)
		return
	case wire.OpLeader:
		e.w.reach("an edge told a client of a new leader")
	}
	k.toClient(func() { k.client.receive(f) })
}

// ToLeader implements reattach.Link.
func (e *edge) ToLeader(f wire.Frame) {
	f, k, h := slices.Clone(f), e.channel, f.Header()
	if h.Service != wire.OpWindow {
		if isRequest(h) && h.Flags&wire.FlagRetry != 0 && k.session != e.outer.session {
			e.w.reach("an edge resent a call")
		}
		k.toLeader(func() { k.leader.receive(k, f) })
		return
	}
	r := e.requests[h.MessageID-1]
	k.toLeader(func() {
		r.serve(k)
		if window, scope := k.window, k.scope; r.answered != nil {
			e.takeFrom(k, func() { e.window, e.scope = window, scope })
			k.deliver(wire.AppendControl(nil, wire.KindResponse, wire.OpWindow-1, h.MessageID, nil))
		}
	})
}

// Leader implements reattach.Link.
func (e *edge) Leader() *wire.LeaderChange { return &e.leader }

// cutTrunk breaks the trunk of a client's edge, if it has one.
func (c *client) cutTrunk() {
	if e := c.conn.edge; e != nil && e.channel != nil {
		e.channel.cut()
	}
}

// delayAnswers holds up what a provider sends to its edge, and breaks the trunk meanwhile.
// So its answers to the old copies of calls arrive after the leader has sent new ones.
func (w *world) delayAnswers() {
	c := w.anyClient(func(c *client) bool { return c.offers != nil && c.Attached() && c.conn.edge != nil })
	if c == nil {
		return
	}
	k, delay := c.conn, w.upTo(w.Span+w.Detection)
	k.up.busyUntil = max(k.up.busyUntil, w.now+delay)
	w.after(w.upTo(delay), func() {
		if channel := k.edge.channel; channel != nil {
			k.edge.lose(channel)
		}
	})
}

// flap has providers and their edges change their connections again and again, just after
// a leader was deposed. So some meet that leader after its successor.
func (w *world) flap() {
	for range 4 * w.Providers {
		w.after(w.upTo(min(w.Detection, 60*w.Latency)), func() {
			c := w.anyClient(func(c *client) bool { return c.offers != nil && c.Attached() })
			if c == nil {
				return
			}
			if e := c.conn.edge; e != nil && e.channel != nil && w.chance(0.7) {
				e.lose(e.channel)
			} else {
				c.lost(c.conn)
			}
		})
	}
	if c := w.anyClient(func(c *client) bool { return c.Caller.Len() > 0 && c.Attached() }); c != nil {
		c.lost(c.conn)
	}
}

// goBack has a deposed leader hand a provider calls that never pass its edge. The edge then
// moves to the next leader, which asks about them, and later the provider leaves the edge.
// It must not go back to the deposed leader, which would send it those calls again.
func (w *world) goBack() {
	c := w.anyClient(func(c *client) bool { return c.offers != nil && c.Attached() && c.conn.edge != nil })
	if c == nil || c.conn.edge.channel == nil {
		return
	}
	k, channel := c.conn, c.conn.edge.channel
	channel.down.breakIn(0)
	w.burst()
	w.after(4*w.Latency, func() {
		c.steeredTo = w.leader()
		k.edge.lose(channel)
		for _, caller := range w.clients {
			if !caller.dead && caller.Attached() && caller.Caller.Len() > 0 {
				caller.steeredTo = w.leader()
				caller.lost(caller.conn)
			}
		}
	})
	w.after(12*w.Latency+w.upTo(8*w.Latency), func() {
		c.steeredTo = channel.leader
		c.lost(k)
	})
}

// freezeEdge stops a client's edge for a while. The client leaves it, and the edge may not
// learn of that until it has woken and found a new leader.
func (c *client) freezeEdge() {
	w, k, e := c.w, c.conn, c.conn.edge
	if e == nil {
		return
	}
	frozen := w.upTo(w.Span + w.Detection)
	e.inbox.busyUntil = max(e.inbox.busyUntil, w.now+frozen)
	w.after(w.upTo(frozen), func() {
		k.lingers = frozen + w.Detection + 20*w.Latency
		c.lost(k)
	})
	w.after(max(frozen-w.spread(w.Detection), 0), func() {
		if e.channel != nil {
			e.lose(e.channel)
		}
		pick(w, w.leader().kill, w.leader().depose, func() {})()
	})
}

// closeDelay returns how long the other end takes to notice that the client has left.
func (k *conn) closeDelay() time.Duration { return k.lingers + k.w.spread(k.w.Detection) }
