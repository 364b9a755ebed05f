package session

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/session/discovery"
	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// maxRefusedDelay is the most that a client waits after the cluster has refused it.
	maxRefusedDelay = 3 * time.Second
	// maxRetryAfter bounds the wait that a leader can ask for.
	maxRetryAfter = 30 * time.Second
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
		shed := false
		if next == nil {
			next, err = s.findLeader(ctx, nil, avoidLast)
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
			next, err, shed = cn.replacement, cn.err, cn.shed && cn.loggedIn
			avoidLast = errors.Is(err, errSilent) || codeOf(err) == wire.CodeMoved
			if cn.loggedIn && codeOf(err) != wire.CodeProtocol {
				backoff = newReconnectBackoff()
			}
		} else {
			next = nil
		}
		// A node sheds few endpoints at a time, so they need not spread out.
		if next == nil && !shed {
			s.pauseAfter(ctx, err, backoff.next(err))
			s.replaceRefusedKey(ctx)
		}
	}
}

// pauseAfter waits before the next search, when a connection has ended with err.
func (s *Session) pauseAfter(ctx context.Context, err error, backoff time.Duration) {
	if refusal, ok := errors.AsType[*codedError](err); ok && refusal.retryAfter > 0 {
		// A leader gives the same time to all who exceed its longest wait, so they add up to half of it.
		asked := min(refusal.retryAfter, maxRetryAfter)
		wait.Sleep(ctx, max(asked+rand.N(asked/2), backoff))
		return
	}
	wait.Sleep(ctx, backoff)
	// Clients notice a silence at different moments already, and it has used up much of their grace.
	if !errors.Is(err, errSilent) {
		s.reconnectJitter(ctx)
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

// findLeader searches until ctx ends, and is called without the lock. It looks for a
// replacement of the connection cn. If that is nil, a refusal ends the search too.
func (s *Session) findLeader(ctx context.Context, cn *conn, avoidLast bool) (*transport.Conn, error) {
	connected := cn != nil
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
			return current && (!connected || s.replaces(cn, hello))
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

// replaces reports whether the leader that has said hello is worth leaving cn for.
func (s *Session) replaces(cn *conn, hello *wire.Hello) bool {
	return s.tables.Supersedes(hello) || cn.replaceable && s.tables.SameLeader(hello)
}

// searchInBackground looks for a replacement while cn stays in use. If it finds
// one, it drops cn, and run logs in on the replacement.
func (s *Session) searchInBackground(cn *conn) {
	cn.searchAt = calls.Never
	if cn.cancelSearch != nil {
		return
	}
	ctx, cancel := context.WithCancel(cn.lifetime)
	cn.cancelSearch = cancel
	go func() {
		s.reconnectJitter(ctx)
		found, err := s.findLeader(ctx, cn, true)
		if err != nil {
			return
		}
		s.lock()
		defer s.unlock()
		// The node that holds cn may have reached that leader meanwhile.
		if cn.err != nil || s.closed || !s.replaces(cn, &found.Hello) {
			found.Close()
			return
		}
		cn.replacement = found
		if s.tables.Supersedes(&found.Hello) {
			s.drop(cn, errSuperseded)
		} else {
			s.replacedAt = s.now
			s.drop(cn, errDeadLink)
		}
	}()
}
