package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/names"
)

// Limits of a Config.
const (
	MinKeyLength = 16
	MaxMembers   = 32
	maxAddress   = 260 // the longest DNS name and a port
	maxVersion   = 64
)

// Config describes one node.
type Config struct {
	// Name is unique in the cluster, and is spelt like an app's name.
	Name string
	// DataDir is created if need be, and is locked while the node is open.
	DataDir string

	// PeerListen is the address for Raft, relayed clients and calls between nodes.
	PeerListen string
	// PeerListener, if set, is used in place of PeerListen. Open takes it over.
	PeerListener net.Listener
	// PeerAdvertise is where other nodes dial this one; a DNS name stays a name.
	// It defaults to the entry of Peers that leads to this node, or else to the
	// listen address, with the IP at which peers see the node if that names no host.
	PeerAdvertise string
	// GossipListen is bound for TCP and UDP. Its port may be 0.
	GossipListen string
	// Peers are the founders' peer addresses. A node that is not among them
	// joins through them. With none, an empty node founds a cluster of one.
	Peers []string

	// Key authenticates and encrypts the peer and gossip ports. Without it they
	// stay closed. PreviousKey is accepted too, and used with nodes that lack Key.
	Key, PreviousKey string

	// ClientAddress, Version and Load are gossiped to the other nodes. Load is
	// called about once a second and may be nil.
	ClientAddress, Version string
	Load                   func() int
	// Relayed is given, and then owns, each stream that another node opened with
	// DialLeader. It runs on a goroutine of its own, and Close does not wait for it.
	Relayed func(conn net.Conn, client, via string)
	// Logger may be nil. Raft and memberlist log to it at the debug level.
	Logger *slog.Logger

	tuning tuning
}

// tuning is what tests replace: the network, the disk, and a few sizes and waits.
type tuning struct {
	dial         func(ctx context.Context, network, address string) (net.Conn, error)
	wrapPackets  func(net.PacketConn) net.PacketConn
	beforeWrite  func() error
	logEntries   uint64 // taken into a snapshot at a time, and kept behind one
	compactEvery time.Duration
	patience     time.Duration // before a node logs why it is not in a working cluster
}

func (c Config) withDefaults() (Config, error) {
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.Key, c.PreviousKey = strings.TrimSpace(c.Key), strings.TrimSpace(c.PreviousKey)
	c.Version = c.Version[:min(len(c.Version), maxVersion)]
	if c.Load == nil {
		c.Load = func() int { return 0 }
	}
	if c.tuning.dial == nil {
		c.tuning.dial = new(net.Dialer).DialContext
	}
	c.tuning.logEntries = cmp.Or(c.tuning.logEntries, 8192)
	c.tuning.compactEvery = cmp.Or(c.tuning.compactEvery, 2*time.Second)
	c.tuning.patience = cmp.Or(c.tuning.patience, 3*time.Second)

	var peers []string
	for _, peer := range c.Peers {
		if peer = strings.TrimSpace(peer); peer != "" && !slices.Contains(peers, peer) {
			peers = append(peers, peer)
		}
	}
	c.Peers = peers
	return c, c.check()
}

func (c Config) check() error {
	switch {
	case names.CheckApp(c.Name) != nil:
		return fmt.Errorf(`node name %.80q must be 1 to %d ASCII letters, digits, ".", "_" and "-"; set --name`, c.Name, names.MaxApp)
	case c.DataDir == "":
		return errors.New("the node needs a data folder; set --data-dir")
	case c.Key == "" && len(c.Peers) > 0:
		return errors.New("--peers needs --cluster-key; `soe keygen` prints one")
	case c.Key == "" && c.PreviousKey != "":
		return errors.New("--cluster-key-previous needs --cluster-key")
	case c.Key != "" && len(c.Key) < MinKeyLength, c.PreviousKey != "" && len(c.PreviousKey) < MinKeyLength:
		return fmt.Errorf("a cluster key needs at least %d characters; `soe keygen` prints one", MinKeyLength)
	case len(c.Peers) > MaxMembers:
		return fmt.Errorf("--peers lists %d nodes; the limit is %d", len(c.Peers), MaxMembers)
	case len(c.ClientAddress) > maxAddress:
		return fmt.Errorf("the advertised client address is longer than %d bytes", maxAddress)
	}
	for _, peer := range c.Peers {
		if err := checkAddress(peer); err != nil {
			return fmt.Errorf("--peers: %w", err)
		}
	}
	if c.PeerAdvertise != "" {
		if err := checkAddress(c.PeerAdvertise); err != nil {
			return fmt.Errorf("--peer-advertise: %w", err)
		}
	}
	return nil
}

func checkAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if number, _ := strconv.Atoi(port); err != nil || number < 1 || number > 65535 || len(address) > maxAddress {
		return fmt.Errorf("%.80q is not HOST:PORT, such as soe-0.soe:7421", address)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("%q names no host that another node could dial", address)
	}
	return nil
}
