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
const (
	clientPort  = "17420"
	peerPort    = "17421"
	gossipPort  = "17422"
	httpPort    = "17480"
	gatewayPort = "17490"
)

// A Node is one member of a Cluster. Its fields may be changed while it is down.
type Node struct {
	// Process is its latest run, or nil.
	*Process
	// Name, Host and Dir are its name, its IP address and its data folder.
	Name, Host, Dir string
	// Binary is the soe program that Start runs.
	Binary string
	// Peers is the value of --peers.
	Peers []string
	// Args are added to those of "soe server".
	Args []string

	c    *Cluster
	ns   *namespace
	runs []*Process // all of them, for their logs
}

// Address is where clients reach the node.
func (n *Node) Address() string { return net.JoinHostPort(n.Host, clientPort) }

// PeerAddress is where other nodes reach it.
func (n *Node) PeerAddress() string { return net.JoinHostPort(n.Host, peerPort) }

// HTTPAddress is where it serves HTTP.
func (n *Node) HTTPAddress() string { return net.JoinHostPort(n.Host, httpPort) }

// GatewayAddress is where it serves the gateway, with Options.Gateway.
func (n *Node) GatewayAddress() string { return net.JoinHostPort(n.Host, gatewayPort) }

// Start starts the node's process. It does not wait for the node to be ready.
func (n *Node) Start() {
	n.c.t.Helper()
	cmd := exec.Command(n.Binary, "server", "--name", n.Name, "--data-dir", n.Dir,
		"--listen", n.Address(), "--http-listen", n.HTTPAddress(),
		"--peer-listen", n.PeerAddress(), "--gossip-listen", net.JoinHostPort(n.Host, gossipPort))
	if len(n.Peers) > 0 {
		cmd.Args = append(cmd.Args, "--peers", strings.Join(n.Peers, ","))
	}
	if n.c.options.Gateway {
		cmd.Args = append(cmd.Args, "--gateway-listen", n.GatewayAddress())
	}
	cmd.Args = append(cmd.Args, n.Args...)
	cmd.Env = []string{"SOE_ADMIN_KEY=" + n.c.AdminKey, "SOE_CLUSTER_KEY=" + n.c.ClusterKey}
	n.Process = start(n.c.t, n.ns, cmd)
	n.runs = append(n.runs, n.Process)
}

// Up reports whether the node has a process, even a frozen one.
func (n *Node) Up() bool { return n.Process != nil && n.Running() }

// Stop sends SIGTERM, and fails the test unless the node then exits with 0.
func (n *Node) Stop() {
	n.c.t.Helper()
	n.Signal(syscall.SIGTERM)
	if code := n.Wait(); code != 0 {
		n.c.t.Errorf("%s exited with %d after SIGTERM", n.Name, code)
	}
}

// Freeze suspends the process with SIGSTOP. Its sockets stay open.
func (n *Node) Freeze() { n.Signal(syscall.SIGSTOP) }

// Thaw resumes a frozen process.
func (n *Node) Thaw() { n.Signal(syscall.SIGCONT) }

// Probe returns nil if a GET of path on the HTTP port has the wanted status.
func (n *Node) Probe(path string, want int) error {
	web := http.Client{Timeout: Timeout, Transport: &http.Transport{DialContext: n.c.Dial, TLSClientConfig: n.c.TLS, DisableKeepAlives: true}}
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

// WaitReady waits until /readyz answers 200.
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
		lines = append(lines, "(started)")
		lines = append(lines, strings.Split(strings.TrimSpace(run.Stderr.String()), "\n")...)
	}
	n.c.t.Logf("the log of %s:\n%s", n.Name, strings.Join(lines[max(len(lines)-shown, 0):], "\n"))
}
