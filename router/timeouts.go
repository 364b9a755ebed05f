package router

import (
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/liveness"
)

const (
	// tickInterval is how late the router can be in failing a call at its deadline.
	tickInterval = 20 * time.Millisecond
	// sweepInterval is how late it can be in ending a session.
	sweepInterval = 250 * time.Millisecond

	// writeTimeout is how long a client may take no byte of its output.
	writeTimeout = 30 * time.Second
)

// expireCalls fails the calls whose deadline has passed, until the term ends. It sleeps
// while there are none, so that an idle leader seldom wakes.
func (t *term) expireCalls() {
	for {
		select {
		case <-t.scheduler.TickDue():
		case <-t.ctx.Done():
			return
		}
		if !wait.Sleep(t.ctx, tickInterval) {
			return
		}
		b := t.newBatch()
		t.scheduler.Tick(b)
		b.frames.Flush()
	}
}

// LastRead implements liveness.Conn.
func (c *conn) LastRead() time.Time { return c.sock.LastRead() }

// HasWork implements liveness.Conn.
func (c *conn) HasWork() bool { return c.session.Load().route.HasWork() }

// OwesAnswer implements liveness.Conn.
func (c *conn) OwesAnswer() bool { return c.session.Load().route.OwesAnswer() }

// KeepAlive implements liveness.Conn.
func (c *conn) KeepAlive() {
	c.Send(nil, wire.AppendControl(nil, wire.KindResponse, wire.OpHeartbeat-1, 0, c.heartbeatReply()))
}

// Silent implements liveness.Conn.
func (c *conn) Silent(message string) { c.goAway(wire.CodeSilent, message) }

// expireSessions ends the detached sessions whose grace has run out.
func (t *term) expireSessions() {
	now := time.Now()
	detached := slices.Collect(t.sessions.detached.all())
	t.overload.noteDetached(now, len(detached), t.state().Counts().Sessions)
	enforced, idleGrace := now, t.idleGrace()
	if t.holdsSessions(now) {
		enforced = now.Add(-liveness.MaxPostponement)
	}
	var expired []uint64
	for _, s := range detached {
		a := s.attachment.Load()
		if a.conn != nil || !enforced.After(a.expires) {
			continue
		}
		// A client that has lost its node may be well and not know it yet. A call that waits
		// for it does not shorten its grace, or the failure of a node would fail that call.
		if !a.unaware || !s.mayIdleLong() || enforced.After(a.expires.Add(idleGrace)) {
			expired = append(expired, s.ID)
		}
	}
	_ = t.endSessions(expired, fsm.ReasonExpired) // after a failure the next sweep finds them again
}
