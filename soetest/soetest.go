// Package soetest runs a real SOE node or cluster inside a test, as httptest
// runs an HTTP server. The nodes listen on loopback, keep their data in the
// test's temporary folder, and stop when the test ends.
//
//	cluster := soetest.NewNode(t)
//	cluster.Dial("billing", services)
//	shop := cluster.Dial("shop", nil)
//	answer, err := shop.Call(t.Context(), "billing", "charge", payload)
//
// To test a failover, start three nodes with [NewCluster] and stop the leader:
//
//	cluster.Stop(cluster.Leader())
package soetest

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/server"
)

// stepTimeout bounds each step. It is long because test machines are often busy.
const stepTimeout = time.Minute

// A Cluster is one or more nodes, numbered from 0. Its methods end the test if
// they fail, so they are for the test's own goroutine.
type Cluster struct {
	t        testing.TB
	adminKey string
	admin    func() *admin.Client // dials on first use

	mu      sync.Mutex               // guards the fields below
	configs []server.Config          // keep each node's addresses for its restart
	nodes   []node                   // nil while stopped
	apps    map[string]client.Config // the apps that AddApp has registered
}

// A node is a *server.Node. With that type in a Cluster, Go would compile all of the router's generic
// types again in each package that imports this one, which takes seconds.
type node interface {
	WaitReady(ctx context.Context) error
	Leading() bool
	Close() error
}

// An Option changes the Config of each node before its first start. Any function
// of this type will do, but it must leave the keys alone if the test uses Admin.
type Option func(*server.Config)

// Logger sends the nodes' logs to l. By default their warnings go to the test's output.
func Logger(l *slog.Logger) Option {
	return func(cfg *server.Config) { cfg.Logger = l.With("node", cfg.Name) }
}

// NewNode starts a cluster of one node.
func NewNode(t testing.TB, options ...Option) *Cluster {
	t.Helper()
	return NewCluster(t, 1, options...)
}

// NewCluster starts size nodes, and returns when all are ready.
func NewCluster(t testing.TB, size int, options ...Option) *Cluster {
	t.Helper()
	if size < 1 {
		t.Fatalf("soetest: a cluster needs at least one node, not %d", size)
	}
	c := &Cluster{t: t, adminKey: wire.NewKey(), nodes: make([]node, size), apps: make(map[string]client.Config)}
	c.admin = sync.OnceValue(c.dialAdmin)
	c.configure(options)
	t.Cleanup(func() {
		var stopping sync.WaitGroup
		for i := range size {
			stopping.Go(func() { c.Stop(i) })
		}
		stopping.Wait()
	})
	for i := range size {
		c.Start(i)
	}
	ctx, cancel := c.stepContext()
	defer cancel()
	for _, n := range c.nodes {
		c.must(n.WaitReady(ctx))
	}
	c.Leader()
	return c
}

// configure fills in c.configs. It opens the peer ports now, because every node
// must know all peer addresses before the first one starts.
func (c *Cluster) configure(options []Option) {
	host := loopbackHost()
	anyPort := net.JoinHostPort(host, "0")
	dir, clusterKey := c.t.TempDir(), wire.NewKey()
	logger := slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	var peers []string
	for i := range c.nodes {
		name := fmt.Sprintf("n%d", i)
		cfg := server.Config{
			Name: name, DataDir: filepath.Join(dir, name), AdminKey: c.adminKey,
			Listen: anyPort, HTTPListen: anyPort, GossipListen: anyPort, Logger: logger.With("node", name),
		}
		if len(c.nodes) > 1 {
			ln, err := net.Listen("tcp", anyPort)
			c.must(err)
			cfg.PeerListener, cfg.PeerListen, cfg.ClusterKey = ln, ln.Addr().String(), clusterKey
			peers = append(peers, cfg.PeerListen)
		}
		c.configs = append(c.configs, cfg)
	}
	for i := range c.configs {
		c.configs[i].Peers = peers
		for _, option := range options {
			option(&c.configs[i])
		}
	}
}

// Start starts node i again after Stop, with its data and its addresses.
func (c *Cluster) Start(i int) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	cfg := &c.configs[i]
	n, err := server.Start(*cfg)
	c.must(err)
	c.nodes[i] = n
	// A restart must listen where the node does now, since clients keep their seeds.
	cfg.Listen, cfg.HTTPListen, cfg.PeerListener = n.ClientAddress(), n.HTTPAddress(), nil
}

// Stop stops node i without handing leadership over.
func (c *Cluster) Stop(i int) {
	c.mu.Lock()
	n := c.nodes[i]
	c.nodes[i] = nil
	c.mu.Unlock()
	if n == nil {
		return
	}
	if err := n.Close(); err != nil {
		c.t.Errorf("soetest: stopping node %d: %v", i, err)
	}
}

// Leader waits for a leader and returns its number.
func (c *Cluster) Leader() int {
	c.t.Helper()
	for deadline := time.Now().Add(stepTimeout); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if i, ok := c.findLeader(); ok {
			return i
		}
	}
	c.t.Fatalf("soetest: no leader within %v", stepTimeout)
	return -1
}

func (c *Cluster) findLeader() (int, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, n := range c.nodes {
		if n != nil && n.Leading() {
			return i, true
		}
	}
	return 0, false
}

// Seeds returns the client address of each node, in order.
func (c *Cluster) Seeds() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	seeds := make([]string, len(c.configs))
	for i, cfg := range c.configs {
		seeds[i] = cfg.Listen
	}
	return seeds
}

// URL returns the base URL of node i's HTTP port.
func (c *Cluster) URL(i int) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return "http://" + c.configs[i].HTTPListen
}

// AdminKey returns the cluster's admin key, which logs in as the built-in app "console".
func (c *Cluster) AdminKey() string { return c.adminKey }

// Admin returns an admin client, which is closed when the test ends.
func (c *Cluster) Admin() *admin.Client { return c.admin() }

func (c *Cluster) dialAdmin() *admin.Client {
	ctx, cancel := c.stepContext()
	defer cancel()
	a, err := admin.Dial(ctx, admin.Config{Seeds: c.Seeds(), Key: c.adminKey, Name: "soetest"})
	c.must(err)
	c.t.Cleanup(func() { _ = a.Conn().Close() })
	return a
}

// AddApp registers an app that may call what is listed, and returns the Config
// that logs in as it.
func (c *Cluster) AddApp(name string, mayCall ...string) client.Config {
	c.t.Helper()
	ctx, cancel := c.stepContext()
	defer cancel()
	_, key, err := c.Admin().AddApp(ctx, name, mayCall...)
	c.must(err)
	cfg := client.Config{Seeds: c.Seeds(), App: name, Key: key}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.apps[name] = cfg
	return cfg
}

// Endpoint returns the Config that logs in as the endpoint "NAME@APP", with a key of its own
// that lasts for an hour. An app that AddApp has not registered is added, and may call every app.
func (c *Cluster) Endpoint(address string) client.Config {
	c.t.Helper()
	_, app := names.SplitAddress(address)
	cfg := c.app(app)
	key, err := client.NewEndpointKey(cfg.Key, client.KeySpec{Address: address, Expires: time.Now().Add(time.Hour)})
	c.must(err)
	cfg.App, cfg.Key = address, key
	return cfg
}

// app returns the Config of an app, which it adds if AddApp has not.
func (c *Cluster) app(name string) client.Config {
	c.t.Helper()
	c.mu.Lock()
	cfg, ok := c.apps[name]
	c.mu.Unlock()
	if !ok {
		cfg = c.AddApp(name, "*")
	}
	return cfg
}

// Dial returns a client of the app, or of the endpoint "NAME@APP", that provides the
// services, which may be nil. An app that AddApp has not registered is added, and may call
// every app. The client is closed when the test ends.
func (c *Cluster) Dial(app string, services *client.Mux) *client.Client {
	c.t.Helper()
	var cfg client.Config
	if endpoint, _ := names.SplitAddress(app); endpoint != "" {
		cfg = c.Endpoint(app)
	} else {
		cfg = c.app(app)
	}
	cfg.Services = services
	ctx, cancel := c.stepContext()
	defer cancel()
	conn, err := client.Dial(ctx, cfg)
	c.must(err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (c *Cluster) stepContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), stepTimeout)
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("soetest: %v", err)
	}
}
