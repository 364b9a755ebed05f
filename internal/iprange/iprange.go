// Package iprange gives each range of IP addresses one form, so that ranges can be
// compared however they were written.
package iprange

import (
	"fmt"
	"net/netip"

	"github.com/soe-router/soe/internal/excerpt"
)

// Parse reads a range in CIDR notation, or a bare address as the range of just that
// address. The result is normalized.
func Parse(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		prefix = netip.PrefixFrom(addr, addr.BitLen())
	} else if err != nil {
		return prefix, fmt.Errorf("%s is neither an IP address nor a range such as 203.0.113.0/24", excerpt.Quote(text))
	}
	return Normalize(prefix), nil
}

// Normalize masks a range, and turns an IPv4-mapped one into IPv4. The replicated state
// keeps bans in this form, so it must not change.
func Normalize(prefix netip.Prefix) netip.Prefix {
	prefix = prefix.Masked()
	if prefix.Addr().Is4In6() {
		return netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix
}
