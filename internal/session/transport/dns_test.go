package transport_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/test/certs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func within(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

// A host is a name for a loopback port, behind which a test can change the server.
type host struct {
	name, port string
	server     atomic.Pointer[func(net.Conn)]
}

func newHost(t *testing.T, server func(net.Conn)) *host {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	h := &host{name: strings.ToLower(rand.Text()) + ".test"}
	_, h.port, _ = net.SplitHostPort(listener.Addr().String())
	h.serve(server)
	records.Store(h.name+".", "127.0.0.1")
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				(*h.server.Load())(conn)
			}()
		}
	}()
	return h
}

func (h *host) serve(server func(net.Conn)) { h.server.Store(&server) }
func (h *host) silenceDNS()                 { records.Delete(h.name + ".") }

// address has the name in its absolute form, to which no search domain is added.
func (h *host) address() string { return h.name + ".:" + h.port }

// forward returns a server that passes its connections on to a target until ctx ends.
func forward(ctx context.Context, target string) func(net.Conn) {
	return func(front net.Conn) {
		back, err := new(net.Dialer).DialContext(ctx, "tcp", target)
		if err != nil {
			return
		}
		defer context.AfterFunc(ctx, func() { back.Close() })()
		go func() {
			_, _ = io.Copy(back, front)
			back.Close()
		}()
		_, _ = io.Copy(front, back)
	}
}

func behindTLS(t *testing.T, pair *certs.Pair, server func(net.Conn)) func(net.Conn) {
	certFile, keyFile, err := pair.Write(t.TempDir(), "node")
	must(t, err)
	cert, err := tls.LoadX509KeyPair(certFile, keyFile)
	must(t, err)
	return func(conn net.Conn) { server(tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{cert}})) }
}

const adminKey = "an admin key for the tests"

// newCluster starts a cluster of one node, with a gateway.
func newCluster(t *testing.T) *server.Node {
	n, err := server.Start(server.Config{
		Name: "n0", DataDir: t.TempDir(), Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", GatewayListen: "127.0.0.1:0",
		AdminKey: adminKey, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	t.Cleanup(func() { _ = n.Close() })
	must(t, n.WaitReady(within(t, time.Minute)))
	return n
}

// dial returns the id of the cluster that the Dialer's seed leads to.
func dial(ctx context.Context, d *transport.Dialer) (cluster string, err error) {
	c, err := d.Dial(ctx, d.Seeds()[0], func(wire.GoAway) bool { return false })
	if err != nil {
		return "", err
	}
	defer c.Close()
	d.RecordLogin(c)
	return c.Hello.Cluster, nil
}

func TestWithoutDNSOnlyTheOwnClusterIsBelievedAtALastKnownAddress(t *testing.T) {
	t.Parallel()
	ours, theirs, authority := newCluster(t), newCluster(t), certs.NewAuthority()
	for _, scheme := range []string{"", "tls://", "ws://", "wss://"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, nil)
			secure, webSocket := scheme == "tls://" || scheme == "wss://", strings.HasPrefix(scheme, "ws")
			node := func(c *server.Node, issuer *certs.Pair) func(net.Conn) {
				serve := forward(t.Context(), c.ClientAddress())
				if webSocket {
					serve = forward(t.Context(), c.GatewayAddress())
				}
				if secure {
					return behindTLS(t, issuer.Issue(h.name), serve)
				}
				return serve
			}
			var getTLS func() *tls.Config
			if secure {
				getTLS = func() *tls.Config { return authority.Trust() }
			}
			d, err := transport.NewDialer([]string{scheme + h.address()}, nil, getTLS)
			must(t, err)
			defer d.Close()
			h.serve(node(ours, authority))
			own, err := dial(within(t, time.Minute), d)
			must(t, err)

			h.silenceDNS()
			if cluster, err := dial(within(t, time.Minute), d); cluster != own {
				t.Fatalf("without DNS it reached %q: %v", cluster, err)
			}

			strangers := map[string]func(net.Conn){"another cluster": node(theirs, authority)}
			if secure {
				strangers["another certificate"] = node(theirs, certs.NewAuthority())
			} else if !webSocket {
				strangers["a ban"] = func(conn net.Conn) {
					_, _ = conn.Write(wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, wire.GoAway{Code: wire.CodeBanned}))
				}
			}
			for who, stranger := range strangers {
				h.serve(stranger)
				_, err := dial(within(t, 200*time.Millisecond), d)
				if _, refused := errors.AsType[*wire.Error](err); err == nil || refused || transport.IsTLSFailure(err) {
					t.Errorf("%s was believed: %v", who, err)
				}
			}
		})
	}
}

// This is how a client finds a cluster that was restored.
func TestAnotherClusterIsBelievedIfTheNameLeadsThere(t *testing.T) {
	t.Parallel()
	h := newHost(t, forward(t.Context(), newCluster(t).ClientAddress()))
	d, err := transport.NewDialer([]string{h.address()}, nil, nil)
	must(t, err)
	defer d.Close()
	before, err := dial(within(t, time.Minute), d)
	must(t, err)
	h.serve(forward(t.Context(), newCluster(t).ClientAddress()))
	if after, err := dial(within(t, time.Minute), d); err != nil || after == before {
		t.Errorf("after cluster %q it reached %q: %v", before, after, err)
	}
}

func TestAClientFailsOverWithoutDNSToASeedThatItNeverDialed(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	firstLife, killFirst := context.WithCancel(t.Context())
	defer killFirst()
	first, second := newHost(t, forward(firstLife, cluster.GatewayAddress())), newHost(t, func(net.Conn) {})
	c, err := admin.Dial(within(t, time.Minute), admin.Config{Seeds: []string{"ws://" + first.address(), "ws://" + second.address()}, Key: adminKey})
	must(t, err)
	defer c.Close()

	for ctx := within(t, time.Minute); !wasResolved(second.name + "."); time.Sleep(time.Millisecond) {
		must(t, ctx.Err())
	}
	first.silenceDNS()
	second.silenceDNS()
	first.serve(func(net.Conn) {})
	var reached atomic.Bool
	second.serve(func(conn net.Conn) {
		reached.Store(true)
		forward(t.Context(), cluster.GatewayAddress())(conn)
	})
	killFirst()
	for ctx := within(t, time.Minute); !reached.Load(); time.Sleep(time.Millisecond) {
		must(t, ctx.Err())
	}
	_, err = c.Status(within(t, time.Minute))
	must(t, err)
}
