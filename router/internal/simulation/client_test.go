package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/streams"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// A role is what a process is started as, and restarted as.
type role struct {
	app    uint16
	sn     uint8 // 0 for any
	offers []fsm.Offer
	// endpoint is its name, if it has one. Without offers it then only makes calls.
	endpoint string
	several  bool
	// noReceipts makes it a caller that lacks wire.FeatureReceipts. Its resends may come
	// long after its answers to PROBEs (failover rule 11).
	noReceipts bool
	noStreams  bool // it lacks wire.FeatureStreams and wire.FeatureEndpoints
	steeringRole
}

// A client is one process. It drives a calls.Session as package client does.
type client struct {
	*calls.Session
	role
	w    *world
	name string
	// An initial client was there before the first call.
	initial, dead bool
	successor     *client // the process that a deploy has started in its place
	leaving       bool    // whether it is shutting down
	paused        bool    // whether it waits before its next write
	noNotices     bool    // whether it lacks wire.FeatureTrunks
	// scope is that of the key with which it logs in. renewed says that a leader has confirmed it.
	scope   *scheduler.Scope
	renewed bool

	conn            *conn   // nil while it looks for a leader
	steeredTo       *leader // whom a fault has it dial next, if anyone
	id              uint64  // of its session
	instance        uint8
	epoch           uint32
	window, running int
	timerAt         time.Duration         // when Expire is scheduled
	given           map[wire.CallID]*call // the requests that it has received
}

func (c *client) String() string { return c.name }

// start starts a process, which logs in by itself.
func (w *world) start(r role) *client {
	c := &client{role: r, w: w, name: fmt.Sprint("caller", len(w.clients)), window: w.Window, timerAt: calls.Never}
	c.initial, c.given = w.now == 0, map[wire.CallID]*call{}
	c.noNotices = w.Edges > 0 && w.chance(w.NoNotices)
	if r.offers != nil {
		c.name = fmt.Sprint("prov", len(w.clients))
	}
	if r.endpoint != "" {
		c.name += "@" + r.endpoint
	}
	c.Session = calls.NewSession(calls.Config{
		NewToken: func() string { return fmt.Sprint("token", w.newID()) }, Interrupt: c.interrupt,
		Window: w.Window, MaxRecords: w.MaxRecords, MaxAnswerBytes: w.MaxAnswerBytes,
		Streams: streams.Limits{InitialWindow: initialWindow, MaxWindow: maxWindow, Budget: w.StreamBudget},
	})
	w.clients = append(w.clients, c)
	c.dial()
	c.heartbeat()
	return c
}

// dial logs in at any leader that takes connections, deposed or not. While a
// connection stands, it leaves only for a higher term.
func (c *client) dial() {
	w, current := c.w, c.conn
	w.after(w.spread(4*w.Latency), func() {
		if c.dead || c.conn != current {
			return
		}
		l := c.findLeader()
		hello := &wire.Hello{Cluster: "sim", Term: l.term, Features: []string{wire.FeatureSteering, wire.FeatureStreams, wire.FeatureEndpoints, wire.FeatureExpiry}}
		if l.accepts && (current == nil || c.Supersedes(hello)) {
			token, resume, ok := c.Login(hello)
			if ok {
				c.login(l, token, resume)
				return
			}
			w.reach("a client refused a lower term")
		}
		if current == nil {
			c.dial()
		}
	})
}

// findLeader returns the leader that the client or its edge dials next.
func (c *client) findLeader() *leader {
	w, steered := c.w, c.steeredTo
	c.steeredTo = nil
	return cmp.Or(steered, w.leaders[max(0, len(w.leaders)-pick(w, 1, 1, 2, 3))])
}

func (c *client) login(l *leader, token string, resume bool) {
	w, window := c.w, c.window
	c.closeConn()
	k := &conn{w: w, id: w.newID(), client: c, leader: l, up: pipe{w: w, brokenAt: never}, down: pipe{w: w, brokenAt: never}}
	k.keys, k.scope = map[wire.CallID]string{}, c.scope
	c.conn = k
	if w.Edges > 0 && w.chance(w.Edges) {
		k = k.putBehindEdge()
	} else {
		l.conns = append(l.conns, k)
	}
	w.log(c, "logs in at %v as %v; behind an edge: %v", l, k, k.edge != nil)
	k.toLeader(func() { l.login(k, token, resume, window) })
}

// closeConn leaves the connection. What was written to it may still arrive.
func (c *client) closeConn() {
	if k := c.conn; k != nil {
		c.conn = nil
		c.w.after(k.closeDelay(), k.closeFarEnd)
	}
}

func (c *client) loggedIn(welcome *wire.Welcome) {
	resumed := c.Attach(c.w.now, welcome)
	c.w.log(c, "is session %d; resumed: %v", welcome.Session, resumed)
	c.id, c.instance, c.epoch = welcome.Session, welcome.Sn, welcome.Epoch
	if c.noReceipts {
		c.conn.held = pipe{w: c.w, brokenAt: never, busyUntil: c.w.now + c.w.upTo(c.w.Detection)}
	}
	c.setWindow(c.window) // it may have changed since the login was sent
}

func (c *client) lost(k *conn) {
	if k.isChannel() {
		k.edge.lose(k)
	} else if c.conn == k {
		c.disconnected("")
		c.work()
	}
}

// disconnected takes the code of a GOAWAY, or "" for a lost connection.
func (c *client) disconnected(code string) {
	c.w.log(c, "connection %d: GOAWAY or loss %q", c.conn.id, code)
	action := c.HandleRejection(code, "")
	over := action == calls.StayOut || c.leaving && (code == wire.CodeExpired || code == wire.CodeSessionExpired)
	if over && !c.dead && c.isEndpoint() {
		c.restartEndpoint()
	}
	c.dead = c.dead || over
	if action != calls.Search {
		c.closeConn()
	}
	c.dial()
}

// heartbeat brings the epoch, and now and then looks for a higher term.
func (c *client) heartbeat() {
	if c.dead {
		return
	}
	w, k := c.w, c.conn
	w.after(20*ms+w.upTo(200*ms), c.heartbeat)
	switch {
	case !c.Attached():
	case k.edge != nil:
		k.edge.heartbeat()
	case k.leader != w.leader():
		c.dial()
	case k.leader.scheduler.Epoch() != c.epoch:
		c.epoch = k.leader.scheduler.Epoch()
		f := wire.AppendControl(nil, wire.KindResponse, wire.OpHeartbeat-1, 0, wire.HeartbeatReply{Epoch: c.epoch})
		k.toClient(func() { c.receive(f) })
	}
}

func (c *client) setWindow(window int) {
	leaving := c.leaving
	if leaving {
		window = 0
	}
	c.window = window
	c.Provider.SetWindow(window)
	if k := c.conn; c.Attached() && c.offers != nil {
		k.request(func(k *conn) {
			if k.window == 0 {
				k.session.openSince = c.w.now
			}
			k.window = window
			k.session.scheduled.SetWindow(k.leader, k, window)
		}, func() { k.drained = k.drained || leaving })
	}
	c.work()
}

func (c *client) logout() {
	if k := c.conn; c.Attached() {
		k.request(func(k *conn) { k.leader.logout(k.session) }, nil)
		c.crash()
	}
}

// crash ends the process, and starts another in its place.
func (c *client) crash() {
	c.dead = true
	c.closeConn()
	c.w.after(c.w.spread(2*c.w.Grace), func() { c.w.start(c.role) })
}

func (c *client) receive(f wire.Frame) {
	c.trackRefusals(f)
	if err := c.Receive(c.w.now, f); err != nil {
		c.w.violate(malformed, "%v refused a frame: %v", c, err)
	}
}

// work does all that the session has to do after an event.
func (c *client) work() {
	w := c.w
	if c.dead {
		return
	}
	for t := c.Provider.Next(w.now); t != nil; t = c.Provider.Next(w.now) {
		c.run(t)
	}
	c.writeOutput()
	for done := c.Caller.Finished(); done != nil; done = c.Caller.Finished() {
		w.finished(done.Owner.(*call))
	}
	c.logOutIfDrained()
	if at := c.NextDeadline(); at < c.timerAt {
		c.timerAt = at
		w.after(max(0, at-w.now), func() {
			if c.timerAt == at {
				c.timerAt = calls.Never
				c.Expire(w.now)
				c.work()
			}
		})
	}
}

// writeOutput writes all that is due. With SlowWrites it pauses after each call, so
// that answers to the router overtake the resends.
func (c *client) writeOutput() {
	w := c.w
	for c.HasOutput() && !w.SlowWrites {
		c.write(c.Output(w.now, nil, 200))
	}
	if c.HasOutput() && !c.paused {
		c.write(c.Output(w.now, nil, 1))
		c.paused = true
		w.after(w.upTo(10*w.Latency), func() {
			c.paused = false
			c.work()
		})
	}
}

func (c *client) write(out []byte) {
	for k := c.conn; len(out) > 0; {
		f, err := wire.Split(out, maxPayload+wire.MaxOverhead)
		if f == nil {
			panic(fmt.Sprint("the client's output is not whole frames: ", err))
		}
		out = out[len(f):]
		c.trackRefusals(f)
		send := func() { k.sendFrame(f) }
		if c.noReceipts && !f.Header().IsControl() {
			k.held.send(send)
		} else {
			send()
		}
	}
}

func (c *client) serves(app uint16, service int16) bool {
	return c.app == app && slices.ContainsFunc(c.offers, func(o fsm.Offer) bool { return o.ID == service })
}
