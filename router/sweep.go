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
	tickInterval  = 20 * time.Millisecond
	sweepInterval = 250 * time.Millisecond
	// endBatch is how many sessions one command ends.
	endBatch = 1000
)

// every runs f at each interval until the term ends.
func (t *term) every(interval time.Duration, f func()) {
	t.router.spawn(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				f()
			case <-t.ctx.Done():
				return
			}
		}
	})
}

func (t *term) tick() {
	turn := t.newTurn()
	t.core.Tick(turn)
	turn.batch.Flush()
}

// newSweep returns a function that closes the connections which have fallen
// silent or never logged in.
func (t *term) newSweep() func() {
	last := time.Now()
	return func() {
		now := time.Now()
		paused := now.Sub(last) > 2*sweepInterval
		if last = now; paused {
			return // this process stood still, so what clients sent is still unread
		}
		var b socket.Batch
		defer b.Flush()
		t.mu.Lock()
		defer t.mu.Unlock()
		for c := range t.conns {
			c.checkLife(&b, now)
		}
	}
}

func (c *conn) checkLife(b *socket.Batch, now time.Time) {
	s, read := c.session.Load(), c.sock.LastRead()
	switch {
	case s == nil:
		if now.Sub(c.opened) > loginTimeout {
			c.goAway(wire.CodeSilent, "no login was completed within "+loginTimeout.String())
		}
	case min(now.Sub(read), now.Sub(c.welcomed)) > silentIntervals*s.Heartbeat:
		c.goAway(wire.CodeSilent, "nothing came for three heartbeat intervals")
	case read.Sub(c.welcomed) > s.Heartbeat && read.UnixNano()-c.lastHeartbeat.Load() > int64(s.Heartbeat) && read.After(c.reassured):
		// Bytes come, but no heartbeat: it is stuck behind a long upload. Without a
		// sign of life the client would give the connection up, and start again.
		c.reassured = now
		c.send(b, wire.AppendControl(nil, wire.KindResponse, wire.OpHeartbeat-1, 0, wire.HeartbeatReply{Epoch: c.term.core.Epoch()}))
	}
}

// endOverdue ends the sessions whose grace has run out, and those that a ban or
// a change of key has overtaken.
func (t *term) endOverdue() {
	t.enforce()
	now := time.Now()
	var expired []uint64
	t.mu.Lock()
	for id, s := range t.sessions {
		if s.conn == nil && now.After(s.expires) {
			expired = append(expired, id)
		}
	}
	t.mu.Unlock()
	t.endSessions(expired, fsm.ReasonExpired) // after a failure they are overdue again
}

// enforce ends the sessions that are banned or whose key no longer works, if
// anything has changed since it last did.
func (t *term) enforce() {
	t.enforcing.Lock()
	defer t.enforcing.Unlock()
	now := time.Now()
	banned, revoked := t.offenders(now)
	if !t.endSessions(banned, fsm.ReasonBanned) || !t.endSessions(revoked, fsm.ReasonRevoked) {
		t.mu.Lock()
		t.recheck = now
		t.mu.Unlock()
	}
}

func (t *term) offenders(now time.Time) (banned, revoked []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.recheck.IsZero() || t.recheck.After(now) {
		return nil, nil
	}
	t.recheck = time.Time{}
	for _, a := range t.apps {
		if a.PreviousUntil.After(now) && (t.recheck.IsZero() || a.PreviousUntil.Before(t.recheck)) {
			t.recheck = a.PreviousUntil
		}
	}
	for id, s := range t.sessions {
		// Until a session has resumed in this term, its key and its present address
		// are not known. Its login will be checked.
		address := s.from.address
		if s.key == nil {
			address = ""
		}
		if t.bans.match(s.app, address, now) != nil {
			banned = append(banned, id)
		} else if s.key != nil && !t.keyWorks(s.app, s.key, now) {
			revoked = append(revoked, id)
		}
	}
	return banned, revoked
}

func (t *term) endSessions(ids []uint64, reason string) (ok bool) {
	for batch := range slices.Chunk(ids, endBatch) {
		if _, err := t.commit(fsm.Command{EndSessions: &fsm.EndSessions{IDs: batch, Reason: reason}}); err != nil {
			t.router.log.Debug("cannot end sessions", "reason", reason, "error", err)
			return false
		}
	}
	return true
}
