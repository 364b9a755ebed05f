//go:build linux

package upgrade

import (
	"errors"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// A released node keeps no versions and would ignore a condition, so there are neither
// while one is a member. The commands that use them must work all the same.
func TestVersionsWaitForTheUpgradeAndCountTheReleasesChanges(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		c, ctx := startCluster(t, release, 3), rig.Context(t)
		c.AddApp("shop")
		versionOfShop := func() uint64 {
			t.Helper()
			app, err := c.Admin().App(ctx, "shop")
			rig.Must(t, err)
			return app.Version
		}
		changeWithoutVersions := func(refusal string) {
			t.Helper()
			for _, args := range [][]string{
				{"app", "update", "shop", "--add-may-call", "billing"},
				{"app", "rotate-key", "shop"},
				{"app", "rotate-key", "shop", "--keep-previous"},
				{"mailbox", "set", "shop", "--max-age", "1h"},
				{"ban", "add", "--app", "shop", "--reason", "spam"},
				{"ban", "add", "--app", "shop", "--for", "1h"},
				{"ban", "remove", "--app", "shop"},
			} {
				c.CommandOf(tree.binary, args...).MustExit(0)
			}
			if p := c.CommandOf(tree.binary, "app", "remove", "shop", "--if-version=1", "--timeout=2s"); p.Wait() == 0 || !strings.Contains(p.Stderr.String(), refusal) {
				t.Errorf("a removal with a condition said %q, and should say %q", p.Stderr.String(), refusal)
			}
			if got := versionOfShop(); got != 0 {
				t.Errorf("the app has version %d", got)
			}
			c.CompareStates()
		}
		changeWithoutVersions("unsupported")
		for i, n := range c.Nodes {
			n.Stop()
			n.Binary = tree.binary
			c.StartAll()
			if i == 0 {
				makeLeader(t, c, n)
				changeWithoutVersions("once every node")
			}
		}

		// This waits for the feature level, at which an unchanged app has version 1.
		c.CommandOf(tree.binary, "mailbox", "set", "shop", "--max-age", "2h", "--if-version=1").MustExit(0)
		for _, args := range [][]string{{"app", "update", "shop", "--may-call", "stock"}, {"mailbox", "set", "shop", "--max-age", "3h"}} {
			before := versionOfShop()
			c.CommandOf(release.binary, args...).MustExit(0)
			if _, err := c.Admin().IfVersion(before).UpdateApp(ctx, admin.App{Name: "shop", MayCall: []string{}}); !errors.Is(err, client.ErrConflict) {
				t.Errorf("after the release's %q, a change against the version before gave %v", args, err)
			}
		}
		c.CompareStates()
	})
}
