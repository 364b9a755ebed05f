package cli

import (
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
	"github.com/soe-router/soe/test/certs"
)

func TestALimitIsNamedAndAProviderOutwaitsIt(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t, func(cfg *server.Config) { cfg.Limits.SessionsPerApp = 2 })
	app := c.AddApp("shop")
	var holders []*client.Client
	for range 2 {
		holders = append(holders, c.Dial("shop", nil))
	}
	s := adminShell(t, c).as(app)
	s.start("call", "shop", "ping").exits(exitFailed, "limit of 2 sessions")
	provider := s.start("provide", "ping", "--echo")
	provider.stderr.waitFor(t, "limit of 2 sessions")
	if err := holders[0].Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	provider.stderr.waitFor(t, "Providing")
	if said := provider.stderr.String(); strings.Count(said, "limit of") != 1 {
		t.Errorf("the provider said:\n%s", said)
	}
}

func TestAnUnknownCANamesItsFlag(t *testing.T) {
	t.Parallel()
	cfg := server.Config{DataDir: t.TempDir(), AdminKey: "an admin key for the test", Logger: slog.New(slog.DiscardHandler)}
	var err error
	if cfg.TLSCert, cfg.TLSKey, err = certs.NewAuthority().Issue("127.0.0.1").Write(t.TempDir(), "node"); err != nil {
		t.Fatal(err)
	}
	n, err := server.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	s := newShell(t).with("SOE_SEEDS", "tls://"+n.ClientAddress(), "SOE_ADMIN_KEY", cfg.AdminKey, "SOE_TIMEOUT", "1h")
	provider := s.start("provide", "ping", "--echo", "--app", "shop", "--key", "any")
	for _, j := range []*job{s.start("status"), s.start("app", "list")} {
		j.exits(exitNoCluster, "unknown authority", "--tls-ca")
	}
	provider.stderr.waitFor(t, "--tls-ca")
}

func TestAnUnknownCAEndsALoginHoweverLateItIsSeen(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var c cli
		var f connFlags
		slowHandshake := func(ctx context.Context, _ struct{}) (struct{}, error) {
			time.Sleep(5 * time.Second)
			f.noteObstacle(x509.UnknownAuthorityError{})
			<-ctx.Done()
			return struct{}{}, ctx.Err()
		}
		if _, err := login(t.Context(), &c, &f, slowHandshake, struct{}{}); !errors.Is(err, context.Canceled) {
			t.Errorf("the login ended with %v", err)
		}
	})
}

func TestACertificateForAnotherHostIsNotBlamedOnTheQuorum(t *testing.T) {
	t.Parallel()
	ca, dir := certs.NewAuthority(), t.TempDir()
	caFile, _, err := ca.Write(dir, "ca")
	if err != nil {
		t.Fatal(err)
	}
	cfg := server.Config{DataDir: t.TempDir(), AdminKey: "an admin key for the test", Logger: slog.New(slog.DiscardHandler)}
	if cfg.TLSCert, cfg.TLSKey, err = ca.Issue("other.example").Write(dir, "node"); err != nil {
		t.Fatal(err)
	}
	n, err := server.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	s := newShell(t).with("SOE_SEEDS", n.ClientAddress(), "SOE_ADMIN_KEY", cfg.AdminKey, "SOE_TLS_CA", caFile)
	s.start("app", "list", "--timeout", "3s").exits(exitNoCluster, "x509", "names the hosts in --seeds")
}
