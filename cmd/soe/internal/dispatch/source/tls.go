package source

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

// tlsDialTimeout bounds a connection and its handshake.
const tlsDialTimeout = 10 * time.Second

// dialTLS takes the place of the libraries' own dialers, which would keep to the
// CAs and the certificate that they started with.
func (b Broker) dialTLS(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: tlsDialTimeout}, Config: b.GetTLS()}
	return dialer.DialContext(ctx, network, address)
}
