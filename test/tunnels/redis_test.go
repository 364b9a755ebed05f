//go:build linux

package tunnels

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// A transaction belongs to its connection, so a client that reconnected would lose it.
func TestARedisTransactionOutlivesLeaders(t *testing.T) {
	s := newSite(t)
	direct := freePort(t)
	server := s.Spawn(exec.Command(beside(t, "redis-server", "redis-server"), "--bind", serverHost, "--port", direct, "--save", "", "--dir", t.TempDir()))
	waitUntil(t, server, "Redis is ready", func() bool { return strings.Contains(server.Stdout.String(), "Ready to accept connections") })
	s.provide("redis", serverHost+":"+direct)
	_, port := s.forward("redis")

	cli := exec.Command(beside(t, "redis-server", "redis-cli"), "-h", "127.0.0.1", "-p", port)
	lines, stdout, stderr := s.converse(cli, "MULTI\n", func(int) string { return "INCR counter\n" }, "EXEC\n")
	want := "OK\n" + strings.Repeat("QUEUED\n", lines) + numbered(lines, func(i int) string { return fmt.Sprintln(i) })
	if stdout != want || stderr != "" {
		t.Errorf("after %d commands, redis-cli said %q, and its output ends with %q", lines, stderr, stdout[max(len(stdout)-200, 0):])
	}
}
