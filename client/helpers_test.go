package client_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
)

// testTimeout bounds every wait. Tests check outcomes, so it is generous.
const testTimeout = 45 * time.Second

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func receive[T any](t *testing.T, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(testTimeout):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func dial(t *testing.T, cfg client.Config, mux *client.Mux) *client.Client {
	t.Helper()
	cfg.Services = mux
	c, err := client.Dial(testContext(t), cfg)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func serving(name string, handler client.Handler, opts ...client.ServiceOption) *client.Mux {
	mux := client.NewMux()
	mux.Handle(name, handler, opts...)
	return mux
}

func echo(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil }

// goCall makes a call in the background, and returns its error to come.
func goCall(ctx context.Context, c *client.Client, app, service string, opts ...client.CallOption) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := c.Call(ctx, app, service, nil, opts...)
		result <- err
	}()
	return result
}

// A gate is a handler that waits until it is opened or its context ends.
type gate struct {
	entered atomic.Int64
	ended   chan error // gets the error of each context that ended before the gate opened
	opened  chan struct{}
}

func newGate() *gate { return &gate{ended: make(chan error, 1000), opened: make(chan struct{})} }

func (g *gate) open() { close(g.opened) }

func (g *gate) handle(ctx context.Context, req *client.Request) ([]byte, error) {
	g.entered.Add(1)
	select {
	case <-g.opened:
		return req.Payload, nil
	case <-ctx.Done():
		g.ended <- ctx.Err()
		return nil, ctx.Err()
	}
}

func (g *gate) await(t *testing.T, n int64) {
	t.Helper()
	eventually(t, "the handlers have started", func() bool { return g.entered.Load() >= n })
}

// lifetime ends in the test's clean-up, so unlike t.Context it outlasts what was started after it.
func lifetime(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	return ctx
}

// listen serves each connection to a loopback port until the test ends.
func listen(t *testing.T, serve func(net.Conn)) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	life := lifetime(t)
	go func() {
		for {
			conn, err := ln.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(life, func() { _ = conn.Close() })
			go serve(conn)
		}
	}()
	return ln.Addr().String()
}

// blackHole accepts connections and never reads or writes.
func blackHole(t *testing.T) string { return listen(t, func(net.Conn) {}) }

// closedPort is below the range that listeners are given, so no test takes it.
const closedPort = "127.0.0.1:1"

// A proxy forwards a loopback port to its targets in turn, and can break.
type proxy struct {
	address string

	// mu guards the fields below.
	mu     sync.Mutex
	next   int // counts connections, to pick their targets
	pipes  []*pipe
	frozen bool // new connections are accepted and never forwarded
}

// A pipe is one connection through a proxy.
type pipe struct {
	front, back net.Conn
	stalled     atomic.Bool
}

// newProxy starts a proxy. wrap, if set, wraps each connection from a client.
func newProxy(t *testing.T, wrap func(net.Conn) net.Conn, targets ...string) *proxy {
	p, life := &proxy{}, lifetime(t)
	p.address = listen(t, func(front net.Conn) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.frozen {
			return
		}
		p.next++
		back, err := net.Dial("tcp", targets[p.next%len(targets)])
		if err != nil {
			_ = front.Close()
			return
		}
		context.AfterFunc(life, func() { _ = back.Close() })
		if wrap != nil {
			front = wrap(front)
		}
		link := &pipe{front: front, back: back}
		p.pipes = append(p.pipes, link)
		go link.copy(front, back)
		go link.copy(back, front)
	})
	return p
}

func (l *pipe) copy(dst, src net.Conn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := src.Read(buf)
		if l.stalled.Load() {
			return // it stops reading, and closes nothing
		}
		_, writeErr := dst.Write(buf[:n])
		if err != nil || writeErr != nil {
			_ = dst.Close()
			return
		}
	}
}

// reset closes the connections that are open.
func (p *proxy) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.pipes {
		_, _ = l.front.Close(), l.back.Close()
	}
	p.pipes = nil
}

// stall makes the open connections swallow bytes, and new ones too if frozen is set.
func (p *proxy) stall(frozen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozen = frozen
	for _, l := range p.pipes {
		l.stalled.Store(true)
	}
}

// A network has a proxy before each node, whatever address a client learns.
type network map[string]*proxy

func newNetwork(t *testing.T, seeds []string) network {
	n := network{}
	for _, seed := range seeds {
		n[seed] = newProxy(t, nil, seed)
	}
	return n
}

// route makes a client dial through the proxies.
func (n network) route(cfg client.Config) client.Config {
	cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, n[address].address)
	}
	return cfg
}

func (n network) reset() {
	for _, p := range n {
		p.reset()
	}
}

// cut is what the cluster sees of a killed client: its connections close, and no more come.
func (n network) cut() {
	n.stall(true)
	n.reset()
}

func (n network) stall(frozen bool) {
	for _, p := range n {
		p.stall(frozen)
	}
}

// heal lets new connections through, and closes the stalled ones.
func (n network) heal() {
	n.stall(false)
	n.reset()
}
