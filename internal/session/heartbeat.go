package session

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/session/discovery"
	"github.com/soe-router/soe/internal/wire"
)

// liveness tells a quiet connection from a dead one. It runs on the session's
// timer, so neither a blocked write nor a blocked read can stop it.
//
// Silence escalates in four steps. When bytes are overdue, the client sends an
// early heartbeat, or ping. When a heartbeat gets no answer, it looks for a
// leader with a higher term. After somewhat more than an interval, it also takes
// a new connection to the same leader, since the old one's path may have died. Only
// after three intervals does it drop the connection with no other at hand. So it
// leaves a frozen leader or a dead link quickly, but keeps a slow leader.
//
// A leader with many sessions lets an idle client put its next heartbeat off (see
// idling). The connection is then dropped two intervals after that heartbeat is due.
type liveness struct {
	interval    time.Duration // between heartbeats
	idleTimeout time.Duration // the silence after which the connection is dropped
	rtt         time.Duration // the estimated round trip
	lastRead    time.Duration
	idling

	// Each of these times may be calls.Never.
	heartbeatAt time.Duration // when to send the regular heartbeat, if that is needed
	pingAt      time.Duration // when to send an early one
	searchAt    time.Duration // when to start a background search
	replaceAt   time.Duration // when to let that search take a leader of the same term
	closeAt     time.Duration // when to stop waiting for the answer to LOGOUT

	// These are the MessageId and the time of the last heartbeat.
	heartbeatID      uint32
	heartbeatSent    time.Duration
	heartbeatPending bool // it has had no answer

	cancelSearch context.CancelFunc // nil while there is no background search
	leaderless   bool               // the router has said no_leader, so its bytes do not end the search
	replaceable  bool               // replaceAt has come, and no byte since
	// uploading says that the router has answered unasked while a heartbeat was pending. That
	// one is then behind a long upload, which a new connection would have to start again.
	uploading bool
}

const minReplyTimeout = 200 * time.Millisecond

// replyTimeout returns how long bytes may be awaited before silence escalates.
func (l *liveness) replyTimeout() time.Duration { return max(minReplyTimeout, 3*l.rtt) }

// expectBytes schedules a ping in case none come, unless silence has escalated already.
func (l *liveness) expectBytes(now time.Duration) {
	if l.pingAt == calls.Never && l.searchAt == calls.Never && l.cancelSearch == nil {
		l.pingAt = now + l.replyTimeout()
	}
}

// resetIdleTimeout allows for the wait until the next heartbeat, and for two intervals after it.
func (l *liveness) resetIdleTimeout() {
	l.idleTimeout = max(l.interval, l.heartbeatAt-l.lastRead) + 2*l.interval
}

// measureRTT takes the answer to a heartbeat. The estimate falls at once and
// rises slowly, so that one stall does not make the client slow to notice the next.
func (l *liveness) measureRTT(now time.Duration, id uint32) {
	if id == l.heartbeatID {
		sample := now - l.heartbeatSent
		l.rtt = min(sample, l.rtt+(sample-l.rtt)/8)
	}
}

func (l *liveness) stopSearch() {
	if l.cancelSearch != nil {
		l.cancelSearch()
		l.cancelSearch = nil
	}
}

// nextDeadline returns when the timer next has work to do for the connection.
func (l *liveness) nextDeadline() time.Duration {
	return min(l.lastRead+l.idleTimeout, l.heartbeatAt, l.pingAt, l.searchAt, l.replaceAt, l.closeAt)
}

// noteRead records that bytes have come, which ends any escalation.
func (s *Session) noteRead(cn *conn) {
	if s.now >= cn.lastRead+cn.idleTimeout {
		// The timer is overdue, so this process was suspended. The calls that waited
		// in its socket are older than their Timeout says, and must not run.
		s.drop(cn, errSilent)
		return
	}
	cn.lastRead, cn.pingAt, cn.searchAt = s.now, calls.Never, calls.Never
	cn.replaceAt, cn.replaceable = calls.Never, false
	if cn.loggedIn {
		cn.resetIdleTimeout()
	}
	if !cn.leaderless {
		cn.stopSearch()
	}
}

// setTimer makes the timer fire no later than needed. It never postpones the
// timer, so steady traffic does not pay for resetting it.
func (s *Session) setTimer() {
	at := s.tables.NextDeadline()
	if s.conn != nil {
		at = min(at, s.conn.nextDeadline())
	}
	if at < s.timerAt {
		s.timerAt = at
		s.timer.Reset(at - s.now)
	}
}

// onTimer expires calls, and does what is due for the connection.
func (s *Session) onTimer() {
	s.lock()
	defer s.unlock()
	s.timerAt = calls.Never
	s.tables.Expire(s.now)
	cn := s.conn
	if cn == nil {
		return
	}
	if s.now >= min(cn.lastRead+cn.idleTimeout, cn.closeAt) {
		s.drop(cn, errSilent)
		return
	}
	if s.now >= cn.searchAt {
		s.searchInBackground(cn)
		cn.replaceAt = max(cn.lastRead+cn.interval+cn.interval/4, s.now+4*cn.replyTimeout())
	}
	if s.now >= cn.replaceAt {
		s.allowReplacement(cn)
	}
	switch {
	case s.now >= cn.heartbeatAt:
		s.beat(cn)
	case s.now < cn.pingAt:
	case len(cn.requests) == 0 && s.mayRest(cn):
		cn.pingAt = calls.Never
	default:
		s.sendHeartbeat(cn)
	}
}

// allowReplacement has the search take any leader that is not older than that of the silent
// connection. A client that delays its reconnects (see spread) does not: in a crowd the
// silence is most likely an overload, and nobody waits for an idle consumer.
//
// Neither does one that has just done so. A leader of the first release may be silent for this
// long at the start of an upload, which would otherwise start again for ever.
func (s *Session) allowReplacement(cn *conn) {
	cn.replaceAt = calls.Never
	if !cn.loggedIn || cn.uploading || s.spread() > 0 || s.lately(s.replacedAt, 3*cn.interval) {
		return
	}
	cn.replaceable = true
	cn.stopSearch() // so that it dials at once
	s.searchInBackground(cn)
}

// startHeartbeats is called when the login has been answered.
func (s *Session) startHeartbeats(cn *conn, w *wire.Welcome) {
	cn.interval = cmp.Or(milliseconds(w.HeartbeatMS), time.Second)
	s.pacing, cn.epochSeen = w.Pacing, s.now
	// Clients that resume together should not send their heartbeats together.
	cn.heartbeatAt = s.now + discovery.Jitter(cn.interval)
	cn.idleBeatAt = s.now + rand.N(s.idleInterval(cn))
	cn.resetIdleTimeout()
}

// beat sends the regular heartbeat, unless the client is idle and may put it off.
func (s *Session) beat(cn *conn) {
	resting := s.mayRest(cn)
	cn.callFrames = 0
	if resting && s.now < cn.idleBeatAt {
		s.workers.stopIdle(len(s.workers.idle))
		s.relax(cn)
		return
	}
	// Half of the idle workers stop at each heartbeat, so a quiet client soon has none.
	s.workers.stopIdle((len(s.workers.idle) + 1) / 2)
	// The next heartbeat is a little early, so that a late timer still keeps the interval.
	cn.heartbeatAt, cn.relaxed = s.now+cn.interval-cn.interval/16, false
	s.sendHeartbeat(cn)
}

// handleHeartbeatReply takes the answer to a heartbeat, which the router may also send unasked.
func (s *Session) handleHeartbeatReply(cn *conn, id uint32, f wire.Frame) error {
	cn.measureRTT(s.now, id)
	cn.heartbeatPending = cn.heartbeatPending && id != cn.heartbeatID
	cn.uploading = cn.heartbeatPending && id == 0
	s.pacing = wire.Pacing{}
	if err := f.Decode(&s.pacing); err != nil {
		return err
	}
	cn.epochSeen, cn.confirming = s.now, false
	// The random part keeps clients apart that were called, and so sent heartbeats, together.
	interval := s.idleInterval(cn)
	cn.idleBeatAt = s.now + interval - interval/32 - rand.N(interval/16+1)
	if s.mayRest(cn) && !s.active() {
		s.relax(cn)
	} else if cn.relaxed {
		cn.tighten(s.now)
	}
	return nil
}

// sendHeartbeat queues a heartbeat, and schedules a search in case it gets no answer.
func (s *Session) sendHeartbeat(cn *conn) {
	cn.pingAt = calls.Never
	if !s.tables.Attached() {
		return
	}
	if cn.relaxed {
		cn.tighten(s.now)
	}
	cn.heartbeatID, cn.heartbeatSent, cn.heartbeatPending = cn.queueRequest(wire.OpHeartbeat, nil), s.now, true
	if cn.searchAt == calls.Never && cn.cancelSearch == nil {
		cn.searchAt = s.now + cn.replyTimeout()
		if !s.urgent() {
			cn.searchAt += cn.replyTimeout()
		}
	}
}
