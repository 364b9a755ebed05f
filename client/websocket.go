package client

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/soe-router/soe/internal/wire"
)

var defaultPorts = map[string]string{"ws": "80", "http": "80", "wss": "443", "https": "443"}

func isWebSocket(seed string) bool {
	return strings.HasPrefix(seed, "ws://") || strings.HasPrefix(seed, "wss://")
}

// webSocketSeed checks a seed and gives it its path. Its errors leave the seed
// out, since it may hold a password.
func webSocketSeed(seed string) (string, error) {
	u, err := url.Parse(seed)
	if err != nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", Errorf(ErrBadRequest, "a WebSocket seed is wss://host:port/path, with no user, password or query")
	}
	if _, ok := hostPort(endpoint(u)); !ok || u.Hostname() == "" {
		return "", Errorf(ErrBadRequest, "the seed %q needs a host, and a port from 1 to 65535 if it has one", seed)
	}
	if u.Path == "" || u.Path == "/" {
		u.Path = "/ws"
	}
	return u.String(), nil
}

func endpoint(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}

// openWebSocket connects to a gateway, and returns what does the handshakes.
func (d dialer) openWebSocket(ctx context.Context, seed string) (*link, func() error, error) {
	gateway, _ := url.Parse(seed) // webSocketSeed has checked it
	// A proxy may not understand an upgrade, so even ws:// goes through a tunnel, as in browsers.
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: endpoint(gateway)}})
	if err != nil || proxy != nil && proxy.Scheme != "http" && proxy.Scheme != "https" {
		return nil, nil, errors.New("HTTPS_PROXY is not an http:// or https:// URL")
	}
	began := time.Now()
	socket, err := d.dial(ctx, "tcp", endpoint(cmp.Or(proxy, gateway)))
	if err != nil && proxy != nil {
		err = fmt.Errorf("reaching the proxy of HTTPS_PROXY: %s", err) //nolint:errorlint // unwrapped, it would read as the seed's own error
	}
	if err != nil {
		return nil, nil, err
	}
	l := &link{address: seed, stream: socket, socket: socket, rtt: time.Since(began)}
	return l, func() (err error) {
		if proxy != nil {
			if l.stream, err = tunnel(socket, proxy, endpoint(gateway)); err != nil {
				return fmt.Errorf("the proxy %s: %w", proxy.Host, err)
			}
		}
		if gateway.Scheme == "wss" || d.tls != nil {
			config := cmp.Or(d.tls, &tls.Config{}).Clone()
			config.ServerName, config.NextProtos = cmp.Or(config.ServerName, gateway.Hostname()), nil
			l.stream = tls.Client(l.stream, config)
		}
		l.stream, err = upgrade(ctx, l.stream, *gateway)
		return err
	}, nil
}

// tunnel asks a proxy to join the connection to the target.
func tunnel(conn net.Conn, proxy *url.URL, target string) (net.Conn, error) {
	if proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: proxy.Hostname()})
	}
	connect := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	if user := proxy.User; user != nil {
		password, _ := user.Password()
		connect.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := connect.Write(conn); err != nil {
		return nil, err
	}
	// The client speaks next, so the reader can have taken nothing of the tunnel's.
	response, err := http.ReadResponse(bufio.NewReader(conn), connect) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return conn, nil
}

// upgrade opens a WebSocket on conn, and returns the bytes of its messages.
func upgrade(ctx context.Context, conn net.Conn, gateway url.URL) (net.Conn, error) {
	gateway.Scheme = "ws" // conn has any TLS already
	sniffed := &sniffer{Conn: conn}
	once := &http.Client{
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return sniffed, nil },
			DisableKeepAlives: true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	ws, response, err := websocket.Dial(ctx, gateway.String(), &websocket.DialOptions{HTTPClient: once}) //nolint:bodyclose // Dial closes it
	switch {
	case err == nil:
		return websocket.NetConn(context.WithoutCancel(ctx), ws, websocket.MessageBinary), nil
	case response == nil && sniffed.foreign.Load():
		return nil, errors.New("this port does not speak HTTP: is it that of --gateway-listen?")
	case response == nil:
		return nil, err
	}
	why := wire.Error{Message: "is this the port of --gateway-listen, and does it want wss://?"}
	_ = json.NewDecoder(response.Body).Decode(&why) // only a gateway explains itself
	return nil, fmt.Errorf("a WebSocket was refused with %d %s: %s", response.StatusCode, http.StatusText(response.StatusCode), why.Message)
}

// A sniffer notes whether its peer speaks something other than HTTP. What
// net/http says of that depends on whether the request had been sent yet.
type sniffer struct {
	net.Conn
	heard   bool
	foreign atomic.Bool
}

func (s *sniffer) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	if n > 0 && !s.heard {
		s.heard = true
		s.foreign.Store(b[0] != 'H')
	}
	return n, err
}
