package client

// This package holds what users see. The work is done in internal/session, whose
// package comment traces a call and a failover through the source.

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/internal/wire"
)

// A Client is one session with a cluster. It is safe for concurrent use.
type Client struct {
	// Package admin makes a Client with only a handle, so the other fields must
	// work as zero values.
	handle
	codec   Codec        // nil for JSON
	invoker Invoker      // nil without middleware
	logger  *slog.Logger // for its stream handlers
}

// handle gives a Client its session, under a name that is not exported.
type handle session.Handle

func (c *Client) session() *session.Session { return session.Of(&c.handle) }

// Dial logs in to the cluster, and keeps trying until ctx ends, so programs can
// start in any order. It then fails with [ErrUnavailable] and says what happened
// at each address. A login that the cluster refuses, for wrong credentials, a ban
// or a limit, fails at once. Only the app's rate of logins is waited out, and gives
// [ErrLimit] if ctx ends first.
//
// ctx has no effect once Dial has returned: the client reconnects until it is
// shut down or closed.
func Dial(ctx context.Context, cfg Config) (*Client, error) {
	if cfg.SlowStart != 0 && cfg.SlowStart < wire.MinSlowStart { // it might round to none
		return nil, Errorf(ErrBadRequest, "Config.SlowStart, %v, is not between 1s and 1h", cfg.SlowStart)
	}
	c := &Client{codec: cfg.Codec, logger: cmp.Or(cfg.Logger, slog.Default())}
	if len(cfg.Middleware) > 0 {
		c.invoker = c.invoke
		for _, wrap := range slices.Backward(cfg.Middleware) {
			c.invoker = wrap(c.invoker)
		}
	}
	settings := session.Config{
		Seeds: cfg.Seeds, App: cfg.App, Key: cfg.Key, Window: cfg.Window, Sn: cfg.Sn, Name: cfg.Name,
		Steering: wire.Steering{Labels: maps.Clone(cfg.Labels), Standby: cfg.Standby, SlowStartMS: cfg.SlowStart.Milliseconds()},
		RenewKey: cfg.RenewKey, Several: cfg.Several, CallOnly: cfg.CallOnly,
		Timeout: cfg.Timeout, HighWater: cfg.HighWater, Heartbeat: cfg.Heartbeat, Grace: cfg.Grace, MaxStreams: cfg.MaxStreams,
		TLS: cfg.TLS, GetTLS: cfg.GetTLS, Dialer: cfg.Dialer, Logger: cfg.Logger, OnDialError: cfg.OnDialError,
		Services: cfg.Services.build(), NewJob: c.newJob, NewError: newError,
	}
	if cfg.OnState != nil {
		settings.OnState = func(s session.Status) { cfg.OnState(statusOf(s)) }
	}
	s, err := session.Dial(ctx, settings)
	if err != nil {
		return nil, err
	}
	s.Bind(c)
	if cfg.Services != nil {
		for _, l := range cfg.Services.listeners {
			l.follow(c)
		}
	}
	return c, nil
}

// SetWindow changes how many calls the instance takes at once, up to 65535.
// Zero pauses it. Once SetWindow has returned nil, the router sends no new call
// beyond the window. If ctx ends first, the change is still made, later.
func (c *Client) SetWindow(ctx context.Context, window int) error {
	return c.session().SetWindow(ctx, window)
}

// Shutdown ends the session without failing a call. It stops the router from
// sending calls here, and waits for the handlers, which can still make calls of
// their own. It then refuses new calls and messages, waits for those that are
// under way, and logs out. It waits for streams in the same way, at both ends, so
// close the idle ones first.
//
// If ctx ends first, Shutdown closes the client and returns that error. It
// returns a [*SendError] if any message since the last Flush was not delivered.
func (c *Client) Shutdown(ctx context.Context) error {
	undelivered, err := c.session().Shutdown(ctx)
	if undelivered != nil {
		return sendError(undelivered)
	}
	return err
}

// Close ends the session at once. Handlers are cancelled and not waited for,
// calls to this instance that are under way fail, and its own calls and its streams
// fail with [ErrClosed]. It returns a [*SendError] if any message since the last Flush
// was not delivered.
func (c *Client) Close() error { return sendError(c.session().Close()) }
