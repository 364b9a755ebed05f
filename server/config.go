package server

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server/internal/gateway"
	"github.com/soe-router/soe/server/internal/guard"
)

// Config is everything that `soe server` can set. docs/cli.md describes each
// field under its flag. A listen port of 0 picks a free one.
type Config struct {
	Name, DataDir string

	Listen, PeerListen, GossipListen, HTTPListen string
	Advertise, PeerAdvertise                     string
	Peers                                        []string
	// PeerListener, if set, is used in place of PeerListen. It lets a cluster on
	// free ports know its Peers before any node starts.
	PeerListener net.Listener

	ClusterKey, ClusterKeyPrevious string
	AdminKey, AdminKeyPrevious     string
	ViewerKey                      string

	TLSCert, TLSKey, TLSClientCA string
	TrustedProxies               []string
	AddressLimits                guard.Limits

	// GatewayListen is empty for no gateway.
	GatewayListen  string
	GatewayOrigins []string
	GatewayLimits  gateway.Limits

	Pollers, Workers int
	DisableNetpoll   bool
	Limits           router.Limits

	Version string
	Logger  *slog.Logger
}

// A ConfigError is a mistake in the Config, which trying again does not mend.
type ConfigError struct {
	Message string
}

func (e *ConfigError) Error() string { return e.Message }

func configErrorf(format string, args ...any) error {
	return &ConfigError{fmt.Sprintf(format, args...)}
}

const (
	minKeyLength = 16
	maxThreads   = 1024
)

func (c *Config) check() error {
	switch {
	case c.AdminKey == "":
		return configErrorf("--admin-key is required; `soe keygen` prints a good one")
	case c.ClusterKey == "" && (len(c.Peers) > 0 || c.ClusterKeyPrevious != ""):
		return configErrorf("--cluster-key is required with --peers or --cluster-key-previous; `soe keygen` prints a good one")
	case (c.TLSCert == "") != (c.TLSKey == "") || c.TLSClientCA != "" && c.TLSCert == "":
		return configErrorf("TLS needs both --tls-cert and --tls-key")
	case c.ViewerKey != "" && slices.Contains(c.adminKeys(), c.ViewerKey):
		return configErrorf("--viewer-key is the same as an admin key, so it could change everything")
	case min(c.Pollers, c.Workers) < 0 || max(c.Pollers, c.Workers) > maxThreads:
		return configErrorf("--pollers and --workers must be between 0, for the default, and %d", maxThreads)
	}
	if _, err := c.Limits.Resolve(); err != nil {
		return &ConfigError{err.Error()}
	}
	errs := []error{
		checkKey("--admin-key", c.AdminKey), checkKey("--admin-key-previous", c.AdminKeyPrevious), checkKey("--viewer-key", c.ViewerKey),
		checkKey("--cluster-key", c.ClusterKey), checkKey("--cluster-key-previous", c.ClusterKeyPrevious),
		checkAddress("--listen", c.Listen), checkAddress("--http-listen", c.HTTPListen),
		checkAddress("--peer-listen", c.PeerListen), checkAddress("--gossip-listen", c.GossipListen),
		checkDialable("--advertise", c.Advertise), checkDialable("--peer-advertise", c.PeerAdvertise),
	}
	for _, peer := range c.Peers {
		errs = append(errs, checkDialable("--peers", peer))
	}
	return cmp.Or(errs...)
}

func checkKey(flag, key string) error {
	if n := utf8.RuneCountInString(key); n > 0 && n < minKeyLength {
		return configErrorf("%s has %d characters and needs at least %d; `soe keygen` prints a good one", flag, n, minKeyLength)
	}
	return nil
}

func checkAddress(flag, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if address != "" && err != nil {
		return configErrorf("%s: %q is not of the form host:port", flag, address)
	}
	return nil
}

func checkDialable(flag, address string) error {
	if err := checkAddress(flag, address); err != nil || address == "" {
		return err
	}
	if host, port, _ := net.SplitHostPort(address); unspecified(host) || port == "0" {
		return configErrorf("%s: others cannot dial %q; give a host and a port", flag, address)
	}
	return nil
}

func unspecified(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

// clientAddress returns where clients are told to find this node, which listens
// at bound. A client that cannot reach it there goes through a relay.
func (c *Config) clientAddress(bound net.Addr) string {
	if c.Advertise != "" {
		return c.Advertise
	}
	_, port, _ := net.SplitHostPort(bound.String())
	for _, address := range []string{c.Listen, c.PeerAdvertise} {
		if host, _, _ := net.SplitHostPort(address); !unspecified(host) {
			return net.JoinHostPort(host, port)
		}
	}
	host, _ := os.Hostname()
	return net.JoinHostPort(cmp.Or(host, "localhost"), port)
}

// DefaultAddressLimits returns the defaults of Config.AddressLimits.
func DefaultAddressLimits() guard.Limits { return guard.DefaultLimits() }
