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

// sweepConns closes the connections that have fallen silent or never logged in, and
// counts the active ones.
func (t *term) sweepConns() {
	var b socket.Batch
	defer b.Flush()
	now := time.Now()
	enforced := enforcementTime(now, t.overload.holdsConnections(now))
	var active int32
	for c := range t.conns.all() {
		s := c.session.Load()
		switch {
		case s == nil && enforced.Sub(c.opened) > loginTimeout:
			c.goAway(wire.CodeSilent, "no login was completed within "+loginTimeout.String())
		case s == nil:
		case enforced.After(c.silenceDeadline(later(c.sock.LastRead(), c.loggedIn), now, s.route.OwesAnswer)):
			c.goAway(wire.CodeSilent, "nothing came for three heartbeat intervals")
		default:
			c.keepAlive(&b, now)
			if called := c.called.Swap(false); called {
				c.lastCall = now
			}
			if now.Sub(c.lastCall) < wire.ActiveFor(len(s.Services) > 0) || s.route.HasWork() {
				active++
			}
		}
	}
	t.activeConns.Store(active)
}

// silenceDeadline returns when a client that was last heard at the given time counts as
// silent. One that may idle has longer, but not from the moment that it owes an answer.
func (c *conn) silenceDeadline(heard, now time.Time, owesAnswer func() bool) time.Time {
	deadline := heard.Add(silentIntervals * c.longestInterval())
	if c.idleInterval.Load() == 0 || !owesAnswer() {
		c.owingSince = time.Time{}
		return deadline
	}
	if c.owingSince.IsZero() {
		c.owingSince = now
	}
	if owed := later(heard, c.owingSince).Add(silentIntervals * c.heartbeats.interval); owed.Before(deadline) {
		return owed
	}
	return deadline
}

// longestInterval returns the most that the client may leave between heartbeats.
func (c *conn) longestInterval() time.Duration {
	return max(c.heartbeats.interval, time.Duration(c.idleInterval.Load()))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// keepAlive answers a heartbeat that is stuck behind a long upload, which shows as bytes
// that come with none. Without a sign of life the client would give the connection up.
func (c *conn) keepAlive(b *socket.Batch, now time.Time) {
	lastRead, interval := c.sock.LastRead(), c.heartbeats.interval
	heartbeatOverdue := lastRead.Sub(c.loggedIn) > interval && lastRead.UnixNano()-c.lastHeartbeat.Load() > int64(interval)
	if heartbeatOverdue && lastRead.After(c.lastKeepalive) {
		c.lastKeepalive = now
		c.Send(b, wire.AppendControl(nil, wire.KindResponse, wire.OpHeartbeat-1, 0, c.heartbeatReply()))
	}
}

// expireSessions ends the detached sessions whose grace has run out.
func (t *term) expireSessions() {
	now := time.Now()
	detached := slices.Collect(t.sessions.detached.all())
	t.overload.noteDetached(now, len(detached), t.state().Counts().Sessions)
	enforced := enforcementTime(now, t.overload.holdsSessions(now))
	var expired []uint64
	for _, s := range detached {
		if a := s.attachment.Load(); a.conn == nil && enforced.After(a.expires) {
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
