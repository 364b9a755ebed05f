package router

import (
	"cmp"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
)

// These are how long a drained provider's logout waits for its callers. The default
// is for the clients that state no wait, which give a logout one second in all.
const defaultLogoutWaitMS, maxLogoutWaitMS = 500, 10_000

// logout commits the end of the session. Following that change closes the
// connection, so the answer is left ready to be its last frame.
func (c *conn) logout(s *session, f wire.Frame) error {
	var q wire.Logout
	if err := body.Decode(f, &q); err != nil {
		return err
	}
	if err := body.CheckRange("wait_ms", q.WaitMS, 0, maxLogoutWaitMS); err != nil {
		return err
	}
	answer := wire.Frame(wire.AppendControl(nil, wire.KindResponse, wire.OpLogout-1, f.Header().MessageID, nil))
	c.logoutAnswer.Store(&answer)
	if s.route.Drained() && c.term.state().Level() >= fsm.Level1 {
		return c.term.leave(s, time.Duration(cmp.Or(q.WaitMS, defaultLogoutWaitMS))*time.Millisecond)
	}
	_, err := c.term.commitSession(fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{s.ID}, Reason: fsm.ReasonLogout}}, s.Sn != 0)
	return err
}

// leave ends a drained provider's session once its callers have confirmed its
// answers, or the timeout has passed (failover rule 11).
func (t *term) leave(s *session, timeout time.Duration) error {
	deadline := t.newBatch().Now() + timeout
	backoff := wait.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}
	for {
		b := t.newBatch()
		leave := s.route.Leave(b, deadline)
		b.frames.Flush()
		if leave != nil {
			_, err := t.commitSession(fsm.Command{Leave: leave}, s.Sn != 0)
			return err
		}
		if !wait.Sleep(t.ctx, backoff.Next()) {
			return errNoQuorum()
		}
	}
}

// advanceEpoch begins the epoch under which the latest departures of endpoints are recorded.
func (t *term) advanceEpoch() {
	if t.state().EpochDue() {
		_, _ = t.commit(fsm.Command{AdvanceEpoch: &fsm.AdvanceEpoch{}}) // after a failure it is still due
	}
}
