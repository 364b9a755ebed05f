package server_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/test/certs"
)

// addShop registers an app without taking a connection, and returns how to log in as it.
func addShop(t *testing.T, n *server.Node) client.Config {
	t.Helper()
	_, key, err := dialAdmin(t, client.Config{Seeds: []string{"local"}, Dialer: n.Dial, Key: adminKey}).AddApp(t.Context(), "shop")
	if err != nil {
		t.Fatal(err)
	}
	return client.Config{Seeds: []string{n.ClientAddress()}, App: "shop", Key: key}
}

func wantLimit(t *testing.T, err error, text string) {
	t.Helper()
	if e, ok := errors.AsType[*client.Error](err); !ok || e.Code != client.ErrLimit || !strings.Contains(e.Message, text) || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the limit of %s at once", err, text)
	}
}

func TestALimitOfSessionsIsNamedAtOnce(t *testing.T) {
	t.Parallel()
	cfg := nodeConfig(t)
	cfg.GatewayListen, cfg.Limits.SessionsPerApp = "127.0.0.1:0", 2
	n := start(t, cfg)
	shop := addShop(t, n)
	for range 2 {
		if _, err := dial(t, shop); err != nil {
			t.Fatal(err)
		}
	}
	_, err := dial(t, shop)
	wantLimit(t, err, "2 sessions")

	request, _ := http.NewRequest(http.MethodPost, "http://"+n.GatewayAddress()+"/call/shop/any", nil)
	request.SetBasicAuth(shop.App, shop.Key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusTooManyRequests || !strings.Contains(string(body), "2 sessions") {
		t.Errorf("the gateway answered %d %s", response.StatusCode, body)
	}
}

func TestALimitOfConnectionsIsNamedAtOnceOnEveryTransport(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"", "tls://", "ws://", "wss://"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			cfg, ca := nodeConfig(t), certs.NewAuthority()
			cfg.GatewayListen, cfg.AddressLimits.ConnectionsPerAddress = "127.0.0.1:0", 1
			var config *tls.Config
			if scheme == "tls://" || scheme == "wss://" {
				var err error
				if cfg.TLSCert, cfg.TLSKey, err = ca.Issue("127.0.0.1").Write(t.TempDir(), "node"); err != nil {
					t.Fatal(err)
				}
				config = ca.Trust()
			}
			n := start(t, cfg)
			seed := scheme + n.ClientAddress()
			if strings.HasPrefix(scheme, "ws") {
				seed = scheme + n.GatewayAddress()
			}
			dialAdmin(t, client.Config{Seeds: []string{seed}, Key: adminKey, TLS: config})
			ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
			defer cancel()
			_, err := admin.Dial(ctx, admin.Config{Seeds: []string{seed}, Key: adminKey, TLS: config})
			wantLimit(t, err, "1 connection")
		})
	}
}

func TestDialGoesPastAFullNode(t *testing.T) {
	t.Parallel()
	cfg := nodeConfig(t)
	cfg.AddressLimits.Connections = 1
	full, free := start(t, cfg), start(t, nodeConfig(t))
	dialAdmin(t, adminConfig(full))
	dialAdmin(t, client.Config{Seeds: []string{full.ClientAddress(), free.ClientAddress()}, Key: adminKey})
}

func TestTheRateOfLoginsIsNamedAndWaitedOut(t *testing.T) {
	t.Parallel()
	cfg := nodeConfig(t)
	cfg.Limits.LoginsPerSecond = 2
	shop := addShop(t, start(t, cfg))
	told := make(chan error, 1)
	shop.OnDialError = func(err error) { told <- err }
	for len(told) == 0 {
		if _, err := dial(t, shop); err != nil {
			t.Fatal(err)
		}
	}
	wantLimit(t, <-told, "2 logins per second")
}
