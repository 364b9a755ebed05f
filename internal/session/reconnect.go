package session

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/session/discovery"
	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// maxReconnectJitter is the period over which idle clients begin their searches.
	maxReconnectJitter = 2 * time.Second
	// maxRefusedDelay is the most that a client waits after the cluster has refused it.
	maxRefusedDelay = 3 * time.Second
)

// run keeps the session logged in until ctx ends: it finds a leader, logs in,
// reads until the connection is dropped, and starts again.
func (s *Session) run(ctx context.Context) {
	defer close(s.done)
	defer s.timer.Stop()
	defer s.dialer.Close()
	var (
		next      *transport.Conn // a leader that has been found already
		avoidLast bool
	)
	backoff := newReconnectBackoff()
	for {
		var err error
		if next == nil {
			next, err = s.findLeader(ctx, false, avoidLast)
		}
		if refusal, ok := errors.AsType[*wire.Error](err); ok {
			why := fromWire(refusal)
			s.lock()
			s.handleRejection(why)
			s.unlock()
			err = why
		} else if err != nil {
			return
		} else if cn := s.login(ctx, next); cn != nil {
			s.read(cn)
			// A dropped connection no longer changes, so it is read without the lock.
			next, err = cn.replacement, cn.err
			avoidLast = errors.Is(err, errSilent) || codeOf(err) == wire.CodeMoved
			if cn.loggedIn && codeOf(err) != wire.CodeProtocol {
				backoff = newReconnectBackoff()
			}
		} else {
			next = nil
		}
		if next == nil && !wait.Sleep(ctx, backoff.next(err)) {
			return
		}
	}
}

// A reconnectBackoff gives the pauses between connections, since the last one that worked.
type reconnectBackoff struct {
	overloaded wait.Backoff // for a cluster that has no room for the client
	other      wait.Backoff
}

func newReconnectBackoff() reconnectBackoff {
	return reconnectBackoff{
		overloaded: wait.Backoff{Min: 100 * time.Millisecond, Max: maxRefusedDelay},
		other:      wait.Backoff{Min: 5 * time.Millisecond, Max: discovery.MaxRetryDelay},
	}
}

// next returns how long to wait after a connection has ended with err. Every
// failure lengthens both kinds of pause.
func (b *reconnectBackoff) next(err error) time.Duration {
	overloaded, other := b.overloaded.Next(), b.other.Next()
	switch codeOf(err) {
	case wire.CodeBanned, wire.CodeRevoked:
		return discovery.Jitter(maxRefusedDelay)
	case wire.CodeLimit, wire.CodeOverloaded:
		return discovery.Jitter(overloaded)
	}
	if other == b.other.Min {
		return 0 // the first reconnect is immediate, since calls may be waiting
	}
	return discovery.Jitter(other)
}

// findLeader searches until ctx ends, and is called without the lock. If
// connected is set, the session still has a connection, which only a leader with
// a higher term may replace. Otherwise a refusal ends the search too.
func (s *Session) findLeader(ctx context.Context, connected, avoidLast bool) (*transport.Conn, error) {
	s.reconnectJitter(ctx)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	search := discovery.Search{
		Dialer: s.dialer, Pool: s.addresses, AvoidLast: avoidLast, StopIfRefused: !connected,
		Pace: func() discovery.Pace {
			s.lock()
			defer s.unlock()
			return s.pace()
		},
		// A client never goes back to an older term (failover rule 1).
		AcceptTerm: func(hello *wire.Hello) bool {
			s.lock()
			defer s.unlock()
			current := s.tables.ObserveTerm(hello)
			return current && (!connected || s.tables.Supersedes(hello))
		},
		OnNoLeader: func(ctx context.Context, members []wire.Member) {
			s.lock()
			defer s.unlock()
			if ctx.Err() == nil { // otherwise the session may have a leader by now
				s.handleNoLeader(members)
			}
		},
		OnObstacle: func(err error) {
			s.lock()
			defer s.unlock()
			if !connected {
				s.tellObstacle(err)
			}
		},
	}
	return search.Run(ctx)
}

// searchInBackground looks for a leader with a higher term while cn stays in
// use. If it finds one, it drops cn, and run logs in on the replacement.
func (s *Session) searchInBackground(cn *conn) {
	cn.searchAt = calls.Never
	if cn.cancelSearch != nil {
		return
	}
	ctx, cancel := context.WithCancel(cn.lifetime)
	cn.cancelSearch = cancel
	go func() {
		found, err := s.findLeader(ctx, true, true)
		if err != nil {
			return
		}
		s.lock()
		defer s.unlock()
		if cn.err != nil || s.closed {
			found.Close()
			return
		}
		cn.replacement = found
		s.drop(cn, errSuperseded)
	}()
}

// reconnectJitter holds an idle client back for a random part of its grace, or
// until it becomes urgent. Thousands of clients that reconnected at once would
// starve the election that they are waiting for.
func (s *Session) reconnectJitter(ctx context.Context) {
	s.lock()
	if s.pace() != discovery.Idle {
		s.unlock()
		return
	}
	urgent := s.becameUrgent.next()
	s.unlock()
	period := maxReconnectJitter
	if s.cfg.Grace != 0 {
		period = min(period, s.cfg.Grace/3)
	}
	select {
	case <-time.After(rand.N(period)):
	case <-urgent:
	case <-ctx.Done():
	}
}

func (s *Session) pace() discovery.Pace {
	switch {
	case s.status.Session == 0:
		return discovery.Starting
	case s.urgent():
		return discovery.Urgent
	}
	return discovery.Idle
}

// urgent reports whether someone waits, or may soon wait, for this session's
// connection. That is so for a provider, for an operator's session, and for a
// caller that has calls under way or made one in the last second.
func (s *Session) urgent() bool {
	return len(s.cfg.Services) > 0 || s.cfg.App == names.ConsoleApp ||
		s.tables.Caller.Len() > 0 || s.calledAt > 0 && s.now-s.calledAt < time.Second
}
