package gateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
)

// loginTimeout bounds one attempt. A request that can wait longer starts another.
const loginTimeout = 10 * time.Second

// credentials name a session. The key is hashed so that the time which a
// look-up takes tells nothing of it.
type credentials struct {
	app string
	key [sha256.Size]byte
}

// A session is a login that requests share.
type session struct {
	credentials
	// Either client or err is set before ready is closed.
	ready  chan struct{}
	client *client.Client
	err    error

	// These are guarded by pool.mu.
	users    int
	lastUsed time.Time
}

// A pool holds a session for each app and key in use. Only a login that has
// succeeded takes a place in it, so wrong keys displace nothing.
type pool struct {
	limits Limits
	dial   func(ctx context.Context, app, key string) (*client.Client, error)
	life   context.Context
	end    context.CancelFunc
	tasks  sync.WaitGroup

	mu       sync.Mutex
	sessions map[credentials]*session
	logins   map[credentials]*session
}

func newPool(limits Limits, dial func(ctx context.Context, app, key string) (*client.Client, error)) *pool {
	p := &pool{limits: limits, dial: dial, sessions: map[credentials]*session{}, logins: map[credentials]*session{}}
	p.life, p.end = context.WithCancel(context.Background())
	p.tasks.Go(p.sweep)
	return p
}

func errStopping() error { return client.Errorf(client.ErrUnavailable, "this gateway is stopping") }

// acquire returns a session that must be released. wrongKey is called if this
// request starts a login that is refused for its key, even after it has left.
func (p *pool) acquire(ctx context.Context, app, key string, wrongKey func()) (*session, error) {
	for {
		s, err := p.join(app, key, wrongKey)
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
	}
}

// join counts a user of the session, which may have yet to log in.
func (p *pool) join(app, key string, wrongKey func()) (*session, error) {
	id := credentials{app, sha256.Sum256([]byte(key))}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return nil, errStopping()
	}
	s := p.sessions[id]
	if s != nil && s.client.Status().State == client.Refused {
		// A new login tells at once whether the key or the ban still stands.
		p.retire(s)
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
		p.tasks.Go(func() { p.login(s, key, wrongKey) })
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

// login outlives the request that began it, so that requests with short
// timeouts get a session in the end.
func (p *pool) login(s *session, key string, wrongKey func()) {
	ctx, cancel := context.WithTimeout(p.life, loginTimeout)
	defer cancel()
	conn, err := p.dial(ctx, s.app, key)
	if errors.Is(err, client.ErrBadCredentials) {
		wrongKey()
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	defer close(s.ready)
	delete(p.logins, s.credentials)
	if s.client, s.err = conn, err; err != nil {
		return
	}
	if s.err = p.makeRoom(); s.err != nil {
		p.retire(s)
		return
	}
	p.sessions[s.credentials] = s
}

// makeRoom ends the session that has been idle longest, if the pool is full.
func (p *pool) makeRoom() error {
	if p.life.Err() != nil {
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
	p.retire(oldest)
	return nil
}

// retire logs a session out in the background. It is called under the lock.
func (p *pool) retire(s *session) {
	delete(p.sessions, s.credentials)
	p.tasks.Go(func() { _ = s.client.Close() }) // its error is about one-way messages, and there are none
}

// sweep ends idle and refused sessions, and at last all.
func (p *pool) sweep() {
	tick := time.NewTicker(min(p.limits.Idle, time.Second))
	defer tick.Stop()
	for closing := false; !closing; {
		select {
		case <-tick.C:
		case <-p.life.Done():
			closing = true
		}
		p.mu.Lock()
		for _, s := range p.sessions {
			if closing || s.users == 0 && (time.Since(s.lastUsed) > p.limits.Idle || s.client.Status().State == client.Refused) {
				p.retire(s)
			}
		}
		p.mu.Unlock()
	}
}

// close fails the calls under way, and returns once all sessions have logged out.
func (p *pool) close() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.tasks.Wait()
}
