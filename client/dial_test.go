package client_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/session/discovery"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/soetest"
	"github.com/soe-router/soe/test/certs"
)

func TestABadConfigIsRefusedByName(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*client.Config){
		"Seeds":          func(c *client.Config) { c.Seeds = []string{" "} },
		"http://a:1":     func(c *client.Config) { c.Seeds = []string{"http://a:1"} },
		"localhost:port": func(c *client.Config) { c.Seeds = []string{"localhost:port"} },
		"a:1,b:2":        func(c *client.Config) { c.Seeds = []string{"a:1,b:2"} },
		"[::1]:9700":     func(c *client.Config) { c.Seeds = []string{"::1:9700"} },
		"[::1]:443":      func(c *client.Config) { c.Seeds = []string{"wss://::1:443"} },
		"App":            func(c *client.Config) { c.App = "" },
		"Key":            func(c *client.Config) { c.Key = "\n" },
		"Window":         func(c *client.Config) { c.Window = 1 << 16 },
		"Sn":             func(c *client.Config) { c.Sn = 256 },
		"Heartbeat":      func(c *client.Config) { c.Heartbeat = 1000 },
		"Grace":          func(c *client.Config) { c.Grace = time.Hour },
	} {
		cfg := client.Config{Seeds: []string{closedPort}, App: "a", Key: "k"}
		cfg.Dialer = func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("it dialed") }
		change(&cfg)
		if _, err := client.Dial(testContext(t), cfg); !errors.Is(err, client.ErrBadRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
}

func TestAKeyWorksAsPeopleSaveItAndAWrongOneFailsAtOnce(t *testing.T) {
	t.Parallel()
	cfg := soetest.NewNode(t).AddApp("shop")
	key := cfg.Key
	cfg.Key = "\ufeff" + key + " \r\n"
	dial(t, cfg, nil)

	cfg.Key = key + "x"
	_, err := client.Dial(testContext(t), cfg)
	wantError(t, err, client.ErrBadCredentials, false)
	if strings.Contains(err.Error(), key) {
		t.Errorf("the key is in %q", err)
	}
}

func TestDialWaitsForTheClusterPastDeadAndFrozenSeeds(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	cfg := cluster.AddApp("shop")
	cluster.Stop(0)
	var refusals atomic.Int64
	cfg.Seeds = []string{blackHole(t), closedPort, cfg.Seeds[0]}
	cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil && address != closedPort {
			refusals.Add(1)
		}
		return conn, err
	}
	result := make(chan error)
	go func() {
		c, err := client.Dial(testContext(t), cfg)
		if err == nil {
			err = c.Close()
		}
		result <- err
	}()
	eventually(t, "it has tried again", func() bool { return refusals.Load() > 1 })
	cluster.Start(0)
	must(t, receive(t, result))
}

func notice(op int16, body any) []byte { return wire.AppendControl(nil, wire.KindNotice, op, 0, body) }

func TestAFailedDialSaysWhatHappenedAtEachSeed(t *testing.T) {
	t.Parallel()
	// A second attempt at an address shows that the first has been noted.
	again := make(chan struct{}, 100)
	nodeThatSends := func(greeting []byte) string {
		var attempts atomic.Int64
		return listen(t, func(conn net.Conn) {
			_, _ = conn.Write(greeting)
			_ = conn.Close()
			attempt := attempts.Add(1)
			if attempt == 2 {
				again <- struct{}{}
			}
		})
	}
	silent := blackHole(t)
	leaderless := nodeThatSends(notice(wire.OpGoAway, wire.GoAway{Code: wire.CodeNoLeader, Members: []wire.Member{{Name: "n1"}}}))
	notANode := nodeThatSends([]byte("SSH-2.0-OpenSSH\r\n"))

	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-again; <-again; cancel() }()
	_, err := client.Dial(ctx, client.Config{Seeds: []string{closedPort, silent, leaderless, notANode}, App: "a", Key: "k"})
	wantError(t, err, client.ErrUnavailable, false)
	for _, want := range []string{closedPort + ": connect", silent + ": no answer", leaderless + ": no leader", notANode + ": this is not the client port"} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q is not in %q", want, err)
		}
	}
	if view, ok := errors.AsType[*discovery.NoLeaderError](err); !ok || len(view.Members) != 1 || !errors.Is(err, context.Canceled) {
		t.Errorf("the error lacks the members, %+v, or the context's error", view)
	}
}

func TestAClientOfAFollowerGoesStraightToTheLeader(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewCluster(t, 3)
	cfg, leader := cluster.AddApp("shop"), cluster.Leader()
	cfg.Seeds = []string{cluster.Seeds()[(leader+1)%3]}
	if s := dial(t, cfg, nil).Status(); s.Via != "" || s.Address != cluster.Seeds()[leader] {
		t.Errorf("it is connected as %+v", s)
	}
}

func TestTLSIsVerifiedAndCarriesCalls(t *testing.T) {
	t.Parallel()
	certified := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	defer certified.Close()
	cfg := soetest.NewNode(t).AddApp("app", "*")
	var handshakes atomic.Int64
	front := newProxy(t, func(conn net.Conn) net.Conn {
		handshakes.Add(1)
		return tls.Server(conn, &tls.Config{Certificates: certified.TLS.Certificates})
	}, cfg.Seeds...)
	cfg.Seeds = []string{"tls://" + front.address}

	ctx, cancel := context.WithCancel(t.Context())
	cfg.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	failed := make(chan error)
	go func() {
		_, err := client.Dial(ctx, cfg)
		failed <- err
	}()
	eventually(t, "it has tried again", func() bool { return handshakes.Load() > 2 })
	cancel()
	if err := receive(t, failed); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Fatalf("an unknown certificate gave %v", err)
	}

	cfg.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	cfg.TLS.RootCAs.AddCert(certified.Certificate())
	c := dial(t, cfg, serving("echo", echo))
	must(t, receive(t, goCall(testContext(t), c, "app", "echo")))
	front.reset()
	must(t, receive(t, goCall(testContext(t), c, "app", "echo")))
}

func TestAnAdvertisedAddressWithTheWrongCertificateIsSeldomTriedAgain(t *testing.T) {
	t.Parallel()
	cfg, authority := soetest.NewNode(t).AddApp("app"), certs.NewAuthority()
	certified := func(host string) *proxy {
		pair := authority.Issue(host)
		cert, err := tls.X509KeyPair(pair.CertPEM, pair.KeyPEM)
		must(t, err)
		return newProxy(t, func(conn net.Conn) net.Conn {
			return tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{cert}})
		}, cfg.Seeds...)
	}
	front, node := certified("balancer"), certified("another")
	var down atomic.Bool
	var refusals, handshakes atomic.Int64
	cfg.Seeds, cfg.TLS = []string{"balancer:7420"}, authority.Trust()
	cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		switch {
		case address != "balancer:7420":
			handshakes.Add(1)
			return new(net.Dialer).DialContext(ctx, network, node.address)
		case down.Load():
			refusals.Add(1)
			return nil, errors.New("refused")
		}
		return new(net.Dialer).DialContext(ctx, network, front.address)
	}
	dial(t, cfg, serving("echo", echo))

	down.Store(true)
	front.reset()
	eventually(t, "it has searched for a while", func() bool { return refusals.Load() >= 30 && handshakes.Load() > 0 })
	if n := handshakes.Load(); n > refusals.Load()/3 {
		t.Errorf("%d handshakes that could not work, for %d tries of the seed", n, refusals.Load())
	}
}

// A fakeNode sends whatever hello a test wants, which a real node cannot be made
// to, and accepts every login.
type fakeNode struct {
	hello       atomic.Pointer[wire.Hello]
	connections atomic.Int64
	logins      chan net.Conn
	// address is where it listens.
	address string
}

func newFakeNode(t *testing.T, hello wire.Hello) *fakeNode {
	s := &fakeNode{logins: make(chan net.Conn, 100)}
	s.hello.Store(&hello)
	s.address = listen(t, func(conn net.Conn) {
		_, _ = conn.Write(notice(wire.OpHello, s.hello.Load()))
		s.connections.Add(1)
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			return
		}
		_, _ = conn.Write(wire.AppendControl(nil, wire.KindResponse, wire.OpLogin-1, 1,
			wire.Welcome{Session: 1, Slots: 8, Bytes: 1 << 20, MaxPayload: 1 << 20, HeartbeatMS: 60_000}))
		s.logins <- conn
		_, _ = io.Copy(io.Discard, conn)
	})
	return s
}

func (s *fakeNode) config() client.Config {
	return client.Config{Seeds: []string{s.address}, App: "a", Key: "k"}
}

// wantNoLogin waits until the client has come and gone a few times without logging in.
func (s *fakeNode) wantNoLogin(t *testing.T) {
	t.Helper()
	want := s.connections.Load() + 3
	eventually(t, "the client has come again", func() bool { return s.connections.Load() >= want || len(s.logins) > 0 })
	if len(s.logins) > 0 {
		t.Fatalf("it logged in at %+v", s.hello.Load())
	}
}

func TestAClientNeverGoesBackToAnOlderTerm(t *testing.T) {
	t.Parallel()
	s := newFakeNode(t, wire.Hello{Cluster: "c", Term: 5})
	c := dial(t, s.config(), serving("echo", echo))
	s.hello.Store(&wire.Hello{Cluster: "c", Term: 4})
	must(t, receive(t, s.logins).Close())
	s.wantNoLogin(t)

	s.hello.Store(&wire.Hello{Cluster: "restored", Term: 1})
	eventually(t, "it takes a new cluster's first term", func() bool { return c.Status().Term == 1 })
}

func TestAfterNoLeaderAClientStaysUntilItFindsAHigherTerm(t *testing.T) {
	t.Parallel()
	s := newFakeNode(t, wire.Hello{Cluster: "c", Term: 5})
	c := dial(t, s.config(), serving("echo", echo))
	_, err := receive(t, s.logins).Write(notice(wire.OpGoAway, wire.GoAway{Code: wire.CodeNoLeader}))
	must(t, err)
	s.wantNoLogin(t)
	if state := c.Status().State; state != client.Connected {
		t.Fatalf("it is %s", state)
	}
	s.hello.Store(&wire.Hello{Cluster: "c", Term: 6})
	eventually(t, "it has moved", func() bool { return c.Status().Term == 6 })
}

func TestAnAdvertisedAddressThatLeadsToAnotherClusterIsNotUsed(t *testing.T) {
	t.Parallel()
	foreign := newFakeNode(t, wire.Hello{Cluster: "other", Term: 9})
	s := newFakeNode(t, wire.Hello{Cluster: "c", Term: 5, Via: "n2", Leader: foreign.address, Nodes: []string{foreign.address}})
	if c := dial(t, s.config(), serving("echo", echo)); c.Status().Via != "n2" {
		t.Fatalf("it left the relay for %+v", c.Status())
	}
	s.hello.Store(&wire.Hello{Cluster: "c", Term: 4})
	must(t, receive(t, s.logins).Close())
	foreign.wantNoLogin(t)
}

func TestALeadersAddressThatWasSilentIsNotWaitedForAgain(t *testing.T) {
	t.Parallel()
	hole := blackHole(t)
	s := newFakeNode(t, wire.Hello{Cluster: "c", Term: 5, Via: "n2", Leader: hole})
	var dialsOfNext atomic.Int64
	cfg, next := s.config(), blackHole(t)
	cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == next {
			dialsOfNext.Add(1)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	c := dial(t, cfg, nil)
	s.hello.Store(&wire.Hello{Cluster: "c", Term: 6, Via: "n2", Leader: next})
	must(t, receive(t, s.logins).Close())
	eventually(t, "it has moved", func() bool { return c.Status().Term == 6 })
	if dialsOfNext.Load() > 0 {
		t.Error("it waited for the next leader's address, though the last one's was out of reach")
	}
}

func TestAMalformedFrameCostsOnlyTheConnection(t *testing.T) {
	t.Parallel()
	s := newFakeNode(t, wire.Hello{Cluster: "c", Term: 5})
	dial(t, s.config(), serving("echo", echo))
	for _, frame := range [][]byte{
		{0xff, 0xff, 0xff, 0xff},
		wire.AppendFrame(nil, wire.Header{Kind: wire.KindRequest, Service: 1}, []byte("short")),
		wire.AppendFrame(nil, wire.Header{Kind: wire.KindRequest, Service: wire.OpProbe}, []byte("odd")),
		wire.AppendFrame(nil, wire.Header{Kind: wire.KindNotice, Service: wire.OpGoAway}, []byte("{")),
	} {
		_, err := receive(t, s.logins).Write(frame)
		must(t, err)
	}
	receive(t, s.logins)
}
