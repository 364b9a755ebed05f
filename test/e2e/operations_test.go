//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/rig"
)

// These tests follow the steps of docs/operations.md.

// underLoad runs steps while calls are made, none of which may fail or run twice.
func underLoad(t *testing.T, c *rig.Cluster, steps func()) {
	t.Helper()
	load, err := verify.Start(rig.Context(t), c.Admin(), c.AdminConfig(), verify.Options{Callers: 4})
	rig.Must(t, err)
	defer func() {
		if report, err := load.Stop(rig.Context(t)); err != nil || report.Violations() > 0 {
			t.Errorf("the load ended with %+v, %v: %+v", report.Counts, err, report.Findings[:min(len(report.Findings), 5)])
		}
	}()
	steps()
	rig.Must(t, load.Settle(rig.Context(t)))
}

func mustHaveMembers(t *testing.T, c *rig.Cluster, want int) {
	t.Helper()
	if status := c.Status(); len(status.Nodes) != want {
		t.Fatalf("want %d members: %+v", want, status)
	}
}

func TestScalingFromThreeToFiveToThreeAndBack(t *testing.T) {
	c := rig.Start(t, 3)
	underLoad(t, c, func() {
		extra := []*rig.Node{c.AddNode(), c.AddNode()}
		c.StartAll()
		mustHaveMembers(t, c, 5)
		c.Run(0, "node", "transfer", "n5")
		if leader := c.Leader(); leader != extra[1] {
			t.Fatalf("%s leads", leader.Name)
		}

		for _, n := range slices.Backward(extra) {
			n.Stop()
			rig.Eventually(t, func() error {
				if _, stderr := c.Run(0, "status"); !strings.Contains(stderr, "soe node remove "+n.Name) {
					return errors.New("soe status does not warn of the dead voter")
				}
				return nil
			})
			c.Run(0, "node", "remove", n.Name, "--yes")
		}
		mustHaveMembers(t, c, 3)

		c.Leader().Kill()
		c.Run(0, "app", "add", "with-two-of-three")
		leader := c.Leader()
		follower := c.Others(leader)[slices.IndexFunc(c.Others(leader), (*rig.Node).Up)]
		_, stderr := c.Run(1, "node", "remove", follower.Name, "--yes")
		mustContain(t, stderr, "would break the quorum")

		c.StartAll()
		mustHaveMembers(t, c, 5)
	})
	c.CompareStates()
}

// rebuildCluster starts the node first from its folder, and the others with empty ones.
// It checks that the clients of the former cluster come back by themselves.
func rebuildCluster(t *testing.T, c *rig.Cluster, first *rig.Node, formerID string, p *echoPair) {
	t.Helper()
	sessions := p.sessions()
	for _, n := range c.Others(first) {
		rig.Must(t, os.RemoveAll(n.Dir))
	}
	first.Start()
	first.WaitReady()
	c.StartAll()
	mustHaveMembers(t, c, 3)
	if c.Status().Cluster == formerID {
		t.Error("the cluster has its former id")
	}
	rig.Eventually(t, func() error {
		if now := p.sessions(); now[0] == sessions[0] || now[1] == sessions[1] {
			return errors.New("a client has not logged in anew")
		}
		return nil
	})
	p.call()
	c.CompareStates()
	first.Kill()
	callEcho(t, c.Login(p.consumerConfig))
}

func TestABackupIsRestoredAndABadOneChangesNothing(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3)
	p, stillBanned := newEchoPair(t, c), banMallory(t, c)
	id, n, file := c.Status().Cluster, c.Nodes[1], filepath.Join(t.TempDir(), "my backup.soe")
	c.Run(0, "backup", file)
	late := c.AddApp("after-the-backup")
	_, stderr := c.Run(1, "restore", file, "--data-dir", n.Dir, "--yes")
	mustContain(t, stderr, "in use")
	c.KillAll()

	intact, err := os.ReadFile(file)
	rig.Must(t, err)
	flipped := slices.Clone(intact)
	flipped[len(intact)/2] ^= 1
	before := rig.ReadFiles(t, n.Dir)
	for name, data := range map[string][]byte{"flipped": flipped, "half": intact[:len(intact)/2], "short": intact[:len(intact)-1], "empty": nil} {
		bad := filepath.Join(t.TempDir(), name)
		rig.Must(t, os.WriteFile(bad, data, 0o600))
		_, stderr := c.Run(1, "restore", bad, "--data-dir", n.Dir, "--yes")
		mustContain(t, stderr, "damaged")
		if !maps.Equal(rig.ReadFiles(t, n.Dir), before) {
			t.Fatalf("the %s backup changed the data folder", name)
		}
	}

	c.Run(0, "restore", file, "--data-dir", n.Dir, "--yes")
	rebuildCluster(t, c, n, id, p)
	stillBanned()
	if _, err := client.Dial(rig.Context(t), late); !errors.Is(err, client.ErrBadCredentials) {
		t.Errorf("an app that the backup lacks got %v", err)
	}
}

func TestTwoLeadersAfterARestoreAreReportedAndTheAdviceWorks(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3)
	restored, file := c.Nodes[0], filepath.Join(t.TempDir(), "backup")
	c.Run(0, "backup", file)
	c.KillAll()
	c.Run(0, "restore", file, "--data-dir", restored.Dir, "--yes")
	for _, n := range c.Nodes {
		n.Start()
		if n == restored {
			n.WaitReady()
		}
	}
	for _, n := range c.Nodes {
		n.WaitReady()
		n.WaitFor("second cluster")
	}

	stdout, stderr := c.Run(1, "status")
	mustContain(t, stdout, c.Seeds()[0]+"\n", c.Seeds()[1]+","+c.Seeds()[2])
	mustContain(t, stderr, "there are 2 leaders ("+restored.Name+", ", "empty their data folders")
	var report struct {
		admin.Status
		Warnings []string
		Clusters []struct{ Cluster, Leader string }
	}
	stdout, _ = c.Run(1, "status", "--output=json")
	rig.Must(t, json.Unmarshal([]byte(stdout), &report))
	if report.Leader == "" || len(report.Warnings) != 1 || len(report.Clusters) != 2 || report.Clusters[0].Leader != restored.Name {
		t.Fatalf("the report is %s", stdout)
	}

	for _, n := range c.Others(restored) {
		n.Kill()
		rig.Must(t, os.RemoveAll(n.Dir))
	}
	for _, n := range c.Others(restored) {
		n.Start()
	}
	for _, n := range c.Nodes {
		n.WaitReady()
	}
	if stdout, _ := c.Run(0, "status", "--output=json"); !strings.Contains(stdout, report.Clusters[0].Cluster) || strings.Contains(stdout, "clusters") {
		t.Errorf("afterwards the report is %s", stdout)
	}
}

func TestRecoverGoesOnFromTheLastNode(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3)
	p, stillBanned := newEchoPair(t, c), banMallory(t, c)
	c.CompareStates()
	id, last := c.Status().Cluster, c.Others(c.Leader())[0]
	for _, n := range c.Others(last) {
		n.Kill()
	}
	_, stderr := c.Run(3, "status")
	mustContain(t, stderr, "no leader")

	last.Stop()
	c.Run(0, "recover", "--data-dir", last.Dir, "--yes")
	rebuildCluster(t, c, last, id, p)
	stillBanned()
}
