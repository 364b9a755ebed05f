package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/console"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server/internal/guard"
)

var errClosed = fmt.Errorf("the node is closed: %w", net.ErrClosed)

// A Node is a running member of a cluster. Its methods are safe for concurrent use.
type Node struct {
	log     *slog.Logger
	member  *cluster.Node
	router  *router.Router
	console *console.Console

	nonVoter bool

	// limiter counts the connections of the client and gateway ports, and the
	// failed logins at every port.
	limiter        *guard.Limiter
	security       *portSecurity
	clientListener net.Listener
	httpListener   net.Listener
	httpServer     *http.Server
	gateway        gatewayPort

	// opened is closed once router is set, or never will be. The member starts
	// first, so its callbacks must not read router before then.
	opened        chan struct{}
	stopping      atomic.Bool        // Shutdown or Close has begun
	closed        chan struct{}      // closed when the node has stopped
	stopReloading context.CancelFunc // ends the watch on the TLS files
	tasks         sync.WaitGroup     // the goroutines that Start started
	closeOnce     func() error
}

// Start opens the data folder and the ports, and returns without waiting for a
// leader. The node must be stopped with [Node.Shutdown] or [Node.Close].
//
// A field that is invalid, or that contradicts another field or the data folder,
// gives a [*ConfigError]. Other errors, such as a port that is taken, may be temporary.
func Start(cfg Config) (*Node, error) {
	cfg = cfg.withDefaults()
	reloading, stopReloading := context.WithCancel(context.Background())
	n := &Node{log: cfg.Logger, nonVoter: cfg.NonVoter, opened: make(chan struct{}), closed: make(chan struct{}), stopReloading: stopReloading}
	n.closeOnce = sync.OnceValue(n.closeParts)
	err := n.open(cfg)
	close(n.opened)
	if err != nil {
		_ = n.Close()
		if cfg.PeerListener != nil {
			_ = cfg.PeerListener.Close() // the member may not have taken it over yet
		}
		return nil, err
	}

	// Nothing below can fail.
	n.httpServer = n.newHTTPServer(cfg)
	n.startGateway(cfg)
	n.tasks.Go(func() { n.serveClientPort(cfg.advertisedAddress(n.ClientAddress())) })
	n.tasks.Go(func() { _ = n.httpServer.Serve(n.httpListener) })
	if n.security.certificates != nil {
		n.tasks.Go(func() { n.security.certificates.Watch(reloading, n.log) })
	}
	return n, nil
}

// open does the steps of Start that can fail. The ports come first, so that a
// node which cannot serve never takes part in the cluster.
func (n *Node) open(cfg Config) (err error) {
	if err := cfg.validate(); err != nil {
		return err
	}
	if err := n.openPorts(cfg); err != nil {
		return err
	}
	if err := n.openMemberAndRouter(cfg); err != nil {
		return err
	}
	n.console, err = n.startConsole(cfg)
	return err
}

func (n *Node) openPorts(cfg Config) (err error) {
	n.limiter = guard.NewLimiter(guard.Limits(cfg.AddressLimits))
	n.security, err = newPortSecurity(cfg)
	if err != nil {
		return err
	}
	if err := n.openGateway(cfg); err != nil {
		return err
	}
	n.clientListener, err = net.Listen("tcp", cfg.Listen)
	if err != nil {
		return fmt.Errorf("cannot open the client port (Config.Listen): %w", err)
	}
	n.httpListener, err = n.security.listenHTTP(portHTTP, "HTTPListen", cfg.HTTPListen, guard.NewLimiter(httpPortLimits))
	return err
}

func (n *Node) openMemberAndRouter(cfg Config) (err error) {
	address := cfg.advertisedAddress(n.ClientAddress())
	memberConfig := cfg.clusterConfig(address)
	memberConfig.Load, memberConfig.Occupancy = func() int { return n.load().Connections }, n.occupancy
	memberConfig.Relayed = n.serveRelayed
	n.member, err = cluster.Open(memberConfig)
	if err != nil {
		return fromClusterError(err)
	}
	limits, err := n.withMailboxLimit(cfg.Limits)
	if err != nil {
		return err
	}
	n.router, err = router.New(router.Config{
		Node: cfg.Name, Address: address,
		AdminKeys: cfg.adminKeys(), AccessLog: cfg.AccessLog, SlowCall: cfg.SlowCall,
		Pollers: cfg.Pollers, Workers: cfg.Workers, DisableNetpoll: cfg.DisableNetpoll,
		Limits: limits, Logins: n.limiter, Backlogged: n.security.backlogged, Capacity: n.capacity, Logger: cfg.Logger,
	}, member{n.member})
	return err
}

// load returns the router's load, which the member gossips. It is zero until there is a router.
func (n *Node) load() router.Load {
	select {
	case <-n.opened:
		if n.router != nil {
			return n.router.Load()
		}
	default:
	}
	return router.Load{}
}

func (n *Node) occupancy() cluster.Occupancy {
	load := n.load()
	return cluster.Occupancy{Endpoints: load.Endpoints, Capacity: load.Capacity, Busy: load.Busy}
}

// capacity implements router.Config.Capacity.
func (n *Node) capacity() int {
	if !n.Ready() {
		return 0
	}
	return n.limiter.MaxConnections()
}

// ClientAddress returns the address that the client port is bound to.
func (n *Node) ClientAddress() string { return n.clientListener.Addr().String() }

// HTTPAddress returns the address that the HTTP port is bound to.
func (n *Node) HTTPAddress() string { return n.httpListener.Addr().String() }

// GatewayAddress returns the address that the gateway's port is bound to, or ""
// if there is no gateway.
func (n *Node) GatewayAddress() string {
	if n.gateway.listener == nil {
		return ""
	}
	return n.gateway.listener.Addr().String()
}

// ReloadTLS reads the TLS files now, as the node does by itself every few seconds,
// and logs the outcome. After an error the node keeps the certificate that it has.
// On a node without TLS it only logs that.
func (n *Node) ReloadTLS() error {
	certificates := n.security.certificates
	if certificates == nil {
		n.log.Info("there is no TLS certificate to reload")
		return nil
	}
	changed, err := certificates.Reload()
	if err != nil {
		n.log.Warn("keeping the old TLS certificate", "error", err)
		return err
	}
	n.log.Info("reloaded the TLS certificate", "expires", certificates.Expires(), "changed", changed)
	return nil
}

// Leading reports whether the node is the leader and takes logins.
func (n *Node) Leading() bool { return n.router.Leading() }

// Failed delivers an error after which the node cannot go on. The program must
// then call Close. A lost quorum is not such an error, since it can come back.
func (n *Node) Failed() <-chan error { return n.member.Failed() }
