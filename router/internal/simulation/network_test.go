package simulation

import (
	"fmt"
	"math"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A pipe is one direction of a connection. It delivers in order, and loses
// everything from some point on or nothing.
type pipe struct {
	w        *world
	busyTill time.Duration
	brokenAt time.Duration
	backlog  int
}

const never = time.Duration(math.MaxInt64)

func (p *pipe) send(deliver func()) {
	p.busyTill = max(p.busyTill, p.w.now+p.w.upTo(p.w.Latency))
	p.backlog++
	p.w.after(p.busyTill-p.w.now, func() {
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

	// The leader's end.
	closed         bool
	session        *session
	window, handed int
}

func (c *conn) String() string { return fmt.Sprintf("%v/%d", c.client, c.id) }

// Congested implements routing.Conn.
func (c *conn) Congested() bool {
	if c.down.backlog < c.w.Congestion {
		return false
	}
	c.w.reach("a congested caller was held back")
	return true
}

func (c *conn) idle() bool {
	return !c.closed && c.up.backlog+c.down.backlog == 0 && min(c.up.brokenAt, c.down.brokenAt) == never
}

func (c *conn) toLeader(do func()) {
	c.up.send(func() {
		if !c.closed && !c.leader.dead {
			do()
		}
	})
}

// toClient delivers only while the client has not left the connection (rule 1).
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

func (c *conn) goAway(code string) {
	c.toClient(func() { c.client.dismissed(code) })
	if code != wire.CodeNoLeader {
		c.leader.closed(c)
	}
}

func (c *conn) cut() {
	w := c.w
	c.up.breakIn(w.spread(2 * w.Latency))
	c.down.breakIn(w.spread(2 * w.Latency))
	w.after(w.spread(w.Notice), func() { c.leader.closed(c) })
	w.after(w.spread(w.Notice), func() { c.client.lost(c) })
}

// stall holds one direction up for a while.
func (c *conn) stall() {
	p := pick(c.w, &c.up, &c.down)
	p.busyTill = max(p.busyTill, c.w.now+c.w.upTo(c.w.Notice))
}

// deafen breaks one direction now, and the other later.
func (c *conn) deafen(d time.Duration) {
	pick(c.w, &c.up, &c.down, &c.down).breakIn(0)
	c.w.after(d, c.cut)
}

// described is a frame that is put into words only if there is a trace.
type described wire.Frame

func (d described) String() string {
	f := wire.Frame(d)
	h := f.Header()
	kind := [...]string{"", "REQUEST", "RESPONSE", "ERROR", "CANCEL"}[h.Kind]
	if h.IsControl() {
		ids, _ := wire.ParseProbe(f.Body())
		return fmt.Sprintf("PROBE %s %+v", kind, ids)
	}
	if h.Flags&wire.FlagRetry != 0 {
		kind += " RETRY"
	}
	e, _ := f.Envelope()
	return fmt.Sprintf("%s caller=%d slot=%d id=%d epoch=%d %s", kind, e.Caller, e.Slot, h.MessageID, e.Epoch, e.Payload)
}
