package server_test

import (
	"bytes"
	"crypto/tls"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/test/certs"
)

func withTLS(t *testing.T, ca *certs.Pair) server.Config {
	t.Helper()
	cfg := nodeConfig(t)
	var err error
	cfg.TLSCert, cfg.TLSKey, err = ca.Issue("127.0.0.1").Write(t.TempDir(), "node")
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func greetingOverTLS(t *testing.T, n *server.Node, config *tls.Config) string {
	config.ServerName = "127.0.0.1"
	conn := tls.Client(connect(t, "", n.ClientAddress(), ""), config)
	defer conn.Close()
	return greeting(conn)
}

func TestTLSServesClientsAndHTTPAndTellsThoseWithoutIt(t *testing.T) {
	t.Parallel()
	ca := certs.NewAuthority()
	n := start(t, withTLS(t, ca))
	plain := connect(t, "", n.ClientAddress(), "")

	cfg := adminConfig(n)
	cfg.TLS = ca.Trust()
	if _, _, err := dialAdmin(t, cfg).AddApp(t.Context(), "billing"); err != nil {
		t.Error(err)
	}
	status, body := get(t, &http.Transport{TLSClientConfig: ca.Trust()}, "https://"+n.HTTPAddress()+"/metrics")
	if status != http.StatusOK || !strings.Contains(body, "\nsoe_tls_certificate_expiry_timestamp_seconds ") {
		t.Errorf("HTTPS got %d, %.200q", status, body)
	}
	if got := greeting(plain); !strings.Contains(got, "only TLS") {
		t.Errorf("a client without TLS got %q", got)
	}
	if status, body := get(t, &http.Transport{}, "http://"+n.HTTPAddress()+"/healthz"); status != http.StatusBadRequest || !strings.Contains(body, "only TLS") {
		t.Errorf("plain HTTP got %d, %q", status, body)
	}
}

func TestAClientCAIsRequiredForAllButHealthChecks(t *testing.T) {
	t.Parallel()
	ca, clients := certs.NewAuthority(), certs.NewAuthority()
	cfg := withTLS(t, ca)
	var err error
	cfg.TLSClientCA, _, err = clients.Write(t.TempDir(), "clients")
	if err != nil {
		t.Fatal(err)
	}
	n := start(t, cfg)
	for name, tc := range map[string]struct {
		own      []*certs.Pair
		admitted bool
	}{"none": {nil, false}, "the right one": {[]*certs.Pair{clients.Issue()}, true}, "another CA's": {[]*certs.Pair{ca.Issue()}, false}} {
		got := greetingOverTLS(t, n, ca.Trust(tc.own...))
		status, _ := get(t, &http.Transport{TLSClientConfig: ca.Trust(tc.own...)}, "https://"+n.HTTPAddress()+"/metrics")
		if (got == "hello") != tc.admitted || (status == http.StatusOK) != tc.admitted {
			t.Errorf("with %s: a client got %q, and /metrics %d", name, got, status)
		}
	}
	if status, body := get(t, &http.Transport{TLSClientConfig: ca.Trust()}, "https://"+n.HTTPAddress()+"/healthz"); status != http.StatusOK {
		t.Errorf("a health check got %d, %q", status, body)
	}
}

func TestANewCertificateIsLoadedAndABrokenOneIsNot(t *testing.T) {
	t.Parallel()
	old, next, log := certs.NewAuthority(), certs.NewAuthority(), new(logBuffer)
	cfg := withTLS(t, old)
	cfg.Logger = log.logger()
	n := start(t, cfg)
	save := func(path string, pem []byte) {
		// A Windows editor adds a byte order mark and CRLF.
		if err := os.WriteFile(path, append([]byte("\ufeff"), bytes.ReplaceAll(pem, []byte("\n"), []byte("\r\n"))...), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	pair := next.Issue("127.0.0.1")
	save(cfg.TLSCert, pair.CertPEM)
	eventually(t, "the mismatch is logged", func() bool { return strings.Contains(log.String(), "keeping the old TLS certificate") })
	if got := greetingOverTLS(t, n, old.Trust()); got != "hello" {
		t.Errorf("with half of a new pair: %s", got)
	}
	save(cfg.TLSKey, pair.KeyPEM)
	eventually(t, "the new certificate is served", func() bool { return greetingOverTLS(t, n, next.Trust()) == "hello" })
}

func TestStalledHandshakesHoldUpNoOther(t *testing.T) {
	t.Parallel()
	ca := certs.NewAuthority()
	cfg := withTLS(t, ca)
	cfg.Workers = 1
	log := new(logBuffer)
	cfg.Logger = log.logger()
	n := start(t, cfg)
	for range 20 {
		connect(t, "", n.ClientAddress(), "\x16\x03\x01")
	}
	if got := greetingOverTLS(t, n, ca.Trust()); got != "hello" || strings.Contains(log.String(), "timeout") {
		t.Errorf("got %s, after:\n%s", got, log)
	}
}
