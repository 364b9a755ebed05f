//go:build linux

package upgrade

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// A released node could not apply a post to an endpoint, so none is taken while one is a
// member. Later the release's `soe backup` must still be able to check what it has fetched.
func TestMessagesForEndpointsWaitForTheUpgradeAndPassTheReleasesBackup(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		c, ctx := startCluster(t, release, 3), rig.Context(t)
		c.AddApp("chat")
		c.AddApp("push")
		shop := c.Login(c.AddApp("shop", "*"))
		post := func(after time.Duration) error {
			return shop.Post(ctx, "ada@chat", "message", []byte("hello"), client.Fallback("push", "notify", after))
		}
		for i, n := range c.Nodes {
			n.Stop()
			n.Binary = tree.binary
			c.StartAll()
			if i > 0 {
				continue
			}
			makeLeader(t, c, n)
			rig.Must(t, shop.Post(ctx, "chat", "message", nil)) // the client has found the new leader
			if err := post(time.Hour); !errors.Is(err, client.ErrUnavailable) {
				t.Fatalf("beside released nodes, a post to an endpoint gave %v", err)
			}
		}
		rig.Eventually(t, func() error { return anyLogged(c, "feature level") })
		rig.Must(t, errors.Join(post(time.Hour), post(100*time.Millisecond)))
		rig.Eventually(t, func() error {
			if m, err := c.Admin().Mailbox(ctx, "push"); m.Waiting != 1 {
				return errors.Join(fmt.Errorf("the fallback has %+v", m), err)
			}
			return nil
		})
		c.CompareStates()
		backup := c.CommandOf(release.binary, "backup", filepath.Join(t.TempDir(), "backup"))
		backup.MustExit(0)
		if said := backup.Stdout.String() + backup.Stderr.String(); !strings.Contains(said, "3 messages") {
			t.Errorf("the release's backup said %q", said)
		}
	})
}
