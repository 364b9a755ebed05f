// Package admin manages an SOE cluster: its apps, bans, sessions, mailboxes and
// nodes. It logs in with the admin key, on the client port.
//
// [Dial] returns a [Client], which has a method for each admin request. Like an
// ordinary client it follows the leader by itself. To watch the cluster, set
// Config.OnEvent. To ask a cluster that may have no leader, use [GetStatus].
//
// A method that returns a whole list reads it in pages. Each page has Config.Timeout,
// unless the context has a deadline.
//
// Errors are *[client.Error]. A read is repeated across a failover, and so is a
// change that is known not to have been made. A change that may have been made
// fails with [client.ErrOutcomeUnknown]: read the state to find out. [Client.IfVersion]
// and [Client.SwapBan] make a change only if nobody has made another since that was read.
package admin

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/internal/wire"
)

// Config says where the cluster is. Seeds and Key are required.
type Config struct {
	// Seeds are addresses of nodes, as in [client.Config].
	Seeds []string
	// Key is the nodes' admin key.
	Key string
	// Name labels the session, and the changes that it makes in the audit record.
	Name string
	// Timeout bounds a request whose context has no deadline. The default is 30 s.
	Timeout time.Duration
	// TLS, if set, is used for every connection.
	TLS *tls.Config
	// GetTLS, if set, takes the place of TLS, as in [client.Config].
	GetTLS func() *tls.Config
	// Dialer opens the TCP connections, beneath any TLS, and is given host names
	// unresolved. The default remembers their IPs, so that it can reconnect without DNS.
	Dialer func(ctx context.Context, network, address string) (net.Conn, error)
	// OnState is told of each change in the connection, in order and on a
	// goroutine of its own.
	OnState func(client.Status)
	// OnDialError is told why Dial is still trying, as in [client.Config].
	OnDialError func(error)
	// OnEvent, if set, gets the leader's events in order, on the goroutine that
	// runs OnState. Events are not kept, so those during a failover are missed.
	OnEvent func(Event)
	// NoHeartbeatEvents asks the leader to leave [Heartbeats] out of the events, which
	// saves it from gathering them. A leader of an older release sends them anyway.
	NoHeartbeatEvents bool
}

// A Client is a session of the built-in app console. It is safe for concurrent use.
type Client struct {
	session *session.Session
	conn    *client.Client // the same session, for Conn
	timeout time.Duration
	// backupMu is held for a whole Backup, since the leader keeps only one for
	// each connection.
	backupMu sync.Mutex
}

// Dial logs in, trying until ctx ends. A wrong key or a limit fails at once.
func Dial(ctx context.Context, cfg Config) (*Client, error) { return dial(ctx, cfg.sessionConfig()) }

func dial(ctx context.Context, cfg session.Config) (*Client, error) {
	s, err := session.Dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	c := &Client{session: s, conn: new(client.Client), timeout: cmp.Or(cfg.Timeout, session.DefaultTimeout)}
	s.Bind(c.conn)
	return c, nil
}

// sessionConfig returns the settings for a session of the built-in app.
func (cfg Config) sessionConfig() session.Config {
	settings := session.Config{
		Seeds: cfg.Seeds, App: names.ConsoleApp, Key: cfg.Key, Name: cfg.Name,
		Timeout: cfg.Timeout, TLS: cfg.TLS, GetTLS: cfg.GetTLS, Dialer: cfg.Dialer, NewError: newError,
		NoHeartbeatEvents: cfg.NoHeartbeatEvents, OnDialError: cfg.OnDialError,
	}
	if cfg.OnState != nil {
		settings.OnState = func(s session.Status) {
			cfg.OnState(client.Status{
				State: client.State(s.State), Err: s.Err, Address: s.Address, Leader: s.Leader, Term: s.Term, Via: s.Via,
				Session: s.Session, Instance: s.Instance,
			})
		}
	}
	if cfg.OnEvent != nil {
		settings.OnEvent = func(id int16, body []byte) {
			if event, ok := parseEvent(id, body); ok {
				cfg.OnEvent(event)
			}
		}
	}
	return settings
}

// newError is how the session makes a *client.Error. Only Errorf can give one its cause.
func newError(from *wire.Error, cause error) error {
	e := client.Errorf(client.Code(from.Code), "%w", cause)
	e.Message, e.MaybeRan, e.HTTP = from.Message, from.MaybeRan, (*client.HTTPError)(from.HTTP)
	return e
}

// Conn returns the session as an ordinary client, which may call any app.
func (c *Client) Conn() *client.Client { return c.conn }

// Close logs out. It waits up to a second for the cluster to confirm that.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return c.conn.Shutdown(ctx)
}
