package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/soe-router/soe/internal/control"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// A pace is how hard a client looks for a leader. Those that calls depend on
// hurry. The rest take their time, since there may be thousands of them.
type pace struct {
	stagger time.Duration // between the first attempts at different addresses
	retry   time.Duration // at least this long after an attempt that failed
	hedge   time.Duration // before another attempt joins one that is silent
	held    time.Duration // the same, for one that waits for an election
	// How long a leader's own address is waited for, if it is likely to work and if not.
	known, unknown time.Duration
}

const ms = time.Millisecond

var (
	hurried  = pace{stagger: 10 * ms, retry: 5 * ms, hedge: 200 * ms, held: 400 * ms, known: 200 * ms, unknown: 20 * ms}
	starting = pace{stagger: 50 * ms, retry: 20 * ms, hedge: time.Second, held: 2 * time.Second, known: time.Second, unknown: 250 * ms}
	relaxed  = pace{stagger: 250 * ms, retry: 50 * ms, hedge: 3 * time.Second, held: 5 * time.Second, known: time.Second, unknown: 250 * ms}
)

const (
	attemptTimeout = 10 * time.Second
	maxRetry       = time.Second
	// maxSpread is over how long idle clients start to look for a leader.
	maxSpread = 2 * time.Second
)

// pace is called under the lock.
func (c *Client) pace() pace {
	switch {
	case c.status.Session == 0:
		return starting
	case c.urgent():
		return hurried
	}
	return relaxed
}

// urgent reports whether calls wait, or may soon wait, for this client's
// connection, or an operator does. It is called under the lock.
func (c *Client) urgent() bool {
	return len(c.services) > 0 || c.cfg.App == names.ConsoleApp || c.session.Caller.Len() > 0 || c.calledAt > 0 && c.now-c.calledAt < time.Second
}

func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }

// A search dials every address, again and again and side by side, until one has
// a leader that the client may use. No address can hold up another.
type search struct {
	c *Client
	// standing says that the client has a connection, which only a higher term replaces.
	standing bool
	began    time.Time
	leads    []*lead
	news     chan news
}

type lead struct {
	address string
	due     time.Time
	tried   bool
	open    int // attempts under way
	// diverted says that it has sent the client to a leader. The next time it must relay.
	diverted bool
	leads    bool      // a follower has said so
	dialed   time.Time // when the last attempt began
}

// news from an attempt has a link, or an error, or neither if it is held for an election.
type news struct {
	lead  *lead
	began time.Time
	link  *link
	err   error
	// leader is where a busy follower has sent the client.
	leader string
}

// findLeader fails only when ctx ends, or when a seed says that the client is banned.
func (c *Client) findLeader(ctx context.Context, standing, suspect bool) (*link, error) {
	if c.dawdle(ctx); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	s := &search{c: c, standing: standing, began: time.Now(), news: make(chan news)}
	p := s.pace()
	// An idle client has lost its connection with a crowd, most likely to a dead node.
	for i, address := range c.book.order(suspect || p == relaxed) {
		s.leads = append(s.leads, &lead{address: address, due: s.began.Add(time.Duration(i) * p.stagger)})
	}
	l, err := s.run(ctx)
	if err != nil || l.hello.Via == "" {
		return l, err
	}
	return s.bypass(ctx, l), nil
}

// dawdle holds an idle client back for a random part of its grace, or until it is
// needed. A crowd that came at once would starve the election that it waits for.
func (c *Client) dawdle(ctx context.Context) {
	c.lock()
	if c.pace() != relaxed {
		c.unlock()
		return
	}
	needed := c.needed.next()
	c.unlock()
	spread := maxSpread
	if c.cfg.Grace != 0 {
		spread = min(spread, c.cfg.Grace/3)
	}
	select {
	case <-time.After(rand.N(spread)):
	case <-needed:
	case <-ctx.Done():
	}
}

func (s *search) pace() pace {
	s.c.lock()
	defer s.c.unlock()
	return s.c.pace()
}

func (s *search) run(ctx context.Context) (*link, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		p := s.pace()
		timer.Reset(time.Until(s.launch(ctx, p)))
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timer.C:
		case n := <-s.news:
			if n.link != nil || n.err != nil {
				n.lead.open--
			}
			if n.link != nil {
				if n.err = s.check(n.link); n.err == nil {
					return n.link, nil
				}
				n.link.close()
			}
			if !s.standing && errors.Is(n.err, ErrBanned) && s.c.book.isSeed(n.lead.address) {
				return nil, n.err
			}
			s.reschedule(n, p)
		}
	}
}

// slowed stretches a pause as the search goes on, so that a long outage costs little.
func (s *search) slowed(least, most time.Duration) time.Duration {
	return max(least, min(time.Since(s.began)/8, most))
}

// launch starts the attempts that are due, and returns when the next one is.
func (s *search) launch(ctx context.Context, p pace) time.Time {
	now := time.Now()
	next := now.Add(attemptTimeout)
	for _, l := range s.leads {
		if wait := s.waitUntil(l); p == relaxed && wait.After(now) {
			if wait.Before(next) {
				next = wait
			}
			continue
		}
		if !l.due.After(now) {
			l.tried, l.due = true, now.Add(s.slowed(p.hedge, attemptTimeout/2))
			if l.open == 0 || p != relaxed {
				l.open++
				l.dialed = now
				go s.attempt(ctx, l, !l.diverted)
			}
		}
		if l.due.Before(next) {
			next = l.due
		}
	}
	return next
}

// waitUntil returns how long an idle client leaves l alone for the sake of an
// attempt at another address. A node is most often slow because of a crowd,
// which more attempts would swell.
func (s *search) waitUntil(l *lead) (until time.Time) {
	for _, other := range s.leads {
		if other == l || other.open == 0 || l.leads {
			continue
		}
		patience := relaxed.hedge
		if other.leads {
			patience = attemptTimeout
		}
		if end := other.dialed.Add(patience); end.After(until) {
			until = end
		}
	}
	return until
}

func (s *search) reschedule(n news, p pace) {
	now := time.Now()
	_, uncertified := errors.AsType[*tls.CertificateVerificationError](n.err)
	switch {
	case n.err == nil:
		n.lead.due = now.Add(s.slowed(p.held, attemptTimeout/2))
		return
	case n.leader != "":
		n.lead.diverted = true
		for _, l := range s.leads {
			if l.leads = l.address == n.leader; !l.leads {
				l.tried, l.due = true, now.Add(p.hedge)
			} else if l.open == 0 {
				l.due = now
			}
		}
		return
	case uncertified && !s.c.book.isSeed(n.lead.address):
		// A certificate often names only the balancer. Each try costs a handshake
		// at a node that is busy with the failover.
		n.lead.due = now.Add(jitter(attemptTimeout))
	case n.link != nil:
		n.lead.due = now.Add(jitter(s.slowed(min(p.hedge, maxRetry), maxRetry)))
	case now.Sub(n.began) > maxRetry: // it has had its pause
		n.lead.due = now.Add(jitter(p.retry))
	default:
		n.lead.due = now.Add(jitter(s.slowed(p.retry, maxRetry)))
	}
	for _, l := range s.leads {
		if !l.tried {
			l.due = now
			break
		}
	}
}

func (s *search) attempt(ctx context.Context, to *lead, divertible bool) {
	n := news{lead: to, began: time.Now()}
	tell := func() {
		select {
		case s.news <- n:
		case <-ctx.Done():
			if n.link != nil {
				n.link.close()
			}
		}
	}
	limited, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	held := false
	n.link, n.err = s.c.dialer.open(limited, to.address, func(away wire.GoAway) bool {
		if away.Leader != "" {
			if divertible && s.c.book.inReach(away.Leader) {
				n.leader = away.Leader
			}
			return n.leader != ""
		}
		held = true
		s.c.book.note(to.address, &control.NoLeader{Members: away.Members})
		s.c.lock()
		if ctx.Err() == nil {
			s.c.noLeader(away.Members)
		}
		s.c.unlock()
		tell()
		return false
	})
	if n.err != nil && !held && limited.Err() == nil {
		s.c.book.note(to.address, n.err)
	}
	tell()
}

// check returns why the client may not log in on l, or nil.
func (s *search) check(l *link) (err error) {
	trusted := s.c.book.trusts(l)
	s.c.lock()
	defer s.c.unlock()
	switch {
	case !trusted:
		err = errors.New("it is a node of another cluster")
	case !s.c.session.ObserveTerm(&l.hello), s.standing && !s.c.session.Supersedes(&l.hello):
		err = fmt.Errorf("its leader's term, %d, is not the newest", l.hello.Term)
	default:
		return nil
	}
	s.c.book.note(l.address, err)
	return err
}

// bypass returns a link straight to the leader if one can soon be had, and otherwise the relayed one.
func (s *search) bypass(ctx context.Context, relayed *link) *link {
	patience := s.c.book.patience(relayed, s.pace())
	if patience == 0 {
		return relayed
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	direct, err := s.c.dialer.open(limited, relayed.hello.Leader, func(wire.GoAway) bool { return false })
	if err != nil {
		// A quick refusal costs the next failover nothing, so only silence is remembered.
		deadline, _ := limited.Deadline()
		if !time.Now().Before(deadline) {
			s.c.book.markSilent(relayed.hello.Leader)
		}
		return relayed
	}
	if h := &direct.hello; h.Via != "" || h.Cluster != relayed.hello.Cluster || h.Term < relayed.hello.Term {
		direct.close()
		return relayed
	}
	relayed.close()
	return direct
}
