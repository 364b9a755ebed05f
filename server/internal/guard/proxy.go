package guard

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/pires/go-proxyproto"
)

// ParseProxies parses IP addresses and CIDR ranges for Config.TrustedProxies.
func ParseProxies(texts []string) ([]netip.Prefix, error) {
	var proxies []netip.Prefix
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%q is neither an IP address nor a range such as 10.0.0.0/8", text)
		}
		proxies = append(proxies, prefix)
	}
	return proxies, nil
}

func (l *Listener) isTrustedProxy(remote net.Addr) bool {
	tcp, ok := remote.(*net.TCPAddr)
	return ok && slices.ContainsFunc(l.cfg.TrustedProxies, func(p netip.Prefix) bool {
		return p.Contains(tcp.AddrPort().Addr().Unmap().WithZone(""))
	})
}

// readProxyHeader replaces the proxy's address in c with the client's, and counts
// the connection under that. A header that names no client, such as that of the
// proxy's own health check, leaves the proxy's address.
func (l *Listener) readProxyHeader(c *rawConn) error {
	_ = c.SetDeadline(time.Now().Add(firstByteTimeout))
	in := bufio.NewReaderSize(c.Conn, 512)
	header, err := proxyproto.Read(in)
	omitted := l.forHTTP && errors.Is(err, proxyproto.ErrNoProxyProtocol)
	if err != nil && !omitted {
		return fmt.Errorf("this address is a trusted proxy, so it must send a PROXY header: %w", err)
	}
	c.unread, _ = in.Peek(in.Buffered()) // peeking at what is buffered cannot fail
	if header != nil && !header.Command.IsLocal() {
		if source, _, ok := header.TCPAddrs(); ok {
			c.remote = source
		}
	}
	return l.countUnder(c, c.remote.String())
}
