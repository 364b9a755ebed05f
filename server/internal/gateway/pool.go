package gateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wait"
)

// loginTimeout bounds one attempt to log in. A request that can wait longer starts another.
const loginTimeout = 10 * time.Second

// idleSessionsPerCaller bounds the unused sessions of one caller. A backend may make a new key
// for each request of a user, and those must not use up the sessions that the name may have.
const idleSessionsPerCaller = 2

// credentials identify a session. The key is hashed, so that the time which a
// lookup takes reveals nothing about it.
type credentials struct {
	caller string // an app or NAME@APP
	key    [sha256.Size]byte
}

// A session is a login that requests share.
type session struct {
	credentials
	// Either client or err is set before ready is closed.
	ready  chan struct{}
	client *client.Client
	err    error

	// These are guarded by pool.mu.
	users    int // requests that use the session or wait for its login
	lastUsed time.Time
}

// ended reports whether the cluster has shut the session out. An endpoint's client
// closes by itself when its key expires.
func (s *session) ended() bool {
	state := s.client.Status().State
	return state == client.Refused || state == client.Closed
}

// A pool holds a session for each caller and key in use. Only a login that has
// succeeded takes a place in it, so wrong keys displace nothing.
type pool struct {
	limits Limits
	dial   func(ctx context.Context, caller, key string) (*client.Client, error)
	ctx    context.Context // ends when the pool is closed
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// mu guards both maps. close holds it to cancel ctx, so that no login starts afterwards.
	mu       sync.Mutex
	sessions map[credentials]*session // those that are logged in
	logins   map[credentials]*session // those whose login is under way
}

func newPool(limits Limits, dial func(ctx context.Context, caller, key string) (*client.Client, error)) *pool {
	p := &pool{limits: limits, dial: dial, sessions: map[credentials]*session{}, logins: map[credentials]*session{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.tasks.Go(p.expireLoop)
	return p
}

func errStopping() error { return client.Errorf(client.ErrUnavailable, "this gateway is stopping") }

// acquire returns a session that must be released. onWrongKey is called if this
// request starts a login that is refused for its key, even if the request has
// ended by then.
func (p *pool) acquire(ctx context.Context, caller, key string, onWrongKey func()) (*session, error) {
	for {
		s, err := p.findOrLogIn(caller, key, onWrongKey)
		if err != nil {
			return nil, err
		}
		select {
		case <-s.ready:
		case <-ctx.Done():
			p.release(s)
			return nil, client.Errorf(client.ErrUnavailable, "no leader took the login before the deadline")
		}
		if s.err == nil {
			return s, nil
		}
		if !errors.Is(s.err, client.ErrUnavailable) {
			return nil, s.err
		}
		// The login found no leader in time, and this request can wait for another.
	}
}

// findOrLogIn returns the session of a caller and key, and counts one more user of
// it. If there is none, it starts a login and returns without waiting for that.
func (p *pool) findOrLogIn(caller, key string, onWrongKey func()) (*session, error) {
	id := credentials{caller, sha256.Sum256([]byte(key))}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil, errStopping()
	}
	s := p.sessions[id]
	if s != nil && s.ended() {
		// The cluster ended this session, for a ban or a key that no longer works. A new
		// login shows at once whether that still holds.
		p.logOut(s)
		s = nil
	}
	if s == nil {
		s = p.logins[id]
	}
	if s == nil {
		if len(p.logins) >= p.limits.Logins {
			return nil, client.Errorf(client.ErrOverloaded, "the gateway has %d logins under way", len(p.logins))
		}
		s = &session{credentials: id, ready: make(chan struct{})}
		p.logins[id] = s
		p.tasks.Go(func() { p.logIn(s, key, onWrongKey) })
	}
	s.users++
	return s, nil
}

func (p *pool) release(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.users--
	s.lastUsed = time.Now()
}

// logIn logs s in and adds it to the pool. It outlives the request that began it,
// so that requests with short timeouts get a session in the end.
func (p *pool) logIn(s *session, key string, onWrongKey func()) {
	ctx, cancel := context.WithTimeout(p.ctx, loginTimeout)
	defer cancel()
	conn, err := p.dial(ctx, s.caller, key)
	if errors.Is(err, client.ErrBadCredentials) {
		onWrongKey()
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	defer close(s.ready)
	delete(p.logins, s.credentials)
	s.client, s.err = conn, err
	if err != nil {
		return
	}
	p.trimIdleSessions(s.caller)
	s.err = p.evictIfFull()
	if s.err != nil {
		p.logOut(s)
		return
	}
	p.sessions[s.credentials] = s
}

// trimIdleSessions ends all of a caller's unused sessions but the most recent ones.
// It needs p.mu.
func (p *pool) trimIdleSessions(caller string) {
	var idle []*session
	for _, s := range p.sessions {
		if s.caller == caller && s.users == 0 {
			idle = append(idle, s)
		}
	}
	slices.SortFunc(idle, func(a, b *session) int { return b.lastUsed.Compare(a.lastUsed) })
	for _, s := range idle[min(len(idle), idleSessionsPerCaller):] {
		p.logOut(s)
	}
}

// evictIfFull ends the session that has been idle longest, if the pool is full.
// The caller holds p.mu.
func (p *pool) evictIfFull() error {
	if p.ctx.Err() != nil {
		return errStopping()
	}
	if len(p.sessions) < p.limits.Sessions {
		return nil
	}
	var oldest *session
	for _, s := range p.sessions {
		if s.users == 0 && (oldest == nil || s.lastUsed.Before(oldest.lastUsed)) {
			oldest = s
		}
	}
	if oldest == nil {
		return client.Errorf(client.ErrOverloaded, "all %d sessions of the gateway are in use", len(p.sessions))
	}
	p.logOut(oldest)
	return nil
}

// logOut takes a session out of the pool, and closes it in the background. The
// caller holds p.mu.
func (p *pool) logOut(s *session) {
	delete(p.sessions, s.credentials)
	p.tasks.Go(func() { _ = s.client.Close() }) // its error is about one-way messages, and there are none
}

// expireLoop logs out the sessions that have expired, and all of them once the
// pool is closed.
func (p *pool) expireLoop() {
	for wait.Sleep(p.ctx, min(p.limits.Idle, time.Second)) {
		p.logOutIf(p.expired)
	}
	p.logOutIf(func(*session) bool { return true })
}

// expired reports whether s has no user, and has been idle too long or was ended
// by the cluster. The caller holds p.mu.
func (p *pool) expired(s *session) bool {
	return s.users == 0 && (time.Since(s.lastUsed) > p.limits.Idle || s.ended())
}

func (p *pool) logOutIf(match func(*session) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.sessions {
		if match(s) {
			p.logOut(s)
		}
	}
}

// close fails the calls under way, and returns once all sessions have logged out.
func (p *pool) close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.tasks.Wait()
}
