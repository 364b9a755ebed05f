// Package router serves clients. On the leader it logs them in, answers their
// control frames and routes their calls; on a follower it relays them to the
// leader. The decisions about calls are made by router/internal/scheduler.
package router

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/socket"
)

// Config sets up a Router.
type Config struct {
	// Node is this node's name, and Address where clients can reach it.
	Node, Address string
	// AdminKeys are the keys that log in as the app console.
	AdminKeys []string
	// Pollers is the number of threads that serve plain TCP, and Workers how
	// many signatures or listings are worked on at once. Both default from the
	// number of CPUs.
	Pollers, Workers int
	// DisableNetpoll serves plain TCP with goroutines, like any other connection.
	DisableNetpoll bool
	Limits         Limits
	// Logins, if set, limits the wrong keys that an address can try.
	Logins LoginGuard
	Logger *slog.Logger
}

// A LoginGuard counts failed logins, and refuses an address that has too many.
type LoginGuard interface {
	CheckLogin(address, app string) error
	LoginFailed(address, app string)
}

// A Router is the client side of one node.
type Router struct {
	cfg       Config
	cluster   Cluster
	log       *slog.Logger
	sockets   *socket.Server
	adminKeys [][]byte // public
	workers   chan struct{}
	relays    *rate.Limiter // of those that start without a delay
	started   time.Time

	state          atomic.Pointer[state]
	connections    atomic.Int64
	pressure       atomic.Bool // memory is short
	blacklist      atomic.Pointer[blacklist]
	logins, closes labelCounter
	totals         callTotals

	ctx   context.Context
	stop  context.CancelFunc
	mu    sync.RWMutex // orders spawn against Close
	tasks sync.WaitGroup
}

// New starts a router that follows the cluster. Serve gives it its clients.
func New(cfg Config, cluster Cluster) (*Router, error) {
	var err error
	if cfg.Limits, err = cfg.Limits.Resolve(); err != nil {
		return nil, err
	}
	if cfg.Workers <= 0 {
		cfg.Workers = max(runtime.GOMAXPROCS(0)/2, 1)
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.Default()
	}
	r := &Router{cfg: cfg, cluster: cluster, log: cfg.Logger, workers: make(chan struct{}, cfg.Workers), started: time.Now()}
	r.relays = rate.NewLimiter(promptRelays, promptBurst)
	for _, key := range cfg.AdminKeys {
		r.adminKeys = append(r.adminKeys, wire.PublicKey(key))
	}
	r.sockets, err = socket.NewServer(socket.Config{
		Pollers: cfg.Pollers, DisableNetpoll: cfg.DisableNetpoll, Logger: cfg.Logger,
		MaxInput: cfg.Limits.maxLength() + 4, MaxOutput: cfg.Limits.maxOutput(), WriteTimeout: writeTimeout,
	})
	if err != nil {
		return nil, fmt.Errorf("starting the socket server: %w", err)
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	changed := r.observe()
	r.spawn(func() { r.follow(changed) })
	if cfg.Limits.Memory > 0 {
		r.spawn(r.watchMemory)
	}
	return r, nil
}

// Connections counts the clients that this node serves or relays.
func (r *Router) Connections() int { return int(r.connections.Load()) }

// Leading reports whether this node takes logins.
func (r *Router) Leading() bool { return r.state.Load().term != nil }

// Close tells every client to move, and returns when all are gone.
func (r *Router) Close() {
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	r.tasks.Wait()
	r.sockets.Close()
}

// spawn runs f on a goroutine that Close waits for, unless the router is closed.
func (r *Router) spawn(f func()) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.ctx.Err() != nil {
		return false
	}
	r.tasks.Go(f)
	return true
}

// compute runs f in the pool of workers, which keeps a burst of logins from
// taking every CPU from calls and from Raft.
func (r *Router) compute(f func()) {
	r.workers <- struct{}{}
	defer func() { <-r.workers }()
	f()
}

// pause waits for d, or until wake or the router is closed.
func (r *Router) pause(d time.Duration, wake <-chan struct{}) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-r.ctx.Done():
	}
}
