package guard

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/soe-router/soe/internal/wire"
)

// promptDelay is how long a PROXY header may take before Config.Prompt is sent.
const promptDelay = 50 * time.Millisecond

var (
	errHeaderRequired = errors.New("this address is a trusted proxy, so it must send a PROXY header")
	errSilentProxy    = fmt.Errorf("%w, and it sent nothing", errHeaderRequired)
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
	in := bufio.NewReaderSize(c.Conn, 512)
	if err := l.awaitFirstByte(c, in); err != nil {
		return err
	}
	header, err := proxyproto.Read(in)
	omitted := l.cfg.HeaderOptional && errors.Is(err, proxyproto.ErrNoProxyProtocol)
	if err != nil && !omitted {
		return fmt.Errorf("%w: %w", errHeaderRequired, err)
	}
	c.unread, _ = in.Peek(in.Buffered()) // peeking at what is buffered cannot fail
	if bytes.Equal(c.unread, wire.RelayRequest()) {
		// This answers the prompt. Left unread, it would keep the connection from netpoll.
		c.unread = nil
	}
	if header != nil && !header.Command.IsLocal() {
		if source, _, ok := header.TCPAddrs(); ok {
			c.remote = source
		}
	}
	return l.countUnder(c, c.remote.String())
}

// awaitFirstByte waits until a trusted proxy has sent something.
//
// Some proxies hold the header back until their client sends data. On a client
// port without TLS the node speaks first, so each side would wait for the other.
// The prompt ends that wait.
func (l *Listener) awaitFirstByte(c *rawConn, in *bufio.Reader) error {
	if l.cfg.Prompt != nil && l.cfg.TLS == nil {
		_ = c.SetReadDeadline(time.Now().Add(promptDelay))
		_, err := in.Peek(1)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			_, _ = c.Write(l.cfg.Prompt) // a failure shows in the next read
		} else if err != nil {
			return err
		}
	}
	_ = c.SetDeadline(time.Now().Add(firstByteTimeout))
	_, err := in.Peek(1)
	switch {
	case !errors.Is(err, os.ErrDeadlineExceeded):
		return err
	case l.cfg.TLS != nil:
		// Behind such a proxy, this is how a client without TLS looks.
		return fmt.Errorf("%w; also, %w", errTLSRequired, errSilentProxy)
	}
	return errSilentProxy
}
