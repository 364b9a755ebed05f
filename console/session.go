package console

import (
	"context"
	"errors"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wait"
)

// This file keeps the console's own admin session with the cluster.

const (
	// logoutTimeout bounds Close. A session that is not logged out in that time
	// ends when its grace period does.
	logoutTimeout = 250 * time.Millisecond
	// loginRetryDelay is the pause after the cluster has refused every key.
	loginRetryDelay = 2 * time.Second
	// pruneInterval is how long the statistics of a removed app are kept if no
	// page reads the registry.
	pruneInterval = 10 * time.Minute
)

// stayLoggedIn keeps a session until ctx ends. It tries the admin keys in turn,
// since in the middle of a rotation the leader may know only one of them.
func (c *Console) stayLoggedIn(ctx context.Context) {
	warned := false
	for {
		var err error
		for _, key := range c.cfg.AdminKeys {
			if ctx.Err() != nil {
				return
			}
			err = c.runSession(ctx, key)
		}
		if errors.Is(err, client.ErrBadCredentials) && !warned {
			c.cfg.Logger.Warn("the console cannot log in: the leader has another admin key than this node")
			warned = true
		}
		if !wait.Sleep(ctx, loginRetryDelay) {
			return
		}
	}
}

// runSession logs in with one key, and returns when ctx ends or the cluster refuses
// that key. A failover does not end it, since the client reconnects by itself.
func (c *Console) runSession(ctx context.Context, key string) error {
	ctx, endSession := context.WithCancel(ctx)
	defer endSession()
	session, err := admin.Dial(ctx, admin.Config{
		Seeds: []string{"localhost"}, Dialer: c.cfg.Dialer, Key: key, Name: "console on " + c.cfg.Node,
		Timeout: readTimeout, OnEvent: c.onEvent, NoHeartbeatEvents: true,
		OnState: func(s client.Status) {
			if s.State == client.Refused {
				endSession()
			}
		},
	})
	if err != nil {
		return err
	}
	c.sessionMu.Lock()
	c.session = session
	close(c.loggedIn)
	c.sessionMu.Unlock()

	for wait.Sleep(ctx, pruneInterval) {
		// Reading the registry prunes the statistics. After a failure the next read will.
		_, _ = c.readRegistry(ctx, session)
	}

	c.sessionMu.Lock()
	c.session, c.loggedIn = nil, make(chan struct{})
	c.sessionMu.Unlock()
	logout, cancel := context.WithTimeout(context.Background(), logoutTimeout)
	defer cancel()
	return session.Conn().Shutdown(logout)
}

// onEvent records what the leader sends without being asked.
func (c *Console) onEvent(event admin.Event) {
	switch {
	case event.Statistic != nil:
		c.stats.Observe(time.Now(), event.Statistic)
		c.leaderAlerts.Store(&event.Statistic.Alerts)
	case event.Session != nil:
		c.events.add(time.Now(), *event.Session)
	}
}

// waitForSession returns the console's session, and waits for it if the console
// is not logged in.
func (c *Console) waitForSession(ctx context.Context) (*admin.Client, error) {
	for {
		c.sessionMu.Lock()
		session, loggedIn := c.session, c.loggedIn
		c.sessionMu.Unlock()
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
