package client

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/control"
	"github.com/soe-router/soe/internal/wire"
)

// A Client is one session with a cluster. It is safe for concurrent use.
type Client struct {
	// Set by Dial.
	cfg      Config
	hooks    control.Options
	key      ed25519.PrivateKey
	services []service
	invoker  Invoker // nil without middleware
	dialer   dialer
	book     book
	start    time.Time
	stop     context.CancelFunc // ends run and its searches
	done     chan struct{}      // closed when run has returned

	// mu guards the rest, and is never held across anything that can block.
	// Use lock and unlock, which does the work that the holder has caused.
	mu      sync.Mutex
	now     time.Duration // since start, as of the last lock
	session *calls.Session
	conn    *conn // nil while there is none
	status  Status
	refusal *Error // if set, new calls fail with it
	sealed  bool   // for good: the client is shutting down
	closed  bool
	members []wire.Member
	notices []func()

	timer  *time.Timer // serves every deadline and heartbeat
	wakeAt time.Duration

	changed  signal // the state, or room for a control request
	served   signal // the provider is idle
	answered signal // no outgoing call is left
	needed   signal // the client has become urgent

	routes   map[target]route
	outbox   outbox
	calledAt time.Duration // when the last outgoing call began

	window    int // as the router is to know it
	draining  bool
	resumedAt time.Duration
	handlers  map[int16]*service
	callers   map[uint16]callerName
	workers   workers
}

// Dial logs in to the cluster, and keeps trying until ctx ends, so programs can
// start in any order. It then fails with [ErrUnavailable] and says what happened
// at each address. A login that the cluster refuses, for wrong credentials or a
// ban, fails at once.
//
// ctx has no effect once Dial has returned: the client reconnects until it is
// shut down or closed.
func Dial(ctx context.Context, cfg Config) (*Client, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	c := &Client{
		cfg:      cfg,
		hooks:    control.From(ctx),
		key:      wire.PrivateKey(cfg.Key),
		services: cfg.Services.build(),
		start:    time.Now(),
		done:     make(chan struct{}),
		wakeAt:   calls.Never,
		window:   cfg.Window,
		session: calls.NewSession(calls.Config{
			NewToken: rand.Text, NewTask: newJob, Interrupt: interruptJob, Window: cfg.Window,
		}),
	}
	if c.dialer, c.book.seeds, err = newDialer(cfg); err != nil {
		return nil, err
	}
	if len(cfg.Middleware) > 0 {
		c.invoker = c.invoke
		for _, wrap := range slices.Backward(cfg.Middleware) {
			c.invoker = wrap(c.invoker)
		}
	}
	c.timer = time.AfterFunc(calls.Never, c.tick)
	life, stop := context.WithCancel(context.Background())
	c.stop = stop
	go c.run(life)

	if err := c.awaitLogin(ctx); err != nil {
		c.close(ctx)
		return nil, err
	}
	return c, nil
}

func (c *Client) awaitLogin(ctx context.Context) *Error {
	c.lock()
	defer c.unlock()
	for c.status.Session == 0 {
		if c.refusal != nil {
			return c.refusal
		}
		if ended := c.await(ctx, calls.Never, c.changed.next()); ended != nil && c.status.Session == 0 {
			return c.book.unavailable(ctx.Err())
		}
	}
	return nil
}

func (c *Client) lock() {
	c.mu.Lock()
	c.now = time.Since(c.start)
}

// unlock releases the lock and acts on whatever its holder has left to do:
// frames to write, callers to wake, a handler to start, the timer to set.
// Having one place for that makes a batch of frames cost one round of wake-ups.
func (c *Client) unlock() {
	if c.needed.ch != nil && c.urgent() {
		c.needed.fire()
	}
	cn, frames := c.claimWrite()
	woken := c.collect()
	hired, wake := c.workers.hire(c.session.Provider.Runnable())
	if c.draining {
		c.noteProgress()
	}
	c.arm()
	c.mu.Unlock()

	for woken != nil {
		p := woken
		woken, p.next = p.next, nil
		p.done <- struct{}{}
	}
	if wake != nil {
		wake <- struct{}{}
	} else if hired {
		go c.work()
	}
	if cn != nil {
		c.startWrite(cn, frames)
	}
}

// await releases the lock until ready is closed, ctx ends or the deadline
// comes. It returns nil in the first case.
func (c *Client) await(ctx context.Context, deadline time.Duration, ready <-chan struct{}) *Error {
	left := deadline - c.now
	c.unlock()
	defer c.lock()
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
		return Errorf(ErrDeadline, "%w", context.DeadlineExceeded)
	}
}

// A signal wakes those who wait for a change. It is used under the lock, and
// costs nothing while no one waits.
type signal struct{ ch chan struct{} }

func (s *signal) next() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) fire() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}
