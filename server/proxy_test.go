package server_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
	"github.com/soe-router/soe/test/certs"
)

func TestOnlyTheListedPortsReadAProxyHeaderAndTheyRequireIt(t *testing.T) {
	parallelOnLinux(t)
	for _, listed := range [][]string{{"gateway"}, {"client", "http"}} {
		cfg, log := nodeConfig(t), new(logBuffer)
		cfg.GatewayListen, cfg.TrustedProxies, cfg.ProxyPorts, cfg.Logger = "127.0.0.1:0", []string{balancer}, listed, log.logger()
		n := start(t, cfg)
		for port, address := range map[string]string{"gateway": n.GatewayAddress(), "http": n.HTTPAddress()} {
			for _, preface := range []string{"", proxyLine("203.0.113.7")} {
				conn := connect(t, balancer, address, preface+"OPTIONS * HTTP/1.0\r\n\r\n")
				response, _ := io.ReadAll(conn) // a reset after the response is no fault
				want := http.StatusBadRequest
				if slices.Contains(listed, port) == (preface != "") {
					want = http.StatusOK
				}
				if !strings.Contains(string(response), fmt.Sprintf(" %d %s", want, http.StatusText(want))) {
					t.Errorf("with %v listed, %s answered %q after %q", listed, port, response, preface)
				}
			}
		}
		if got := greeting(connect(t, balancer, n.ClientAddress(), "")); (got == "hello") == slices.Contains(listed, "client") {
			t.Errorf("with %v listed, a client without a header got %s", listed, got)
		}
		if strings.Contains(log.String(), "Config.ProxyPorts") {
			t.Errorf("it warned:\n%s", log)
		}
	}
}

func TestANodeThatMustGuessAtProxyHeadersWarns(t *testing.T) {
	t.Parallel()
	cfg, log := nodeConfig(t), new(logBuffer)
	cfg.TrustedProxies, cfg.Logger = []string{balancer}, log.logger()
	start(t, cfg)
	if !strings.Contains(log.String(), `level=WARN msg="Config.ProxyPorts is not set`) {
		t.Errorf("it logged:\n%s", log)
	}
}

// A lateHeaderConn sends its PROXY header only with the client's first bytes.
type lateHeaderConn struct {
	net.Conn
	header string
}

func (c *lateHeaderConn) Write(p []byte) (int, error) {
	header := c.header
	c.header = ""
	n, err := c.Conn.Write(append([]byte(header), p...))
	return max(n-len(header), 0), err
}

func TestABalancerMayHoldItsHeaderUntilTheClientSpeaks(t *testing.T) {
	parallelOnLinux(t)
	c := soetest.NewCluster(t, 3, func(cfg *server.Config) { cfg.TrustedProxies, cfg.ProxyPorts = []string{balancer}, []string{"client"} })
	for i, node := range c.Seeds() {
		address := fmt.Sprint("203.0.113.", i+1)
		// Whatever the client dials, the balancer leads to this node.
		throughBalancer := func(ctx context.Context, network, _ string) (net.Conn, error) {
			conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(balancer)}}).DialContext(ctx, network, node)
			return &lateHeaderConn{conn, proxyLine(address)}, err
		}
		cfg := c.AddApp(fmt.Sprint("app", i))
		cfg.Seeds, cfg.Dialer = []string{node}, throughBalancer
		if _, err := dial(t, cfg); err != nil {
			t.Fatal(err)
		}
		if found, err := c.Admin().Sessions(t.Context(), admin.SessionQuery{Search: address + ":"}); len(found) != 1 {
			t.Errorf("at %s, found %+v, %v", address, found, err)
		}
	}
}

func TestABalancersTCPHealthChecksLogNoWarning(t *testing.T) {
	parallelOnLinux(t)
	for _, cfg := range []server.Config{nodeConfig(t), withTLS(t, certs.NewAuthority())} {
		log := new(logBuffer)
		cfg.GatewayListen, cfg.Logger = "127.0.0.1:0", log.logger()
		cfg.TrustedProxies, cfg.ProxyPorts = []string{balancer}, []string{"client", "gateway", "http"}
		n := start(t, cfg)
		for _, address := range []string{n.ClientAddress(), n.GatewayAddress(), n.HTTPAddress()} {
			for _, preface := range []string{"", "PROXY UNKNOWN\r\n"} {
				check := connect(t, balancer, address, preface)
				_ = check.(*net.TCPConn).CloseWrite()
				_, _ = io.Copy(io.Discard, check) // until the node has closed it
			}
		}
		_ = n.Close() // which waits for whatever would still log
		if strings.Contains(log.String(), "refused a connection") {
			t.Errorf("it logged:\n%s", log)
		}
	}
}
