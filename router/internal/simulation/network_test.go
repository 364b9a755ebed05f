package simulation

import (
	"fmt"
	"math"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// A pipe is one direction of a connection. It delivers in order, and loses
// everything from some point on or nothing.
type pipe struct {
	w         *world
	busyUntil time.Duration // when the last frame sent arrives
	brokenAt  time.Duration // frames that would arrive from then on are lost
	backlog   int           // the frames that were sent and have not arrived
}

const never = time.Duration(math.MaxInt64)

func (p *pipe) send(deliver func()) {
	p.busyUntil = max(p.busyUntil, p.w.now+p.w.upTo(p.w.Latency))
	p.backlog++
	p.w.after(p.busyUntil-p.w.now, func() {
		if p.w.now >= p.brokenAt {
			p.w.reach("a frame was lost")
			return
		}
		p.backlog--
		deliver()
	})
}

func (p *pipe) breakIn(d time.Duration) { p.brokenAt = min(p.brokenAt, p.w.now+d) }

// A conn joins a client and a leader. Each end closes it at a time of its own.
type conn struct {
	w        *world
	id       uint64
	client   *client
	leader   *leader
	up, down pipe
	held     pipe // leads to up, and delays the calls of a client without receipts

	// edge is set on both parts of a connection that an edge holds; see edge_test.go.
	edge    *edge
	lingers time.Duration // how much longer than usual the client's close takes to arrive

	// These belong to a client that is shutting down.
	drained, sentLogout bool

	// These belong to the leader's end.
	closed           bool
	session          *session
	scope            *scheduler.Scope // of its login, ticket or renewal
	window, inFlight int
	keys             map[wire.CallID]string // of the unanswered calls that have one and were not resent
	judged           map[wire.CallID]*call  // the calls whose outcome bears on its instance's health
}

func (c *conn) String() string { return fmt.Sprintf("%v/%d", c.client, c.id) }

// Congested implements scheduler.Conn.
func (c *conn) Congested() bool {
	if c.down.backlog < c.w.Congestion {
		return false
	}
	c.w.reach("a congested caller was held back")
	return true
}

// Unsent implements scheduler.Conn. It takes each frame on its way for a large one.
func (c *conn) Unsent() int { return c.down.backlog * maxPayload }

func (c *conn) idle() bool {
	return (!c.isOuter() || c.edge.idle()) &&
		!c.closed && c.up.backlog+c.down.backlog == 0 && min(c.up.brokenAt, c.down.brokenAt) == never
}

func (c *conn) toLeader(do func()) {
	c.up.send(func() {
		if !c.closed && !c.leader.dead {
			do()
		}
	})
}

// toClient delivers only while the client has not left the connection, since a
// client uses one connection at a time (failover rule 1).
func (c *conn) toClient(do func()) {
	if c.closed {
		return
	}
	c.down.send(func() {
		if c.client.conn == c {
			do()
			c.client.work()
		}
	})
}

// goAway sends GOAWAY, and closes the connection unless the code is no_leader.
func (c *conn) goAway(code string) {
	if c.isChannel() {
		c.edge.passGoAway(c, code)
		return
	}
	c.toClient(func() { c.client.disconnected(code) })
	if code != wire.CodeNoLeader && c.isOuter() {
		c.edge.close()
	} else if code != wire.CodeNoLeader {
		c.leader.closed(c)
	}
}

// cut breaks both directions. Each end notices at a time of its own.
func (c *conn) cut() {
	w := c.w
	c.up.breakIn(w.spread(2 * w.Latency))
	c.down.breakIn(w.spread(2 * w.Latency))
	w.after(w.spread(w.Detection), c.closeFarEnd)
	w.after(w.spread(w.Detection), func() { c.client.lost(c) })
}

// closeFarEnd tells the leader, or the edge, that the connection is over.
func (c *conn) closeFarEnd() {
	if c.isOuter() {
		c.edge.take(c.edge.close)
	} else {
		c.leader.closed(c)
	}
}

// stall holds one direction up for a while.
func (c *conn) stall() {
	p := pick(c.w, &c.up, &c.down)
	p.busyUntil = max(p.busyUntil, c.w.now+c.w.upTo(c.w.Detection))
}

// halfOpen breaks one direction now, and the other later.
func (c *conn) halfOpen(d time.Duration) {
	pick(c.w, &c.up, &c.down, &c.down).breakIn(0)
	c.w.after(d, c.cut)
}

// frameText is a frame that is put into words only if there is a trace.
type frameText wire.Frame

func (d frameText) String() string {
	f := wire.Frame(d)
	h := f.Header()
	if h.Kind == wire.KindStream {
		return segmentText(f)
	}
	kind := [...]string{"", "REQUEST", "RESPONSE", "ERROR", "CANCEL", "NOTICE", "OPEN"}[h.Kind]
	if h.IsControl() {
		ids, _ := wire.ParseProbe(f.Body())
		return fmt.Sprintf("PROBE %s %+v", kind, ids)
	}
	if h.Flags&wire.FlagRetry != 0 {
		kind += " RETRY"
	}
	e, _ := f.Envelope()
	return fmt.Sprintf("%s caller=%d slot=%d id=%d epoch=%d %q", kind, e.Caller, e.Slot, h.MessageID, e.Epoch, e.Payload)
}
