package router

import (
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/socket"
)

const (
	// tickInterval is how late the router can be in failing a call at its deadline.
	tickInterval = 20 * time.Millisecond
	// sweepInterval is how late it can be in ending a connection or a session.
	sweepInterval = 250 * time.Millisecond

	// loginTimeout is how long a connection may take to log in.
	loginTimeout = 10 * time.Second
	// writeTimeout is how long a client may take no byte of its output.
	writeTimeout = 30 * time.Second
	// A connection is closed after silentIntervals heartbeat intervals without a byte.
	silentIntervals = 3

	// sessionsPerCommand is how many sessions one command ends.
	sessionsPerCommand = 1000
)

// expireCalls fails the calls whose deadline has passed.
func (t *term) expireCalls() {
	b := t.newBatch()
	t.scheduler.Tick(b)
	b.frames.Flush()
}

// newConnSweep returns a function that closes the connections which have fallen
// silent or never logged in.
func (t *term) newConnSweep() func() {
	last := time.Now()
	return func() {
		now := time.Now()
		paused := now.Sub(last) > 2*sweepInterval
		last = now
		if paused {
			return // this process stood still, so what clients sent is still unread
		}
		var b socket.Batch
		defer b.Flush()
		for c := range t.conns.all() {
			c.checkLiveness(&b, now)
		}
	}
}

// checkLiveness closes the connection if it is overdue, or keeps it alive during
// a long upload.
func (c *conn) checkLiveness(b *socket.Batch, now time.Time) {
	s, lastRead := c.session.Load(), c.sock.LastRead()
	if s == nil {
		if now.Sub(c.opened) > loginTimeout {
			c.goAway(wire.CodeSilent, "no login was completed within "+loginTimeout.String())
		}
		return
	}
	if min(now.Sub(lastRead), now.Sub(c.loggedIn)) > silentIntervals*s.Heartbeat {
		c.goAway(wire.CodeSilent, "nothing came for three heartbeat intervals")
		return
	}
	// If bytes come but no heartbeat, that is stuck behind a long upload. Without a
	// sign of life the client would give the connection up, and start again.
	heartbeatOverdue := lastRead.Sub(c.loggedIn) > s.Heartbeat && lastRead.UnixNano()-c.lastHeartbeat.Load() > int64(s.Heartbeat)
	if heartbeatOverdue && lastRead.After(c.lastKeepalive) {
		c.lastKeepalive = now
		c.Send(b, wire.AppendControl(nil, wire.KindResponse, wire.OpHeartbeat-1, 0, wire.HeartbeatReply{Epoch: c.term.scheduler.Epoch()}))
	}
}

// expireSessions ends the detached sessions whose grace has run out.
func (t *term) expireSessions() {
	now := time.Now()
	var expired []uint64
	for s := range t.sessions.detached.all() {
		if a := s.attachment.Load(); a.conn == nil && now.After(a.expires) {
			expired = append(expired, s.ID)
		}
	}
	_ = t.endSessions(expired, fsm.ReasonExpired) // after a failure the next sweep finds them again
}

// endSessions commits the end of sessions. It stops at the first failure.
func (t *term) endSessions(ids []uint64, reason string) error {
	for chunk := range slices.Chunk(ids, sessionsPerCommand) {
		if _, err := t.commit(fsm.Command{EndSessions: &fsm.EndSessions{IDs: chunk, Reason: reason}}); err != nil {
			t.router.log.Debug("cannot end sessions", "reason", reason, "error", err)
			return err
		}
	}
	return nil
}
