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

// A Cluster is a set of nodes named n1, n2 and so on. Their logs are shown if the test
// fails.
type Cluster struct {
	// Nodes has every node that was added, whether it is up or not.
	Nodes []*Node
	// AdminKey and ClusterKey are random, and are given to every node.
	AdminKey, ClusterKey string
	// TLS is what clients need, and CAFile the authority in it. Both are zero without Options.TLS.
	TLS    *tls.Config
	CAFile string

	t       T
	options Options
	dir     string
	subnet  string // the nodes' addresses, without the last number
	// clientNS is the network namespace of the clients. It is nil on loopback.
	clientNS *namespace
	admin    *admin.Client // nil until Admin is first called
}

// Options describe a cluster.
type Options struct {
	// Nodes is the number of nodes that found the cluster.
	Nodes int
	// Isolated gives each node a network namespace, which DropPackets needs. Call
	// CheckIsolation first.
	Isolated bool
	// TLS puts the client and HTTP ports behind TLS.
	TLS bool
	// Gateway makes each node serve the gateway.
	Gateway bool
	// Binary is the soe program of the nodes and of Command. The default is the one
	// that the function Binary builds.
	Binary string
	// Args are added to those of each "soe server".
	Args []string
}

// New assigns addresses and folders to a cluster's nodes. It starts none of them.
func New(t T, o Options) *Cluster {
	t.Helper()
	if o.Binary == "" {
		o.Binary = Binary(t)
	}
	c := &Cluster{
		AdminKey: admin.NewKey(), ClusterKey: admin.NewKey(), t: t, dir: t.TempDir(), options: o,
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
		c.createBridge()
	}
	if o.TLS {
		c.issueCertificates()
	}
	var peers []string
	for range o.Nodes {
		peers = append(peers, c.AddNode().PeerAddress())
	}
	if o.Nodes > 1 {
		for _, n := range c.Nodes {
			n.Peers = peers
		}
	}
	return c
}

// issueCertificates turns TLS on, with one certificate that also names the nodes that
// may be added later.
func (c *Cluster) issueCertificates() {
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
	c.TLS = authority.Trust()
	c.options.Args = slices.Concat(c.options.Args, []string{"--tls-cert", cert, "--tls-key", key})
}

// Start returns a healthy cluster on loopback.
func Start(t T, nodes int) *Cluster {
	t.Helper()
	c := New(t, Options{Nodes: nodes})
	c.StartAll()
	return c
}

// AddNode adds a node that has the first node's Peers. It does not start it.
func (c *Cluster) AddNode() *Node {
	c.t.Helper()
	number := len(c.Nodes) + 1
	name := fmt.Sprint("n", number)
	n := &Node{
		Name: name, Host: fmt.Sprint(c.subnet, number), Dir: filepath.Join(c.dir, name),
		Binary: c.options.Binary, Args: slices.Clone(c.options.Args), c: c,
	}
	if number > 1 {
		n.Peers = c.Nodes[0].Peers
	}
	if c.clientNS != nil {
		c.attachToBridge(n)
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

// WaitHealthy waits until each node that is up is ready, and both the leader and gossip
// report it as a live voter.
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

// Status waits for a leader and returns the status that it reports.
func (c *Cluster) Status() (status admin.Status) {
	c.t.Helper()
	Eventually(c.t, func() (err error) {
		status, err = c.Admin().Status(context.Background())
		return err
	})
	return status
}

// Leader waits for a leader and returns it.
func (c *Cluster) Leader() *Node {
	c.t.Helper()
	name := c.Status().Leader
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name })]
}

// Others returns all nodes but n.
func (c *Cluster) Others(n *Node) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(other *Node) bool { return other == n })
}

// CompareStates waits until the nodes that are up report their state hashes at the same
// log index. It fails the test if two hashes differ at one index. Writes must have
// stopped, or the indexes may never meet.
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

// GatewaySeeds returns each node's gateway as a WebSocket seed. It needs Options.Gateway.
func (c *Cluster) GatewaySeeds() []string {
	var seeds []string
	for _, n := range c.Nodes {
		seeds = append(seeds, "ws://"+n.GatewayAddress())
	}
	return seeds
}

// Dial connects from the clients' network namespace. It is safe for concurrent use.
func (c *Cluster) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = c.clientNS.do(func() error {
		// Only for a literal IP address does net.Dialer create the socket on this
		// goroutine, and so in the clients' namespace.
		if host, _, _ := net.SplitHostPort(address); net.ParseIP(host) == nil {
			return fmt.Errorf("rig: %q is not an IP address and a port", address)
		}
		conn, err = (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
