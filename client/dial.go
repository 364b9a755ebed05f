package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

const defaultPort = "7420"

// A dialer opens connections. It alone knows their transport.
type dialer struct {
	dial func(ctx context.Context, network, address string) (net.Conn, error)
	tls  *tls.Config // nil for plain TCP
}

// newDialer also returns the seeds as host:port, or as the URLs of gateways.
func newDialer(cfg Config) (dialer, []string, error) {
	d := dialer{dial: cfg.Dialer, tls: cfg.TLS}
	if d.dial == nil {
		// Heartbeats do the work of TCP's keep-alive.
		d.dial = (&net.Dialer{KeepAlive: -1}).DialContext
	}
	var seeds []string
	for _, seed := range cfg.Seeds {
		if seed = strings.TrimSpace(seed); seed == "" {
			continue
		}
		address, err := d.parseSeed(seed)
		if err != nil {
			return d, nil, err
		}
		if len(seeds) > 0 && isWebSocket(address) != isWebSocket(seeds[0]) {
			return d, nil, Errorf(ErrBadRequest, "the seeds %q and %q do not mix: give only WebSocket URLs, or none", seeds[0], address)
		}
		if !slices.Contains(seeds, address) {
			seeds = append(seeds, address)
		}
	}
	if len(seeds) == 0 {
		return d, nil, Errorf(ErrBadRequest, "Config.Seeds is empty")
	}
	return d, seeds, nil
}

func (d *dialer) parseSeed(seed string) (string, error) {
	if isWebSocket(seed) {
		return webSocketSeed(seed)
	}
	rest, secure := strings.CutPrefix(seed, "tls://")
	if secure && d.tls == nil {
		d.tls = &tls.Config{}
	}
	address, ok := hostPort(rest)
	if !ok {
		return "", Errorf(ErrBadRequest, "the seed %q is not host:port, tls://host:port, ws://host:port or wss://host:port", seed)
	}
	return address, nil
}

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

// A link is a connection on which a leader has said hello.
type link struct {
	address string
	stream  net.Conn
	socket  net.Conn // beneath any TLS, whose Close can block
	in      inbox
	hello   wire.Hello
	rtt     time.Duration // how long it took to connect
}

func (l *link) close() { _ = l.socket.Close() }

// open connects and waits for the leader's hello. A node that has no leader
// says so, which held is told, and says hello once it has one. So does a busy
// follower, which names the leader and is asked to relay unless held says to leave.
func (d dialer) open(ctx context.Context, address string, held func(wire.GoAway) (leave bool)) (*link, error) {
	connect := d.openTCP
	if isWebSocket(address) {
		connect = d.openWebSocket
	}
	l, handshake, err := connect(ctx, address)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, l.close)
	if err = handshake(); err == nil {
		err = l.greet(held)
	}
	if !keep() {
		return nil, ctx.Err()
	}
	if err != nil {
		l.close()
		return nil, err
	}
	if isWebSocket(address) {
		// These are not gateways. Without them the client keeps to its seeds.
		l.hello.Leader, l.hello.Nodes = "", nil
	}
	return l, nil
}

// openTCP has no handshake of its own: that of TLS comes with the first read.
func (d dialer) openTCP(ctx context.Context, address string) (*link, func() error, error) {
	began := time.Now()
	socket, err := d.dial(ctx, "tcp", address)
	if err != nil {
		return nil, nil, err
	}
	l := &link{address: address, stream: socket, socket: socket, rtt: time.Since(began)}
	if d.tls != nil {
		config := d.tls
		if config.ServerName == "" {
			config = config.Clone()
			config.ServerName, _, _ = net.SplitHostPort(address)
		}
		l.stream = tls.Client(socket, config)
	}
	return l, func() error { return nil }, nil
}

var (
	errHungUp   = errors.New("the connection was closed")
	errDiverted = errors.New("it is a busy follower")
)

func (l *link) greet(held func(wire.GoAway) (leave bool)) error {
	for {
		f, err := l.in.next(wire.MaxLoginLength)
		if err != nil {
			return fmt.Errorf("this is not the client port of an SOE node, or it wants TLS: %w", err)
		}
		if f == nil {
			if err := l.in.fill(l.stream, 0); errors.Is(err, io.EOF) {
				return errHungUp
			} else if err != nil {
				return err
			}
			continue
		}
		switch f.Header().Service {
		case wire.OpHello:
			return f.Decode(&l.hello)
		case wire.OpGoAway:
			var away wire.GoAway
			if err := f.Decode(&away); err != nil {
				return err
			}
			if away.Code != wire.CodeNoLeader {
				return &Error{Code: Code(away.Code), Message: away.Message}
			}
			if held(away) {
				return errDiverted
			} else if away.Leader != "" {
				if _, err := l.stream.Write(wire.RelayRequest()); err != nil {
					return err
				}
			}
		}
	}
}
