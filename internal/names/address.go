package names

import (
	"fmt"
	"net/netip"
	"strings"
)

// CheckBrackets refuses an address or a URL whose host reads as an IPv6 address and
// a port without brackets, such as ::1:9700. That is also an IPv6 address by itself,
// so either reading could be the wrong one. The error has no other part of a URL,
// which may hold a password.
func CheckBrackets(address string) error {
	if _, rest, isURL := strings.Cut(address, "://"); isURL {
		address, _, _ = strings.Cut(rest, "/")
	}
	address = address[strings.LastIndexByte(address, '@')+1:]
	colon := strings.LastIndexByte(address, ':')
	if colon < 0 {
		return nil
	}
	host, port := address[:colon], address[colon+1:]
	ip, err := netip.ParseAddr(host)
	if isPort := port != "" && strings.Trim(port, "0123456789") == ""; err == nil && ip.Is6() && isPort {
		return fmt.Errorf("%.80q needs brackets around its IPv6 address, as in %.80q", address, "["+host+"]:"+port)
	}
	return nil
}
