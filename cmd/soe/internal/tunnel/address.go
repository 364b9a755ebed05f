package tunnel

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/soe-router/soe/internal/names"
)

// hostName matches what DNS or a hosts file could know.
var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,253}$`)

// ParseAddress returns "host:port", ":port" or "port" as a host and a port. Without a host
// it is loopback, so that no port is opened to the network by accident. Port 0 is allowed
// only in an address to listen on, where it asks for a free one.
func ParseAddress(text string, listening bool) (string, error) {
	if strings.Contains(text, "/") {
		return "", errors.New("use host:port or a port, not a URL or a path")
	}
	if err := names.CheckBrackets(text); err != nil {
		return "", err
	}
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	host, portText, splitErr := net.SplitHostPort(text)
	port, err := strconv.ParseUint(portText, 10, 16)
	if splitErr != nil || err != nil || port == 0 && !listening {
		return "", errors.New("use host:port or a port, from 1 to 65535")
	}
	if host == "" {
		host = "127.0.0.1"
	}
	if _, err := netip.ParseAddr(host); err != nil && !hostName.MatchString(host) {
		return "", errors.New("its host is neither a name nor an IP address")
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}
