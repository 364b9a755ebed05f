package server

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"slices"

	"github.com/soe-router/soe/server/internal/guard"
)

// The names of the ports in Config.ProxyPorts.
const (
	portClient  = "client"
	portGateway = "gateway"
	portHTTP    = "http"
)

// portSecurity is what the client, HTTP and gateway ports have in common: the
// proxies that they trust, and TLS.
type portSecurity struct {
	proxies          []netip.Prefix
	proxyPorts       []string
	certificates     *guard.Certificates     // nil without TLS
	handshakes       *guard.HandshakeLimiter // nil without TLS
	needsClientCerts bool
	log              *slog.Logger
}

// newPortSecurity parses the trusted proxies and loads the TLS files.
func newPortSecurity(cfg Config) (*portSecurity, error) {
	proxies, err := guard.ParseProxies(cfg.TrustedProxies)
	if err != nil {
		return nil, configErrorf("TrustedProxies", "Config.TrustedProxies: %v", err)
	}
	s := &portSecurity{proxies: proxies, proxyPorts: cfg.ProxyPorts, log: cfg.Logger}
	if len(proxies) > 0 && len(cfg.ProxyPorts) == 0 {
		s.log.Warn("Config.ProxyPorts is not set, so the HTTP port and the gateway guess whether a PROXY header is there. " +
			"Behind a balancer that sends none, a client can choose its own address. List the ports that get the header")
	}
	if len(proxies) == 0 && len(cfg.ProxyPorts) > 0 {
		s.log.Warn("Config.ProxyPorts has no effect without Config.TrustedProxies, so every PROXY header is refused")
	}
	if cfg.TLSCert == "" {
		return s, nil
	}
	s.certificates, err = guard.LoadCertificates(cfg.TLSCert, cfg.TLSKey, cfg.TLSClientCA)
	if err != nil {
		fields := "Config.TLSCert and Config.TLSKey"
		if cfg.TLSClientCA != "" {
			fields = "Config.TLSCert, Config.TLSKey and Config.TLSClientCA"
		}
		return nil, configErrorf("TLSCert", "cannot load the files of %s: %v", fields, err)
	}
	s.needsClientCerts = cfg.TLSClientCA != ""
	// By default a burst of handshakes leaves half of the CPUs for routing.
	s.handshakes = guard.NewHandshakeLimiter(cmp.Or(cfg.Workers, max(runtime.GOMAXPROCS(0)/2, 1)))
	return s, nil
}

// backlogged reports whether clients wait long for their TLS handshakes.
func (s *portSecurity) backlogged() bool { return s.handshakes != nil && s.handshakes.Backlogged() }

// guardConfig returns the settings of a port whose connections count in limiter.
func (s *portSecurity) guardConfig(port string, limiter *guard.Limiter, auth tls.ClientAuthType) guard.Config {
	cfg := guard.Config{Limiter: limiter, Handshakes: s.handshakes, Logger: s.log}
	if len(s.proxyPorts) == 0 {
		cfg.TrustedProxies, cfg.HeaderOptional = s.proxies, port != portClient
	} else if slices.Contains(s.proxyPorts, port) {
		cfg.TrustedProxies = s.proxies
	}
	if s.certificates != nil {
		cfg.TLS = s.certificates.TLSConfig(auth)
	}
	return cfg
}

// listenHTTP opens a port for an http.Server, at the address that the named field
// of the Config holds. The handshake does not insist on a client certificate,
// since health checks have none. Every other handler goes behind requireClientCert.
func (s *portSecurity) listenHTTP(port, field, address string, limiter *guard.Limiter) (net.Listener, error) {
	ln, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot open the port of Config.%s: %w", field, err)
	}
	return guard.NewHTTPListener(ln, s.guardConfig(port, limiter, tls.VerifyClientCertIfGiven)), nil
}

// requireClientCert refuses requests that came without a verified certificate, if
// the node has a file of client CAs.
func (s *portSecurity) requireClientCert(next http.Handler) http.Handler {
	if !s.needsClientCerts {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
			http.Error(w, "this needs a client certificate", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
