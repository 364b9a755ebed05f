package transport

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

	"github.com/coder/websocket"

	"github.com/soe-router/soe/internal/wire"
)

var defaultPorts = map[string]string{"ws": "80", "http": "80", "wss": "443", "https": "443"}

func isWebSocket(seed string) bool {
	return strings.HasPrefix(seed, "ws://") || strings.HasPrefix(seed, "wss://")
}

// parseWebSocketSeed checks a seed and gives it its path. Its errors leave the seed
// out, since it may hold a password.
func parseWebSocketSeed(seed string) (string, error) {
	u, err := url.Parse(seed)
	if err != nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", wire.Errorf(wire.CodeBadRequest, "a WebSocket seed is wss://host:port/path, with no user, password or query")
	}
	if _, ok := hostPort(urlHostPort(u)); !ok || u.Hostname() == "" {
		return "", wire.Errorf(wire.CodeBadRequest, "the seed %q needs a host, and a port from 1 to 65535 if it has one", seed)
	}
	if u.Path == "" || u.Path == "/" {
		u.Path = "/ws"
	}
	return u.String(), nil
}

// urlHostPort returns the host and port that a URL leads to.
func urlHostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}

// firstHop returns the host and port to which a dial of the address connects. For
// a gateway that may be a proxy, which is then returned too.
func firstHop(address string) (hop string, proxy *url.URL, err error) {
	if !isWebSocket(address) {
		return address, nil, nil
	}
	gateway, err := url.Parse(address)
	if err != nil {
		return "", nil, err
	}
	// A proxy may not understand an upgrade, so even ws:// goes through a tunnel, as in browsers.
	proxy, err = http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: urlHostPort(gateway)}})
	if err != nil || proxy != nil && proxy.Scheme != "http" && proxy.Scheme != "https" {
		return "", nil, errors.New("HTTPS_PROXY is not an http:// or https:// URL")
	}
	return urlHostPort(cmp.Or(proxy, gateway)), proxy, nil
}

// startWebSocket does the CONNECT of the proxy, if there is one, and then TLS and
// the HTTP upgrade.
func (d *Dialer) startWebSocket(ctx context.Context, c *Conn, proxy *url.URL) (err error) {
	gateway, _ := url.Parse(c.Address) // firstHop has checked it
	if proxy != nil {
		c.stream, err = tunnel(c.socket, proxy, urlHostPort(gateway))
		if err != nil {
			return fmt.Errorf("the proxy %s: %w", proxy.Host, err)
		}
	}
	if gateway.Scheme == "wss" || d.tls != nil {
		config := &tls.Config{}
		if d.tls != nil {
			config = d.tls().Clone()
		}
		config.ServerName, config.NextProtos = cmp.Or(config.ServerName, gateway.Hostname()), nil
		c.stream = tls.Client(c.stream, config)
	}
	c.stream, err = upgrade(ctx, c.stream, *gateway)
	return err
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
	// The buffered reader can be discarded: the client speaks first in the tunnel,
	// so nothing follows the response yet.
	response, err := http.ReadResponse(bufio.NewReader(conn), connect) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return conn, nil
}

// upgrade opens a WebSocket on conn, and returns its messages as a byte stream.
func upgrade(ctx context.Context, conn net.Conn, gateway url.URL) (net.Conn, error) {
	gateway.Scheme = "ws" // conn has any TLS already
	sniffed := &sniffer{Conn: conn}
	httpClient := &http.Client{
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return sniffed, nil },
			DisableKeepAlives: true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	ws, response, err := websocket.Dial(ctx, gateway.String(), &websocket.DialOptions{HTTPClient: httpClient}) //nolint:bodyclose // Dial closes it
	switch {
	case err == nil:
		return websocket.NetConn(context.WithoutCancel(ctx), ws, websocket.MessageBinary), nil
	case response == nil && sniffed.notHTTP.Load():
		return nil, errors.New("this port does not speak HTTP: is it that of --gateway-listen?")
	case response == nil:
		return nil, err
	}
	why := wire.Error{Message: "is this the port of --gateway-listen, and does it want wss://?"}
	_ = json.NewDecoder(response.Body).Decode(&why) // only a gateway explains itself
	if why.Code == wire.CodeLimit {
		return nil, &wire.Error{Code: why.Code, Message: why.Message}
	}
	return nil, fmt.Errorf("a WebSocket was refused with %d %s: %s", response.StatusCode, http.StatusText(response.StatusCode), why.Message)
}

// A sniffer tells from the first byte whether its peer speaks something other
// than HTTP. The error of net/http cannot be used for that, because it depends
// on whether the request had been sent when the byte came.
type sniffer struct {
	net.Conn
	started bool // the first byte has been read
	notHTTP atomic.Bool
}

func (s *sniffer) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	if n > 0 && !s.started {
		s.started = true
		s.notHTTP.Store(b[0] != 'H')
	}
	return n, err
}
