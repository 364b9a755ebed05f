//go:build linux

package upgrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// inBothDirections runs test with each release's clients against a cluster of this
// tree, and with this tree's clients against a cluster of each release.
func inBothDirections(t *testing.T, test func(t *testing.T, clients version, c *rig.Cluster)) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		t.Run("released clients", func(t *testing.T) { test(t, release, startCluster(t, tree, 3)) })
		t.Run("released cluster", func(t *testing.T) { test(t, tree, startCluster(t, release, 3)) })
	})
}

func TestTheGoClientLosesNothingInAFailover(t *testing.T) {
	inBothDirections(t, func(t *testing.T, clients version, c *rig.Cluster) {
		load := startVerify(t, c, []version{clients})
		c.Leader().Kill()
		c.WaitHealthy()
		load.waitForProgress()
		rig.Must(t, load.stop())
	})
}

func TestTheCLIWorksThroughAFailover(t *testing.T) {
	inBothDirections(t, func(t *testing.T, clients version, c *rig.Cluster) {
		soe := func(line string) string {
			t.Helper()
			stdout, _ := c.CommandOf(clients.binary, strings.Fields(line)...).MustExit(0)
			return stdout
		}
		var app struct{ Key string }
		rig.Must(t, json.Unmarshal([]byte(soe("app add echo --may-call * -o json")), &app))
		login := " --app echo --key " + app.Key
		c.CommandOf(clients.binary, strings.Fields("provide echo --echo"+login)...)
		mustContain(t, soe("call echo echo before --wait"+login), "before")
		soe("app add mail")
		soe("send mail send waiting --durable" + login)
		soe("ban add --cidr " + bannedRange)

		killed := c.Leader()
		killed.Kill()
		mustContain(t, soe("call echo echo after"+login), "after")
		soe("send echo echo one-way" + login)
		c.StartAll()
		for line, want := range map[string]string{
			"status":                killed.Name,
			"app list":              "mail",
			"app show echo":         "echo",
			"session list":          "echo",
			"ban list":              bannedRange,
			"audit":                 bannedRange,
			"mailbox list":          "mail",
			"mailbox peek mail":     "waiting",
			"node transfer -o json": "leader",
		} {
			mustContain(t, soe(line), want)
		}
		soe("app rotate-key mail")
		soe("ban remove --cidr " + bannedRange)
		soe("app remove mail --yes")
	})
}

func TestAReleasedProviderThatShutsDownPutsNoWaitingCallInDoubt(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		c := startCluster(t, tree, 3)
		login := " --app echo --key " + c.AddApp("echo", "*").Key
		soe := func(line string) *rig.Process { return c.CommandOf(release.binary, strings.Fields(line+login)...) }
		old := soe("provide old --echo")
		soe("call echo old first --wait").MustExit(0)
		waiting := soe("call echo new second --wait --timeout 1m")
		rig.Eventually(t, func() error {
			if app, err := c.Admin().App(rig.Context(t), "echo"); err != nil || app.Queued == 0 {
				return errors.Join(errors.New("the call is not yet in the router"), err)
			}
			return nil
		})
		old.Signal(syscall.SIGTERM)
		old.Wait()
		c.Leader().Kill()
		soe("provide new --echo")
		stdout, _ := waiting.MustExit(0)
		mustContain(t, stdout, "second")
	})
}

func TestTheJavaScriptClientLosesNothingInAFailover(t *testing.T) {
	if exec.Command("node", "--eval", "WebSocket").Run() != nil {
		t.Skip("this test needs Node 22 or later on PATH")
	}
	inBothDirections(t, func(t *testing.T, clients version, c *rig.Cluster) {
		cmd := exec.Command("node", "testdata/load.mjs")
		cmd.Env = []string{
			"SOE_MODULE=" + filepath.Join(clients.dir, "client/js/src/index.js"),
			"SOE_SEEDS=" + strings.Join(c.GatewaySeeds(), ","),
			"SOE_KEY=" + c.AddApp("js", "js").Key,
		}
		node := c.Spawn(cmd)
		defer func() {
			if t.Failed() {
				t.Logf("Node said:\n%s", &node.Stderr)
			}
		}()
		driver := c.Login(c.AddApp("driver", "js"))
		answered := func() int {
			n, err := client.Invoke[int](rig.Context(t), driver, "js", "answered", nil, client.Wait())
			rig.Must(t, err)
			return n
		}
		waitForProgress := func() {
			want := answered() + 100
			rig.Eventually(t, func() error {
				if n := answered(); n < want {
					return fmt.Errorf("%d calls were answered, want %d", n, want)
				}
				return nil
			})
		}

		waitForProgress()
		c.Leader().Kill()
		waitForProgress()
		problems, err := client.Invoke[[]string](rig.Context(t), driver, "js", "stop", nil)
		if err != nil || len(problems) > 0 {
			t.Errorf("got %q, %v", problems, err)
		}
	})
}
