package router

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// Thousands of clients that each behave well can still overwhelm a leader together,
// with their heartbeats and above all when they reconnect. Only the leader knows how
// many they are, so it tells them how far to ease off.

const (
	// idleHeartbeatsPerSecond is the rate that idle clients are paced to.
	idleHeartbeatsPerSecond = 2000
	// maxIdleHeartbeat lets an idle client notice a silent leader or link, and
	// resume, before the default grace ends.
	maxIdleHeartbeat = 4 * time.Second
)

// pacing returns what clients are asked now, while they are as many as the state says.
func (t *term) pacing() wire.Pacing {
	sessions := t.state().Counts().Sessions
	p := wire.Pacing{
		SpreadMS:       int(crowdSpread(sessions).Milliseconds()),
		ActiveSpreadMS: int(crowdSpread(int(t.activeConns.Load())).Milliseconds()),
	}
	interval := min(time.Duration(sessions)*time.Second/idleHeartbeatsPerSecond, maxIdleHeartbeat)
	if interval.Milliseconds() > defaultHeartbeatMS {
		p.IdleHeartbeatMS = int(interval.Milliseconds())
	}
	return p
}

// A heartbeatPlan says how often a connection's client sends heartbeats.
type heartbeatPlan struct {
	// interval is what the Welcome states.
	interval time.Duration
	// paced says that the client follows a wire.Pacing, and mayIdle that this may
	// lengthen its interval while it is idle.
	paced, mayIdle bool
}

// planHeartbeats decides how often the client of a login must send heartbeats.
// One that chose its own heartbeat or grace keeps the session's interval.
//
// A client without wire.FeaturePacing knows only one interval, and starts dialing
// whenever a heartbeat is answered late, which keeps an overload going. So if it
// arrives in one, it is given the longest interval for as long as it stays connected.
func (l *login) planHeartbeats(s *session, now time.Time) heartbeatPlan {
	plan := heartbeatPlan{interval: s.Heartbeat, paced: l.HasFeature(wire.FeaturePacing)}
	switch {
	case !l.defaultTiming:
	case plan.paced:
		plan.mayIdle = true
	case l.term.pacing().IdleHeartbeatMS > 0 && l.term.overload.holdsSessions(now):
		plan.interval = maxIdleHeartbeat
	}
	return plan
}

// pacing returns what to tell this connection's client, and records the longest
// interval that it has been allowed.
func (c *conn) pacing() wire.Pacing {
	if !c.heartbeats.paced {
		return wire.Pacing{}
	}
	p := c.term.pacing()
	if !c.heartbeats.mayIdle {
		p.IdleHeartbeatMS = 0
	}
	if allowed := int64(p.IdleHeartbeatMS) * int64(time.Millisecond); allowed > c.idleInterval.Load() {
		c.idleInterval.Store(allowed)
	}
	return p
}

// grace returns how long the session outlives this connection. An idle client spends up
// to its spread waiting, as it was asked to, and that must not cost it its session.
func (c *conn) grace(s *session) time.Duration {
	if !c.heartbeats.mayIdle {
		return s.Grace
	}
	return s.Grace + crowdSpread(c.term.state().Counts().Sessions)
}

// heartbeatReply returns the answer to a heartbeat.
func (c *conn) heartbeatReply() wire.HeartbeatReply {
	return wire.HeartbeatReply{Epoch: c.term.scheduler.Epoch(), Pacing: c.pacing()}
}

// crowdSpread returns the period over which so many clients should spread their dials.
func crowdSpread(clients int) time.Duration {
	const (
		smallestCrowd = 200 // a node takes fewer than these at once
		perClient     = 400 * time.Microsecond
		longest       = 3 * time.Second // well within the default grace
	)
	if clients < smallestCrowd {
		return 0
	}
	return min(time.Duration(clients)*perClient, longest)
}
