package session

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/session/discovery"
	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/streams"
	"github.com/soe-router/soe/internal/wire"
)

// A Session keeps a client logged in, across connections and leaders. If the
// cluster ends its session, it logs in to a new one. It is safe for concurrent use.
type Session struct {
	// These do not change after Dial.
	cfg       Config
	dialer    *transport.Dialer
	addresses *discovery.AddressPool
	start     time.Time
	stop      context.CancelFunc // ends run and its searches
	done      chan struct{}      // closed when run has returned

	// mu guards the fields below, and is never held across anything that can
	// block. Use lock and unlock, because unlock does the work that has become due.
	mu     sync.Mutex
	now    time.Duration // as of the last lock
	tables *calls.Session

	timer   *time.Timer   // serves every deadline and heartbeat
	timerAt time.Duration // when it fires

	key     *key // signs the next login
	renewal renewal

	// The connection.
	conn       *conn // nil while there is none
	status     Status
	members    []wire.Member // from the last no_leader since the last login
	pacing     wire.Pacing   // the latest from a leader
	retryAfter time.Duration // what the last refusal asked for
	replacedAt time.Duration // when a silent connection was last left for another to the same leader
	callbacks  []func()      // the first is running, and the rest wait

	// Outgoing calls.
	routes   map[target]route
	outbox   outbox
	calledAt time.Duration // when the last one began
	refusal  *codedError   // if set, new ones fail with it

	// Incoming calls.
	window     int // the latest, which the router may not have heard yet
	services   map[int16]*Service
	callers    map[uint16]callerName
	workers    workerPool
	receivedAt time.Duration // when a call, or a part of any frame, last came
	resumedAt  time.Duration // when the session last resumed, or 0

	// The stages of a shutdown, in order.
	draining bool // the window stays 0
	closing  bool // refusal stays set
	leaving  bool // a drained provider has sent LOGOUT, so the end of its session closes it
	closed   bool // calls have been failed, and the logout has begun
	reported bool // Shutdown or Close has reported the messages that were not delivered

	toldOfLimit, toldOfTLS bool // what tellObstacle has told since the last login

	changed      signal // the state has changed, or there is room for a control request
	becameActive signal
	providerIdle signal // while draining, no incoming call or stream is left
	callerIdle   signal // while draining, no outgoing call or stream is left
}

// Dial logs in, and keeps trying until ctx ends or the cluster refuses. ctx has
// no effect once Dial has returned.
func Dial(ctx context.Context, cfg Config) (*Session, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	s := &Session{
		cfg:     cfg,
		start:   time.Now(),
		done:    make(chan struct{}),
		timerAt: calls.Never,
		window:  cfg.Window,
	}
	dialer, err := transport.NewDialer(cfg.Seeds, cfg.Dialer, cfg.GetTLS)
	if err != nil {
		return nil, s.exportAny(err)
	}
	first, refusal := s.firstKey(ctx)
	if refusal != nil {
		dialer.Close()
		return nil, s.export(refusal)
	}
	s.dialer, s.addresses = dialer, discovery.NewAddressPool(dialer.Seeds())
	if s.isEndpoint() && !s.cfg.CallOnly {
		s.addresses.SetEndpoint(s.cfg.App)
	}
	s.tables = calls.NewSession(calls.Config{
		NewToken: rand.Text, NewTask: s.newTask, Interrupt: interruptJob, Borrows: s.borrows, Window: cfg.Window,
		Streams: streams.Limits{Streams: cfg.MaxStreams},
	})
	s.timer = time.AfterFunc(calls.Never, s.onTimer)
	lifetime, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.lock()
	s.adoptKey(lifetime, first)
	s.unlock()
	go s.run(lifetime)

	if err := s.awaitLogin(ctx); err != nil {
		s.close(ctx)
		return nil, err
	}
	return s, nil
}

// Address returns the app, or NAME@APP, that the session logs in as.
func (s *Session) Address() string { return s.cfg.App }

// awaitLogin waits for the first login to succeed or to be refused.
func (s *Session) awaitLogin(ctx context.Context) error {
	s.lock()
	defer s.unlock()
	for s.status.Session == 0 {
		if s.refusal != nil {
			return s.export(s.refusal)
		}
		ended := s.await(ctx, calls.Never, s.changed.next())
		if ended != nil && s.status.Session == 0 {
			return s.unavailable(ctx.Err())
		}
	}
	return nil
}

// unavailable explains a Dial whose context has ended, address by address. The
// code is that of a limit if that was the last word at any of them.
func (s *Session) unavailable(ended error) error {
	summary, failures := s.addresses.Failures()
	code, causes := wire.CodeUnavailable, []error{ended}
	for _, err := range failures {
		if isLimit(err) {
			code = wire.CodeLimit
		}
		causes = append(causes, s.exportAny(err))
	}
	return s.cfg.NewError(wire.Errorf(code, "could not log in at a leader (%s)", summary), errors.Join(causes...))
}

// timeout returns how long a call or a request made with ctx may take. It needs no lock.
func (s *Session) timeout(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(time.Until(deadline), wire.MaxTimeout)
	}
	return min(s.cfg.Timeout, wire.MaxTimeout)
}
