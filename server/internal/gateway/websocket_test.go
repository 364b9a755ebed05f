package gateway_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/test/certs"
)

// Go uses no proxy for loopback, so a gateway behind the proxy has a name that only the proxy knows.
const behindProxy = "gateway.test"

var (
	authority    = certs.NewAuthority()
	proxyAddress string
)

// TestMain sets HTTPS_PROXY, which a process reads only once.
func TestMain(m *testing.M) {
	proxy := httptest.NewServer(http.HandlerFunc(serveConnectProxy))
	proxyAddress = proxy.Listener.Addr().String()
	for name, value := range map[string]string{"HTTPS_PROXY": "http://me:s3cret@" + proxyAddress, "NO_PROXY": "", "no_proxy": ""} {
		if err := os.Setenv(name, value); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
	proxy.Close()
}

// serveConnectProxy is a CONNECT proxy that leads only to loopback.
func serveConnectProxy(w http.ResponseWriter, r *http.Request) {
	host, port, _ := net.SplitHostPort(r.RequestURI)
	if r.Method != http.MethodConnect || host != behindProxy || r.Header.Get("Proxy-Authorization") != "Basic bWU6czNjcmV0" {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	far, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(far, near)
		far.Close()
	}()
	_, _ = io.Copy(near, far)
}

// dialOnly is a Dialer that fails the test if it is asked for any other address.
func dialOnly(t *testing.T, allowed string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != allowed {
			t.Errorf("the client dialed %s, and not %s", address, allowed)
			return nil, errors.New("not allowed")
		}
		return dialFrom("")(ctx, network, address)
	}
}

func withTLS(t *testing.T, clientCerts bool) func(*server.Config) {
	return func(cfg *server.Config) {
		var err error
		cfg.TLSCert, cfg.TLSKey, err = authority.Issue("127.0.0.1", behindProxy).Write(t.TempDir(), "node")
		must(t, err)
		if clientCerts {
			cfg.TLSClientCA, _, err = authority.Write(t.TempDir(), "ca")
			must(t, err)
		}
	}
}

func clientTLS(cfg server.Config) *tls.Config {
	if cfg.TLSCert == "" {
		return nil
	}
	return authority.Trust(authority.Issue("client"))
}

func (u caller) config(seed string) client.Config {
	return client.Config{Seeds: []string{seed}, App: u.app, Key: u.key}
}

// callsAndProvides sends the largest payload out through the client's connection and back in.
func callsAndProvides(t *testing.T, s *fixture, cfg client.Config) *client.Client {
	t.Helper()
	cfg.Services = s.services()
	c := s.dial(cfg)
	payload := bytes.Repeat([]byte("0123456789abcdef"), 4<<20/16)
	if answer, err := c.Call(s.context(), cfg.App, "echo", payload); err != nil || !bytes.Equal(answer, payload) {
		t.Fatalf("got %d bytes and %v", len(answer), err)
	}
	return c
}

// dialError returns the error of a Dial, once it has tried a second time and so has noted the first failure.
func dialError(s *fixture, cfg client.Config, allowed string) error {
	ctx, cancel := context.WithCancel(s.context())
	defer cancel()
	var dials atomic.Int32
	cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		attempt := dials.Add(1)
		if attempt > 4 {
			cancel()
		}
		return dialOnly(s.t, allowed)(ctx, network, address)
	}
	c, err := client.Dial(ctx, cfg)
	if err == nil {
		_ = c.Close()
	}
	return err
}

func TestAGoClientCallsAndProvidesOverAWebSocketAndDialsOnlyItsSeed(t *testing.T) {
	s := newFixture(t, nil)
	cfg := s.addApp("browser", "browser").config("ws://" + s.node.GatewayAddress())
	cfg.Dialer = dialOnly(t, s.node.GatewayAddress())
	c := callsAndProvides(t, s, cfg)

	kicked := c.Status().Session
	must(t, s.admin.Kick(s.context(), kicked))
	eventually(t, "it has a new session", func() bool { return c.Status().Session != kicked })
	must(t, c.Shutdown(s.context()))
	eventually(t, "it has logged out", func() bool { return len(s.sessions("browser")) == 0 })
}

func TestWebSocketsGoThroughHTTPSProxy(t *testing.T) {
	for scheme, change := range map[string]func(*testing.T) func(*server.Config){
		"ws":  func(*testing.T) func(*server.Config) { return nil },
		"wss": func(t *testing.T) func(*server.Config) { return withTLS(t, false) },
	} {
		t.Run(scheme, func(t *testing.T) {
			s := newFixture(t, change(t))
			_, port, _ := net.SplitHostPort(s.node.GatewayAddress())
			cfg := s.addApp("browser", "browser").config(scheme + "://" + behindProxy + ":" + port)
			cfg.Dialer = dialOnly(t, proxyAddress)
			if scheme == "wss" {
				wantError(t, dialError(s, cfg, proxyAddress), client.ErrUnavailable, "certificate")
				cfg.TLS = authority.Trust()
			}
			callsAndProvides(t, s, cfg)

			cfg.Seeds = []string{scheme + "://other.test"}
			err := dialError(s, cfg, proxyAddress)
			wantError(t, err, client.ErrUnavailable, "the proxy "+proxyAddress+": it answered 403")
			if strings.Contains(err.Error(), "s3cret") {
				t.Errorf("the error has the proxy's password: %v", err)
			}
		})
	}
}

func TestTheGatewayAsksForAClientCertificateLikeTheClientPort(t *testing.T) {
	s := newFixture(t, withTLS(t, true))
	cfg := s.addApp("browser").config("wss://" + s.node.GatewayAddress())
	cfg.TLS = authority.Trust()
	wantError(t, dialError(s, cfg, s.node.GatewayAddress()), client.ErrUnavailable, "403")
	cfg.TLS = authority.Trust(authority.Issue("browser"))
	s.dial(cfg)
}

func TestAWrongWebSocketSeedIsExplained(t *testing.T) {
	s := newFixture(t, nil)
	browser, address := s.addApp("browser"), s.node.GatewayAddress()
	wantError(t, dialError(s, browser.config("ws://"+address+"/socket"), address), client.ErrUnavailable, "open a WebSocket at /ws")
	wantError(t, dialError(s, browser.config("ws://"+s.node.ClientAddress()), s.node.ClientAddress()), client.ErrUnavailable, "--gateway-listen")
	for seeds, want := range map[string]string{
		"ws://":                        "needs a host",
		"ws://127.0.0.1:70000":         "a port from 1 to 65535",
		"wss://me:s3cret@127.0.0.1":    "no user, password or query",
		"ws://127.0.0.1:1,127.0.0.1:1": "do not mix",
	} {
		_, err := client.Dial(s.context(), client.Config{Seeds: strings.Split(seeds, ","), App: "browser", Key: browser.key})
		wantError(t, err, client.ErrBadRequest, want)
		if strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the error has the password: %v", err)
		}
	}
}

func TestABanOfAnAddressCutsItsWebSocket(t *testing.T) {
	elsewhere := needSecondAddress(t)
	s := newFixture(t, nil)
	cfg := s.addApp("browser", "svc").config("ws://" + s.node.GatewayAddress())
	good := s.dial(cfg)
	cfg.Dialer = dialFrom(elsewhere)
	bad := s.dial(cfg)
	_, err := s.admin.AddBans(s.context(), admin.Ban{CIDR: elsewhere})
	must(t, err)
	eventually(t, "it is told of the ban", func() bool { return errors.Is(bad.Status().Err, client.ErrBanned) })
	_, err = good.Call(s.context(), "svc", "echo", nil)
	must(t, err)
}

func (s *fixture) openWebSocket(origin string) (*websocket.Conn, error) {
	ws, _, err := websocket.Dial(s.context(), s.url+"/ws", &websocket.DialOptions{HTTPHeader: http.Header{"Origin": {origin}}}) //nolint:bodyclose // Dial closes it
	if err == nil {
		s.t.Cleanup(func() { _ = ws.CloseNow() })
	}
	return ws, err
}

func TestOnlyListedOriginsMayOpenAWebSocket(t *testing.T) {
	s := newFixture(t, func(cfg *server.Config) { cfg.GatewayOrigins = []string{"https://shop.test"} })
	for origin, allowed := range map[string]bool{"https://shop.test": true, s.url: true, "https://other.test": false, "null": false} {
		if _, err := s.openWebSocket(origin); (err == nil) != allowed {
			t.Errorf("%s got %v", origin, err)
		}
	}
}

func TestAWebSocketThatBreaksTheProtocolIsToldWhyAndClosed(t *testing.T) {
	s := newFixture(t, nil)
	for kind, want := range map[websocket.MessageType]struct {
		text   string
		status websocket.StatusCode
	}{
		websocket.MessageBinary: {`"code":"` + wire.CodeProtocol, websocket.StatusNormalClosure},
		websocket.MessageText:   {`"nonce"`, websocket.StatusUnsupportedData},
	} {
		ws, err := s.openWebSocket(s.url)
		must(t, err)
		_, all, err := ws.Read(s.context())
		must(t, err)
		must(t, ws.Write(s.context(), kind, []byte("this is no frame")))
		for err == nil {
			var message []byte
			_, message, err = ws.Read(s.context())
			all = append(all, message...)
		}
		if !bytes.Contains(all, []byte(want.text)) || websocket.CloseStatus(err) != want.status {
			t.Errorf("a %v got %q and %v", kind, all, err)
		}
	}
}

func TestAClosedWebSocketGivesItsPlaceBack(t *testing.T) {
	// The admin and svc have two, and the rest leaves room for one that is still closing.
	s := newFixture(t, func(cfg *server.Config) { cfg.AddressLimits.Connections = 5 })
	for range 10 {
		eventually(t, "a WebSocket gets in", func() bool {
			ws, err := s.openWebSocket(s.url)
			return err == nil && ws.CloseNow() == nil
		})
	}
}
