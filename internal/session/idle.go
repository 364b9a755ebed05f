package session

import (
	"time"

	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// maxIdleInterval bounds what a leader can ask for.
	maxIdleInterval = 5 * time.Minute
	// maxEpochAge is how long ago a client may have last heard the epoch when it sends a call.
	maxEpochAge = 5 * time.Second
	// steadyFrames is how many frames of calls in one interval keep an endpoint's heartbeats
	// going between calls. So those add at most one heartbeat to so many calls.
	steadyFrames = 5
	// suspensionCheck is the longest that a client with services lets its timer rest. An
	// overdue timer is how it knows that the calls in its socket are too old to run.
	suspensionCheck = 10 * time.Second
)

// idling is the part of a connection's liveness that matters only in a crowd, where a
// client with nothing in flight may leave up to a minute between heartbeats.
//
// Such a client knows little of its connection. The leader may have frozen long ago, the
// session may have ended, and its epoch may be old. Each of these would fail a call that it
// has sent, with outcome_unknown, and none harms a call that it has not. So after a
// long silence it holds its first call back until a heartbeat has been answered.
type idling struct {
	relaxed    bool          // heartbeatAt was set for an idle client
	idleBeatAt time.Duration // when a heartbeat is due even if the client is idle

	callFrames int  // the frames of calls that have come since the last beat
	midFrame   bool // the input ends in the middle of a frame

	epochSeen  time.Duration // when the router last stated the epoch
	calling    bool          // the client had outgoing calls at the last unlock
	confirming bool          // only control frames are written until a heartbeat is answered
}

// idleInterval returns the time between heartbeats while the client is idle.
func (s *Session) idleInterval(cn *conn) time.Duration {
	if s.cfg.App == names.ConsoleApp {
		return cn.interval
	}
	return max(cn.interval, min(milliseconds(s.pacing.IdleHeartbeatMS), maxIdleInterval))
}

// mayRest reports whether the client needs no heartbeats beside those of an idle one.
//
// An endpoint may rest as soon as it has answered a call. Otherwise each call to one of a
// large fleet, and each copy of a broadcast, would cost a heartbeat too.
func (s *Session) mayRest(cn *conn) bool {
	awaitsBytes := cn.confirming || cn.midFrame || cn.heartbeatSent > cn.lastRead
	switch {
	case awaitsBytes || s.idleInterval(cn) == cn.interval:
		return false
	case s.isEndpoint():
		return !s.working() && cn.callFrames < steadyFrames
	}
	return !s.active()
}

// relax puts the next heartbeat off for as long as an idle client may.
func (s *Session) relax(cn *conn) {
	cn.heartbeatAt, cn.relaxed = cn.idleBeatAt, true
	if len(s.cfg.Services) > 0 {
		cn.heartbeatAt = min(cn.heartbeatAt, s.now+suspensionCheck)
	}
	cn.resetIdleTimeout()
}

// tighten undoes relax.
func (l *liveness) tighten(now time.Duration) {
	l.relaxed = false
	l.heartbeatAt = min(l.heartbeatAt, now+l.interval)
	l.idleTimeout = min(l.idleTimeout, now-l.lastRead+3*l.interval)
}

// wakeFromIdle returns to the usual interval if an idle client has become active, and has
// the connection confirmed if its first call comes after a long silence.
func (s *Session) wakeFromIdle(cn *conn) {
	if cn.relaxed && s.active() {
		cn.tighten(s.now)
	}
	wasCalling := cn.calling
	cn.calling = s.tables.Caller.Len() > 0
	if cn.calling && !wasCalling && cn.loggedIn && !cn.confirming && s.now-cn.epochSeen > maxEpochAge {
		cn.confirming = true
		s.sendHeartbeat(cn)
	}
}

// noteCallFrame records that a frame of a call or a stream has come.
func (s *Session) noteCallFrame(cn *conn, kind wire.Kind) {
	s.receivedAt = s.now
	cn.callFrames++
	if kind == wire.KindResponse || kind == wire.KindError {
		cn.epochSeen = s.now
	}
}

// notePartialFrame records whether the input ends in the middle of a frame. That may
// be a long call, for which the router expects heartbeats.
func (s *Session) notePartialFrame(cn *conn, partial bool) {
	cn.midFrame = partial
	if partial {
		s.receivedAt = s.now
	}
}
