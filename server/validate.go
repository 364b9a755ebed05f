package server

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/wire"
)

// A ConfigError is a mistake in the Config, so starting again will not help.
type ConfigError struct {
	// Field is the name of the field to correct, such as "AdminKey".
	Field string
	// Message is the whole explanation. Like every error of Start, it refers to a
	// field as Config.AdminKey, so that a program can put the names of its own
	// settings in their place.
	Message string
}

// Error returns the message.
func (e *ConfigError) Error() string { return e.Message }

func configErrorf(field, format string, args ...any) error {
	return &ConfigError{Field: field, Message: fmt.Sprintf(format, args...)}
}

// fromClusterError turns a cluster.ConfigError into a ConfigError, so that a caller
// of Start has one type to look for. It leaves other errors alone.
func fromClusterError(err error) error {
	mistake, ok := errors.AsType[*cluster.ConfigError](err)
	if !ok {
		return err
	}
	if mistake.Field == "ClientAddress" { // the only field that has another name here
		return &ConfigError{Field: "Advertise", Message: strings.ReplaceAll(err.Error(), "Config.ClientAddress", "Config.Advertise")}
	}
	return &ConfigError{Field: mistake.Field, Message: err.Error()}
}

const (
	minKeyLength = 16
	maxThreads   = 1024
	keygenHint   = "`soe keygen` prints a good one"
)

// validate returns the first mistake that can be seen without parsing a list or
// opening a file.
func (c *Config) validate() error {
	errs := []error{
		c.checkCombinations(), checkThreads("Pollers", c.Pollers), checkThreads("Workers", c.Workers), c.checkLimits(),
		checkKey("AdminKey", c.AdminKey), checkKey("AdminKeyPrevious", c.AdminKeyPrevious), checkKey("ViewerKey", c.ViewerKey),
		checkKey("ClusterKey", c.ClusterKey), checkKey("ClusterKeyPrevious", c.ClusterKeyPrevious),
		checkAddress("Listen", c.Listen), checkAddress("HTTPListen", c.HTTPListen),
		checkAddress("PeerListen", c.PeerListen), checkAddress("GossipListen", c.GossipListen),
		checkDialable("Advertise", c.Advertise), checkDialable("PeerAdvertise", c.PeerAdvertise),
	}
	for _, peer := range c.Peers {
		errs = append(errs, checkDialable("Peers", peer))
	}
	for _, port := range c.ProxyPorts {
		errs = append(errs, checkProxyPort(port))
	}
	return cmp.Or(errs...)
}

// checkCombinations finds fields that are missing, or that contradict each other.
func (c *Config) checkCombinations() error {
	const needsBoth = "TLS needs both Config.TLSCert and Config.TLSKey"
	switch {
	case c.AdminKey == "":
		return configErrorf("AdminKey", "Config.AdminKey is required; %s", keygenHint)
	case c.ClusterKey == "" && (len(c.Peers) > 0 || c.ClusterKeyPrevious != ""):
		return configErrorf("ClusterKey", "Config.ClusterKey is required with Config.Peers or Config.ClusterKeyPrevious; %s", keygenHint)
	case c.TLSCert == "" && c.TLSKey != "":
		return configErrorf("TLSCert", needsBoth)
	case c.TLSCert == "" && c.TLSClientCA != "":
		return configErrorf("TLSCert", "Config.TLSClientCA needs Config.TLSCert and Config.TLSKey")
	case c.TLSCert != "" && c.TLSKey == "":
		return configErrorf("TLSKey", needsBoth)
	case c.ViewerKey != "" && slices.Contains(c.adminKeys(), c.ViewerKey):
		return configErrorf("ViewerKey", "Config.ViewerKey is the same as an admin key, so it could change everything")
	}
	return nil
}

func (c *Config) checkLimits() error {
	if _, err := c.Limits.Resolve(); err != nil {
		return configErrorf("Limits", "%v", err)
	}
	if l := c.AddressLimits; min(l.Connections, l.ConnectionsPerAddress, l.FailedLogins) < 0 {
		return configErrorf("AddressLimits", "Config.AddressLimits has a negative limit; 0 stands for the default")
	}
	return nil
}

func checkProxyPort(port string) error {
	if port != portClient && port != portGateway && port != portHTTP {
		return configErrorf("ProxyPorts", "Config.ProxyPorts: %q is not %s, %s or %s", port, portClient, portGateway, portHTTP)
	}
	return nil
}

func checkThreads(field string, n int) error {
	if n < 0 || n > maxThreads {
		return configErrorf(field, "Config.%s must be between 0, for the default, and %d", field, maxThreads)
	}
	return nil
}

// checkKey accepts a key that is empty or long enough. White space around a key
// is not part of it, and so does not count.
func checkKey(field, key string) error {
	if n := utf8.RuneCountInString(wire.TrimKey(key)); key != "" && n < minKeyLength {
		return configErrorf(field, "Config.%s has %s and needs at least %d; %s", field, plural.Count(n, "character"), minKeyLength, keygenHint)
	}
	return nil
}

// checkAddress accepts an address that is empty or has a numeric port.
func checkAddress(field, address string) error {
	if err := names.CheckBrackets(address); err != nil {
		return configErrorf(field, "Config.%s: %v", field, err)
	}
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if errors.Is(err, strconv.ErrRange) {
		return configErrorf(field, "Config.%s: the port of %q is over 65535", field, address)
	}
	if address != "" && err != nil {
		return configErrorf(field, "Config.%s: %q is not of the form host:port", field, address)
	}
	return nil
}

// checkDialable is checkAddress for an address that another machine will dial.
func checkDialable(field, address string) error {
	if err := checkAddress(field, address); err != nil || address == "" {
		return err
	}
	if host, port, _ := net.SplitHostPort(address); isUnspecified(host) || port == "0" {
		return configErrorf(field, "Config.%s: others cannot dial %q; give a host and a port", field, address)
	}
	return nil
}
