//go:build linux

package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/test/certs"
)

// A Cluster is nodes named n1, n2 and so on. Their logs are shown if the test fails.
type Cluster struct {
	Nodes                []*Node
	AdminKey, ClusterKey string
	// TLS is what clients need, and CAFile the authority in it. Both are zero without Options.TLS.
	TLS    *tls.Config
	CAFile string

	t      T
	dir    string
	subnet string
	// hub is where clients are. It is nil on loopback.
	hub   *namespace
	args  []string
	admin *admin.Client
}

// Options describe a cluster.
type Options struct {
	// Nodes is the number of founders.
	Nodes int
	// Isolated gives each node a network namespace, which Cut needs. Check
	// CanIsolate first.
	Isolated bool
	// TLS puts the client and HTTP ports behind TLS.
	TLS bool
	// Args are added to those of each "soe server".
	Args []string
}

// New lays a cluster out, and starts nothing.
func New(t T, o Options) *Cluster {
	t.Helper()
	c := &Cluster{
		AdminKey: admin.NewKey(), ClusterKey: admin.NewKey(), t: t, dir: t.TempDir(), args: o.Args,
		// Nothing else uses these addresses, so a node's ports stay free for its restart.
		subnet: fmt.Sprintf("127.%d.%d.", 1+rand.IntN(254), rand.IntN(256)),
	}
	t.Cleanup(func() {
		if t.Failed() {
			for _, n := range c.Nodes {
				n.showLog()
			}
		}
	})
	if o.Isolated {
		c.makeHub()
	}
	if o.TLS {
		c.makeCertificates()
	}
	var peers []string
	for range o.Nodes {
		peers = append(peers, c.AddNode().PeerAddress())
	}
	for _, n := range c.Nodes {
		if n.Peers = nil; o.Nodes > 1 {
			n.Peers = peers
		}
	}
	return c
}

// makeCertificates issues one for every node that there can be.
func (c *Cluster) makeCertificates() {
	c.t.Helper()
	var hosts []string
	for i := range cluster.MaxMembers {
		hosts = append(hosts, fmt.Sprint(c.subnet, i+1))
	}
	authority := certs.NewAuthority()
	cert, key, err := authority.Issue(hosts...).Write(c.dir, "node")
	Must(c.t, err)
	c.CAFile, _, err = authority.Write(c.dir, "authority")
	Must(c.t, err)
	c.TLS, c.args = authority.Trust(), slices.Concat(c.args, []string{"--tls-cert", cert, "--tls-key", key})
}

// Start returns a healthy cluster on loopback.
func Start(t T, nodes int) *Cluster {
	t.Helper()
	c := New(t, Options{Nodes: nodes})
	c.StartAll()
	return c
}

// AddNode lays out one more node, which will join through the first one's Peers.
func (c *Cluster) AddNode() *Node {
	c.t.Helper()
	number := len(c.Nodes) + 1
	name := fmt.Sprint("n", number)
	n := &Node{Name: name, Host: fmt.Sprint(c.subnet, number), Dir: filepath.Join(c.dir, name), Args: slices.Clone(c.args), c: c}
	if number > 1 {
		n.Peers = c.Nodes[0].Peers
	}
	if c.hub != nil {
		c.plugIn(n)
	}
	c.Nodes = append(c.Nodes, n)
	return n
}

// StartAll starts the nodes that are down, and waits until the cluster is healthy.
func (c *Cluster) StartAll() {
	c.t.Helper()
	for _, n := range c.Nodes {
		if !n.Up() {
			n.Start()
		}
	}
	c.WaitHealthy()
}

// KillAll kills every node.
func (c *Cluster) KillAll() {
	for _, n := range c.Nodes {
		n.Kill()
	}
}

// WaitHealthy waits until each node that is up is ready, and a live voter in
// the eyes of the leader and of gossip.
func (c *Cluster) WaitHealthy() {
	c.t.Helper()
	up := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return !n.Up() })
	for _, n := range up {
		n.WaitReady()
	}
	Eventually(c.t, func() error {
		status := c.Status()
		for _, n := range up {
			if !slices.ContainsFunc(status.Nodes, func(s admin.NodeStatus) bool {
				return s.Name == n.Name && s.Voter && s.Alive && s.Hash != "" && (s.Gossip == "alive" || len(status.Nodes) == 1)
			}) {
				return fmt.Errorf("%s is not a live voter: %+v", n.Name, status)
			}
		}
		return nil
	})
}

// Status waits for a leader and returns what it says.
func (c *Cluster) Status() (status admin.Status) {
	c.t.Helper()
	Eventually(c.t, func() (err error) {
		status, err = c.Admin().Status(context.Background())
		return err
	})
	return status
}

// Leader waits for a leader.
func (c *Cluster) Leader() *Node {
	c.t.Helper()
	name := c.Status().Leader
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name })]
}

// Others returns all nodes but n.
func (c *Cluster) Others(n *Node) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(other *Node) bool { return other == n })
}

// CompareStates waits until the nodes that are up are at one index, and fails
// the test if two have different states at the same index.
func (c *Cluster) CompareStates() {
	c.t.Helper()
	Eventually(c.t, func() error {
		status := c.Status()
		hashes := map[uint64]string{}
		for _, s := range status.Nodes {
			if other, seen := hashes[s.HashIndex]; seen && other != s.Hash {
				c.t.Fatalf("the nodes' states differ at index %d: %+v", s.HashIndex, status.Nodes)
			}
			if s.Hash != "" || slices.ContainsFunc(c.Nodes, func(n *Node) bool { return n.Name == s.Name && n.Up() }) {
				hashes[s.HashIndex] = s.Hash
			}
		}
		if len(hashes) != 1 {
			return fmt.Errorf("the nodes are not at one index: %+v", status.Nodes)
		}
		return nil
	})
}

// Seeds returns each node's client address.
func (c *Cluster) Seeds() []string {
	var seeds []string
	for _, n := range c.Nodes {
		seeds = append(seeds, n.Address())
	}
	return seeds
}

// Dial connects from where the cluster's clients are. It is safe for concurrent use.
func (c *Cluster) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = c.hub.within(func() error {
		// For one IP address the socket is made on this goroutine, and so in the hub.
		if host, _, _ := net.SplitHostPort(address); net.ParseIP(host) == nil {
			return fmt.Errorf("rig: %q is not an IP address and a port", address)
		}
		conn, err = (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
