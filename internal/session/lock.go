package session

import (
	"context"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

// lock takes the lock and reads the clock, so that the holder can use s.now.
func (s *Session) lock() {
	s.mu.Lock()
	s.now = time.Since(s.start)
}

// unlock releases the lock and does whatever its holder has made due: it writes
// frames, wakes callers, starts a worker and sets the timer. Because this is
// done in one place, a whole batch of frames costs one round of wake-ups.
func (s *Session) unlock() {
	if s.becameActive.awaited() && s.active() {
		s.becameActive.fire()
	}
	if cn := s.conn; cn != nil && s.pacing.IdleHeartbeatMS != 0 {
		s.wakeFromIdle(cn)
	}
	cn, frames := s.claimWrite()
	finished := s.takeFinished()
	startWorker, idleWorker := s.workers.claim(s.tables.Provider.Runnable())
	if s.draining {
		s.signalDrained()
	}
	s.setTimer()
	s.mu.Unlock()

	for finished != nil {
		p := finished
		finished, p.next = p.next, nil
		p.done <- struct{}{}
	}
	if idleWorker != nil {
		idleWorker <- struct{}{}
	} else if startWorker {
		go s.work()
	}
	if cn != nil {
		s.startWrite(cn, frames)
	}
}

// await releases the lock until ready is closed, ctx ends or the deadline
// comes. It returns nil in the first case.
func (s *Session) await(ctx context.Context, deadline time.Duration, ready <-chan struct{}) *codedError {
	left := deadline - s.now
	s.unlock()
	defer s.lock()
	var timeout <-chan time.Time
	if deadline != calls.Never {
		timer := time.NewTimer(left)
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return contextError(ctx)
	case <-timeout:
		return errorf(wire.CodeDeadline, "%w", context.DeadlineExceeded)
	}
}

// A signal is a condition variable that can be used in a select. It is guarded
// by the session's lock, and costs nothing while no one waits.
type signal struct{ ch chan struct{} }

// next returns a channel that the next fire closes.
func (s *signal) next() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) awaited() bool { return s.ch != nil }

func (s *signal) fire() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}
