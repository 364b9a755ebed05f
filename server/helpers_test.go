package server_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/server"
)

const (
	adminKey    = "an admin key for the tests"
	testTimeout = 30 * time.Second
)

func nodeConfig(t *testing.T) server.Config {
	return server.Config{
		Name: "n0", DataDir: t.TempDir(), Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", AdminKey: adminKey,
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

// start starts a cluster of one, and waits until it leads.
func start(t *testing.T, cfg server.Config) *server.Node {
	t.Helper()
	n, err := server.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Close() })
	eventually(t, "the node leads", n.Leading)
	return n
}

func adminConfig(n *server.Node) client.Config {
	return client.Config{Seeds: []string{n.ClientAddress()}, App: names.ConsoleApp, Key: adminKey}
}

func dialAdmin(t *testing.T, cfg client.Config) *admin.Client {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	a, err := admin.Dial(ctx, admin.Config{Seeds: cfg.Seeds, Key: cfg.Key, TLS: cfg.TLS, Dialer: cfg.Dialer})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = a.Close() })
	return a
}

func dial(t *testing.T, cfg client.Config) (*client.Client, error) {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	c, err := client.Dial(ctx, cfg)
	if err == nil {
		t.Cleanup(func() { _ = c.Close() })
	}
	return c, err
}

// connect opens a connection from a loopback address, and sends it the preface.
func connect(t *testing.T, from, to, preface string) net.Conn {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", to)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	if _, err := io.WriteString(conn, preface); err != nil {
		t.Fatal(err)
	}
	return conn
}

// readFrame reads a byte at a time, so that it takes nothing of the next frame.
func readFrame(conn net.Conn) (wire.Frame, error) {
	_ = conn.SetReadDeadline(time.Now().Add(testTimeout))
	var in []byte
	for {
		b := make([]byte, 1)
		if _, err := conn.Read(b); err != nil {
			return nil, err
		}
		in = append(in, b...)
		if f, err := wire.Split(in, wire.MaxLoginLength); f != nil || err != nil {
			return f, err
		}
	}
}

// greeting returns "hello", or else the first frame's body or the error.
func greeting(conn net.Conn) string {
	f, err := readFrame(conn)
	switch {
	case err != nil:
		return err.Error()
	case f.Header().Service == wire.OpHello:
		return "hello"
	}
	return string(f.Body())
}

// logIn makes one attempt on the connection, and returns "ok" or the refusal's code.
func logIn(t *testing.T, conn net.Conn, key string, login wire.Login) string {
	t.Helper()
	var hello wire.Hello
	f, err := readFrame(conn)
	for err == nil && f.Header().Service == wire.OpGoAway { // as when a PROXY header is read late
		f, err = readFrame(conn)
	}
	if err == nil {
		err = f.Decode(&hello)
	}
	if err != nil {
		t.Fatalf("got %q and %v for a hello", f, err)
	}
	login.Version, login.Signature = wire.Version, wire.Sign(wire.PrivateKey(key), login.App, hello.Nonce)
	_, _ = conn.Write(wire.AppendControl(nil, wire.KindRequest, wire.OpLogin, 1, login)) // a failure shows in the read
	refusal := wire.Error{Code: "ok"}
	f, err = readFrame(conn)
	if err == nil {
		err = f.Decode(&refusal)
	}
	if err != nil {
		t.Fatalf("got %q and %v for a login", f, err)
	}
	return refusal.Code
}

// get returns the status and the body, or 0 and the error's text.
func get(t *testing.T, transport *http.Transport, url string) (int, string) {
	t.Helper()
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport, Timeout: testTimeout}).Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // a body that is cut short fails its check
	return response.StatusCode, string(body)
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// A logBuffer collects what a node logs.
type logBuffer struct {
	mu   sync.Mutex // guards text
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(b, &slog.HandlerOptions{Level: slog.LevelDebug}))
}
