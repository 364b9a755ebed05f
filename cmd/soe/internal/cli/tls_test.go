package cli

import (
	"log/slog"
	"testing"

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
	s.start("app", "list", "--timeout", "3s").exits(3, "certificate required")
	s.start("app", "list", "--tls-client-cert", cert).exits(2, "go together")
	s.start("app", "list", "--tls-client-cert", cert, "--tls-client-key", cfg.TLSKey).exits(2, "not a certificate and its key")
}
