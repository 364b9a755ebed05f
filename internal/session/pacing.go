package session

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/session/discovery"
	"github.com/soe-router/soe/internal/wire"
)

// Thousands of clients that dialed at once would starve the election that they are
// waiting for, time out, and dial again. So each waits for a random part of a period,
// its spread, which grows with their number. With few clients it is 0, except for idle
// consumers.

const (
	// idleConsumerSpread is the least for a consumer with no calls, since nobody waits for it.
	idleConsumerSpread = 2 * time.Second
	// maxSpread bounds what a leader can ask for.
	maxSpread = 3 * time.Second
)

// active reports whether the session has calls or streams under way, or has had one lately.
func (s *Session) active() bool {
	return s.working() || s.lately(s.receivedAt, wire.ActiveFor(s.isInstance()))
}

// working reports whether the session has calls or streams under way, or has just made a call.
func (s *Session) working() bool {
	return s.tables.Caller.Len()+s.tables.Provider.Len()+s.tables.Streams.Len() > 0 || s.lately(s.calledAt, wire.ActiveFor(false))
}

// lately reports whether a time is set, and less than the period ago.
func (s *Session) lately(at, period time.Duration) bool { return at > 0 && s.now-at < period }

// isInstance reports whether the session is one of its app's interchangeable providers.
func (s *Session) isInstance() bool { return len(s.cfg.Services) > 0 && !s.isEndpoint() }

// isEndpoint reports whether the session has a name of its own.
func (s *Session) isEndpoint() bool {
	endpoint, _ := names.SplitAddress(s.cfg.App)
	return endpoint != ""
}

// urgent reports whether someone waits, or may soon wait, for this session's connection.
func (s *Session) urgent() bool {
	return len(s.cfg.Services) > 0 || s.cfg.App == names.ConsoleApp || s.active()
}

// spread returns the period over which this client and its like spread their dials.
func (s *Session) spread() time.Duration {
	var spread time.Duration
	switch {
	case s.cfg.App == names.ConsoleApp: // an operator never waits behind a crowd
	case s.status.Session == 0:
		spread = s.retryAfter
	case s.active():
		spread = milliseconds(s.pacing.ActiveSpreadMS)
	case s.urgent():
		spread = milliseconds(s.pacing.SpreadMS)
	default:
		spread = max(milliseconds(s.pacing.SpreadMS), idleConsumerSpread)
	}
	if s.cfg.Grace != 0 {
		// The jitter and a dial that gets no answer then leave time for a second dial.
		spread = min(spread, s.cfg.Grace/3)
	}
	return min(max(spread, 0), maxSpread)
}

// pace returns how hard to look for a leader now.
func (s *Session) pace() discovery.Pace {
	p := discovery.Pace{Starting: s.status.Session == 0, Spread: s.spread()}
	p.Queued = s.cfg.App != names.ConsoleApp && (p.Starting || p.Spread > 0)
	if !s.active() {
		p.Outdated = s.becameActive.next()
	}
	return p
}

// reconnectJitter waits for a random part of the spread. A call shortens that, since it
// makes the session active. It is called without the lock.
func (s *Session) reconnectJitter(ctx context.Context) {
	s.lock()
	defer s.unlock()
	began, part := s.now, rand.Float64()
	for ctx.Err() == nil {
		pace := s.pace()
		earliest := time.Duration(0)
		if s.isEndpoint() && !s.active() && s.status.Session != 0 {
			earliest = pace.Spread / 3 // a new leader first attaches the connections that other nodes hold
		}
		until := began + earliest + time.Duration(part*float64(pace.Spread-earliest))
		if s.now >= until {
			return
		}
		if ended := s.await(ctx, until, pace.Outdated); ended != nil {
			return
		}
	}
}

func milliseconds(n int) time.Duration { return time.Duration(n) * time.Millisecond }
