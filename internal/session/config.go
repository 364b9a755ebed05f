package session

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
)

// Config sets up a Session. Seeds, App, Key and NewError are required.
type Config struct {
	// These are documented in client.Config.
	Seeds      []string
	App        string
	Key        string
	RenewKey   func(context.Context) (string, error)
	Several    bool
	CallOnly   bool
	Window     int
	Sn         int
	Name       string
	Steering   wire.Steering
	Timeout    time.Duration
	HighWater  int
	MaxStreams int
	Heartbeat  time.Duration
	Grace      time.Duration
	TLS        *tls.Config
	GetTLS     func() *tls.Config
	Dialer     transport.DialFunc
	Logger     *slog.Logger

	// Services are what the session provides.
	Services []Service
	// NewJob allocates the Job of each incoming call, so that its owner can embed
	// it in a larger object. It is required if there are Services.
	NewJob func() *Job

	// NewError makes every error with a code that leaves the session. Users must
	// get a *client.Error, which this package cannot import. cause may be nil.
	NewError func(e *wire.Error, cause error) error
	// NoHeartbeatEvents asks the leader not to send OnEvent the lists of heartbeats.
	NoHeartbeatEvents bool

	// The callbacks below may be nil. They run one at a time and in order, without
	// the lock, so they may block or use the session.

	// OnState gets each change of state, from the first login on.
	OnState func(Status)
	// OnDialError gets a limit or a certificate that Dial is waiting out.
	OnDialError func(error)
	// OnEvent, if set, makes the login ask for events, and gets each one.
	OnEvent func(event int16, body []byte)
	// OnNoLeader gets the view of each node that says it has no leader, during Dial too.
	OnNoLeader func(members []wire.Member)
}

const (
	// DefaultTimeout is the default of Config.Timeout.
	DefaultTimeout   = 30 * time.Second
	defaultHighWater = 512
)

// complete checks the configuration and fills in its defaults.
func (c *Config) complete() error {
	if fixed := c.TLS; fixed != nil && c.GetTLS == nil {
		c.GetTLS = func() *tls.Config { return fixed }
	}
	c.Key = wire.TrimKey(c.Key)
	outside := func(d, low, high time.Duration) bool { return d != 0 && (d < low || d > high) }
	hasEndpointKey := endpointkey.Is(c.Key) || c.RenewKey != nil
	isEndpoint := strings.Contains(c.App, "@")
	if err := names.CheckAddress(c.App); isEndpoint && err != nil {
		return c.NewError(wire.Errorf(wire.CodeBadRequest, "%v", err), nil)
	}
	var problem string
	switch {
	case c.App == "" && !hasEndpointKey:
		problem = "App is empty"
	case c.Key == "" && !hasEndpointKey:
		problem = "Key is empty"
	case (c.Several || c.CallOnly) && !isEndpoint && !hasEndpointKey:
		problem = "Several and Config.CallOnly are for an endpoint, whose App is NAME@APP"
	case c.CallOnly && len(c.Services) > 0:
		problem = "CallOnly allows no Services"
	case c.Sn != 0 && (isEndpoint || hasEndpointKey):
		problem = "Sn is for an instance, and an endpoint has none"
	case c.Window < 0 || c.Window > wire.MaxWindow:
		problem = "Window is not between 1 and 65535"
	case c.Sn < 0 || c.Sn > 255:
		problem = "Sn is not between 1 and 255"
	case c.Timeout < 0:
		problem = "Timeout is negative"
	case c.HighWater < 0:
		problem = "HighWater is negative"
	case c.MaxStreams < 0:
		problem = "MaxStreams is negative"
	case outside(c.Heartbeat, 100*time.Millisecond, time.Minute):
		problem = "Heartbeat is not between 100ms and 1m"
	case outside(c.Grace, time.Second, time.Minute):
		problem = "Grace is not between 1s and 1m"
	}
	if problem != "" {
		return c.NewError(wire.Errorf(wire.CodeBadRequest, "Config.%s", problem), nil)
	}
	if err := c.Steering.CheckSteering(len(c.Services) > 0 && !isEndpoint && !hasEndpointKey); err != nil {
		return c.NewError(wire.Errorf(wire.CodeBadRequest, "%v", err), nil)
	}
	c.Window = cmp.Or(c.Window, wire.DefaultWindow)
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	c.HighWater = cmp.Or(c.HighWater, defaultHighWater)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return nil
}
