// Package admin manages an SOE cluster: its apps, bans, sessions and nodes. It
// logs in with the admin key, on the client port.
//
// Errors are *[client.Error]. A read is repeated across a failover, and so is a
// change that is known not to have been made. A change that may have been made
// fails with [client.ErrOutcomeUnknown]: read the state to find out.
package admin

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/control"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// Config says where the cluster is. Seeds and Key are required. The fields that
// [client.Config] also has mean the same here.
type Config struct {
	Seeds []string
	// Key is the nodes' admin key.
	Key  string
	Name string
	// Timeout bounds a request whose context has no deadline. The default is 30 s.
	Timeout time.Duration
	TLS     *tls.Config
	Dialer  func(ctx context.Context, network, address string) (net.Conn, error)
	OnState func(client.Status)
	// OnEvent, if set, gets the leader's events in order, on the goroutine that
	// runs OnState. Events are not kept, so those during a failover are missed.
	OnEvent func(Event)
}

// A Client is a session of the built-in app console. It is safe for concurrent use.
type Client struct {
	conn     *client.Client
	timeout  time.Duration
	backupMu sync.Mutex
}

const (
	defaultTimeout = 30 * time.Second
	retryPause     = 50 * time.Millisecond
	pageSize       = 500
)

// Dial logs in, trying until ctx ends. A wrong key fails at once.
func Dial(ctx context.Context, cfg Config) (*Client, error) { return dial(ctx, cfg, nil) }

func dial(ctx context.Context, cfg Config, onNoLeader func([]wire.Member)) (*Client, error) {
	options := control.Options{OnNoLeader: onNoLeader}
	if cfg.OnEvent != nil {
		options.OnEvent = func(id int16, body []byte) {
			if event, ok := parseEvent(id, body); ok {
				cfg.OnEvent(event)
			}
		}
	}
	conn, err := client.Dial(control.With(ctx, options), client.Config{
		Seeds: cfg.Seeds, App: names.ConsoleApp, Key: cfg.Key, Name: cfg.Name,
		Timeout: cfg.Timeout, TLS: cfg.TLS, Dialer: cfg.Dialer, OnState: cfg.OnState,
	})
	if err != nil {
		return nil, err
	}
	return &Client{conn: conn, timeout: cmp.Or(cfg.Timeout, defaultTimeout)}, nil
}

// Conn returns the session as an ordinary client, which may call any app.
func (c *Client) Conn() *client.Client { return c.conn }

// Close logs out. It waits up to a second for the cluster to confirm that.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return c.conn.Shutdown(ctx)
}

func (c *Client) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.timeout)
}

// request repeats a request while it fails in a way that again accepts.
func (c *Client) request(ctx context.Context, op int16, body any, again func(error) bool) ([]byte, error) {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	for {
		answer, err := control.Request(ctx, c.conn, op, body)
		if err == nil || !again(err) || !pause(ctx) {
			return answer, err
		}
	}
}

// pause waits a moment, and reports whether ctx still runs.
func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
	case <-time.After(retryPause):
	}
	return ctx.Err() == nil
}

func inDoubt(err error) bool { return errors.Is(err, client.ErrOutcomeUnknown) }

// interrupted reports whether err comes of a failover rather than of the request.
func interrupted(err error) bool { return inDoubt(err) || errors.Is(err, client.ErrUnavailable) }

func read[T any](ctx context.Context, c *Client, op int16, body any) (T, error) {
	answer, err := c.request(ctx, op, body, interrupted)
	if inDoubt(err) {
		err = client.Errorf(client.ErrUnavailable, "the leader was lost, and no other answered in time")
	}
	return decode[T](answer, err)
}

func write[T any](ctx context.Context, c *Client, op int16, body any) (T, error) {
	answer, err := c.request(ctx, op, body, func(err error) bool {
		return errors.Is(err, client.ErrUnavailable) && !client.MaybeRan(err)
	})
	if e, ok := errors.AsType[*client.Error](err); ok && (e.MaybeRan || inDoubt(e)) {
		err = outcomeUnknown(e)
	}
	return decode[T](answer, err)
}

func outcomeUnknown(cause *client.Error) error {
	e := client.Errorf(client.ErrOutcomeUnknown, "the change may or may not have been made: %s", cause.Message)
	e.MaybeRan = true
	return e
}

func decode[T any](answer []byte, err error) (T, error) {
	var v T
	if err != nil || len(answer) == 0 {
		return v, err
	}
	if err := json.Unmarshal(answer, &v); err != nil {
		return v, client.Errorf(client.ErrBadAnswer, "decoding the cluster's answer: %w", err)
	}
	return v, nil
}

// convert applies f to each element of a list.
func convert[From, To any](list []From, f func(From) To) []To {
	var converted []To
	for _, element := range list {
		converted = append(converted, f(element))
	}
	return converted
}
