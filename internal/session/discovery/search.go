// Package discovery finds a cluster's leader for a client.
//
// An [AddressPool] holds the seeds and the addresses that nodes have advertised.
// A [Search] dials them all, repeatedly, until one has a leader that the client may
// use. If that connection is relayed by a follower, the search briefly tries for a
// direct one. An endpoint tries for the node that its name hashes to instead.
//
// A [Pace] says how hard it tries. A client that calls depend on dials in
// parallel, so a dead or frozen address holds up no other. One that is or may be part
// of a crowd gives each address some time before it dials the next.
package discovery

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// attemptTimeout bounds one dial, up to the leader's hello.
	attemptTimeout = 10 * time.Second
	// MaxRetryDelay is the longest pause before an address that failed is dialed again.
	MaxRetryDelay = time.Second
	// A patience of minAttemptTimeout or more is also the attempt's timeout, so that a
	// client in a large crowd closes its first connection when it opens a second.
	minAttemptTimeout = 3 * time.Second
	// maxLeaderHold is how long a client waits for the leader that a follower has named.
	// That leader may be frozen, and its successor must be found within the grace.
	maxLeaderHold = 5 * time.Second
	// maxAttempts bounds the attempts under way at one address.
	maxAttempts = 4
)

// A NoLeaderError is the failure that is recorded for a node without a leader.
type NoLeaderError struct {
	// Members is that node's view of the cluster.
	Members []wire.Member
}

func (*NoLeaderError) Error() string { return "no leader" }

// A Search looks for a leader once. Fill in the exported fields and call Run.
type Search struct {
	Dialer *transport.Dialer
	Pool   *AddressPool
	// AvoidLast puts the address of the last login behind the other likely ones.
	AvoidLast bool
	// StopIfRefused ends the search when a seed says that the client is banned,
	// and a Starting one when every node that it reaches is full.
	StopIfRefused bool
	// Pace is asked at every step, because a call can make an idle client urgent.
	Pace func() Pace
	// AcceptTerm reports whether the leader's term is new enough to log in there.
	AcceptTerm func(*wire.Hello) bool
	// OnNoLeader gets the view of each node that has no leader. It is called
	// from the goroutines that dial, and ctx has ended if the search is over.
	OnNoLeader func(ctx context.Context, members []wire.Member)
	// OnObstacle gets each refusal by a limit, and each refusal of a certificate at
	// a seed, by either end. A certificate need not name the other addresses.
	OnObstacle func(error)

	began      time.Time
	candidates []*candidate
	results    chan dialResult
	// newest is the attempt that began last, until it ends.
	newest *attempt
	// unanswered counts the attempts that used up their patience without any answer.
	unanswered int
	// redirectedAt is when a follower last named the leader.
	redirectedAt time.Time
}

// A candidate is an address in a search. Only Run's goroutine changes it.
type candidate struct {
	address  string
	due      time.Time  // when to dial it next
	attempts []*attempt // those under way, oldest first
	tried    bool       // it is no longer waiting for its first turn
	isLeader bool       // a follower has named it as the leader
	// redirected says that it has sent the client to the leader once. Next time
	// it is asked to relay, in case the leader is out of the client's reach.
	redirected bool
	// failure is why the last attempt failed, or nil if it may yet lead to a leader.
	failure error
}

// An attempt is one dial of a candidate. Only Run's goroutine changes it.
type attempt struct {
	candidate *candidate
	began     time.Time
	answered  bool               // the node has said that it has no leader
	abandon   context.CancelFunc // ends it early
}

// A dialResult is an attempt's connection or error. It has neither if the node
// has no leader, in which case the attempt goes on and another result follows.
type dialResult struct {
	*attempt
	conn *transport.Conn
	err  error
	// redirect is the leader's address, if the attempt ended to go there.
	redirect string
}

// Run returns a connection to a leader. It fails only with the error of ctx, or
// with a refusal as a *wire.Error.
func (s *Search) Run(ctx context.Context) (*transport.Conn, error) {
	s.began, s.results = time.Now(), make(chan dialResult)
	pace := s.Pace()
	// A client in a crowd most likely lost its connection because that node died. An
	// endpoint tries all the same, or each lost connection would take it from its home.
	isEndpoint := s.Pool.endpoint != ""
	for i, address := range s.Pool.ranked(s.AvoidLast || pace.Spread > 0 && !isEndpoint) {
		due := s.began.Add(time.Duration(i) * pace.timing().stagger)
		s.candidates = append(s.candidates, &candidate{address: address, due: due})
	}
	conn, err := s.firstUsable(ctx)
	switch {
	case err != nil:
		return nil, err
	case isEndpoint:
		return s.preferHome(ctx, conn), nil
	case conn.Hello.Via != "":
		return s.prefer(ctx, conn, conn.Hello.Leader, func(h *wire.Hello) bool { return h.Via == "" }), nil
	}
	return conn, nil
}

// firstUsable dials until a connection passes check, and then cancels the other attempts.
func (s *Search) firstUsable(ctx context.Context) (*transport.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		pace := s.Pace()
		t := pace.timing()
		c, due := s.nextAttempt(t)
		var slots chan<- struct{}
		switch wait := time.Until(due); {
		case wait > 0:
			timer.Reset(wait)
		case pace.Queued:
			timer.Stop()
			slots = dialSlots
		default:
			s.startAttempt(ctx, c, t, func() {})
			continue
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timer.C:
		case <-pace.Outdated:
		case slots <- struct{}{}:
			s.startAttempt(ctx, c, t, holdDialSlot())
		case r := <-s.results:
			if r.conn == nil && !slices.Contains(r.candidate.attempts, r.attempt) {
				continue // it was abandoned
			}
			s.noteResult(r)
			if r.conn != nil {
				r.err = s.check(r.conn)
				if r.err == nil {
					return r.conn, nil
				}
				s.Pool.RecordFailure(r.conn.Address, r.err)
				r.conn.Close()
			}
			if refusal := s.noteFailure(r); refusal != nil {
				return nil, refusal
			}
			s.reschedule(r, t)
		}
	}
}

// check returns why the client may not log in on conn, or nil.
func (s *Search) check(conn *transport.Conn) error {
	if !s.Pool.trusts(conn) {
		return errors.New("it is a node of another cluster")
	}
	if !s.AcceptTerm(&conn.Hello) {
		return fmt.Errorf("its leader's term, %d, is not the newest", conn.Hello.Term)
	}
	return nil
}

// scaledDelay returns an eighth of the time that the search has taken, within
// the bounds. So a short failover is noticed quickly, and a long outage costs little.
func (s *Search) scaledDelay(least, most time.Duration) time.Duration {
	return max(least, min(time.Since(s.began)/8, most))
}

// nextAttempt returns the candidate to dial next, and when.
func (s *Search) nextAttempt(t timing) (*candidate, time.Time) {
	c := slices.MinFunc(s.candidates, func(a, b *candidate) int { return a.due.Compare(b.due) })
	if s.newest != nil {
		if until := s.newest.began.Add(s.hold(s.newest, t)); until.After(c.due) {
			return c, until
		}
	}
	return c, c.due
}

// startAttempt dials c on a goroutine of its own, which calls done at the end.
func (s *Search) startAttempt(ctx context.Context, c *candidate, t timing, done func()) {
	if s.newest != nil && !s.newest.answered {
		s.unanswered++
	}
	timeout := s.patience(c, t)
	if timeout < minAttemptTimeout {
		timeout = attemptTimeout
	}
	a, mayRedirect := &attempt{candidate: c, began: time.Now()}, !c.redirected
	c.tried, c.due = true, a.began.Add(s.scaledDelay(t.hedge, attemptTimeout/2))
	if len(c.attempts) == maxAttempts {
		// The oldest stays, since on a slow link only that one may have time to finish.
		c.attempts[1].abandon()
		c.attempts = slices.Delete(c.attempts, 1, 2)
	}
	ctx, a.abandon = context.WithCancel(ctx)
	c.attempts, s.newest = append(c.attempts, a), a
	go func() {
		defer done()
		defer a.abandon()
		s.dial(ctx, a, timeout, mayRedirect)
	}()
}

// hold returns how long an attempt holds the others back. It may exceed maxHold only at
// a node that a follower has lately named as the leader.
func (s *Search) hold(a *attempt, t timing) time.Duration {
	longest := t.maxHold
	if a.candidate.isLeader {
		longest = max(longest, s.redirectedAt.Add(maxLeaderHold).Sub(a.began))
	}
	return min(s.patience(a.candidate, t), longest)
}

// patience returns how long to wait for an answer from c. That grows fourfold with each
// attempt that has had none, and is longer at a node that is known to lead.
func (s *Search) patience(c *candidate, t timing) time.Duration {
	patience := t.patience << (2 * min(s.unanswered, 4))
	if c.isLeader {
		patience *= 4
	}
	return min(patience, attemptTimeout)
}

// noteResult keeps track of the attempts under way.
func (s *Search) noteResult(r dialResult) {
	if r.conn == nil && r.err == nil {
		r.answered = true
		return
	}
	r.candidate.attempts = slices.DeleteFunc(r.candidate.attempts, func(a *attempt) bool { return a == r.attempt })
	if r.attempt != s.newest {
		return
	}
	s.newest = nil
	if !errors.Is(r.err, transport.ErrNoHello) {
		return
	}
	if !r.answered {
		s.unanswered++
	}
	if r.candidate.isLeader {
		// The leader is within reach, and a relay would only add to its work.
		for _, c := range s.candidates {
			c.redirected = false
		}
	}
}

// reschedule decides when to dial again after a result that was of no use.
func (s *Search) reschedule(r dialResult, t timing) {
	now, c := time.Now(), r.candidate
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](r.err)
	switch {
	case r.err == nil: // the node will say hello when the election is over
		c.due = now.Add(s.scaledDelay(t.election, attemptTimeout/2))
		return
	case r.redirect != "":
		c.redirected = true
		s.followRedirect(r.redirect, now, t)
		return
	case badCertificate && !s.Pool.isSeed(c.address):
		// A certificate often names only the load balancer. Each try would cost a
		// handshake at a node that is busy with the failover.
		c.due = now.Add(Jitter(attemptTimeout))
	case r.conn != nil: // it has an old leader, or is in another cluster
		c.due = now.Add(Jitter(s.scaledDelay(min(t.hedge, MaxRetryDelay), MaxRetryDelay)))
	case now.Sub(r.began) > MaxRetryDelay: // the attempt itself was pause enough
		c.due = now.Add(Jitter(t.retry))
	default:
		c.due = now.Add(Jitter(s.scaledDelay(t.retry, MaxRetryDelay)))
	}
	// After a failure, the next new address need not wait for its turn.
	for _, next := range s.candidates {
		if !next.tried {
			next.due = now
			break
		}
	}
}

// followRedirect dials the leader now, and gives it a head start over the others.
func (s *Search) followRedirect(leader string, now time.Time, t timing) {
	s.redirectedAt = now
	for _, c := range s.candidates {
		c.isLeader = c.address == leader
		if !c.isLeader {
			c.tried, c.due = true, now.Add(t.hedge)
		} else if len(c.attempts) == 0 {
			c.due = now
		}
	}
}

// dial makes an attempt, and sends the results to Run.
func (s *Search) dial(ctx context.Context, a *attempt, timeout time.Duration, mayRedirect bool) {
	c, r := a.candidate, dialResult{attempt: a}
	report := func() {
		select {
		case s.results <- r:
		case <-ctx.Done():
			if r.conn != nil {
				r.conn.Close()
			}
		}
	}
	dialCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	noLeader := false
	r.conn, r.err = s.Dialer.Dial(dialCtx, c.address, func(away wire.GoAway) (leave bool) {
		if away.Leader != "" {
			if mayRedirect && s.Pool.likelyReachable(away.Leader) {
				r.redirect = away.Leader
			}
			return r.redirect != ""
		}
		noLeader = true
		s.Pool.RecordFailure(c.address, &NoLeaderError{Members: away.Members})
		s.OnNoLeader(ctx, away.Members)
		report()
		return false
	})
	// "no leader" and earlier errors tell the user more than a timeout would.
	if r.err != nil && !noLeader && dialCtx.Err() == nil {
		s.Pool.RecordFailure(c.address, r.err)
	}
	report()
}
