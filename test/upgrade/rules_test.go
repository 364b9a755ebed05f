//go:build linux

package upgrade

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// A released node would ignore these settings, so none is taken while one is a member.
func TestRulesWaitForTheUpgradeAndSurviveTheReleasesCommands(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		c, ctx := startCluster(t, release, 3), rig.Context(t)
		c.AddApp("billing")
		shop := c.Login(c.AddApp("shop", "billing"))
		changes := [][]string{
			{"app", "update", "billing", "--split", "version=2:5"},
			{"app", "update", "billing", "--may-call", "shop-*"},
			{"mailbox", "set", "billing", "--attempts", "7", "--hold-key"},
		}
		mustRefuse := func(why string) {
			t.Helper()
			for _, args := range changes {
				p := c.CommandOf(tree.binary, append(args, "--timeout", "3s")...)
				if p.Wait() == 0 || !strings.Contains(p.Stderr.String(), why) {
					t.Fatalf("%q said %q, and should say %q", args, p.Stderr.String(), why)
				}
			}
		}
		mustRefuse("unsupported")
		for i, n := range c.Nodes {
			n.Stop()
			n.Binary = tree.binary
			c.StartAll()
			if i == 0 {
				makeLeader(t, c, n)
				mustRefuse("once every node")
				c.CompareStates()
			}
		}
		for _, args := range changes {
			c.CommandOf(tree.binary, args...).MustExit(0)
		}

		c.CommandOf(release.binary, "app", "update", "billing", "--add-may-call", "shop").MustExit(0)
		c.CommandOf(release.binary, "app", "rotate-key", "billing").MustExit(0)
		c.CommandOf(release.binary, "mailbox", "set", "billing", "--max-age", "1ms").MustExit(0)
		app, err := c.Admin().App(ctx, "billing")
		rig.Must(t, err)
		if app.Split == nil || *app.Split != (admin.Split{Label: "version=2", Percent: 5}) || len(app.MayCall) != 2 || app.Mailbox.Attempts != 7 {
			t.Errorf("the release's commands have left %+v", app.App)
		}

		rig.Must(t, shop.Post(ctx, "billing", "charge", nil, client.OrderKey("k")))
		rig.Eventually(t, func() error {
			if m, err := c.Admin().Mailbox(ctx, "billing"); m.HeldKeys != 1 {
				return errors.Join(fmt.Errorf("the mailbox has %+v", m), err)
			}
			return nil
		})
		c.CompareStates()
		c.CommandOf(release.binary, "backup", filepath.Join(t.TempDir(), "backup")).MustExit(0)
	})
}
