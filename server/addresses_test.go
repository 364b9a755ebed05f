package server_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
	"github.com/soe-router/soe/test/certs"
)

// The tests connect from several loopback addresses. The addresses in PROXY
// headers are only text, and are never dialled.
const balancer, outsider = "127.0.0.2", "127.0.0.3"

// parallelOnLinux marks the test as parallel, and skips it on other systems.
func parallelOnLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127/8 on loopback")
	}
	t.Parallel()
}

func proxyLine(client string) string {
	if strings.Contains(client, ":") {
		return fmt.Sprintf("PROXY TCP6 %s ::1 4000 7420\r\n", client)
	}
	return fmt.Sprintf("PROXY TCP4 %s 127.0.0.1 4000 7420\r\n", client)
}

func newLogin(app string) wire.Login {
	return wire.Login{App: app, Token: rand.Text(), HeartbeatMS: 60_000}
}

func TestBansSeeTheClientBehindATrustedProxyAndARelay(t *testing.T) {
	parallelOnLinux(t)
	c := soetest.NewCluster(t, 3, func(cfg *server.Config) { cfg.TrustedProxies = []string{balancer} })
	key, follower := c.AddApp("billing").Key, c.Seeds()[(c.Leader()+1)%3]
	for client, ban := range map[string]string{"203.0.113.7": "203.0.113.0/24", "2001:db8::7": "2001:db8::/32", "::ffff:198.51.100.7": "198.51.100.7"} {
		attempt := func() (net.Conn, string) {
			conn := connect(t, balancer, follower, proxyLine(client))
			return conn, logIn(t, conn, key, newLogin("billing"))
		}
		conn, got := attempt()
		if got != "ok" {
			t.Fatalf("%s before its ban: %s", client, got)
		}
		if _, err := c.Admin().AddBans(t.Context(), admin.Ban{CIDR: ban}); err != nil {
			t.Fatal(err)
		}
		if _, again := attempt(); !strings.Contains(greeting(conn), wire.CodeBanned) || again != wire.CodeBanned {
			t.Errorf("%s was not cut by a ban of %s, or its next login got %s", client, ban, again)
		}
	}
}

func TestOnlyATrustedProxyIsBelieved(t *testing.T) {
	parallelOnLinux(t)
	cfg := nodeConfig(t)
	cfg.TrustedProxies = []string{balancer + "/32"}
	n := start(t, cfg)

	forger := connect(t, outsider, n.ClientAddress(), proxyLine("203.0.113.7"))
	if first, second := greeting(forger), greeting(forger); first != "hello" || !strings.Contains(second, wire.CodeProtocol) {
		t.Errorf("an outsider's header got %s and %s", first, second)
	}
	headless := connect(t, balancer, n.ClientAddress(), "")
	if first, second := greeting(headless), greeting(headless); !strings.Contains(first, "waiting for") || !strings.Contains(second, "must send a PROXY header") {
		t.Errorf("a proxy without a header got %s and %s", first, second)
	}
	for _, preface := range []string{"", proxyLine("203.0.113.7")} {
		dial := func(context.Context, string, string) (net.Conn, error) {
			return connect(t, balancer, n.HTTPAddress(), preface), nil
		}
		if status, body := get(t, &http.Transport{DialContext: dial}, "http://"+n.HTTPAddress()+"/healthz"); status != http.StatusOK {
			t.Errorf("HTTP after %q got %d, %s", preface, status, body)
		}
	}
}

func TestABinaryProxyHeaderPrecedesTLS(t *testing.T) {
	parallelOnLinux(t)
	ca := certs.NewAuthority()
	cfg := withTLS(t, ca)
	cfg.TrustedProxies = []string{balancer}
	n := start(t, cfg)
	source := &net.TCPAddr{IP: net.ParseIP("203.0.113.7"), Port: 4000}
	header, err := proxyproto.HeaderProxyFromAddrs(2, source, source).Format()
	if err != nil {
		t.Fatal(err)
	}
	trust := ca.Trust()
	trust.ServerName = "127.0.0.1"
	if got := logIn(t, tls.Client(connect(t, balancer, n.ClientAddress(), string(header)), trust), adminKey, newLogin(names.ConsoleApp)); got != "ok" {
		t.Fatal(got)
	}
	console := adminConfig(n)
	console.TLS = ca.Trust()
	if found, err := dialAdmin(t, console).Sessions(t.Context(), admin.SessionQuery{Search: source.String()}); len(found) != 1 {
		t.Errorf("found %+v, %v", found, err)
	}
}

func TestConnectionsAreLimitedInAllAndByAddressButNotOnTheHTTPPort(t *testing.T) {
	parallelOnLinux(t)
	cfg := nodeConfig(t)
	cfg.AddressLimits = server.AddressLimits{Connections: 3, ConnectionsPerAddress: 2}
	n := start(t, cfg)
	var conns []net.Conn
	for _, tc := range []struct{ from, want string }{
		{outsider, "hello"}, {outsider, "hello"}, {outsider, "address is at its limit of 2"},
		{balancer, "hello"}, {balancer, "node is at its limit of 3"},
	} {
		conns = append(conns, connect(t, tc.from, n.ClientAddress(), ""))
		if got := greeting(conns[len(conns)-1]); !strings.Contains(got, tc.want) {
			t.Errorf("connection %d got %s, want %s", len(conns), got, tc.want)
		}
	}
	if _, err := readFrame(conns[2]); err != io.EOF { //nolint:errorlint // only a clean end will do
		t.Errorf("a refused connection ended with %v", err)
	}
	if _, body := get(t, &http.Transport{}, "http://"+n.HTTPAddress()+"/metrics"); !strings.Contains(body, "\nsoe_connections_refused_total 2\n") {
		t.Errorf("the metrics do not count two refusals: %.200q", body)
	}
	_ = conns[0].Close()
	eventually(t, "the room is free again", func() bool { return greeting(connect(t, outsider, n.ClientAddress(), "")) == "hello" })
}

func TestWrongKeysShutOutOneAppAtOneAddressButNoResume(t *testing.T) {
	parallelOnLinux(t)
	c := soetest.NewNode(t, func(cfg *server.Config) { cfg.AddressLimits.FailedLogins = 1 })
	billing, shop := c.AddApp("billing"), c.AddApp("shop")
	attempt := func(from, key string, login wire.Login) string {
		return logIn(t, connect(t, from, c.Seeds()[0], ""), key, login)
	}
	established := newLogin("billing")
	for i, tc := range []struct {
		from, key string
		login     wire.Login
		want      string
	}{
		{outsider, billing.Key, established, "ok"},
		{outsider, "a wrong key", newLogin("billing"), wire.CodeBadCredentials},
		{outsider, billing.Key, newLogin("billing"), wire.CodeLimit},
		{outsider, billing.Key, established, "ok"},
		{outsider, shop.Key, newLogin("shop"), "ok"},
		{balancer, billing.Key, newLogin("billing"), "ok"},
	} {
		if got := attempt(tc.from, tc.key, tc.login); got != tc.want {
			t.Errorf("attempt %d got %s, want %s", i, got, tc.want)
		}
	}
	guesses := 0
	eventually(t, "trying other names is refused too", func() bool {
		guesses++
		return attempt(outsider, "a wrong key", newLogin(fmt.Sprint("guess", guesses))) == wire.CodeLimit
	})
}
