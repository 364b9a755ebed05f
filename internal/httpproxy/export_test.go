package httpproxy

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
)

// Trust replaces the system's certificate authorities.
func (u *Upstream) Trust(roots *x509.CertPool) {
	for _, transport := range []*http.Transport{u.grpc, u.webSocket, u.other} {
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
}

var RewriteLocation = (*Upstream).rewriteLocation
