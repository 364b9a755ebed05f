package server

import (
	"cmp"
	"log/slog"
	"net"
	"os"
	"slices"
	"time"

	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server/internal/guard"
)

// Config describes one node. DataDir and AdminKey are required, and every other
// field has a working zero value. Addresses have the form "host:port", and
// listening on port 0 picks a free one.
type Config struct {
	// Name is unique in the cluster, and stays the same for the life of DataDir.
	// The default is the host's name.
	Name string
	// DataDir holds the Raft log and snapshots. It is created if need be, and is
	// locked while the node runs.
	DataDir string

	// Listen is the address of the client port. The default is a free port on 127.0.0.1.
	Listen string
	// Advertise is the address at which clients are told to find this node. A
	// client that cannot reach it is relayed by another node. The default is the
	// client port at the host of Listen, or else of PeerAdvertise, or else at the
	// host's name.
	Advertise string
	// HTTPListen is the address of the console, /metrics, /healthz and /readyz.
	// The default is a free port on 127.0.0.1.
	HTTPListen string
	// GatewayListen is the address for calls over HTTP and for WebSockets. By
	// default there is no gateway.
	GatewayListen string
	// GatewayOrigins are the web sites, beside the gateway's own, whose pages may
	// use the gateway: "https://example.com", "https://*.example.com",
	// "http://localhost:*" or "*".
	GatewayOrigins []string

	// Peers are the peer addresses of the cluster's founders, the same on every
	// node. A node that is not among them joins through them. With none, a new
	// node founds a cluster of one.
	Peers []string
	// NonVoter makes a node that holds connections, and never votes or leads. It joins
	// through Peers, and is taken out of the cluster when it stops.
	NonVoter bool
	// PeerListen is the address for Raft and relayed clients. The default is
	// ":7421". Like the gossip port, it is opened only if ClusterKey is set.
	PeerListen string
	// PeerListener, if set, is used in place of PeerListen, so that a cluster on
	// free ports can know its Peers before any node starts. Start takes it over,
	// and closes it even if it fails.
	PeerListener net.Listener
	// PeerAdvertise is the address at which other nodes reach this one. The
	// default is the entry of Peers that leads here, or else the peer port's address.
	PeerAdvertise string
	// GossipListen is the address for gossip, over both TCP and UDP. The default
	// is a free port at the peer port's IP address.
	GossipListen string

	// AdminKey logs admins in, over the wire protocol and to the console. Like
	// every key here, it has at least 16 characters and is the same on every node.
	AdminKey string
	// AdminKeyPrevious is accepted as well, while AdminKey is being rotated.
	AdminKeyPrevious string
	// ViewerKey, if set, signs in to the console and can change nothing.
	ViewerKey string
	// ClusterKey authenticates and encrypts the traffic between nodes. Peers requires it.
	ClusterKey string
	// ClusterKeyPrevious is accepted as well, while ClusterKey is being rotated.
	ClusterKeyPrevious string

	// TLSCert and TLSKey are the paths of a PEM certificate and its private key.
	// With them the client, HTTP and gateway ports speak only TLS. The files are
	// reloaded when they change, but a valid certificate never gives way to an expired one.
	TLSCert, TLSKey string
	// TLSClientCA is the path of a PEM file of authorities. With it, everything
	// but the health checks needs a client certificate from one of them.
	TLSClientCA string
	// TrustedProxies are the IP addresses or CIDR ranges of load balancers that
	// give each client's address in a PROXY protocol header.
	TrustedProxies []string
	// ProxyPorts are the ports on which TrustedProxies must send that header: any
	// of "client", "gateway" and "http". The other ports never read one.
	//
	// If it is empty, the client port requires the header, and the other two take
	// one if it comes. That is unsafe, and the node warns of it: behind a balancer
	// that sends no header, a client can send its own.
	ProxyPorts []string

	// Limits bound what each app may use.
	Limits router.Limits
	// AddressLimits bound what clients may do before they have logged in.
	AddressLimits AddressLimits

	// Pollers is the number of threads that read plain TCP connections. The
	// default follows from the number of CPUs.
	Pollers int
	// Workers is how many slow jobs of one kind, such as logins or TLS handshakes,
	// run at once. The default follows from the number of CPUs.
	Workers int
	// DisableNetpoll serves plain TCP with a goroutine for each connection.
	DisableNetpoll bool

	// AccessLog, if set, is the path of a file that gets a line of JSON for each call that
	// the node routes as the leader, or "-" for standard output. A file that is moved away is
	// replaced by a new one. Lines that cannot be written in time are dropped and counted.
	AccessLog string
	// SlowCall is the time from which the call log keeps a call as slow. The default is 100 ms.
	SlowCall time.Duration

	// Version is what the cluster's status and the metrics show as this node's version.
	Version string
	// Logger receives the node's log. The default is slog.Default().
	Logger *slog.Logger
}

// AddressLimits bound connections and failed logins by the client's IP address.
// An IPv6 address counts as its /64. A zero field has its default.
type AddressLimits struct {
	// Connections bounds the connections of the client and gateway ports together.
	// Whatever it says, a few hundred file descriptors are kept free for Raft and
	// the HTTP port.
	Connections int
	// ConnectionsPerAddress bounds those connections for each address.
	ConnectionsPerAddress int
	// FailedLogins bounds the wrong keys that an address may try in a minute for
	// one app. For all apps together it may try twenty times as many.
	FailedLogins int
}

// DefaultAddressLimits returns what the zero fields of an AddressLimits stand for.
func DefaultAddressLimits() AddressLimits { return AddressLimits(guard.DefaultLimits()) }

// defaultListen keeps a port off the network until the program asks for that.
const defaultListen = "127.0.0.1:0"

// withDefaults fills in the fields that the node's parts have no default for.
func (c *Config) withDefaults() Config {
	cfg := *c
	if cfg.Name == "" {
		cfg.Name = hostname()
	}
	cfg.Listen = cmp.Or(cfg.Listen, defaultListen)
	cfg.HTTPListen = cmp.Or(cfg.HTTPListen, defaultListen)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return cfg
}

func hostname() string {
	name, _ := os.Hostname() // the name is empty after an error
	return cmp.Or(name, "localhost")
}

// advertisedAddress returns where clients are told to find a node whose client
// port is bound to the given address.
func (c *Config) advertisedAddress(bound string) string {
	if c.Advertise != "" {
		return c.Advertise
	}
	_, port, _ := net.SplitHostPort(bound)
	for _, address := range []string{c.Listen, c.PeerAdvertise} {
		if host, _, _ := net.SplitHostPort(address); !isUnspecified(host) {
			return net.JoinHostPort(host, port)
		}
	}
	return net.JoinHostPort(hostname(), port)
}

// clusterConfig returns the settings of the node's cluster member, without its callbacks.
func (c *Config) clusterConfig(clientAddress string) cluster.Config {
	return cluster.Config{
		Name: c.Name, DataDir: c.DataDir, Peers: c.Peers, NonVoter: c.NonVoter,
		PeerListen: c.PeerListen, PeerListener: c.PeerListener, PeerAdvertise: c.PeerAdvertise,
		GossipListen: c.GossipListen, ClusterKey: c.ClusterKey, ClusterKeyPrevious: c.ClusterKeyPrevious,
		ClientAddress: clientAddress, Version: c.Version, Logger: c.Logger,
	}
}

// isUnspecified reports whether a host stands for all interfaces, and so cannot be dialed.
func isUnspecified(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func (c *Config) adminKeys() []string   { return nonEmpty(c.AdminKey, c.AdminKeyPrevious) }
func (c *Config) clusterKeys() []string { return nonEmpty(c.ClusterKey, c.ClusterKeyPrevious) }

func nonEmpty(keys ...string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" })
}
