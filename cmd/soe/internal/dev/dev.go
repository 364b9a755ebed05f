// Package dev runs a throwaway cluster on loopback. Its nodes are real "soe server"
// processes, which end when the process that started them does.
package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/provide"
	"github.com/soe-router/soe/internal/wait"
)

// The sample apps. EchoApp provides EchoService, and DemoApp may call anything.
const (
	EchoApp     = "echo"
	EchoService = "echo"
	DemoApp     = "demo"
)

const (
	startTimeout  = 30 * time.Second
	startAttempts = 3
	pollInterval  = 20 * time.Millisecond
)

// Options configure a cluster.
type Options struct {
	Nodes int
	// AnyPorts leaves the default ports alone even if they are free.
	AnyPorts bool
	// ServerArgs are given to each node.
	ServerArgs []string
	// RestartAfter is how long a node stays down after its process has ended.
	RestartAfter time.Duration
	// Logf, if set, is called when a node ends, restarts or becomes the leader.
	Logf func(format string, args ...any)
}

// A Cluster is a set of node processes that run until Close.
type Cluster struct {
	AdminKey string
	// Dir holds the nodes' data and logs.
	Dir string

	options    Options
	clusterKey string
	nodes      []*node
	// ctx ends at Close, which kills the processes.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup   // the nodes' supervisors and the traffic generators
	clients []*client.Client // closed by Close

	mu     sync.Mutex // guards leader, term and the nodes' PIDs
	leader string
	term   uint64
}

// A Node describes a member.
type Node struct {
	Name    string `json:"name"`
	PID     int    `json:"pid"`
	Leader  bool   `json:"leader"`
	Address string `json:"address"`
	HTTP    string `json:"http"`
	Gateway string `json:"gateway"`
	Log     string `json:"log"`
}

// errExited means that a node's process ended before the cluster was ready.
var errExited = errors.New("a node did not start")

// Start starts a cluster, and returns once every node is ready. The context bounds only
// the start.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if options.Logf == nil {
		options.Logf = func(string, ...any) {}
	}
	for attempt := 1; ; attempt++ {
		dir, err := os.MkdirTemp("", "soe-dev-")
		if err != nil {
			return nil, fmt.Errorf("making a folder for the cluster: %w", err)
		}
		c := &Cluster{AdminKey: admin.NewKey(), Dir: dir, options: options, clusterKey: admin.NewKey()}
		c.ctx, c.cancel = context.WithCancel(context.Background())
		err = c.start(ctx)
		if err == nil {
			return c, nil
		}
		_ = c.Close() // The start's error is the one to report.
		if !errors.Is(err, errExited) || attempt == startAttempts {
			return nil, err
		}
		// Something else may have taken a port since it was found free.
		options.AnyPorts = true
	}
}

// start makes one attempt to launch the nodes, and waits until they are ready.
func (c *Cluster) start(ctx context.Context) (err error) {
	c.nodes, err = planNodes(c.Dir, c.options)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	started := make(chan struct{})
	for _, n := range c.nodes {
		c.workers.Go(func() { c.supervise(n, started, fail) })
	}
	for _, n := range c.nodes {
		for !n.ready(ctx) {
			if !wait.Sleep(ctx, pollInterval) {
				if cause := context.Cause(ctx); !errors.Is(cause, context.DeadlineExceeded) {
					return cause
				}
				return fmt.Errorf("%s was not ready within %v; its log ends:\n%s", n.Name, startTimeout, n.logTail())
			}
		}
	}
	close(started)
	return nil
}

// supervise runs a node until Close, and restarts it whenever it ends. If it ends before
// started is closed, the cluster's start fails instead.
func (c *Cluster) supervise(n *node, started <-chan struct{}, fail context.CancelCauseFunc) {
	for restarted := false; ; restarted = true {
		exitReason := c.run(n, func(pid int) {
			if restarted {
				c.options.Logf("%s is running again, as pid %d.", n.Name, pid)
			}
		})
		if c.ctx.Err() != nil {
			return
		}
		select {
		case <-started:
		default:
			fail(fmt.Errorf("%w: %s ended (%s); its log ends:\n%s", errExited, n.Name, exitReason, n.logTail()))
			return
		}
		c.options.Logf("%s has ended (%s). It restarts in %v.", n.Name, exitReason, c.options.RestartAfter)
		if !wait.Sleep(c.ctx, c.options.RestartAfter) {
			return
		}
	}
}

// Seeds returns the nodes' client addresses.
func (c *Cluster) Seeds() (seeds []string) {
	for _, n := range c.nodes {
		seeds = append(seeds, n.Address)
	}
	return seeds
}

// Nodes describes the members. It knows the leader once AddSamples has run.
func (c *Cluster) Nodes() (nodes []Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		described := n.Node
		described.Leader = n.Name == c.leader
		nodes = append(nodes, described)
	}
	return nodes
}

// AddSamples registers the sample apps, provides EchoApp until Close, and returns
// the key of DemoApp.
func (c *Cluster) AddSamples(ctx context.Context) (demoKey string, err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	cluster, err := admin.Dial(ctx, admin.Config{Seeds: c.Seeds(), Key: c.AdminKey, Name: "soe dev", OnState: c.trackLeader})
	if err != nil {
		return "", err
	}
	c.clients = append(c.clients, cluster.Conn())
	c.trackLeader(cluster.Conn().Status())

	_, echoKey, echoErr := cluster.AddApp(ctx, EchoApp)
	_, demoKey, err = cluster.AddApp(ctx, DemoApp, "*")
	if err := cmp.Or(echoErr, err); err != nil {
		return "", err
	}
	mux := client.NewMux()
	mux.Handle(EchoService, provide.Echo)
	echo, err := client.Dial(ctx, client.Config{Seeds: c.Seeds(), App: EchoApp, Key: echoKey, Name: "soe dev", Services: mux})
	if err != nil {
		return "", err
	}
	c.clients = append(c.clients, echo)
	return demoKey, nil
}

// trackLeader records the current leader, and logs each one after the first.
func (c *Cluster) trackLeader(s client.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.State != client.Connected || s.Term <= c.term {
		return
	}
	if i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.Name == s.Leader }); i >= 0 && c.term != 0 {
		c.options.Logf("%s is the leader now, in term %d. Its pid is %d.", s.Leader, s.Term, c.nodes[i].PID)
	}
	c.leader, c.term = s.Leader, s.Term
}

// Close kills the nodes and removes their data.
func (c *Cluster) Close() error {
	for _, conn := range c.clients {
		_ = conn.Close() // The cluster is about to end in any case.
	}
	c.cancel()
	c.workers.Wait()
	return os.RemoveAll(c.Dir)
}
