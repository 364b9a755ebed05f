package session

import (
	"context"
	"errors"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// These bound the steps of a shutdown that wait only for the router. If it
	// does not answer, the session ends when its grace runs out.
	windowTimeout = 5 * time.Second
	logoutTimeout = time.Second
	// confirmTimeout is how long the router may keep a provider that logs out, for
	// its callers to confirm its answers (failover rule 11).
	confirmTimeout = 3 * time.Second
	// resendPeriod is how long after a resume a provider stays, for the callers
	// that have yet to resend their calls and collect its answers.
	resendPeriod = time.Second
)

// Shutdown finishes the incoming calls and streams, then the outgoing ones, and logs out. It
// reports the messages that were not delivered, and the error of ctx if that
// cut it short.
func (s *Session) Shutdown(ctx context.Context) (*Undelivered, error) {
	s.lock()
	s.draining = true
	drained, ended := s.drain(ctx)
	s.refuseNewCalls()
	for ended == nil && s.tables.Caller.Len()+s.tables.Streams.Len() > 0 {
		ended = s.await(ctx, calls.Never, s.callerIdle.next())
	}
	undelivered := s.finalReport(ended)
	// A provider whose logout is lost with its leader repeats it at the next one.
	// Otherwise its session would expire, and put the calls of others in doubt.
	for drained && ended == nil {
		lost := s.leave(ctx)
		if !lost {
			break
		}
		drained, _ = s.drain(ctx)
	}
	s.unlock()
	s.close(ctx)
	return undelivered, s.export(ended)
}

// Close ends the session at once, and reports the messages that were not delivered.
func (s *Session) Close() *Undelivered {
	s.lock()
	s.refuseNewCalls()
	undelivered := s.finalReport(s.refusalError())
	s.unlock()
	s.close(context.Background())
	return undelivered
}

// finalReport reports the messages that closing leaves behind. It returns nil
// the second time, so that they are not reported twice.
func (s *Session) finalReport(why *codedError) *Undelivered {
	if s.reported {
		return nil
	}
	s.reported = true
	return s.reportUndelivered(s.outbox.count, why)
}

// drain stops the router from sending calls, and returns when the instance has
// answered every call that it will get, and the streams that it has accepted have ended
// and are closed. It reports whether a router knows that.
func (s *Session) drain(ctx context.Context) (drained bool, ended *codedError) {
	provider := &s.tables.Provider
	if len(s.cfg.Services) == 0 {
		return false, nil
	}
	s.window = 0
	for !s.closed {
		// The answer also shows that the router has read all that was written before.
		windowErr := s.sendWindow(ctx, s.now+windowTimeout)
		var err *codedError
		cached, _ := provider.CacheSize()
		switch {
		case !provider.Idle() || s.tables.Streams.Accepted() > 0:
			err = s.await(ctx, calls.Never, s.providerIdle.next())
		case cached > 0 && s.resumedAt > 0 && s.now < s.resumedAt+resendPeriod:
			err = s.await(ctx, s.resumedAt+resendPeriod, s.changed.next())
		default:
			return windowErr == nil, nil
		}
		if err != nil && ctx.Err() != nil {
			return false, err
		}
	}
	return false, nil
}

// leave logs a drained provider out. Unlike close, it goes on answering from
// memory until the session has ended. It reports whether the connection was lost
// before that.
func (s *Session) leave(ctx context.Context) (lost bool) {
	if !s.tables.Attached() {
		return !s.closed
	}
	s.leaving = true
	cn := s.conn
	r := s.sendRequest(wire.OpLogout, wire.Logout{WaitMS: int(confirmTimeout.Milliseconds())})
	err := s.await(ctx, s.now+confirmTimeout+logoutTimeout, r.done)
	// A leader that refuses the logout may be about to send its clients to another.
	for deadline := s.now + logoutTimeout; err == nil && s.conn == cn; {
		err = s.await(ctx, deadline, s.changed.next())
	}
	return s.conn != cn && !s.closed
}

// signalDrained wakes a Shutdown whose calls have finished.
func (s *Session) signalDrained() {
	if s.tables.Provider.Idle() && s.tables.Streams.Accepted() == 0 || s.closed {
		s.providerIdle.fire()
	}
	if s.tables.Caller.Len()+s.tables.Streams.Len() == 0 {
		s.callerIdle.fire()
	}
}

// refuseNewCalls makes new calls fail from now on, and wakes the senders that wait for room.
func (s *Session) refuseNewCalls() {
	if !s.closing {
		s.closing, s.refusal = true, &codedError{Code: CodeClosed, Message: "the client is closed"}
	}
	s.outbox.room.fire()
}

// close fails all calls and logs out. It waits for the logout no longer than ctx
// lasts, after which the connection still ends by itself, within logoutTimeout.
func (s *Session) close(ctx context.Context) {
	s.lock()
	if !s.closed {
		s.markClosed()
		if cn := s.conn; cn != nil && cn.loggedIn {
			cn.queueRequest(wire.OpLogout, nil)
			cn.closeAt = s.now + logoutTimeout
		} else if cn != nil {
			s.drop(cn, errClosed)
		}
	}
	s.unlock()
	select {
	case <-s.done:
	case <-ctx.Done():
	}
}

// markClosed fails all calls, and keeps the session from connecting again. It leaves
// the connection as it is.
func (s *Session) markClosed() { s.markClosedBy(nil) }

// markClosedBy is markClosed with the reason why the cluster has ended the session for
// good, or with nil if the user has.
func (s *Session) markClosedBy(why error) {
	if s.closed {
		return
	}
	if reason, ok := errors.AsType[*codedError](why); ok {
		s.closing, s.refusal = true, reason
	}
	s.stopRenewal()
	s.closed, s.draining = true, true
	s.refuseNewCalls()
	s.tables.Caller.FailAll(s.refusal.Code, s.refusal.Message)
	s.tables.Streams.EndAll(s.refusal.Code, s.refusal.Message)
	s.tables.End()
	s.workers.stopIdle(len(s.workers.idle))
	s.setState(Closed, why)
	s.stop()
}
