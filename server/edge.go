package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"runtime"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server/internal/guard"
)

// httpLimits bound the port of the console, the probes and the metrics.
var httpLimits = guard.Limits{Connections: 4096, ConnectionsPerAddress: 1024}

// localAddress is what sessions of the node's own console and gateway show.
const localAddress = "local"

// An edge is what all of a node's public ports share.
type edge struct {
	addresses    *guard.Guard
	proxies      []netip.Prefix
	certificates *guard.Certificates // nil without TLS
	clientCerts  bool
	handshakes   chan struct{}
	stopWatching context.CancelFunc
}

func (n *Node) openEdge(cfg Config) (err error) {
	var ctx context.Context
	ctx, n.stopWatching = context.WithCancel(context.Background())
	n.addresses = guard.New(guard.Limits(cfg.AddressLimits))
	for _, text := range cfg.TrustedProxies {
		prefix, err := netip.ParsePrefix(text)
		if addr, bare := netip.ParseAddr(text); bare == nil {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil {
			return configErrorf("TrustedProxies", "Config.TrustedProxies: %q is neither an IP address nor a range such as 10.0.0.0/8", text)
		}
		n.proxies = append(n.proxies, prefix)
	}
	if cfg.TLSCert == "" {
		return nil
	}
	if n.certificates, err = guard.LoadCertificates(cfg.TLSCert, cfg.TLSKey, cfg.TLSClientCA); err != nil {
		return configErrorf("TLSCert", "cannot load the TLS files: %v", err)
	}
	n.clientCerts = cfg.TLSClientCA != ""
	n.handshakes = make(chan struct{}, cmp.Or(cfg.Workers, max(runtime.GOMAXPROCS(0)/2, 1)))
	n.serving.Go(func() { n.certificates.Watch(ctx, n.log) })
	return nil
}

func (n *Node) door(g *guard.Guard, auth tls.ClientAuthType) *guard.Door {
	d := &guard.Door{Guard: g, TrustedProxies: n.proxies, Handshakes: n.handshakes, Logger: n.log}
	if n.certificates != nil {
		d.TLS = n.certificates.Config(auth)
	}
	return d
}

func (n *Node) serveClients() {
	door := n.door(n.addresses, tls.RequireAndVerifyClientCert)
	door.Refusal = goAway
	door.Serve(n.clients, func(v guard.Visitor) {
		n.router.Serve(router.Client{Conn: v.Conn, Address: v.Address, Closed: v.Leave})
	})
}

func goAway(err error) []byte {
	body := wire.GoAway{Code: wire.CodeProtocol, Message: err.Error()}
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		body.Code, body.Message = refusal.Code, refusal.Message
	}
	return wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, body)
}

// relayed counts a client that another node relays like one of this node's own.
func (n *Node) relayed(conn net.Conn, client, via string) {
	if <-n.assembled; n.router == nil {
		_ = conn.Close()
		return
	}
	leave, err := n.addresses.Enter(client)
	if err != nil {
		_, _ = conn.Write(goAway(err)) // the stream is new, so its buffer has room
		_ = conn.Close()
		return
	}
	n.router.Serve(router.Client{Conn: conn, Address: client, Via: via, Closed: leave})
}

// Dial opens a connection in memory to this node, whatever the network and the
// address. It is meant as the Dialer of a client.Config or an admin.Config.
//
// The client logs in with its key like any other, and is relayed if another node
// leads. It must not use TLS, and no limit or ban of an address applies to it.
// It cannot move to another node when this one stops.
func (n *Node) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	select {
	case <-n.closed:
		return nil, errClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	default:
	}
	near, far := net.Pipe()
	n.router.Serve(router.Client{Conn: far, Address: localAddress})
	return near, nil
}

// listenHTTP opens a port for an http.Server, with the node's TLS and trusted
// proxies. Its handler decides, by requireClientCert, who needs a certificate.
func (n *Node) listenHTTP(field, address string, g *guard.Guard) (net.Listener, error) {
	ln, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot open the port of Config.%s: %w", field, err)
	}
	return n.door(g, tls.VerifyClientCertIfGiven).HTTP(ln), nil
}

func (n *Node) requireClientCert(next http.Handler) http.Handler {
	if !n.clientCerts {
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
