package transport

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

const defaultPort = "7420"

// A DialFunc opens a TCP connection, as net.Dialer's DialContext does.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// A Dialer opens connections. It is safe for concurrent use.
type Dialer struct {
	dial  DialFunc
	tls   func() *tls.Config // nil for plain TCP
	seeds []string
}

// NewDialer checks the seeds, whose form also chooses the transport. dial and
// getTLS may be nil. Its errors are *wire.Error.
func NewDialer(seeds []string, dial DialFunc, getTLS func() *tls.Config) (*Dialer, error) {
	d := &Dialer{dial: dial, tls: getTLS}
	if d.dial == nil {
		// Heartbeats do the work of TCP's keep-alive.
		d.dial = (&net.Dialer{KeepAlive: -1}).DialContext
	}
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
	connect := d.connectTCP
	if isWebSocket(address) {
		connect = d.connectWebSocket
	}
	c, handshake, err := connect(ctx, address)
	if err != nil {
		return nil, err
	}
	// Closing the socket is what interrupts the handshake when ctx ends.
	stop := context.AfterFunc(ctx, c.Close)
	err = handshake()
	if err == nil {
		err = c.awaitHello(onNoLeader)
	}
	if stillOpen := stop(); !stillOpen {
		return nil, ctx.Err()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	if isWebSocket(address) {
		// The advertised addresses are client ports, not gateways, so this client
		// must keep to its seeds.
		c.Hello.Leader, c.Hello.Nodes = "", nil
	}
	c.nonblocking.init(c.stream)
	return c, nil
}

// connectTCP connects to a client port. The handshake that it returns does
// nothing, since that of TLS happens in the first read.
func (d *Dialer) connectTCP(ctx context.Context, address string) (c *Conn, handshake func() error, err error) {
	began := time.Now()
	socket, err := d.dial(ctx, "tcp", address)
	if err != nil {
		return nil, nil, err
	}
	c = &Conn{Address: address, RTT: time.Since(began), stream: socket, socket: socket}
	if d.tls != nil {
		config := d.tls()
		if config.ServerName == "" {
			config = config.Clone()
			config.ServerName, _, _ = net.SplitHostPort(address)
		}
		c.stream = tls.Client(socket, config)
	}
	return c, func() error { return nil }, nil
}
