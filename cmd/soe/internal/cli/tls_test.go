package cli

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/test/certs"
)

func TestACommandShowsItsClientCertificate(t *testing.T) {
	t.Parallel()
	ca, dir := certs.NewAuthority(), t.TempDir()
	write := func(pair *certs.Pair, name string) (string, string) {
		cert, key, err := pair.Write(dir, name)
		if err != nil {
			t.Fatal(err)
		}
		return cert, key
	}
	cfg := server.Config{
		Name: "n0", DataDir: t.TempDir(), Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0",
		AdminKey: "an admin key for the test", Logger: slog.New(slog.DiscardHandler),
	}
	cfg.TLSCert, cfg.TLSKey = write(ca.Issue("127.0.0.1"), "node")
	cfg.TLSClientCA, _ = write(ca, "ca")
	n, err := server.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()

	s := newShell(t).with("SOE_SEEDS", n.ClientAddress(), "SOE_ADMIN_KEY", cfg.AdminKey, "SOE_TLS_CA", cfg.TLSClientCA)
	cert, key := write(ca.Issue(), "client")
	contains(t, s.ok("app", "list", "--tls-client-cert", cert, "--tls-client-key", key), "console")
	s.start("app", "list", "--timeout", "3s").exits(3, "certificate required", "from a CA in their --tls-client-ca")
	s.start("app", "list", "--tls-client-cert", cert).exits(2, "go together")
	s.start("app", "list", "--tls-client-cert", cert, "--tls-client-key", cfg.TLSKey).exits(2, "not a certificate and its key")
}

func TestAProviderShowsACertificateErrorAndThenTakesTheNewCA(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"tls", "wss"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			old, next, dir := certs.NewAuthority(), certs.NewAuthority(), t.TempDir()
			write := func(pair *certs.Pair, name string) (string, string) {
				cert, key, err := pair.Write(dir, name)
				if err != nil {
					t.Fatal(err)
				}
				return cert, key
			}
			cfg := server.Config{DataDir: t.TempDir(), GatewayListen: "127.0.0.1:0", AdminKey: "an admin key for the test", Logger: slog.New(slog.DiscardHandler)}
			cfg.TLSCert, cfg.TLSKey = write(old.Issue("127.0.0.1"), "node")
			caFile, _ := write(old, "ca")
			n, err := server.Start(cfg)
			if err != nil {
				t.Fatal(err)
			}
			defer n.Close()
			cluster, err := admin.Dial(t.Context(), admin.Config{Seeds: []string{"local"}, Dialer: n.Dial, Key: cfg.AdminKey})
			if err != nil {
				t.Fatal(err)
			}
			defer cluster.Close()
			_, key, err := cluster.AddApp(t.Context(), "billing")
			if err != nil {
				t.Fatal(err)
			}
			address := map[string]string{"tls": n.ClientAddress(), "wss": n.GatewayAddress()}[scheme]
			provider := newShell(t).start("provide", "ping", "--echo", "--app", "billing", "--key", key, "--seeds", scheme+"://"+address, "--tls-ca", caFile)
			provider.stderr.waitFor(t, "Providing")

			write(next.Issue("127.0.0.1"), "node")
			if err := n.ReloadTLS(); err != nil {
				t.Fatal(err)
			}
			sessions, err := cluster.Sessions(t.Context(), admin.SessionQuery{App: "billing"})
			if err != nil {
				t.Fatal(err)
			}
			if err := cluster.Kick(t.Context(), sessions[0].ID); err != nil {
				t.Fatal(err)
			}
			provider.stderr.waitFor(t, "x509: certificate signed by unknown authority")
			write(next, "ca")
			eventually(t, "it provides again", func() bool { return strings.Count(provider.stderr.String(), "Providing") > 1 })
		})
	}
}
