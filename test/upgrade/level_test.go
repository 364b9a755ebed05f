//go:build linux

package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

// The tree remembers a removed app and the release does not, so the tree must
// not start to do so while a released node is a member.
func TestTheStateChangesOnlyOnceEveryNodeIsUpgraded(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		c := startCluster(t, release, 3)
		data := addSampleData(t, c)
		for _, n := range c.Nodes {
			n.Stop()
			n.Binary = tree.binary
			c.StartAll()
			makeLeader(t, c, n)
			if n == c.Nodes[2] {
				rig.Eventually(t, func() error { return anyLogged(c, "feature level") })
			}
			c.AddApp("removed")
			rig.Must(t, c.Admin().RemoveApp(rig.Context(t), "removed"))
			data.post("with " + n.Name + " upgraded")
			c.CompareStates()
		}
		c.CommandOf(release.binary, "backup", filepath.Join(t.TempDir(), "backup")).MustExit(0)

		late := c.Nodes[0]
		late.Stop()
		rig.Must(t, os.RemoveAll(late.Dir))
		late.Binary = release.binary
		late.Start()
		late.WaitFor("upgrade this node")
		data.mustDeliver()
	})
}

func anyLogged(c *rig.Cluster, text string) error {
	for _, n := range c.Nodes {
		if strings.Contains(n.Stderr.String(), text) {
			return nil
		}
	}
	return fmt.Errorf("no node has logged %q", text)
}
