//go:build linux

package e2e

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/certs"
	"github.com/soe-router/soe/test/rig"
)

// This test follows "Rotating a CA" in docs/security.md. One CA signs the certificates of
// both the nodes and the clients.
func TestRotatingTheCALosesNoCall(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := func(name string) string { return filepath.Join(dir, name) }
	replace := func(name string, parts ...[]byte) {
		rig.Must(t, os.WriteFile(file("new"), slices.Concat(parts...), 0o600))
		rig.Must(t, os.Rename(file("new"), file(name)))
	}
	install := func(name string, pair *certs.Pair) {
		replace(name+".crt", pair.CertPEM)
		replace(name+".key", pair.KeyPEM)
	}
	oldCA, newCA := certs.NewAuthority(), certs.NewAuthority()
	oldClient, newClient := oldCA.Issue(), newCA.Issue()
	replace("ca.crt", oldCA.CertPEM)
	install("client", oldClient)

	c := rig.New(t, rig.Options{Nodes: 3, Args: []string{"--tls-client-ca", file("ca.crt")}})
	for _, n := range c.Nodes {
		install(n.Name, oldCA.Issue(n.Host))
		n.Args = append(n.Args, "--tls-cert", file(n.Name+".crt"), "--tls-key", file(n.Name+".key"))
	}
	// The test's own probes trust both CAs throughout, and /readyz needs no client certificate.
	c.CAFile, c.TLS = file("ca.crt"), oldCA.Trust()
	c.TLS.RootCAs.AppendCertsFromPEM(newCA.CertPEM)
	for _, n := range c.Nodes {
		n.Start()
	}
	for _, n := range c.Nodes {
		n.WaitReady()
	}
	load := c.Command("verify", "--callers", "8", "--pause", "10ms", "-o", "json",
		"--tls-client-cert", file("client.crt"), "--tls-client-key", file("client.key"))
	load.WaitFor("Break the cluster now")

	// scrape fails unless the node shows a certificate that cfg trusts, and accepts that of cfg.
	scrape := func(n *rig.Node, cfg *tls.Config) error {
		web := http.Client{Timeout: rig.Timeout, Transport: &http.Transport{TLSClientConfig: cfg, DisableKeepAlives: true}}
		response, err := web.Get("https://" + n.HTTPAddress() + "/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	}
	reload := func(n *rig.Node, accepted *tls.Config) {
		n.Signal(syscall.SIGHUP)
		rig.Eventually(t, func() error { return scrape(n, accepted) })
	}
	// Open connections outlive any change of the files, so only a restart shows that the
	// load's clients can connect at this stage.
	restart := func(n *rig.Node) {
		n.Stop()
		n.Start()
		n.WaitReady()
	}
	if scrape(c.Nodes[0], oldCA.Trust(newClient)) == nil {
		t.Fatal("a certificate of the new CA was accepted before the rotation")
	}

	// 1. Everybody trusts both.
	replace("ca.crt", oldCA.CertPEM, newCA.CertPEM)
	for _, n := range c.Nodes {
		reload(n, oldCA.Trust(newClient))
	}

	// 2. The certificates are replaced one by one, while nodes restart.
	for i, n := range c.Nodes {
		install(n.Name, newCA.Issue(n.Host))
		reload(n, newCA.Trust(oldClient))
		if i == 1 {
			install("client", newClient)
		}
		restart(c.Nodes[(i+1)%len(c.Nodes)])
	}

	// 3. The old CA is removed. That also shuts out a client that resumes a TLS session.
	resuming := newCA.Trust(oldClient)
	resuming.ClientSessionCache = tls.NewLRUClientSessionCache(len(c.Nodes))
	for _, n := range c.Nodes {
		rig.Must(t, scrape(n, resuming))
	}
	replace("ca.crt", newCA.CertPEM)
	for _, n := range c.Nodes {
		n.Signal(syscall.SIGHUP)
		rig.Eventually(t, func() error {
			if scrape(n, newCA.Trust(oldClient)) == nil {
				return errors.New("a certificate of the old CA is still accepted")
			}
			return nil
		})
		if scrape(n, resuming) == nil {
			t.Errorf("%s resumed a TLS session of a certificate of the old CA", n.Name)
		}
		rig.Must(t, scrape(n, newCA.Trust(newClient)))
	}

	// 4. A rolling restart closes the connections that were made with the old CA.
	for _, n := range c.Nodes {
		restart(n)
	}

	load.Signal(syscall.SIGINT)
	stdout, _ := load.MustExit(0)
	var report struct {
		OK bool
		verify.Counts
	}
	rig.Must(t, json.Unmarshal([]byte(stdout), &report))
	if !report.OK || report.Calls == 0 || report.Messages == 0 || report.StreamBytes == 0 {
		t.Errorf("the report is %s", stdout)
	}
}
