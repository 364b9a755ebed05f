package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/coalesce"
	"github.com/soe-router/soe/internal/dnscache"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

const defaultPort = "7420"

// A DialFunc opens a TCP connection, as net.Dialer's DialContext does.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// A Dialer opens connections. It is safe for concurrent use.
type Dialer struct {
	dns   *dnscache.Cache
	tls   func() *tls.Config // nil for plain TCP
	seeds []string
	// cluster is the id of the cluster of the last login, or nil.
	cluster atomic.Pointer[string]
}

// NewDialer checks the seeds, whose form also chooses the transport. dial and
// getTLS may be nil. Its errors are *wire.Error. The caller must close the Dialer.
func NewDialer(seeds []string, dial DialFunc, getTLS func() *tls.Config) (*Dialer, error) {
	// The caller's own dial gets the names, since it may resolve them in its own way.
	network := dnscache.Network{Dial: dial}
	if dial == nil {
		// Heartbeats do the work of TCP's keep-alive.
		network = dnscache.Network{Dial: (&net.Dialer{KeepAlive: -1}).DialContext, Lookup: net.DefaultResolver.LookupIPAddr}
	}
	d := &Dialer{dns: dnscache.New(network), tls: getTLS}
	for _, seed := range seeds {
		seed = strings.TrimSpace(seed)
		if seed == "" {
			continue
		}
		address, err := d.parseSeed(seed)
		if err != nil {
			return nil, err
		}
		if len(d.seeds) > 0 && isWebSocket(address) != isWebSocket(d.seeds[0]) {
			return nil, wire.Errorf(wire.CodeBadRequest, "the seeds %q and %q do not mix: give only WebSocket URLs, or none", d.seeds[0], address)
		}
		if !slices.Contains(d.seeds, address) {
			d.seeds = append(d.seeds, address)
		}
	}
	if len(d.seeds) == 0 {
		return nil, wire.Errorf(wire.CodeBadRequest, "Config.Seeds is empty")
	}
	return d, nil
}

// Close stops the Dialer's lookups. Its connections stay open.
func (d *Dialer) Close() { d.dns.Close() }

// RecordLogin learns from the connection on which the client is about to log in:
// which cluster to expect at a last known address, and which names to look up
// before a failover needs them.
func (d *Dialer) RecordLogin(c *Conn) {
	cluster := c.Hello.Cluster
	d.cluster.Store(&cluster)
	var hops []string
	for _, address := range slices.Concat(d.seeds, []string{c.Hello.Leader}, c.Hello.Nodes) {
		if hop, _, err := firstHop(address); err == nil {
			hops = append(hops, hop)
		}
	}
	d.dns.Track(hops)
}

// Seeds returns the seeds without repeats, as host:port or as the URLs of gateways.
func (d *Dialer) Seeds() []string { return d.seeds }

// parseSeed returns a seed's address. A "tls://" seed turns TLS on for every
// connection, since the addresses that nodes advertise have no scheme.
func (d *Dialer) parseSeed(seed string) (string, error) {
	if err := names.CheckBrackets(seed); err != nil {
		return "", wire.Errorf(wire.CodeBadRequest, "the seed %v", err)
	}
	if isWebSocket(seed) {
		return parseWebSocketSeed(seed)
	}
	rest, secure := strings.CutPrefix(seed, "tls://")
	if secure && d.tls == nil {
		d.tls = func() *tls.Config { return &tls.Config{} }
	}
	address, ok := hostPort(rest)
	if !ok {
		return "", wire.Errorf(wire.CodeBadRequest, "the seed %q is not host:port, tls://host:port, ws://host:port or wss://host:port", seed)
	}
	return address, nil
}

// hostPort adds the default port if there is none, and reports whether the result is valid.
func hostPort(seed string) (string, bool) {
	host, port, err := net.SplitHostPort(seed)
	if err != nil {
		host, port = strings.Trim(seed, "[]"), defaultPort
		if host == "" || strings.Contains(host, ":") && net.ParseIP(host) == nil {
			return "", false
		}
	}
	n, err := strconv.ParseUint(port, 10, 16)
	return net.JoinHostPort(host, port), err == nil && n > 0 && !strings.ContainsAny(host, "/, ")
}

// Dial connects and waits for the leader's hello.
//
// Two kinds of node first send GOAWAY no_leader, which is passed to onNoLeader.
// A node that has no leader says hello once it has one. A busy follower names
// the leader in the GOAWAY, and is asked to relay all the same. In both cases
// Dial fails instead if onNoLeader says to leave.
//
// Any other GOAWAY, as for a banned address, is returned as a *wire.Error.
func (d *Dialer) Dial(ctx context.Context, address string, onNoLeader func(wire.GoAway) (leave bool)) (*Conn, error) {
	hop, proxy, err := firstHop(address)
	if err != nil {
		return nil, err
	}
	connected := false
	c, err := dnscache.Dial(ctx, d.dns, hop, func(ctx context.Context, route dnscache.Route) (*Conn, error) {
		began := time.Now()
		socket, err := route.Connect(ctx)
		connected = err == nil
		if !connected {
			return nil, err
		}
		return d.handshake(ctx, newConn(address, socket, time.Since(began)), route, proxy, onNoLeader)
	})
	if !connected && proxy != nil {
		return nil, fmt.Errorf("reaching the proxy of HTTPS_PROXY: %s", err) //nolint:errorlint // unwrapped, it would read as the seed's own error
	}
	return c, err
}

// handshake takes a new connection as far as the hello, and closes it if that
// fails. proxy is nil unless the route leads to one.
func (d *Dialer) handshake(ctx context.Context, c *Conn, route dnscache.Route, proxy *url.URL, onNoLeader func(wire.GoAway) bool) (*Conn, error) {
	// Closing the socket is what interrupts the handshake when ctx ends.
	stop := context.AfterFunc(ctx, c.Close)
	var err error
	if isWebSocket(c.Address) {
		err = d.startWebSocket(ctx, c, proxy)
	} else {
		d.startTLS(c)
	}
	if err == nil {
		err = c.awaitHello(onNoLeader)
	}
	if d.mayBeStranger(c, err) {
		err = cmp.Or(route.Confirm(ctx), err)
	}
	if stillOpen := stop(); !stillOpen {
		return nil, fmt.Errorf("%w: %w", ErrNoHello, ctx.Err())
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	if isWebSocket(c.Address) {
		// The advertised addresses are client ports, not gateways, so this client
		// must keep to its seeds.
		c.Hello.Leader, c.Hello.Nodes = "", nil
	}
	return c, nil
}

// mayBeStranger reports whether the outcome of a handshake must not be believed of
// a last known address, which may have passed to another cluster. Such an outcome
// would make the client change clusters, give up, or blame its certificates.
func (d *Dialer) mayBeStranger(c *Conn, err error) bool {
	if err != nil {
		refusal, refused := errors.AsType[*wire.Error](err)
		return refused && refusal.Code == wire.CodeBanned || IsTLSFailure(err)
	}
	cluster := d.cluster.Load()
	return cluster == nil || *cluster != c.Hello.Cluster
}

// startTLS puts a connection to a client port under TLS, if that is on. The
// handshake happens in the first read.
func (d *Dialer) startTLS(c *Conn) {
	if d.tls == nil {
		return
	}
	config := d.tls()
	if config.ServerName == "" {
		config = config.Clone()
		config.ServerName, _, _ = net.SplitHostPort(c.Address)
	}
	c.stream = tls.Client(&coalesce.Conn{Conn: c.socket, Socket: c.nonblocking}, config)
}

// IsTLSFailure reports whether the client refused the node's certificate, or the
// node sent a TLS alert, which is how it refuses the client's.
func IsTLSFailure(err error) bool {
	_, refused := errors.AsType[*tls.CertificateVerificationError](err)
	op, ok := errors.AsType[*net.OpError](err)
	return refused || ok && op.Op == "remote error"
}
