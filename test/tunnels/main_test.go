//go:build linux

// Package tunnels runs real programs through "soe forward" and "soe provide --tcp" while
// leaders are killed. Every server is the test's own, on loopback. "make tunnels" runs the
// tests, and a plain "go test" skips them.
package tunnels

import (
	"errors"
	"flag"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// kills is how many leaders each program must outlive.
const kills = 3

var enabled = flag.Bool("tunnels", false, "run the tests, which need sshd, initdb and redis-server on PATH")

func TestMain(m *testing.M) { os.Exit(rig.Main(m.Run)) }

// A site is a cluster with an app that provides, and one that forwards.
type site struct {
	*rig.Cluster
	t              *testing.T
	provider, user client.Config
}

func newSite(t *testing.T) *site {
	t.Helper()
	if !*enabled {
		t.Skip(`this test needs other programs and some time; run "make tunnels"`)
	}
	t.Parallel()
	c := rig.Start(t, 3)
	return &site{Cluster: c, t: t, provider: c.AddApp("site"), user: c.AddApp("user", "site")}
}

// provide starts the provider of site/service.
func (s *site) provide(service, address string) *rig.Process {
	s.t.Helper()
	p := s.Command("provide", service, "--tcp", address, "--app", s.provider.App, "--key", s.provider.Key)
	p.WaitFor("Providing")
	s.showIfFailed("soe provide", p)
	return p
}

// forward starts a forwarder to site/service, and also returns its port.
func (s *site) forward(service string) (p *rig.Process, port string) {
	s.t.Helper()
	p = s.Command("forward", "site", service, "--listen", "0", "--app", s.user.App, "--key", s.user.Key)
	p.WaitFor(" to site/")
	s.showIfFailed("soe forward", p)
	return p, regexp.MustCompile(`Forwarding 127\.0\.0\.1:(\d+)`).FindStringSubmatch(p.Stderr.String())[1]
}

// showIfFailed logs what a process has said, if the test fails.
func (s *site) showIfFailed(name string, p *rig.Process) {
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("%s said:\n%s", name, &p.Stderr)
		}
	})
}

// asUser gives cmd, and any soe that it starts, the login of the forwarding app.
func (s *site) asUser(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = []string{"SOE_SEEDS=" + strings.Join(s.Seeds(), ","), "SOE_APP=" + s.user.App, "SOE_KEY=" + s.user.Key, "SOE_TIMEOUT=" + rig.Timeout.String()}
	return cmd
}

// killLeaders runs rounds until enough leaders were killed in the middle of some work. A
// round calls kill once, and reports whether its work was still unfinished afterwards.
func (s *site) killLeaders(round func(kill func()) (interrupted bool)) {
	s.t.Helper()
	for hits, rounds := 0, 0; hits < kills; rounds++ {
		if rounds == 3*kills {
			s.t.Fatalf("only %d of %d kills came before the work had finished", hits, rounds)
		}
		if round(s.Leader().Kill) {
			hits++
		}
		s.StartAll()
	}
}

// beside returns the path of a program that is installed in the same folder as one on PATH.
func beside(t *testing.T, onPath, name string) string {
	t.Helper()
	path, err := exec.LookPath(onPath)
	rig.Must(t, err)
	if real, err := filepath.EvalSymlinks(path); err == nil {
		if sibling, err := exec.LookPath(filepath.Join(filepath.Dir(real), name)); err == nil {
			return sibling
		}
	}
	path, err = exec.LookPath(name) // Debian splits a package between bin and sbin.
	rig.Must(t, err)
	return path
}

// serverHost is a loopback address from which nothing dials, so a port that is free there
// stays free until a server takes it.
const serverHost = "127.0.0.2"

// freePort returns a port for a server on serverHost.
func freePort(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", serverHost+":0")
	rig.Must(t, err)
	defer l.Close()
	_, port, err := net.SplitHostPort(l.Addr().String())
	rig.Must(t, err)
	return port
}

// waitUntil waits for a condition. It ends the test if the process fails first, and also
// returns if it has succeeded.
func waitUntil(t *testing.T, p *rig.Process, what string, condition func() bool) {
	t.Helper()
	rig.Eventually(t, func() error {
		if p.Running() && !condition() {
			return errors.New("still waiting until " + what + ":\n" + p.Stderr.String())
		}
		return nil
	})
	if !p.Running() {
		p.MustExit(0)
	}
}
