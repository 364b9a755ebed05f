package client

import (
	"context"
	"errors"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

// A watch tells a quiet connection from a dead one. It runs on the client's
// timer, so neither a blocked write nor a blocked read can stop it.
//
// Silence escalates: when a byte is overdue the client sends a heartbeat, when
// that gets none it looks for a higher term, and only after three intervals
// does it give the connection up.
type watch struct {
	interval time.Duration // between heartbeats
	silence  time.Duration // how much of it ends the connection
	rtt      time.Duration
	heard    time.Duration

	// When to send the regular heartbeat, to send an early one, to start a
	// search and to stop waiting for the answer to LOGOUT. Each may be Never.
	beatAt, pingAt, searchAt, closeAt time.Duration

	beatID   uint32
	beatSent time.Duration

	stopSearch context.CancelFunc // nil while there is none
	leaderless bool               // the router has said no_leader, so bytes do not end the search
}

const minPatience = 250 * time.Millisecond

var (
	errSilent     = errors.New("the connection went silent")
	errSuperseded = errors.New("a newer leader was found")
)

func (w *watch) patience() time.Duration { return max(minPatience, 3*w.rtt) }

// expect notes that bytes should come soon.
func (w *watch) expect(now time.Duration) {
	if w.pingAt == calls.Never && w.searchAt == calls.Never && w.stopSearch == nil {
		w.pingAt = now + w.patience()
	}
}

// pulse measures the round trip. It rises slowly, so that one stall does not
// make the client slow to notice the next.
func (w *watch) pulse(now time.Duration, id uint32) {
	if id == w.beatID {
		sample := now - w.beatSent
		w.rtt = min(sample, w.rtt+(sample-w.rtt)/8)
	}
}

func (w *watch) endSearch() {
	if w.stopSearch != nil {
		w.stopSearch()
		w.stopSearch = nil
	}
}

func (w *watch) wake() time.Duration {
	return min(w.heard+w.silence, w.beatAt, w.pingAt, w.searchAt, w.closeAt)
}

// heard notes that bytes have come. It is called under the lock.
func (c *Client) heard(cn *conn) {
	if c.now >= cn.heard+cn.silence {
		// This process was stopped. The calls that waited in its socket are
		// older than their Timeout says, and the router has moved on.
		c.drop(cn, errSilent)
		return
	}
	cn.heard, cn.pingAt, cn.searchAt = c.now, calls.Never, calls.Never
	if !cn.leaderless {
		cn.endSearch()
	}
}

// arm makes the timer ring no later than needed. It is never put back, so
// steady traffic does not touch it. It is called under the lock.
func (c *Client) arm() {
	at := c.session.NextDeadline()
	if c.conn != nil {
		at = min(at, c.conn.wake())
	}
	if at < c.wakeAt {
		c.wakeAt = at
		c.timer.Reset(at - c.now)
	}
}

func (c *Client) tick() {
	c.lock()
	defer c.unlock()
	c.wakeAt = calls.Never
	c.session.Expire(c.now)
	cn := c.conn
	if cn == nil {
		return
	}
	if c.now >= min(cn.heard+cn.silence, cn.closeAt) {
		c.drop(cn, errSilent)
		return
	}
	if c.now >= cn.searchAt {
		c.startSearch(cn)
	}
	if c.now >= cn.beatAt {
		c.workers.retire((len(c.workers.idle) + 1) / 2)
		// A little early, so that a late timer still keeps the promise.
		cn.beatAt = c.now + cn.interval - cn.interval/16
		c.beat(cn)
	} else if c.now >= cn.pingAt {
		c.beat(cn)
	}
}

func (c *Client) beat(cn *conn) {
	cn.pingAt = calls.Never
	if !c.session.Attached() {
		return
	}
	cn.beatID, cn.beatSent = cn.send(wire.OpHeartbeat, nil), c.now
	if cn.searchAt == calls.Never && cn.stopSearch == nil {
		cn.searchAt = c.now + cn.patience()
		if !c.urgent() {
			cn.searchAt += cn.patience()
		}
	}
}

// startSearch looks for a higher term while cn stands. It is called under the lock.
func (c *Client) startSearch(cn *conn) {
	cn.searchAt = calls.Never
	if cn.stopSearch != nil {
		return
	}
	ctx, stop := context.WithCancel(cn.life)
	cn.stopSearch = stop
	go func() {
		l, err := c.findLeader(ctx, true, true)
		if err != nil {
			return
		}
		c.lock()
		defer c.unlock()
		if cn.err != nil || c.closed {
			l.close()
			return
		}
		cn.successor = l
		c.drop(cn, errSuperseded)
	}()
}
