package server

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"strconv"

	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/internal/fileaccess"
)

// Check finds the mistakes that would keep [Start] from starting a node with cfg, and also
// refuses a certificate that has expired. It returns the first, and logs what it only doubts.
//
// It writes and locks nothing, takes none of the node's ports and contacts no other node,
// so it is safe beside a running node. It therefore cannot tell whether the ports are free,
// the keys are those of the other nodes, or the Raft log is whole.
func Check(cfg Config) error {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return err
	}
	security, err := newPortSecurity(cfg)
	if err != nil {
		return err
	}
	if _, err := cfg.gatewayOrigins(); err != nil {
		return err
	}
	if err := checkListeners(cfg.listeners()); err != nil {
		return err
	}
	if err := cfg.checkAccessLog(); err != nil {
		return err
	}
	address := cfg.advertisedAddress(cfg.Listen)
	if security.certificates != nil {
		host, _, _ := net.SplitHostPort(address)
		if err := security.certificates.Check(host, cfg.Logger); err != nil {
			return configErrorf("TLSCert", "clients would refuse Config.TLSCert: %v", err)
		}
	}
	return fromClusterError(cluster.Check(cfg.clusterConfig(address)))
}

// checkAccessLog fails if the access log could not be opened. Start creates the data folder
// first, so a log in there needs no folder yet.
func (c *Config) checkAccessLog() error {
	if c.AccessLog == "" || c.AccessLog == "-" {
		return nil
	}
	err := fileaccess.CheckFile(c.AccessLog)
	if err == nil || errors.Is(err, fs.ErrNotExist) && filepath.Dir(c.AccessLog) == filepath.Clean(c.DataDir) {
		return nil
	}
	return fmt.Errorf("cannot write the access log: %w", err)
}

// A listenAddress is where a node opens one of its ports.
type listenAddress struct{ field, address string }

// listeners returns the addresses that a node listens on. One that is switched off, or
// that stands for any free port, may be empty.
func (c *Config) listeners() []listenAddress {
	all := []listenAddress{{"Listen", c.Listen}, {"HTTPListen", c.HTTPListen}, {"GatewayListen", c.GatewayListen}}
	if c.ClusterKey == "" {
		return all
	}
	if c.PeerListener == nil {
		all = append(all, listenAddress{"PeerListen", cmp.Or(c.PeerListen, ":7421")})
	}
	return append(all, listenAddress{"GossipListen", c.GossipListen})
}

// checkListeners fails if an address is not of this machine, or two would take the same port.
func checkListeners(all []listenAddress) error {
	type binding struct {
		field string
		ip    net.IP
	}
	byPort := map[int][]binding{}
	for _, l := range all {
		if l.address == "" {
			continue
		}
		host, portText, _ := net.SplitHostPort(l.address)
		// Any free port shows whether the host can be bound, and leaves the real port alone.
		probe, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
		if err != nil {
			return fmt.Errorf("this machine cannot listen on %q, the host of Config.%s: %w", host, l.field, err)
		}
		ip := probe.Addr().(*net.TCPAddr).IP
		_ = probe.Close() // It took no connection.
		port, _ := strconv.Atoi(portText)
		for _, other := range byPort[port] {
			if port != 0 && (ip.Equal(other.ip) || ip.IsUnspecified() || other.ip.IsUnspecified()) {
				return configErrorf(l.field, "Config.%s and Config.%s both use port %d", other.field, l.field, port)
			}
		}
		byPort[port] = append(byPort[port], binding{l.field, ip})
	}
	return nil
}
