package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/console"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server/internal/guard"
)

// handoverTimeout bounds the part of a shutdown that waits for other nodes.
const handoverTimeout = 5 * time.Second

var errClosed = fmt.Errorf("the node is closed: %w", net.ErrClosed)

// A Node is a running member of a cluster.
type Node struct {
	log     *slog.Logger
	member  *cluster.Node
	router  *router.Router
	clients net.Listener
	web     net.Listener
	http    *http.Server
	console *console.Console
	gateway gatewayPort
	edge

	// assembled is closed once router is set, or never will be. The member can
	// call back before then.
	assembled chan struct{}
	closed    chan struct{}
	draining  atomic.Bool
	serving   sync.WaitGroup
	close     func() error
}

// Start opens the data folder and the ports. It does not wait for a leader.
func Start(cfg Config) (*Node, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	n := &Node{log: cfg.Logger, assembled: make(chan struct{}), closed: make(chan struct{})}
	n.close = sync.OnceValue(n.closeParts)
	err := n.open(cfg)
	close(n.assembled)
	if err != nil {
		_ = n.Close()
		return nil, err
	}
	n.console = n.startConsole(cfg)
	n.http = n.newHTTPServer(cfg)
	n.startGateway(cfg)
	n.serving.Go(n.serveClients)
	n.serving.Go(func() { _ = n.http.Serve(n.web) })
	return n, nil
}

func (n *Node) open(cfg Config) (err error) {
	if err := n.openEdge(cfg); err != nil {
		return err
	}
	if err := n.openGateway(cfg); err != nil {
		return err
	}
	if n.clients, err = net.Listen("tcp", cfg.Listen); err != nil {
		return fmt.Errorf("cannot open the client port (Config.Listen): %w", err)
	}
	// It has a guard of its own, so that probes get in when clients fill the node.
	if n.web, err = n.listenHTTP("HTTPListen", cfg.HTTPListen, guard.New(httpLimits)); err != nil {
		return err
	}
	address := cfg.advertisedAddress(n.clients.Addr())
	n.member, err = cluster.Open(cluster.Config{
		Name: cfg.Name, DataDir: cfg.DataDir, Peers: cfg.Peers,
		PeerListen: cfg.PeerListen, PeerListener: cfg.PeerListener, PeerAdvertise: cfg.PeerAdvertise,
		GossipListen: cfg.GossipListen, Key: cfg.ClusterKey, PreviousKey: cfg.ClusterKeyPrevious,
		ClientAddress: address, Version: cfg.Version, Load: n.load, Relayed: n.relayed, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	n.router, err = router.New(router.Config{
		Node: cfg.Name, Address: address,
		AdminKeys: cfg.adminKeys(),
		Pollers:   cfg.Pollers, Workers: cfg.Workers, DisableNetpoll: cfg.DisableNetpoll,
		Limits: cfg.Limits, Logins: n.addresses, Logger: cfg.Logger,
	}, member{n.member})
	return err
}

func (n *Node) load() int {
	select {
	case <-n.assembled:
		if n.router != nil {
			return n.router.Connections()
		}
	default:
	}
	return 0
}

// ClientAddress is where the node listens for clients.
func (n *Node) ClientAddress() string { return n.clients.Addr().String() }

// HTTPAddress is where the node listens for HTTP.
func (n *Node) HTTPAddress() string { return n.web.Addr().String() }

// Leading reports whether the node is the leader and takes logins.
func (n *Node) Leading() bool { return n.router.Leading() }

// Ready reports whether the node is a voter that has caught up since it
// started, and is not stopping.
func (n *Node) Ready() bool {
	view, _ := n.member.View()
	return view.Ready && !n.draining.Load()
}

// WaitReady waits until the node has been ready.
func (n *Node) WaitReady(ctx context.Context) error {
	for {
		view, changed := n.member.View()
		if view.Ready {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("the node is not ready: %w", context.Cause(ctx))
		}
	}
}

// Failed delivers an error after which the node cannot go on, and must be closed.
func (n *Node) Failed() <-chan error { return n.member.Failed() }

// Shutdown turns the node unready, hands leadership over, finishes the gateway's
// requests, sends its clients to the other nodes and closes it. It stays a member.
func (n *Node) Shutdown(ctx context.Context) error {
	n.draining.Store(true)
	var requests sync.WaitGroup
	requests.Go(func() { n.gateway.shutdown(ctx) })
	n.console.Close() // while there is still a leader to log out at
	if view, _ := n.member.View(); view.Leading != 0 {
		ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
		defer cancel()
		if err := n.member.Transfer(ctx, ""); err != nil && !errors.Is(err, cluster.ErrAlone) {
			n.log.Warn("stopping without a handover", "error", err)
		}
	}
	requests.Wait()
	return n.Close()
}

// Close stops the node without a handover.
func (n *Node) Close() error { return n.close() }

func (n *Node) closeParts() (err error) {
	n.draining.Store(true)
	n.stopWatching()
	if n.console != nil {
		n.console.Close()
	}
	if n.clients != nil {
		_ = n.clients.Close()
	}
	n.gateway.close()
	// Both at once: the router gives its last frames time to leave, and the other
	// nodes must not wait for that to elect a leader.
	var closing sync.WaitGroup
	if n.router != nil {
		closing.Go(n.router.Close)
	}
	if n.member != nil {
		err = n.member.Close()
	}
	closing.Wait()
	if n.http != nil {
		_ = n.http.Close()
	} else if n.web != nil {
		_ = n.web.Close()
	}
	n.serving.Wait()
	close(n.closed)
	return err
}
