package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
)

// MaxMembers is the largest number of nodes in a cluster.
const MaxMembers = membership.Max

const (
	minKeyLength = 16
	// maxAddress has room for the longest DNS name and a port. Together with
	// maxVersion, it keeps a node's profile small enough to gossip.
	maxAddress = 260
	maxVersion = 64
)

// Config describes one node.
type Config struct {
	// Name is unique in the cluster, and is spelt like an app's name.
	Name string
	// DataDir is created if need be, and is locked while the node is open.
	DataDir string

	// PeerListen is the address for Raft, relayed clients and requests between
	// nodes. It defaults to ":7421".
	PeerListen string
	// PeerListener, if set, is used in place of PeerListen. Open takes it over.
	PeerListener net.Listener
	// PeerAdvertise is where other nodes dial this one. A DNS name is resolved at
	// each dial, while its last known IP is tried. It defaults to the entry of
	// Peers that leads to this node, or else to the listen address. If that names
	// no host, the node uses its own IP on a connection with a peer.
	PeerAdvertise string
	// GossipListen is bound for TCP and UDP. Its port may be 0. It defaults to
	// any free port on the peer port's IP.
	GossipListen string
	// Peers are the peer addresses of the nodes that found the cluster. A node
	// that is not among them joins through them. With none, a node with an empty
	// folder founds a cluster of one.
	Peers []string
	// NonVoter makes a node that follows the log, and never votes or leads. It joins
	// through Peers. Once it has stopped, or has been out of reach for a minute, the
	// leader takes it out of the cluster, and it joins again when it can.
	NonVoter bool

	// ClusterKey authenticates and encrypts the peer and gossip ports, and has at
	// least 16 characters. Without it both ports stay closed.
	ClusterKey string
	// ClusterKeyPrevious is used with the nodes that do not have ClusterKey yet.
	ClusterKeyPrevious string

	// ClientAddress and Version are gossiped to the other nodes.
	ClientAddress, Version string
	// Load, if set, is called about once a second, and its result is gossiped.
	Load func() int
	// Occupancy, if set, is called and gossiped like Load.
	Occupancy func() Occupancy
	// Relayed is given, and then owns, each stream that another node opened with
	// DialLeader. client is the client's address, and via the other node's name.
	// It runs on a goroutine of its own, and Close does not wait for it.
	Relayed func(conn net.Conn, client, via string)
	// Logger may be nil. Raft and memberlist log to it at the debug level.
	Logger *slog.Logger

	tuning tuning
}

// tuning is what tests replace: the network, the disk, and a few sizes and waits.
type tuning struct {
	dial        func(ctx context.Context, network, address string) (net.Conn, error)
	lookup      func(ctx context.Context, host string) ([]net.IPAddr, error)
	wrapPackets func(net.PacketConn) net.PacketConn
	beforeWrite func() error
	// snapshotEntries is how many entries make a snapshot due, and how many are
	// kept behind it. Raft checks that every one to two snapshotIntervals.
	snapshotEntries  uint64
	snapshotInterval time.Duration
	// warnAfter is how long a node waits for its cluster before it logs why.
	warnAfter time.Duration
	// healthInterval is the pause between checks of the node's Health.
	healthInterval time.Duration
	// absenceLimit is how long a member without a vote may be out of the leader's reach.
	absenceLimit time.Duration
	// levelsBehind makes the node claim the feature level of an earlier release.
	levelsBehind fsm.Level
}

// maxLevel returns the highest feature level that the node says it supports.
func (t tuning) maxLevel() fsm.Level { return fsm.MaxLevel - t.levelsBehind }

func (c Config) withDefaults() Config {
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.ClusterKey, c.ClusterKeyPrevious = strings.TrimSpace(c.ClusterKey), strings.TrimSpace(c.ClusterKeyPrevious)
	c.Version = c.Version[:min(len(c.Version), maxVersion)]
	if c.Load == nil {
		c.Load = func() int { return 0 }
	}
	if c.Occupancy == nil {
		c.Occupancy = func() Occupancy { return Occupancy{} }
	}
	if c.tuning.dial == nil {
		c.tuning.dial, c.tuning.lookup = new(net.Dialer).DialContext, net.DefaultResolver.LookupIPAddr
	}
	c.tuning.snapshotEntries = cmp.Or(c.tuning.snapshotEntries, 8192)
	c.tuning.snapshotInterval = cmp.Or(c.tuning.snapshotInterval, 2*time.Second)
	c.tuning.warnAfter = cmp.Or(c.tuning.warnAfter, 3*time.Second)
	c.tuning.healthInterval = cmp.Or(c.tuning.healthInterval, 500*time.Millisecond)
	c.tuning.absenceLimit = cmp.Or(c.tuning.absenceLimit, time.Minute)

	var peers []string
	for _, peer := range c.Peers {
		peer = strings.TrimSpace(peer)
		if peer != "" && !slices.Contains(peers, peer) {
			peers = append(peers, peer)
		}
	}
	c.Peers = peers
	return c
}

func (c Config) validate() error {
	const shortKey = "a cluster key needs at least %d characters; `soe keygen` prints one"
	switch {
	case names.CheckApp(c.Name) != nil:
		return configErrorf("Name", `node name %s must be 1 to %d ASCII letters, digits, ".", "_" and "-"; set Config.Name`, excerpt.Quote(c.Name), names.MaxApp)
	case c.DataDir == "":
		return configErrorf("DataDir", "the node needs a data folder; set Config.DataDir")
	case c.NonVoter && len(c.Peers) == 0:
		return configErrorf("Peers", "a node without a vote (Config.NonVoter) cannot found a cluster; set Config.Peers to the voters' peer addresses")
	case c.ClusterKey == "" && len(c.Peers) > 0:
		return configErrorf("ClusterKey", "Config.Peers needs Config.ClusterKey; `soe keygen` prints one")
	case c.ClusterKey == "" && c.ClusterKeyPrevious != "":
		return configErrorf("ClusterKey", "Config.ClusterKeyPrevious needs Config.ClusterKey")
	case c.ClusterKey != "" && len(c.ClusterKey) < minKeyLength:
		return configErrorf("ClusterKey", shortKey, minKeyLength)
	case c.ClusterKeyPrevious != "" && len(c.ClusterKeyPrevious) < minKeyLength:
		return configErrorf("ClusterKeyPrevious", shortKey, minKeyLength)
	case len(c.Peers) > MaxMembers:
		return configErrorf("Peers", "Config.Peers lists %d nodes; the limit is %d", len(c.Peers), MaxMembers)
	case len(c.ClientAddress) > maxAddress:
		return configErrorf("ClientAddress", "Config.ClientAddress is longer than %d bytes", maxAddress)
	}
	for _, peer := range c.Peers {
		if err := checkPeerAddress(peer); err != nil {
			return configErrorf("Peers", "Config.Peers: %v", err)
		}
	}
	if c.PeerAdvertise != "" {
		if err := checkPeerAddress(c.PeerAdvertise); err != nil {
			return configErrorf("PeerAdvertise", "Config.PeerAdvertise: %v", err)
		}
	}
	return nil
}

// checkPeerAddress accepts an address that another node could dial.
func checkPeerAddress(address string) error {
	if err := names.CheckBrackets(address); err != nil {
		return err
	}
	host, port, err := net.SplitHostPort(address)
	if number, _ := strconv.Atoi(port); err != nil || number < 1 || number > 65535 || len(address) > maxAddress {
		return fmt.Errorf("%s is not HOST:PORT, such as soe-0.soe:7421", excerpt.Quote(address))
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("%q names no host that another node could dial", address)
	}
	return nil
}
