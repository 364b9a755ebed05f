//go:build linux && k8s

package k8s

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soe-router/soe/test/certs"
	"github.com/soe-router/soe/test/rig"
)

const (
	apiURL   = "https://127.0.0.1:6443"
	nodeName = "host"
)

var errNotFound = errors.New("not found")

// A controlPlane is a running control plane, which kubectl finds by the environment.
type controlPlane struct {
	token  string
	client *http.Client
}

// startControlPlane runs etcd, the API server, the controller manager and kube-proxy,
// and registers the host as a node.
func startControlPlane(t *testing.T) *controlPlane {
	dir, authority := t.TempDir(), certs.NewAuthority()
	ca, _, err := authority.Write(dir, "ca")
	rig.Must(t, err)
	cert, key, err := authority.Issue("127.0.0.1").Write(dir, "api")
	rig.Must(t, err)
	p := &controlPlane{rand.Text(), &http.Client{Timeout: rig.Timeout, Transport: &http.Transport{TLSClientConfig: authority.Trust(), ForceAttemptHTTP2: true}}}
	tokens, config := filepath.Join(dir, "tokens"), filepath.Join(dir, "kubeconfig")
	rig.Must(t, os.WriteFile(tokens, []byte(p.token+",admin,admin,system:masters\n"), 0o600))
	rig.Must(t, os.WriteFile(config, fmt.Appendf(nil, `
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
`, apiURL, ca, p.token), 0o600))
	rig.Must(t, os.Setenv("KUBECONFIG", config))

	startDaemon(t, "etcd", "--data-dir="+filepath.Join(dir, "etcd"), "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379", "--listen-peer-urls=http://127.0.0.1:2380")
	startDaemon(t, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1", "--advertise-address="+hostIP,
		"--tls-cert-file="+cert, "--tls-private-key-file="+key, "--token-auth-file="+tokens, "--authorization-mode=RBAC",
		"--service-account-key-file="+cert, "--service-account-signing-key-file="+key, "--service-account-issuer="+apiURL,
		"--service-cluster-ip-range="+serviceRange, "--endpoint-reconciler-type=none")
	rig.Eventually(t, func() error { return p.do(http.MethodGet, "/readyz", nil, nil) })

	rig.Must(t, p.do(http.MethodPost, "/api/v1/nodes", object{
		"metadata": object{"name": nodeName},
		"status": object{
			"addresses":       []object{{"type": "InternalIP", "address": hostIP}},
			"daemonEndpoints": object{"kubeletEndpoint": object{"Port": kubeletPort}},
		},
	}, nil))
	startDaemon(t, "kube-controller-manager", "--kubeconfig="+config, "--leader-elect=false", "--secure-port=0", "--use-service-account-credentials",
		"--controllers=statefulset,job,serviceaccount,disruption,endpointslice,garbagecollector,pvc-protection")
	// The zeros keep it from changing settings of the kernel that the host shares.
	startDaemon(t, "kube-proxy", "--kubeconfig="+config, "--proxy-mode=nftables", "--hostname-override="+nodeName, "--cluster-cidr="+podRange,
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0", "--oom-score-adj=0")
	return p
}

// startDaemon runs a program until the test ends, and fails the test if it stops sooner.
func startDaemon(t *testing.T, name string, args ...string) {
	var log rig.Output
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stdout, cmd.Stderr = &log, &log
	rig.Must(t, cmd.Start())
	goUntilCleanup(t, func() {
		if err := cmd.Wait(); t.Context().Err() == nil {
			t.Errorf("%s stopped: %v\n%s", name, err, tail(log.String()))
		}
	})
}

// goUntilCleanup runs f in a goroutine that the test's clean-up waits for. f must return
// once the test's context has ended.
func goUntilCleanup(t *testing.T, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	t.Cleanup(func() { <-done })
}

func tail(log string) string { return log[max(len(log)-3000, 0):] }

// do makes one request of the API. A PATCH is a merge patch.
func (p *controlPlane) do(method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, apiURL+path, &body)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+p.token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := p.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case response.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s: %w", path, errNotFound)
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	case err != nil || out == nil:
		return err
	}
	return json.Unmarshal(answer, out)
}

// list returns the items of a collection in the API.
func list[T any](p *controlPlane, path string) ([]T, error) {
	var all struct{ Items []T }
	err := p.do(http.MethodGet, path, nil, &all)
	return all.Items, err
}

func pathOf(namespace, kind, name string) string {
	return "/api/v1/namespaces/" + namespace + "/" + kind + "/" + name
}

func (p *controlPlane) secret(namespace, name string) (map[string][]byte, error) {
	var secret struct{ Data map[string][]byte }
	err := p.do(http.MethodGet, pathOf(namespace, "secrets", name), nil, &secret)
	return secret.Data, err
}

// runWithInput runs a program with the lines as its input.
func runWithInput(lines []string, name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %q: %w: %s", name, lines, err, out)
	}
	return nil
}
