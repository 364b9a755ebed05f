package gateway_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/server/internal/gateway"
	"github.com/soe-router/soe/server/internal/guard"
)

const (
	adminKey    = "an admin key for the tests"
	testTimeout = 30 * time.Second
)

// A fixture is a node with a gateway, and a provider of the app "svc".
type fixture struct {
	t     *testing.T
	node  *server.Node
	admin *admin.Client
	url   string
	// held gets each call of svc/hold, which answers with what is sent to release.
	held    chan context.Context
	release chan string
}

func nodeConfig(t *testing.T) server.Config {
	return server.Config{
		Name: "n0", DataDir: t.TempDir(), Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", GatewayListen: "127.0.0.1:0",
		AdminKey: adminKey, Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
}

// newFixture marks the test as parallel, and starts a node. change may be nil.
func newFixture(t *testing.T, change func(*server.Config)) *fixture {
	t.Helper()
	t.Parallel()
	cfg := nodeConfig(t)
	if change != nil {
		change(&cfg)
	}
	n, err := server.Start(cfg)
	must(t, err)
	t.Cleanup(func() { _ = n.Close() })
	s := &fixture{t: t, node: n, url: "http://" + n.GatewayAddress(), held: make(chan context.Context, 64), release: make(chan string)}
	seeds, secure := []string{n.ClientAddress()}, clientTLS(cfg)
	s.admin, err = admin.Dial(s.context(), admin.Config{Seeds: seeds, Key: adminKey, TLS: secure})
	must(t, err)
	t.Cleanup(func() { _ = s.admin.Close() })
	s.dial(client.Config{Seeds: seeds, TLS: secure, App: "svc", Key: s.addApp("svc").key, Services: s.services()})
	return s
}

// useGateway sends the fixture's requests to a second gateway in front of its node,
// with limits that a node's Config cannot set.
func (s *fixture) useGateway(limits gateway.Limits, addresses guard.Limits) {
	s.t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(s.t, err)
	limits.MaxPayload = cmp.Or(limits.MaxPayload, 4<<20)
	logger := slog.New(slog.NewTextHandler(s.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	g := gateway.New(gateway.Config{Name: "n0", Limits: limits, Logger: logger}, callsOnly{s.node, guard.NewLimiter(addresses)})
	go g.Serve(ln)
	s.t.Cleanup(g.Close)
	s.url = "http://" + ln.Addr().String()
}

// callsOnly is a gateway.Node that takes no WebSockets and knows of no bans.
type callsOnly struct {
	*server.Node
	*guard.Limiter
}

func (callsOnly) Serve(conn net.Conn, _ string) { conn.Close() }
func (callsOnly) Banned(_, _ string) error      { return nil }

// A callDescription is what svc/describe answers.
type callDescription struct {
	App, OrderKey string
	Headers       map[string]string
	Left          time.Duration
}

func (s *fixture) services() *client.Mux {
	mux := client.NewMux()
	mux.Handle("echo", func(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil })
	mux.Handle("fail", func(_ context.Context, req *client.Request) ([]byte, error) {
		return nil, client.Errorf(client.Code(req.Payload), "<b>as asked</b>")
	})
	mux.Handle("describe", func(ctx context.Context, req *client.Request) ([]byte, error) {
		deadline, _ := ctx.Deadline()
		out := callDescription{App: req.App, OrderKey: req.OrderKey(), Headers: map[string]string{}, Left: time.Until(deadline)}
		for name, value := range req.Headers() {
			out.Headers[name] = value
		}
		return json.Marshal(out)
	})
	mux.Handle("hold", func(ctx context.Context, _ *client.Request) ([]byte, error) {
		s.held <- ctx
		select {
		case answer := <-s.release:
			return []byte(answer), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
	return mux
}

func (s *fixture) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	s.t.Cleanup(cancel)
	return ctx
}

func (s *fixture) dial(cfg client.Config) *client.Client {
	s.t.Helper()
	c, err := client.Dial(s.context(), cfg)
	must(s.t, err)
	s.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (s *fixture) sessions(app string) []admin.Session {
	s.t.Helper()
	sessions, err := s.admin.Sessions(s.context(), admin.SessionQuery{App: app})
	must(s.t, err)
	return sessions
}

// A caller sends requests as an app, from a loopback address.
type caller struct {
	fixture        *fixture
	app, key, from string
}

func (s *fixture) addApp(name string, mayCall ...string) caller {
	s.t.Helper()
	_, key, err := s.admin.AddApp(s.context(), name, mayCall...)
	must(s.t, err)
	return caller{fixture: s, app: name, key: key}
}

func dialFrom(ip string) func(context.Context, string, string) (net.Conn, error) {
	return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(cmp.Or(ip, "127.0.0.1"))}}).DialContext
}

// needSecondAddress skips where loopback has only 127.0.0.1, as on macOS.
func needSecondAddress(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Skip("there is no second loopback address:", err)
	}
	ln.Close()
	return "127.0.0.2"
}

// A result is an HTTP response, with its body decoded if that is an error.
type result struct {
	status int
	header http.Header
	body   string
	wire.Error
}

// request takes headers as "Name: value".
func (u caller) request(method, path string, body io.Reader, headers ...string) *http.Request {
	r, err := http.NewRequestWithContext(u.fixture.context(), method, u.fixture.url+path, body)
	must(u.fixture.t, err)
	if u.app != "" {
		r.SetBasicAuth(u.app, u.key)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return r
}

func (u caller) do(r *http.Request) result {
	response, err := (&http.Transport{DialContext: dialFrom(u.from), DisableKeepAlives: true}).RoundTrip(r)
	if err != nil {
		return result{body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	res := result{status: response.StatusCode, header: response.Header, body: string(body)}
	if err != nil || res.status >= 400 && json.Unmarshal(body, &res.Error) != nil {
		res.Code = "unreadable"
	}
	return res
}

func (u caller) call(target, body string, headers ...string) result {
	return u.do(u.request(http.MethodPost, "/call/"+target, strings.NewReader(body), headers...))
}

// hold starts a call, and returns once its handler runs.
func (u caller) hold(body string) <-chan result {
	u.fixture.t.Helper()
	r, done := u.request(http.MethodPost, "/call/svc/hold", strings.NewReader(body)), make(chan result, 1)
	go func() { done <- u.do(r) }()
	select {
	case <-u.fixture.held:
	case res := <-done:
		u.fixture.t.Fatalf("the call was not held: %d %s", res.status, res.body)
	}
	return done
}

// want ends the test unless the response has the status and the error code.
func (r result) want(t *testing.T, status int, code string) result {
	t.Helper()
	if r.status != status || r.Code != code {
		t.Fatalf("got %d %.300s, want %d %s", r.status, r.body, status, code)
	}
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error, text string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %v with %q", err, want, text)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}
