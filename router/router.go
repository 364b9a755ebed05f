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
	"github.com/soe-router/soe/router/internal/banlist"
	"github.com/soe-router/soe/router/internal/calllog"
	"github.com/soe-router/soe/router/internal/edge"
	"github.com/soe-router/soe/router/internal/liveness"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

// Config sets up a Router.
type Config struct {
	// Node is this node's name, and Address where clients can reach it.
	Node, Address string
	// AdminKeys are the keys that log in as the app console.
	AdminKeys []string
	// Pollers is the number of threads that serve plain TCP. Workers is how many
	// signatures are checked at once, and also how many listings are made at once.
	// Both default from the number of CPUs.
	Pollers, Workers int
	// DisableNetpoll serves plain TCP with goroutines, like any other connection.
	DisableNetpoll bool
	// Limits bound what clients can make the router hold and do.
	Limits Limits
	// Logins, if set, limits the wrong keys that an address can try.
	Logins LoginGuard
	// Backlogged, if set, reports whether clients wait long before they are given to
	// Serve, as for their TLS handshakes. Sessions do not expire meanwhile.
	Backlogged func() bool
	// Capacity, if set, returns how many connections the node can hold, or 0 while it is
	// not ready for clients. Endpoints are spread over the nodes in proportion to it.
	Capacity func() int
	// AccessLog, if set, is the path of a file that gets a line of JSON for each call that
	// this node routes, or "-" for standard output.
	AccessLog string
	// SlowCall is the time from which the call log keeps a call as slow. The default is 100 ms.
	SlowCall time.Duration
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// A LoginGuard counts failed logins, and refuses an address that has too many.
type LoginGuard interface {
	// CheckLogin returns an error if the address may not try to log in as the app.
	CheckLogin(address, app string) error
	// LoginFailed is told of each login with a wrong key.
	LoginFailed(address, app string)
}

// A Router is the client side of one node. It is safe for concurrent use.
type Router struct {
	cfg       Config
	cluster   Cluster
	log       *slog.Logger
	sockets   *socket.Server
	liveness  *liveness.Monitor
	trunks    *trunk.Host // runs the edge's trunks and, on the leader, their other ends
	edge      *edge.Edge
	adminKeys [][]byte  // the public halves
	started   time.Time // the zero of the scheduler's clock
	// Logins, the admins' listings and those of presence have a pool each, so that
	// none waits for another.
	loginWorkers, listingWorkers, presenceWorkers workerPool
	// relayLimiter admits the relays that start without a redirect.
	relayLimiter *rate.Limiter

	leadership  atomic.Pointer[leadership]
	memoryShort atomic.Bool
	placer      placer
	bans        atomic.Pointer[banlist.List] // the cache of Banned

	connections    atomic.Int64
	logins, closes labelCounter
	totals         callTotals
	calls          *calllog.Log
	accessLog      *calllog.AccessLog // nil without Config.AccessLog

	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	spawnMu sync.RWMutex // keeps spawn from adding to tasks once Close waits for them
	tasks   sync.WaitGroup
}

// New starts a router that follows the cluster. Serve gives it its clients.
func New(cfg Config, cluster Cluster) (*Router, error) {
	limits, err := cfg.Limits.Resolve()
	if err != nil {
		return nil, err
	}
	cfg.Limits = limits
	if cfg.Workers <= 0 {
		cfg.Workers = max(runtime.GOMAXPROCS(0)/2, 1)
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.Default()
	}
	r := &Router{
		cfg: cfg, cluster: cluster, log: cfg.Logger, started: time.Now(),
		loginWorkers: make(workerPool, cfg.Workers), listingWorkers: make(workerPool, cfg.Workers),
		presenceWorkers: make(workerPool, cfg.Workers),
		relayLimiter:    rate.NewLimiter(relaysPerSecond, relayBurst),
	}
	r.calls = calllog.New(cfg.Node, cfg.SlowCall)
	if cfg.AccessLog != "" {
		r.accessLog, err = r.calls.OpenAccessLog(cfg.AccessLog, cfg.Logger)
		if err != nil {
			return nil, fmt.Errorf("opening the access log: %w", err)
		}
	}
	for _, key := range cfg.AdminKeys {
		r.adminKeys = append(r.adminKeys, wire.PublicKey(key))
	}
	r.trunks, err = trunk.NewHost(cfg.Logger)
	if err != nil {
		r.accessLog.Close()
		return nil, fmt.Errorf("starting the trunks: %w", err)
	}
	r.sockets, err = socket.NewServer(socket.Config{
		Pollers: cfg.Pollers, DisableNetpoll: cfg.DisableNetpoll, Logger: cfg.Logger,
		// Each connection's Decode has a lower limit, which on an edge is the leader's.
		MaxInput: maxPayloadLimit + wire.MaxOverhead + 4, MaxOutput: limits.maxOutput(), WriteTimeout: writeTimeout,
	})
	if err != nil {
		r.accessLog.Close()
		return nil, fmt.Errorf("starting the socket server: %w", err)
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.liveness = liveness.NewMonitor(r.started)
	r.edge = r.newEdge()
	viewChanged := r.applyView()
	r.spawn(func() { r.watchView(viewChanged) })
	r.spawn(func() { r.liveness.Run(r.ctx, r.sockets.CatchUp) })
	r.spawn(func() { r.edge.Run(r.ctx) })
	r.spawn(r.followLoads)
	if limits.Memory > 0 {
		r.spawn(r.watchMemory)
	}
	return r, nil
}

// Connections counts the clients whose connections this node holds.
func (r *Router) Connections() int { return int(r.connections.Load()) }

// Leading reports whether this node takes logins.
func (r *Router) Leading() bool { return r.leadership.Load().accepting != nil }

// HasProviders reports whether this node routes calls to at least one connected
// provider. A leader that has lost its quorum goes on doing so.
func (r *Router) HasProviders() bool {
	t := r.leadership.Load().routing
	return t != nil && t.scheduler.HasProviders()
}

// Close tells every client to move, and returns when all are gone.
func (r *Router) Close() {
	r.spawnMu.Lock()
	r.stop()
	r.spawnMu.Unlock()
	r.tasks.Wait()
	r.trunks.Close()
	r.sockets.Close()
	r.accessLog.Close()
}

// spawn runs f on a goroutine that Close waits for. It reports false, and does
// nothing, if the router is closed.
func (r *Router) spawn(f func()) bool {
	r.spawnMu.RLock()
	defer r.spawnMu.RUnlock()
	if r.ctx.Err() != nil {
		return false
	}
	r.tasks.Go(f)
	return true
}

// A workerPool bounds how many goroutines do one kind of heavy work, which keeps
// a burst of it from taking every CPU from calls and from Raft.
type workerPool chan struct{}

// run calls f once a worker is free.
func (p workerPool) run(f func()) {
	p <- struct{}{}
	defer func() { <-p }()
	f()
}
