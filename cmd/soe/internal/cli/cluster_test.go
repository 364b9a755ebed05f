package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

func TestStatusSaysWhatItCanAsNodesFail(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	s := adminShell(t, c)
	eventually(t, "all are alive", func() bool { return strings.Contains(s.ok("status"), "1 more node may fail") })

	first := c.Leader()
	c.Stop(first)
	var report statusReport
	eventually(t, "the dead voter is noticed", func() bool {
		j := s.start("status", "-o", "json")
		<-j.done // 3 if the election is slow
		report = decode[statusReport](t, j.stdout.String())
		return len(report.Warnings) > 0
	})
	if report.Leader == "" || report.MayFail != 0 || len(report.Nodes) != 3 || !strings.Contains(report.Warnings[0], "soe node remove") {
		t.Errorf("with two of three: %+v", report)
	}

	c.Stop(c.Leader())
	var j *job
	eventually(t, "the last node misses both others", func() bool {
		j = s.start("status", "-o", "json", "--timeout", "1h").exits(exitNoCluster, "no leader")
		return strings.Contains(j.stderr.String(), "Start 1 more voter")
	})
	report = decode[statusReport](t, j.stdout.String())
	if report.Leader != "" || len(report.Nodes) != 3 {
		t.Errorf("with one of three: %+v", report)
	}
}

func TestStatusWarnsOfDisksAndDivergence(t *testing.T) {
	node := func(name, hash string, index uint64, storeError string) admin.NodeStatus {
		return admin.NodeStatus{Member: admin.Member{Name: name, Voter: true, Alive: true}, Hash: hash, HashIndex: index, StoreError: storeError}
	}
	status := admin.Status{Leader: "a", Nodes: []admin.NodeStatus{
		node("a", "x", 5, ""), node("b", "y", 4, "no space left"), node("c", "z", 5, ""),
	}}
	if spare := admin.Spare(status); spare != 0 {
		t.Errorf("with one of three disks full, %d more may fail", spare)
	}
	warnings := statusWarnings(status)
	if len(warnings) != 2 {
		t.Fatalf("got %q", warnings)
	}
	contains(t, warnings[0], "b cannot write", "no space left")
	contains(t, warnings[1], "a and c hold different states")
}

func TestLeadershipMovesAndAStoppedNodeIsRemoved(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	s := adminShell(t, c)
	old, before := c.Leader(), asJSON[statusReport](s, "status").Leader
	moved := asJSON[map[string]string](s, "node", "transfer")["leader"]
	if moved == before || asJSON[statusReport](s, "status").Leader != moved {
		t.Fatalf("leadership went from %q to %q", before, moved)
	}
	if back := asJSON[map[string]string](s, "node", "transfer", before)["leader"]; back != before {
		t.Fatalf("leadership went to %q, not %q", back, before)
	}
	s.start("node", "transfer", "absent").exits(exitNotFound, "soe status")
	s.start("node", "remove", "absent").exits(exitNotFound)

	c.Stop(old)
	c.Leader()
	eventually(t, "the dead voter is noticed", func() bool { return len(asJSON[statusReport](s, "status").Warnings) > 0 })
	for _, node := range asJSON[statusReport](s, "status").Nodes {
		if node.Name != before {
			s.start("node", "remove", node.Name).exits(exitFailed, "conflict")
		}
	}
	s.ok("node", "remove", before, "--yes")
	if report := asJSON[statusReport](s, "status"); len(report.Nodes) != 2 || len(report.Warnings) != 0 {
		t.Errorf("after the removal: %+v", report)
	}
}

// startServer runs "soe server" on dir, and returns a shell for it.
func startServer(s shell, dir string) (shell, *job) {
	s.t.Helper()
	server := s.start("server", "--name", "solo", "--data-dir", dir, "--log-format", "json",
		"--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--peer-listen", "127.0.0.1:0", "--gossip-listen", "127.0.0.1:0")
	var found []string
	eventually(s.t, "the server logs its address", func() bool {
		found = regexp.MustCompile(`"clients":"(127[0-9.:]+)"`).FindStringSubmatch(server.stderr.String())
		return found != nil
	})
	return s.with("SOE_SEEDS", found[1]), server
}

func TestABackupRestoresAndRecovers(t *testing.T) {
	s, _, _ := callShell(t)
	s.ok("ban", "add", "--cidr", "192.0.2.1")
	want, folder := s.ok("app", "export"), t.TempDir()
	backup, dir := filepath.Join(folder, "backup"), filepath.Join(t.TempDir(), "data")
	s.start("backup", backup).exits(exitDone, "1 ban")
	s.start("backup", folder).exits(exitFailed, "not a regular file")
	whole, err := os.ReadFile(backup)
	if entries, _ := os.ReadDir(folder); err != nil || len(entries) != 1 {
		t.Fatalf("the folder has %v (%v)", entries, err)
	}

	s.start("restore", tempFile(t, string(whole[:len(whole)-1])), "--data-dir", dir).exits(exitFailed)
	s.withStdin(s.ok("backup", "-")).ok("restore", "-", "--data-dir", filepath.Join(t.TempDir(), "piped"))
	// Neither a new volume's lost+found nor what a failed restore leaves is state to replace.
	if err := os.MkdirAll(filepath.Join(dir, "lost+found"), 0o700); err != nil {
		t.Fatal(err)
	}
	s.withStdin("no backup").start("restore", "-", "--data-dir", dir).exits(exitFailed)
	s.start("restore", backup, "--data-dir", dir).exits(exitDone, "keys that were revoked")
	restored, server := startServer(s, dir)
	if got := restored.ok("app", "export"); got != want {
		t.Errorf("restored:\n%s\nwant:\n%s", got, want)
	}
	restored.ok("app", "add", "later")
	s.start("restore", backup, "--data-dir", dir).exits(exitUsage, "--yes")
	s.start("recover", "--data-dir", dir).exits(exitUsage, "--yes")
	s.start("recover", "--data-dir", dir, "--yes").exits(exitFailed, "Stop the server")
	server.stop()
	server.exits(exitDone)

	s.ok("recover", "--data-dir", dir, "--yes")
	recovered, _ := startServer(s, dir)
	contains(t, recovered.ok("app", "list"), "later", "billing")

	if err := os.Remove(filepath.Join(dir, "node.json")); err != nil {
		t.Fatal(err)
	}
	s.start("restore", backup, "--data-dir", dir).exits(exitUsage, "--yes") // The store is still there.
}

func TestAServersBadSettingIsAUsageError(t *testing.T) {
	s := newShell(t).with("SOE_DATA_DIR", t.TempDir(), "SOE_LISTEN", "127.0.0.1:0", "SOE_HTTP_LISTEN", "127.0.0.1:0")
	s = s.with("SOE_ADMIN_KEY", admin.NewKey())
	for _, tc := range []struct{ args, want string }{
		{"--admin-key k", "--admin-key has 1 character and needs at least 16"},
		{"--max-payload 1", "--max-payload is 1 byte; it must be between 1 KiB and 64 MiB"},
		{"--max-payload 1GiB", "--max-payload is 1073741824 bytes;"},
		{"--max-memory 1", "--max-memory is 1 byte; it must be at least 67108864, which is 16 times --max-payload"},
		{"--max-app-queued-bytes 1", "--max-app-queued-bytes is 1 byte;"},
		{"--max-app-login-rate 2000000000", "--max-app-login-rate is 2000000000 logins;"},
		{"--max-app-call-rate 2000000000", "--max-app-call-rate is 2000000000 calls;"},
		{"--tls-cert absent --tls-key absent", "--tls-cert and --tls-key: open absent"},
		{"--tls-client-ca absent", "--tls-client-ca needs --tls-cert and --tls-key"},
		{"--advertise " + strings.Repeat("a", 300) + ":1", "--advertise is longer"},
	} {
		s.start(strings.Fields("server "+tc.args)...).exits(exitUsage, tc.want)
	}
	s.start("server", "--data-dir", tempFile(t, "")).exits(exitFailed, "--data-dir")
}
