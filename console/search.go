package console

import (
	"net/netip"
	"strings"

	"github.com/soe-router/soe/internal/iprange"
)

// matcher returns the test of a text against a search. It is containsFold, except that
// IP addresses and ranges also match where they overlap, so that an address finds the
// range that bans it, and a range the addresses in it.
func matcher(search string) func(text string) bool {
	search = strings.TrimSpace(search)
	wanted := parseRange(search)
	return func(text string) bool {
		// An address with a port names one connection, and does not find the others of its host.
		otherConnection := hasPort(search) && hasPort(text)
		return containsFold(text, search) || wanted.IsValid() && !otherConnection && wanted.Overlaps(parseRange(text))
	}
}

func hasPort(text string) bool {
	_, err := netip.ParseAddrPort(text)
	return err == nil
}

// parseRange reads a CIDR range, or an IP address with or without a port as the range of
// just that address. For any other text the result is not valid.
func parseRange(text string) netip.Prefix {
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		text = withPort.Addr().String()
	}
	prefix, _ := iprange.Parse(text) // not valid after an error
	return prefix
}
