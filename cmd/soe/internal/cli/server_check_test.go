package cli

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/test/certs"
)

// describeTree lists the names, sizes and times of all that is in a folder.
func describeTree(t *testing.T, root string) string {
	var text strings.Builder
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			fmt.Fprintln(&text, path, info.Size(), info.ModTime())
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func serverShell(t *testing.T, dataDir string) shell {
	return newShell(t).with("SOE_NAME", "n1", "SOE_DATA_DIR", dataDir, "SOE_ADMIN_KEY", "an admin key for the tests",
		"SOE_CLUSTER_KEY", "a cluster key for the tests", "SOE_LISTEN", "127.0.0.1:0", "SOE_HTTP_LISTEN", "127.0.0.1:0",
		"SOE_PEER_LISTEN", "127.0.0.1:0", "SOE_GOSSIP_LISTEN", "127.0.0.1:0")
}

func TestCheckNamesTheMistakeAndCreatesNothing(t *testing.T) {
	t.Parallel()
	parent, dir := t.TempDir(), t.TempDir()
	s := serverShell(t, filepath.Join(parent, "new", "data"))
	authority := certs.NewAuthority()
	tlsFlags := func(name string, pair *certs.Pair) string {
		cert, key, err := pair.Write(dir, name)
		if err != nil {
			t.Fatal(err)
		}
		return "--tls-cert " + cert + " --tls-key " + key
	}
	good := tlsFlags("good", authority.Issue("127.0.0.1"))
	file := tempFile(t, "not a certificate")
	before := describeTree(t, parent)
	for _, c := range []struct {
		args string
		code int
		want string
	}{
		{"", exitDone, "The configuration of n1 is valid."},
		{good, exitDone, "is valid"},
		{"--listen 127.0.0.1:7420 --http-listen 127.0.0.1:7421", exitDone, "is valid"},
		{tlsFlags("other", authority.Issue("soe.test")), exitDone, "does not cover the node's address (--advertise)"},
		{tlsFlags("ending", authority.IssueValid(-1000*time.Hour, time.Hour, "127.0.0.1")), exitDone, "expires soon"},
		{tlsFlags("expired", authority.IssueValid(-2*time.Hour, -time.Hour, "127.0.0.1")), exitUsage, "the certificate expired at"},
		{good + " --tls-key " + filepath.Join(dir, "other.key"), exitUsage, "are not a certificate and its key"},
		{good + " --tls-client-ca " + file, exitUsage, "has no PEM certificate"},
		{"--admin-key short", exitUsage, "--admin-key has 5 characters"},
		{"--cluster-key-file " + filepath.Join(dir, "missing"), exitUsage, "reading --cluster-key-file"},
		{"--config " + tempFile(t, "pers: [a:1]"), exitUsage, "pers"},
		{"--name no/name", exitUsage, "set --name"},
		{"--voter=false", exitUsage, "set --peers"},
		{"--max-payload 1GiB", exitUsage, "--max-payload"},
		{"--trusted-proxies balancer", exitUsage, "--trusted-proxies"},
		{"--gateway-origins *", exitUsage, "--gateway-origins needs --gateway-listen"},
		{"--gateway-listen nowhere", exitUsage, "--gateway-listen"},
		{"--listen 127.0.0.1:7420 --gossip-listen 127.0.0.1:7420", exitUsage, "--listen and --gossip-listen both use port 7420"},
		{"--access-log " + filepath.Join(parent, "calls.log"), exitDone, "is valid"},
		{"--access-log " + filepath.Join(parent, "new", "data", "calls.log"), exitDone, "is valid"},
		{"--access-log " + filepath.Join(parent, "logs", "calls.log"), exitFailed, "cannot write the access log"},
		{"--access-log " + dir, exitFailed, "is a folder"},
		{"--data-dir " + file, exitFailed, "is a file"},
	} {
		j := s.start(append([]string{"server", "--check"}, strings.Fields(c.args)...)...).exits(c.code, c.want)
		if c.args == good && strings.Contains(j.stderr.String(), "WARN") {
			t.Errorf("a good certificate got a warning: %s", &j.stderr)
		}
	}
	if runtime.GOOS != "windows" {
		key := tempFile(t, "a viewer key for the tests")
		if err := os.Chmod(key, 0o644); err != nil {
			t.Fatal(err)
		}
		s.start("server", "--check", "--viewer-key-file", key).exits(exitDone, "let every user read it", "--viewer-key-file")
	}
	if after := describeTree(t, parent); after != before {
		t.Errorf("the check left:\n%s", after)
	}
}

func TestCheckReadsTheFolderOfARunningOrStoppedNode(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := serverShell(t, dir)
	// Only the command line can turn a server into a check.
	node := s.with("SOE_CHECK", "true").start("server")
	node.stderr.waitFor(t, "msg=started")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	s.start("server", "--check", "--listen", taken.Addr().String()).exits(exitDone, "is valid")
	s.start("server", "--check", "--name", "n2").exits(exitUsage, `belongs to node "n1", not "n2"`)
	node.stop()
	node.exits(exitDone)

	before := describeTree(t, dir)
	if got := asJSON[struct{ OK bool }](s, "server", "--check"); !got.OK || describeTree(t, dir) != before {
		t.Errorf("the check gave %v, and the folder went from\n%sto\n%s", got, before, describeTree(t, dir))
	}
	logs, _ := filepath.Glob(filepath.Join(dir, "raft-*", "raft.db"))
	if err := os.Remove(logs[0]); err != nil {
		t.Fatal(err)
	}
	s.start("server", "--check").exits(exitFailed, "raft.db is missing or empty")
	if err := os.WriteFile(filepath.Join(dir, "node.json"), []byte(`{"format":99}`), 0o600); err != nil {
		t.Fatal(err)
	}
	s.start("server", "--check").exits(exitFailed, "it has format 99")
}
