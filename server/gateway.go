package server

import (
	"context"
	"net"
	"net/http"

	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server/internal/gateway"
	"github.com/soe-router/soe/server/internal/guard"
)

// A gatewayPort is the gateway and its port. It is zero on a node without a gateway.
type gatewayPort struct {
	origins  gateway.Origins
	listener net.Listener
	server   *gateway.Gateway // nil until startGateway
}

// gatewayOrigins checks the gateway's settings, and returns its parsed origins.
func (c *Config) gatewayOrigins() (origins gateway.Origins, err error) {
	if c.GatewayListen == "" && len(c.GatewayOrigins) > 0 {
		return origins, configErrorf("GatewayOrigins", "Config.GatewayOrigins needs Config.GatewayListen")
	}
	origins, err = gateway.ParseOrigins(c.GatewayOrigins)
	if err != nil {
		return origins, configErrorf("GatewayOrigins", "Config.GatewayOrigins: %v", err)
	}
	return origins, checkAddress("GatewayListen", c.GatewayListen)
}

// openGateway checks the gateway's settings and opens its port, if there is to be
// one. Its connections count together with those of the client port.
func (n *Node) openGateway(cfg Config) (err error) {
	n.gateway.origins, err = cfg.gatewayOrigins()
	if err != nil || cfg.GatewayListen == "" {
		return err
	}
	n.gateway.listener, err = n.security.listenHTTP(portGateway, "GatewayListen", cfg.GatewayListen, n.limiter)
	return err
}

// startGateway serves the port that openGateway opened.
func (n *Node) startGateway(cfg Config) {
	if n.gateway.listener == nil {
		return
	}
	routing, _ := cfg.Limits.Resolve() // validate has accepted them
	limits := gateway.Limits{MaxPayload: routing.MaxPayload}
	if routing.Memory > 0 {
		limits.Bytes = min(gateway.DefaultBytes, routing.Memory/4)
	}
	n.gateway.server = gateway.New(gateway.Config{
		Name: cfg.Name, Origins: n.gateway.origins, Limits: limits, Middleware: n.gatewayMiddleware, Logger: n.log,
	}, gatewayNode{n.limiter, n})
	n.tasks.Go(func() { n.gateway.server.Serve(n.gateway.listener) })
}

// gatewayMiddleware answers a load balancer's health check, and requires a client
// certificate for everything else.
func (n *Node) gatewayMiddleware(next http.Handler) http.Handler {
	next = n.security.requireClientCert(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			n.serveReadyz(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// shutdown lets the requests under way finish. Like close, it must return before
// the router is closed, because the gateway's sessions log out through the router.
func (p *gatewayPort) shutdown(ctx context.Context) {
	if p.server != nil {
		p.server.Shutdown(ctx)
	}
}

func (p *gatewayPort) close() {
	if p.server != nil {
		p.server.Close()
	} else if p.listener != nil {
		_ = p.listener.Close()
	}
}

// gatewayNode implements gateway.Node. The Limiter provides the methods for failed logins.
type gatewayNode struct {
	*guard.Limiter
	node *Node
}

func (g gatewayNode) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return g.node.Dial(ctx, network, address)
}

func (g gatewayNode) Serve(conn net.Conn, address string) {
	g.node.router.Serve(router.Client{Conn: conn, Address: address, Pinned: true})
}

func (g gatewayNode) Banned(app, address string) error { return g.node.router.Banned(app, address) }
