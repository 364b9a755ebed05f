//go:build linux

package rig

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
)

// Each node has an address of its own, so the ports can be fixed. They are
// below the ephemeral range, and not the defaults, which a real node may hold.
const clientPort, peerPort, gossipPort, httpPort = "17420", "17421", "17422", "17480"

// A Node is one member. Its fields may be changed while it is down.
type Node struct {
	// Process is its latest run, or nil.
	*Process
	Name, Host, Dir string
	Peers           []string
	// Args are added to those of "soe server".
	Args []string

	c    *Cluster
	ns   *namespace
	runs []*Process
}

// Address is where clients reach the node.
func (n *Node) Address() string { return net.JoinHostPort(n.Host, clientPort) }

// PeerAddress is where other nodes reach it.
func (n *Node) PeerAddress() string { return net.JoinHostPort(n.Host, peerPort) }

// HTTPAddress is where it serves HTTP.
func (n *Node) HTTPAddress() string { return net.JoinHostPort(n.Host, httpPort) }

// Start starts the node's process, and waits for nothing.
func (n *Node) Start() {
	n.c.t.Helper()
	cmd := exec.Command(binary, "server", "--name", n.Name, "--data-dir", n.Dir,
		"--listen", n.Address(), "--http-listen", n.HTTPAddress(),
		"--peer-listen", n.PeerAddress(), "--gossip-listen", net.JoinHostPort(n.Host, gossipPort))
	if len(n.Peers) > 0 {
		cmd.Args = append(cmd.Args, "--peers", strings.Join(n.Peers, ","))
	}
	cmd.Args = append(cmd.Args, n.Args...)
	cmd.Env = []string{"SOE_ADMIN_KEY=" + n.c.AdminKey, "SOE_CLUSTER_KEY=" + n.c.ClusterKey}
	n.Process = start(n.c.t, n.ns, cmd)
	n.runs = append(n.runs, n.Process)
}

// Up reports whether the node has a process, be it frozen.
func (n *Node) Up() bool { return n.Process != nil && n.Running() }

// Stop sends SIGTERM, and fails the test unless the node then exits with 0.
func (n *Node) Stop() {
	n.c.t.Helper()
	n.Signal(syscall.SIGTERM)
	if code := n.Wait(); code != 0 {
		n.c.t.Errorf("%s exited with %d after SIGTERM", n.Name, code)
	}
}

// Freeze stops the process where it stands. Its sockets stay open.
func (n *Node) Freeze() { n.Signal(syscall.SIGSTOP) }

// Thaw lets it go on.
func (n *Node) Thaw() { n.Signal(syscall.SIGCONT) }

// Probe returns nil if a GET of path on the HTTP port has the wanted status.
func (n *Node) Probe(path string, want int) error {
	web := http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: n.c.Dial, TLSClientConfig: n.c.TLS, DisableKeepAlives: true}}
	scheme := "http://"
	if n.c.TLS != nil {
		scheme = "https://"
	}
	response, err := web.Get(scheme + n.HTTPAddress() + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != want {
		return fmt.Errorf("%s of %s is %d, want %d", path, n.Name, response.StatusCode, want)
	}
	return nil
}

// WaitReady waits for /readyz.
func (n *Node) WaitReady() {
	n.c.t.Helper()
	Eventually(n.c.t, func() error {
		if !n.Up() {
			n.c.t.Fatalf("%s is down", n.Name)
		}
		return n.Probe("/readyz", http.StatusOK)
	})
}

// showLog shows the end of what the node has logged in all its runs.
func (n *Node) showLog() {
	const shown = 60
	var lines []string
	for _, run := range n.runs {
		lines = append(append(lines, "(started)"), strings.Split(strings.TrimSpace(run.Stderr.String()), "\n")...)
	}
	n.c.t.Logf("the log of %s:\n%s", n.Name, strings.Join(lines[max(len(lines)-shown, 0):], "\n"))
}
