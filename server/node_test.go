package server_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/soe-router/soe/server"
)

func TestAMistakeInTheConfigurationNamesItsField(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		field, text string
		change      func(*server.Config)
	}{
		{"AdminKey", "Config.AdminKey has 5", func(c *server.Config) { c.AdminKey = "short" }},
		{"ViewerKey", "Config.ViewerKey has 0", func(c *server.Config) { c.ViewerKey = strings.Repeat(" ", 16) }},
		{"ClusterKey", "Config.ClusterKey is required", func(c *server.Config) { c.Peers = []string{"127.0.0.1:1"} }},
		{"Listen", "Config.Listen", func(c *server.Config) { c.Listen = "7420" }},
		{"Advertise", "Config.Advertise", func(c *server.Config) { c.Advertise = "0.0.0.0:7420" }},
		{"TrustedProxies", "Config.TrustedProxies", func(c *server.Config) { c.TrustedProxies = []string{"balancer"} }},
		{"ProxyPorts", "not client, gateway or http", func(c *server.Config) { c.ProxyPorts = []string{"7420"} }},
		{"TLSKey", "Config.TLSKey", func(c *server.Config) { c.TLSCert = "node.crt" }},
		{"TLSCert", "missing.crt", func(c *server.Config) { c.TLSCert, c.TLSKey = "missing.crt", "missing.key" }},
		{"Limits", "Config.Limits.Memory", func(c *server.Config) { c.Limits.Memory = 1 << 20 }},
		{"Advertise", "[::1]:9700", func(c *server.Config) { c.Advertise = "::1:9700" }},
		{"AddressLimits", "negative", func(c *server.Config) { c.AddressLimits.FailedLogins = -1 }},
		{"Workers", "Config.Workers", func(c *server.Config) { c.Workers = -1 }},
		{"GatewayOrigins", "Config.GatewayListen", func(c *server.Config) { c.GatewayOrigins = []string{"*"} }},
		{"DataDir", "Config.DataDir", func(c *server.Config) { c.DataDir = "" }},
		{"Name", "Config.Name", func(c *server.Config) { c.Name = "two words" }},
		{"Advertise", "longer than", func(c *server.Config) { c.Advertise = strings.Repeat("a", 300) + ":7420" }},
	} {
		cfg := nodeConfig(t)
		tc.change(&cfg)
		_, err := server.Start(cfg)
		mistake, ok := errors.AsType[*server.ConfigError](err)
		if !ok || mistake.Field != tc.field || !strings.Contains(err.Error(), tc.text) {
			t.Errorf("got %#v, want a ConfigError of %s with %q", err, tc.field, tc.text)
		}
	}
}

func TestByDefaultANodeListensOnlyOnLoopback(t *testing.T) {
	t.Parallel()
	cfg := nodeConfig(t)
	cfg.Listen, cfg.HTTPListen = "", ""
	n := start(t, cfg)
	for _, address := range []string{n.ClientAddress(), n.HTTPAddress()} {
		if !strings.HasPrefix(address, "127.0.0.1:") {
			t.Errorf("the node listens on %s", address)
		}
	}
	if n.GatewayAddress() != "" {
		t.Errorf("the node has a gateway on %s", n.GatewayAddress())
	}
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ln.Close() })
	return ln
}

func TestAPortThatIsTakenIsNoConfigErrorAndThePeerListenerIsClosed(t *testing.T) {
	t.Parallel()
	cfg := nodeConfig(t)
	cfg.Listen, cfg.PeerListener = listen(t).Addr().String(), listen(t)
	_, err := server.Start(cfg)
	if _, mistake := errors.AsType[*server.ConfigError](err); err == nil || mistake || !strings.Contains(err.Error(), "Config.Listen") {
		t.Errorf("got %#v", err)
	}
	if err := cfg.PeerListener.Close(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("closing the peer listener again got %v", err)
	}
}

func TestShutdownMayFollowCloseOrItself(t *testing.T) {
	t.Parallel()
	cfg := nodeConfig(t)
	cfg.GatewayListen = "127.0.0.1:0"
	closed, shutDown := start(t, cfg), start(t, nodeConfig(t))
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	if err := errors.Join(closed.Close(), closed.Shutdown(ctx), shutDown.Shutdown(ctx), shutDown.Shutdown(ctx), ctx.Err()); err != nil {
		t.Error(err)
	}
}

func TestAClosedNodeEndsWaitReadyAndRefusesDial(t *testing.T) {
	t.Parallel()
	absent := listen(t)
	_ = absent.Close()
	cfg := nodeConfig(t)
	cfg.ClusterKey, cfg.PeerListener = adminKey, listen(t)
	cfg.Peers = []string{cfg.PeerListener.Addr().String(), absent.Addr().String()}
	n, err := server.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	waited := make(chan error)
	go func() { waited <- n.WaitReady(ctx) }()
	if err := n.Shutdown(ctx); err != nil {
		t.Error(err)
	}
	if err := <-waited; !errors.Is(err, net.ErrClosed) {
		t.Errorf("WaitReady got %v", err)
	}
	if _, err := n.Dial(ctx, "tcp", n.ClientAddress()); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Dial got %v", err)
	}
}
