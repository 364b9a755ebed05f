//go:build linux

// Package upgrade checks this tree against every release: a program written for a
// release keeps working, and a cluster can be upgraded from it one node at a time.
//
// Each release is built from the git history, so "make upgrade" runs these tests and a
// plain "go test" skips them. The tests of the checkers themselves always run.
package upgrade

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

// releases lists the commit of every release, oldest first. Never remove one.
var releases = []string{
	"ed4d2de53500481ebe94521c4c1df277f053de10",
}

var enabled = flag.Bool("upgrade", false, "run the tests that build each release, which need the git history")

// treeDir is the top of this repository.
const treeDir = "../.."

// builtReleases has the releases that have been built, by commit. It needs no lock,
// because no test is parallel.
var builtReleases = map[string]version{}

func TestMain(m *testing.M) { os.Exit(rig.Main(m.Run)) }

// A version is a release or this tree.
type version struct {
	name string
	// dir is the top of its source, and binary is its soe program.
	dir, binary string
}

// forEachRelease runs test as a subtest for each release.
func forEachRelease(t *testing.T, test func(t *testing.T, release, tree version)) {
	if !*enabled {
		t.Skip(`this test needs the git history; run "make upgrade"`)
	}
	dir, err := filepath.Abs(treeDir)
	rig.Must(t, err)
	tree := version{name: "tree", dir: dir, binary: rig.Binary(t)}
	for _, commit := range releases {
		t.Run(commit[:7], func(t *testing.T) { test(t, buildRelease(t, commit, tree), tree) })
	}
}

// buildRelease unpacks and builds a release, unless an earlier test has. It does so
// beside the tree's binary, in the folder that rig.Main removes.
func buildRelease(t *testing.T, commit string, tree version) version {
	t.Helper()
	if release, ok := builtReleases[commit]; ok {
		return release
	}
	if exec.Command("git", "cat-file", "-e", commit).Run() != nil {
		t.Fatalf(`the release %s is not in the git history; in a shallow clone, run "git fetch --unshallow"`, commit)
	}
	dir := filepath.Join(filepath.Dir(tree.binary), commit)
	release := version{name: "release", dir: dir, binary: dir + ".soe"}
	rig.Must(t, os.MkdirAll(dir, 0o700))
	mustRun(t, tree.dir, "git", "archive", "--output", dir+".tar", commit)
	mustRun(t, dir, "tar", "-xf", dir+".tar")
	mustRun(t, dir, "go", "build", "-buildvcs=false", "-o", release.binary, "./cmd/soe")
	builtReleases[commit] = release
	return release
}

// mustRun runs a tool in dir and returns its standard output. It sets no time limit,
// because a build with an empty cache takes minutes.
func mustRun(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%v in %s: %v\n%s%s", cmd.Args, dir, err, &stdout, &stderr)
	}
	return stdout.String()
}

// startCluster returns a healthy cluster with gateways, whose nodes all run v.
func startCluster(t *testing.T, v version, nodes int) *rig.Cluster {
	t.Helper()
	c := rig.New(t, rig.Options{Nodes: nodes, Binary: v.binary, Gateway: true})
	c.StartAll()
	return c
}

// makeLeader moves the leadership to n.
func makeLeader(t *testing.T, c *rig.Cluster, n *rig.Node) {
	t.Helper()
	_, err := c.Admin().Transfer(rig.Context(t), n.Name)
	rig.Must(t, err)
	if leader := c.Leader(); leader != n {
		t.Fatalf("%s leads after a transfer to %s", leader.Name, n.Name)
	}
}
