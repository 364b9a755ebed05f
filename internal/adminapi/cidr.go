package adminapi

import (
	"fmt"
	"net/netip"

	"github.com/soe-router/soe/internal/excerpt"
)

// ParseCIDR parses the CIDR of a Ban, which may be a bare address. The result is as the
// cluster lists it: masked, and not IPv4-mapped.
func ParseCIDR(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		prefix = netip.PrefixFrom(addr, addr.BitLen())
	} else if err != nil {
		return prefix, fmt.Errorf("%s is neither an IP address nor a range such as 203.0.113.0/24", excerpt.Quote(text))
	}
	prefix = prefix.Masked()
	if prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix, nil
}
