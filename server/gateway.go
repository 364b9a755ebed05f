package server

import (
	"context"
	"net"
	"net/http"

	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server/internal/gateway"
	"github.com/soe-router/soe/server/internal/guard"
)

// checkGateway returns the origins of a configuration whose gateway can work.
func (c *Config) checkGateway() (gateway.Origins, error) {
	if len(c.GatewayOrigins) > 0 && c.GatewayListen == "" {
		return nil, configErrorf("GatewayOrigins", "Config.GatewayOrigins needs Config.GatewayListen")
	}
	origins, err := gateway.ParseOrigins(c.GatewayOrigins)
	if err != nil {
		return nil, configErrorf("GatewayOrigins", "Config.GatewayOrigins: %v", err)
	}
	return origins, checkAddress("GatewayListen", c.GatewayListen)
}

// A gatewayPort is empty on a node without a gateway.
type gatewayPort struct {
	origins  gateway.Origins
	listener net.Listener
	server   *gateway.Gateway
}

// openGateway takes the port. Its connections count with those of the client port.
func (n *Node) openGateway(cfg Config) (err error) {
	if n.gateway.origins, err = cfg.checkGateway(); err != nil || cfg.GatewayListen == "" {
		return err
	}
	n.gateway.listener, err = n.listenHTTP("GatewayListen", cfg.GatewayListen, n.addresses)
	return err
}

func (n *Node) startGateway(cfg Config) {
	if n.gateway.listener == nil {
		return
	}
	routing, _ := cfg.Limits.Resolve() // the router has accepted them
	limits := gateway.Limits{MaxPayload: routing.MaxPayload}
	if routing.Memory > 0 {
		limits.Bytes = min(gateway.DefaultBytes, routing.Memory/4)
	}
	n.gateway.server = gateway.New(gateway.Config{
		Name: cfg.Name, Origins: n.gateway.origins, Limits: limits, Wrap: n.guardGateway, Logger: n.log,
	}, gatewayNode{n.addresses, n})
	n.serving.Go(func() { n.gateway.server.Serve(n.gateway.listener) })
}

// guardGateway asks for a client certificate, except of a balancer's health check.
func (n *Node) guardGateway(next http.Handler) http.Handler {
	next = n.requireClientCert(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			n.readyz(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// GatewayAddress is where the gateway listens, or "" if there is none.
func (n *Node) GatewayAddress() string {
	if n.gateway.listener == nil {
		return ""
	}
	return n.gateway.listener.Addr().String()
}

// shutdown and close come before the router's end, which the gateway's sessions need.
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

// gatewayNode is a Node as its gateway sees it.
type gatewayNode struct {
	*guard.Guard
	n *Node
}

func (g gatewayNode) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return g.n.Dial(ctx, network, address)
}

func (g gatewayNode) Serve(conn net.Conn, address string) {
	g.n.router.Serve(router.Client{Conn: conn, Address: address})
}

func (g gatewayNode) Banned(app, address string) error { return g.n.router.Banned(app, address) }
