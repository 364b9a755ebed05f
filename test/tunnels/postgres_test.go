//go:build linux

package tunnels

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

// nobody is the user and group that PostgreSQL runs as if the test is root, which it refuses to be.
const nobody = 65534

// startPostgres starts a server with an empty database, and returns its port.
func (s *site) startPostgres() (port string) {
	t := s.t
	dir, err := os.MkdirTemp("", "soe-postgres") // Other users cannot reach t.TempDir.
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	spawn := func(name string, args ...string) *rig.Process {
		cmd := exec.Command(beside(t, "initdb", name), args...)
		cmd.Dir = dir
		if os.Geteuid() == 0 {
			rig.Must(t, os.Chown(dir, nobody, nobody))
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		return s.Spawn(cmd)
	}
	spawn("initdb", "-D", dir, "--username", "postgres", "--auth", "trust", "--no-sync", "--no-locale").MustExit(0)
	port = freePort(t)
	server := spawn("postgres", "-D", dir, "-h", serverHost, "-p", port, "-k", "", "-F")
	t.Cleanup(func() {
		server.Signal(syscall.SIGQUIT) // SIGKILL would leave its shared memory behind.
		server.Wait()
	})
	server.WaitFor("ready to accept connections")
	return port
}

func TestPgbenchOutlivesLeaders(t *testing.T) {
	s := newSite(t)
	direct := s.startPostgres()
	s.provide("db", serverHost+":"+direct)
	_, port := s.forward("db")
	pgbench := func(args ...string) *rig.Process {
		return s.Spawn(exec.Command(beside(t, "initdb", "pgbench"), append(args, "-h", "127.0.0.1", "-p", port, "-U", "postgres", "postgres")...))
	}
	// The checks go around the tunnel.
	query := func(sql string) int {
		stdout, _ := s.Spawn(exec.Command(beside(t, "initdb", "psql"), "-XAt", "-h", serverHost, "-p", direct, "-U", "postgres", "-d", "postgres", "-c", sql)).MustExit(0)
		n, err := strconv.Atoi(strings.TrimSpace(stdout))
		rig.Must(t, err)
		return n
	}
	const history = "select count(*) from pgbench_history"
	pgbench("--initialize").MustExit(0)

	// pgbench never reconnects, and exits with 2 if it loses a connection.
	const clients, each = 4, 100
	total := 0
	s.killLeaders(func(kill func()) bool {
		run := pgbench("--no-vacuum", "--client", strconv.Itoa(clients), "--transactions", strconv.Itoa(each), "--rate", "200")
		waitUntil(t, run, "it commits", func() bool { return query(history) > total })
		kill()
		total += clients * each
		unfinished := query(history) < total
		if stdout, _ := run.MustExit(0); !strings.Contains(stdout, "actually processed: 400/400") {
			t.Fatalf("pgbench printed:\n%s", stdout)
		}
		return unfinished
	})
	if got := query(history); got != total {
		t.Errorf("%d transactions were committed, want %d", got, total)
	}
	if off := query("select (select sum(abalance) from pgbench_accounts) - (select sum(delta) from pgbench_history)"); off != 0 {
		t.Errorf("the accounts differ from their history by %d", off)
	}
}
