package router

import (
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/liveness"
)

// This file applies the pacing of package liveness to logins and to the grace of sessions.

// crowd returns how many clients the cluster has.
func (t *term) crowd() liveness.Crowd {
	return liveness.Crowd{Sessions: t.state().Counts().Sessions, Active: t.router.liveness.Active() + int(t.edgesActive.Load())}
}

// planHeartbeats decides how often the client of a login must send heartbeats.
// One that chose its own heartbeat or grace keeps the session's interval.
//
// A client without wire.FeaturePacing knows only one interval, and starts dialing
// whenever a heartbeat is answered late, which keeps an overload going. So if it
// arrives in one, it is given a longer interval for as long as it stays connected.
func (l *login) planHeartbeats(s *session, now time.Time) liveness.Plan {
	plan := liveness.Plan{Interval: s.Heartbeat, Paced: l.HasFeature(wire.FeaturePacing), Instance: s.Sn != 0}
	switch {
	case !l.defaultTiming:
	case plan.Paced:
		plan.MayIdle = s.AppID != fsm.ConsoleID
	case l.term.crowd().IdleInterval(true) > 0 && l.term.holdsSessions(now):
		plan.Interval = liveness.MaxInstanceIdle
	}
	return plan
}

// pacing returns what to tell this connection's client, and holds it to that.
func (c *conn) pacing() wire.Pacing {
	p := c.heartbeats.Pacing(c.term.crowd())
	c.tracker.NotePacing(p)
	return p
}

// heartbeatReply returns the answer to a heartbeat.
func (c *conn) heartbeatReply() wire.HeartbeatReply {
	return wire.HeartbeatReply{Epoch: c.term.scheduler.Epoch(), Pacing: c.pacing()}
}

// grace returns how long the session outlives this connection, which has ended for the reason.
// An idle client spends up to its spread waiting, as it was asked to, and that must not cost
// it its session. One whose connection has gone silent does not wait.
func (c *conn) grace(s *session, reason string) time.Duration {
	if !c.heartbeats.MayIdle || reason == wire.CodeSilent {
		return s.Grace
	}
	return s.Grace + liveness.Spread(c.term.state().Counts().Sessions)
}

// mayIdleLong reports whether the session's client may be one that leaves up to a minute
// between heartbeats. A new leader can only go by the replicated record.
func (s *session) mayIdleLong() bool {
	defaultTiming := s.Heartbeat == defaultHeartbeatMS*time.Millisecond && s.Grace == defaultGraceMS*time.Millisecond
	return defaultTiming && s.Sn == 0 && s.AppID != fsm.ConsoleID
}

// idleGrace returns what is added to the grace of such a session when the node that held its
// connection is lost. If that node has frozen, the client notices only at its next heartbeat.
// The cluster may have been larger when the client was last told its interval.
func (t *term) idleGrace() time.Duration {
	sessions := t.state().Counts().Sessions
	return liveness.Crowd{Sessions: 2 * sessions}.IdleInterval(false) + liveness.Spread(sessions)
}
