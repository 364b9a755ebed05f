package session

import (
	"context"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// liveness tells a quiet connection from a dead one. It runs on the session's
// timer, so neither a blocked write nor a blocked read can stop it.
//
// Silence escalates in three steps. When bytes are overdue, the client sends an
// early heartbeat, or ping. When a heartbeat gets no answer, it looks for a
// leader with a higher term. Only after three intervals does it drop the
// connection. So it leaves a frozen leader quickly, but keeps a slow one.
//
// A leader with many sessions lets an idle client put its next heartbeat off. The
// connection is then dropped two intervals after that heartbeat is due.
type liveness struct {
	interval    time.Duration // between heartbeats
	idleTimeout time.Duration // the silence after which the connection is dropped
	rtt         time.Duration // the estimated round trip
	lastRead    time.Duration
	relaxed     bool // heartbeatAt was set for an idle client

	// Each of these times may be calls.Never.
	heartbeatAt time.Duration // when to send the regular heartbeat
	pingAt      time.Duration // when to send an early one
	searchAt    time.Duration // when to start a background search
	closeAt     time.Duration // when to stop waiting for the answer to LOGOUT

	// These are the MessageId and the time of the last heartbeat.
	heartbeatID   uint32
	heartbeatSent time.Duration

	cancelSearch context.CancelFunc // nil while there is no background search
	leaderless   bool               // the router has said no_leader, so its bytes do not end the search
}

const minReplyTimeout = 250 * time.Millisecond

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

// tighten returns to the usual interval, when an idle client has become active.
func (l *liveness) tighten(now time.Duration) {
	l.relaxed = false
	l.heartbeatAt = min(l.heartbeatAt, now+l.interval)
	l.idleTimeout = min(l.idleTimeout, now-l.lastRead+3*l.interval)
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
	return min(l.lastRead+l.idleTimeout, l.heartbeatAt, l.pingAt, l.searchAt, l.closeAt)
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
	}
	if s.now >= cn.heartbeatAt {
		// Half of the idle workers stop at each heartbeat, so a quiet client soon has none.
		s.workers.stopIdle((len(s.workers.idle) + 1) / 2)
		interval := s.heartbeatInterval(cn)
		// The next heartbeat is a little early, so that a late timer still keeps the interval.
		cn.heartbeatAt, cn.relaxed = s.now+interval-interval/16, interval > cn.interval
		s.sendHeartbeat(cn)
	} else if s.now >= cn.pingAt {
		s.sendHeartbeat(cn)
	}
}

// heartbeatInterval returns the time until the next regular heartbeat.
func (s *Session) heartbeatInterval(cn *conn) time.Duration {
	if s.active() || s.cfg.App == names.ConsoleApp {
		return cn.interval
	}
	return max(cn.interval, milliseconds(s.pacing.IdleHeartbeatMS))
}

// sendHeartbeat queues a heartbeat, and schedules a search in case it gets no answer.
func (s *Session) sendHeartbeat(cn *conn) {
	cn.pingAt = calls.Never
	if !s.tables.Attached() {
		return
	}
	cn.heartbeatID, cn.heartbeatSent = cn.queueRequest(wire.OpHeartbeat, nil), s.now
	if cn.searchAt == calls.Never && cn.cancelSearch == nil {
		cn.searchAt = s.now + cn.replyTimeout()
		if !s.urgent() {
			cn.searchAt += cn.replyTimeout()
		}
	}
}
