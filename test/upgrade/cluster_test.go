//go:build linux

package upgrade

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

// The steps are those of docs/operations.md. After each one, every node gets a turn as
// the leader, so both versions lead and follow in both mixed clusters.
func TestARollingUpgradeLosesNothing(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		c := startCluster(t, release, 3)
		id, data := c.Status().Cluster, addSampleData(t, c)
		longLived := c.Login(data.shop)
		session := longLived.Status().Session

		for i, upgraded := range c.Nodes {
			// The state hashes can be compared only while nothing writes, so each
			// step has a load of its own.
			load := startVerify(t, c, []version{release, tree})
			if i == 1 {
				makeLeader(t, c, upgraded) // a released leader must also hand over as it stops
			} else {
				makeLeader(t, c, c.Nodes[1])
			}
			upgraded.Stop()
			upgraded.Binary = tree.binary
			upgraded.Start()
			upgraded.WaitReady()
			c.WaitHealthy()
			for _, n := range c.Nodes {
				makeLeader(t, c, n)
				load.waitForProgress()
				data.post("with " + upgraded.Name + " upgraded and " + n.Name + " leading")
				rig.Must(t, data.check())
			}

			// The first node is upgraded first and the third last, so in a mixed cluster
			// this kills a leader of each version.
			for _, n := range []*rig.Node{c.Nodes[2], c.Nodes[0]} {
				makeLeader(t, c, n)
				n.Kill()
				c.StartAll()
				load.waitForProgress()
			}
			rig.Must(t, load.stop())
			c.CompareStates()
		}

		if status := c.Status(); status.Cluster != id || len(status.Nodes) != 3 {
			t.Errorf("cluster %s became %+v", id, status)
		}
		if now := longLived.Status().Session; now != session {
			t.Errorf("session %d became %d", session, now)
		}
		data.mustDeliver()
	})
}

// A restored node starts from a snapshot and has no log before it, so the nodes that
// join it can get the data only by installing that snapshot.
func TestASnapshotCanBeSentBetweenVersions(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		for _, pair := range [][2]version{{release, tree}, {tree, release}} {
			sender, receiver := pair[0], pair[1]
			t.Run(sender.name+" to "+receiver.name, func(t *testing.T) {
				c := startCluster(t, release, 3)
				data, backup := addSampleData(t, c), filepath.Join(t.TempDir(), "backup")
				c.Run(0, "backup", backup)
				c.KillAll()
				for _, n := range c.Nodes {
					rig.Must(t, os.RemoveAll(n.Dir))
					n.Binary = receiver.binary
				}

				first := c.Nodes[0]
				first.Binary = sender.binary
				c.CommandOf(sender.binary, "restore", backup, "--data-dir", first.Dir, "--yes").MustExit(0)
				first.Start()
				first.WaitReady()
				c.StartAll()
				c.CompareStates()
				makeLeader(t, c, c.Nodes[1])
				first.Kill()
				data.mustDeliver()
			})
		}
	})
}

// A release that took a newer folder for an empty one would forget its votes and its log.
func TestAReleaseRefusesAFolderOfANewerFormatAndLeavesItUnharmed(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		c := startCluster(t, release, 1)
		n, data := c.Nodes[0], addSampleData(t, c)
		n.Kill()
		releasedFormat := folderFormat(t, n.Dir)
		n.Binary = tree.binary
		c.StartAll()
		data.post("after the upgrade")
		n.Stop()

		n.Binary = release.binary
		if folderFormat(t, n.Dir) == releasedFormat {
			t.Log("the format has not changed, so the release must open the folder whole")
			c.StartAll()
			data.mustDeliver()
			return
		}
		before := rig.ReadFiles(t, n.Dir)
		n.Start()
		_, stderr := n.MustExit(1)
		mustContain(t, stderr, n.Dir, "written by a newer release")
		_, stderr = c.Run(1, "recover", "--data-dir", n.Dir, "--yes")
		mustContain(t, stderr, n.Dir, "written by a newer release")
		if !maps.Equal(rig.ReadFiles(t, n.Dir), before) {
			t.Error("the release changed the folder")
		}

		n.Binary = tree.binary
		c.StartAll()
		data.mustDeliver()
	})
}

// folderFormat returns the format number that a data folder declares.
func folderFormat(t *testing.T, dir string) int {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, "node.json"))
	rig.Must(t, err)
	var identity struct{ Format int }
	rig.Must(t, json.Unmarshal(text, &identity))
	return identity.Format
}
