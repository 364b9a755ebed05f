//go:build linux

// Package javascript runs client/js, in Node and in Chromium, against clusters
// of real processes. "make javascript" runs it; a plain "go test" skips the
// tests that need either.
package javascript

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

const packageDir = "../../client/js"

var enabled = flag.Bool("javascript", false, "run the tests, which need Node 22 or later and Chromium on PATH")

func TestMain(m *testing.M) { os.Exit(rig.Main(m.Run)) }

func skipUnlessEnabled(t *testing.T) {
	t.Helper()
	if !*enabled {
		t.Skip(`this test needs Node 22 and Chromium; run "make javascript"`)
	}
}

// startCluster starts a cluster with gateways, and also returns their seeds.
func startCluster(t *testing.T, nodes int) (*rig.Cluster, []string) {
	c := rig.New(t, rig.Options{Nodes: nodes, Gateway: true, Args: []string{"--gateway-origins", "http://127.0.0.1:*"}})
	c.StartAll()
	return c, c.GatewaySeeds()
}

// A runtime starts client/js/test/peer with a configuration.
type runtime func(t *testing.T, c *rig.Cluster, config []byte) *rig.Process

func inNode(_ *testing.T, c *rig.Cluster, config []byte) *rig.Process {
	cmd := exec.Command("node", packageDir+"/test/peer/main.js")
	cmd.Env = []string{"PEER_CONFIG=" + string(config)}
	return c.Spawn(cmd)
}

// inChromium serves a page that runs the peer, and opens it in a browser that can
// resolve no name.
func inChromium(t *testing.T, c *rig.Cluster, config []byte) *rig.Process {
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir(packageDir)))
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><script type="module">import { runPeer } from "/test/peer/peer.js"; await runPeer(%s);</script>`, config)
	})
	site := httptest.NewServer(mux)
	t.Cleanup(site.Close)

	// The browser's children write here for a moment after it is killed.
	profile := t.TempDir()
	t.Cleanup(func() { rig.Eventually(t, func() error { return os.RemoveAll(profile) }) })
	cmd := exec.Command(cmp.Or(os.Getenv("CHROMIUM"), "chromium"), "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server", "--disable-sync",
		"--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
		"--enable-logging=stderr", "--user-data-dir="+profile, site.URL)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	return c.Spawn(cmd)
}

// inEachRuntime runs test as one subtest for Node and one for Chromium.
func inEachRuntime(t *testing.T, test func(*testing.T, runtime)) {
	skipUnlessEnabled(t)
	t.Run("node", func(t *testing.T) { test(t, inNode) })
	t.Run("chromium", func(t *testing.T) { test(t, inChromium) })
}

// startPeer starts the JavaScript peer as the app js, which may call anything.
func startPeer(t *testing.T, c *rig.Cluster, seeds []string, start runtime) {
	// The grace allows for a machine so busy that a reconnect takes seconds.
	config, err := json.Marshal(map[string]any{"seeds": seeds, "app": "js", "key": c.AddApp("js", "*").Key, "grace": 30_000})
	rig.Must(t, err)
	peer := start(t, c, config)
	t.Cleanup(func() {
		if !peer.Running() || strings.Contains(peer.Stderr.String(), "Uncaught") {
			t.Error("the peer has crashed")
		}
		if t.Failed() {
			t.Logf("the peer said:\n%s", &peer.Stderr)
		}
	})
}

// callPeer calls a service of the JavaScript peer with JSON. It waits for the peer to
// log in.
func callPeer[Out any](t *testing.T, from *client.Client, service string, in any) Out {
	t.Helper()
	var out Out
	payload, err := json.Marshal(in)
	rig.Must(t, err)
	answer, err := from.Call(rig.Context(t), "js", service, payload, client.Wait())
	rig.Must(t, err)
	if len(answer) > 0 {
		rig.Must(t, json.Unmarshal(answer, &out))
	}
	return out
}

func echo(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil }
