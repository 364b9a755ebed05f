//go:build linux

package upgrade

import (
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

func TestReleasedClientsKeepTheirConnectionsThroughChangesOfLeader(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		// The nodes advertise an address that leads nowhere, as they do behind a balancer.
		c := rig.New(t, rig.Options{Nodes: 3, Binary: tree.binary, Gateway: true})
		for _, n := range c.Nodes {
			n.Args = []string{"--advertise", c.NewProxy().Address}
		}
		c.StartAll()
		edge := c.Others(c.Leader())[0]
		load := startVerify(t, c, []version{release}, "--seeds", edge.Address())
		stopJS := startJavaScriptLoad(t, c, release, edge)

		before := connectionsOfApps(t, c)
		for _, change := range []func(){
			func() { edge.ResetConnectionsTo(c.Leader()) },
			func() { c.Leader().Kill(); c.StartAll() },
			func() { makeLeader(t, c, edge) },
			func() { makeLeader(t, c, c.Others(edge)[0]) },
		} {
			change()
			load.waitForProgress()
		}
		if after := connectionsOfApps(t, c); len(before) < 4 || !maps.Equal(before, after) {
			t.Errorf("the sessions' connections came from %v, and now come from %v", before, after)
		}
		stopJS()
		rig.Must(t, load.stop())
	})
}

// connectionsOfApps returns the address and the port of the callers of soe verify and of the
// JavaScript provider. The providers of soe verify send some large answers, after which a
// released client must resume by itself.
func connectionsOfApps(t *testing.T, c *rig.Cluster) map[uint64]string {
	sessions, err := c.Admin().Sessions(rig.Context(t), admin.SessionQuery{})
	rig.Must(t, err)
	addresses := map[uint64]string{}
	for _, s := range sessions {
		if strings.HasPrefix(s.App, "verify-") && strings.HasSuffix(s.App, "caller") || s.App == "js" {
			addresses[s.ID] = s.Address
		}
	}
	return addresses
}

// startJavaScriptLoad has a version's JavaScript client call itself through a node's
// gateway, if there is a Node to run it. stop checks those calls.
func startJavaScriptLoad(t *testing.T, c *rig.Cluster, v version, through *rig.Node) (stop func()) {
	if exec.Command("node", "--eval", "WebSocket").Run() != nil {
		t.Log("leaving out the JavaScript client, which needs Node 22 or later on PATH")
		return func() {}
	}
	cmd := exec.Command("node", "testdata/load.mjs")
	cmd.Env = []string{
		"SOE_MODULE=" + filepath.Join(v.dir, "client/js/src/index.js"),
		"SOE_SEEDS=ws://" + through.GatewayAddress(),
		"SOE_KEY=" + c.AddApp("js", "js").Key,
	}
	c.Spawn(cmd)
	driver := c.Login(c.AddApp("driver", "js"))
	answered := func() int {
		n, err := client.Invoke[int](rig.Context(t), driver, "js", "answered", nil, client.Wait())
		rig.Must(t, err)
		return n
	}
	first := answered()
	return func() {
		last := answered()
		problems, err := client.Invoke[[]string](rig.Context(t), driver, "js", "stop", nil)
		if err != nil || len(problems) > 0 || last <= first {
			t.Errorf("the JavaScript client went from %d to %d answers: %q, %v", first, last, problems, err)
		}
	}
}
