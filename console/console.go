// Package console is the web console and its JSON API. It is a client of the
// router, logged in as the app console, so it works the same on every node and
// through a failover. docs/console.md describes it.
//
// To add to it: a route goes in routes.go, an alert in health.go, and a page in
// web/pages and web/main.js.
package console

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// A LoginGuard counts failed logins, and refuses an address that has too many.
type LoginGuard interface {
	CheckLogin(address, app string) error
	LoginFailed(address, app string)
}

// Config is what a node gives its console.
type Config struct {
	Node string
	// AdminKeys has the admin key, and the previous one during a rotation.
	AdminKeys []string
	// ViewerKey, if set, signs in to a console that can change nothing.
	ViewerKey string
	// ClusterKeys help to sign cookies, and the first signs new ones. Without
	// any, a cookie lasts only as long as this console.
	ClusterKeys []string
	// Dialer reaches this node's router, whatever the address.
	Dialer func(ctx context.Context, network, address string) (net.Conn, error)
	// Status is the cluster as this node sees it, with or without a leader.
	Status func(context.Context) admin.Status
	// Logins limits the wrong keys that an address may try.
	Logins LoginGuard
	Logger *slog.Logger
}

// A Console serves the pages, /api/v1 and /debug/pprof.
type Console struct {
	http.Handler
	cfg      Config
	started  time.Time
	keys     []key
	guessing sync.Mutex
	figures  *figures
	journal  *journal
	alerts   atomic.Pointer[[]admin.Alert]

	status   cache[admin.Status]
	registry cache[[]admin.AppStatus]
	bans     cache[[]admin.Ban]

	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	session  *admin.Client // nil until the first login, and after a refusal
	loggedIn chan struct{} // closed when session is set
}

const (
	// logoutTime bounds Close. A session that is not logged out ends with its grace.
	logoutTime = 250 * time.Millisecond
	loginPause = 2 * time.Second
	// pruneInterval is how long the figures of a removed app stay if nobody looks.
	pruneInterval = 10 * time.Minute
)

// Start returns a console that logs in as soon as there is a leader.
func Start(cfg Config) *Console {
	c := &Console{
		cfg: cfg, keys: keysOf(cfg), figures: newFigures(), journal: new(journal),
		started: time.Now(), loggedIn: make(chan struct{}),
	}
	c.Handler = c.handler()
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.running.Go(func() { c.stayLoggedIn(ctx) })
	return c
}

// Close logs out. It does not wait for a cluster that has no quorum.
func (c *Console) Close() {
	c.stop()
	c.running.Wait()
}

// stayLoggedIn takes the keys in turn, since in the middle of a rotation the
// leader may know only one of them.
func (c *Console) stayLoggedIn(ctx context.Context) {
	for try, warned := 0, false; ctx.Err() == nil; try++ {
		err := c.hold(ctx, c.cfg.AdminKeys[try%len(c.cfg.AdminKeys)])
		if (try+1)%len(c.cfg.AdminKeys) != 0 {
			continue
		}
		if errors.Is(err, client.ErrBadCredentials) && !warned {
			c.cfg.Logger.Warn("the console cannot log in: the leader has another admin key than this node")
			warned = true
		}
		select {
		case <-ctx.Done():
		case <-time.After(loginPause):
		}
	}
}

// hold keeps one session until ctx ends or the cluster refuses its key.
func (c *Console) hold(ctx context.Context, key string) error {
	ctx, refused := context.WithCancel(ctx)
	defer refused()
	session, err := admin.Dial(ctx, admin.Config{
		Seeds: []string{"localhost"}, Dialer: c.cfg.Dialer, Key: key, Name: "console on " + c.cfg.Node, OnEvent: c.observe,
		OnState: func(s client.Status) {
			if s.State == client.Refused {
				refused()
			}
		},
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.session = session
	close(c.loggedIn)
	c.mu.Unlock()

	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(pruneInterval):
			_, _ = c.apps(ctx, session) // reading the registry prunes; a failure leaves that for next time
		}
	}

	c.mu.Lock()
	c.session, c.loggedIn = nil, make(chan struct{})
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), logoutTime)
	defer cancel()
	return session.Conn().Shutdown(ctx)
}

func (c *Console) observe(event admin.Event) {
	switch now := time.Now(); {
	case event.Statistic != nil:
		c.figures.observe(now, event.Statistic)
		c.alerts.Store(&event.Statistic.Alerts)
	case event.Session != nil:
		c.journal.add(now, *event.Session)
	}
}

var errNoLeader = client.Errorf(client.ErrUnavailable, "no leader answered this node in time")

// admin returns the console's session, waiting for its first login.
func (c *Console) admin(ctx context.Context) (*admin.Client, error) {
	for {
		c.mu.Lock()
		session, loggedIn := c.session, c.loggedIn
		c.mu.Unlock()
		if session != nil {
			return session, nil
		}
		select {
		case <-loggedIn:
		case <-ctx.Done():
			return nil, errNoLeader
		}
	}
}
