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
)

// The sample apps. EchoApp provides EchoService, and DemoApp may call anything.
const (
	EchoApp     = "echo"
	EchoService = "echo"
	DemoApp     = "demo"
)

const (
	startLimit    = 30 * time.Second
	startAttempts = 3
	pollInterval  = 20 * time.Millisecond
)

// Options shape a cluster.
type Options struct {
	Nodes int
	// AnyPorts leaves the default ports alone even if they are free.
	AnyPorts bool
	// ServerArgs are given to each node.
	ServerArgs []string
	// RestartAfter is how long a node stays dead.
	RestartAfter time.Duration
	// Notef, if set, is told when a node dies, returns or takes the lead.
	Notef func(format string, args ...any)
}

// A Cluster is running until Close.
type Cluster struct {
	AdminKey string
	// Dir holds the nodes' data and logs.
	Dir string

	options    Options
	clusterKey string
	nodes      []*node
	// life ends at Close, and takes the processes with it.
	life    context.Context
	end     context.CancelFunc
	keepers sync.WaitGroup
	clients []*client.Client

	mu     sync.Mutex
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

var errExited = errors.New("a node did not start")

// Start returns once every node is ready. The context bounds only that.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	if options.Notef == nil {
		options.Notef = func(string, ...any) {}
	}
	for attempt := 1; ; attempt++ {
		dir, err := os.MkdirTemp("", "soe-dev-")
		if err != nil {
			return nil, fmt.Errorf("making a folder for the cluster: %w", err)
		}
		c := &Cluster{AdminKey: admin.NewKey(), Dir: dir, options: options, clusterKey: admin.NewKey()}
		c.life, c.end = context.WithCancel(context.Background())
		if err = c.start(ctx); err == nil {
			return c, nil
		}
		_ = c.Close() // the first error is the one to tell
		// Something else may have taken a port since it was found free.
		if options.AnyPorts = true; !errors.Is(err, errExited) || attempt == startAttempts {
			return nil, err
		}
	}
}

func (c *Cluster) start(ctx context.Context) (err error) {
	if c.nodes, err = planNodes(c.Dir, c.options); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	started := make(chan struct{})
	for _, n := range c.nodes {
		c.keepers.Go(func() { c.keep(n, started, fail) })
	}
	for _, n := range c.nodes {
		for !n.ready(ctx) {
			if !sleep(ctx, pollInterval) {
				if cause := context.Cause(ctx); !errors.Is(cause, context.DeadlineExceeded) {
					return cause
				}
				return fmt.Errorf("%s was not ready within %v; its log ends:\n%s", n.Name, startLimit, n.logTail())
			}
		}
	}
	close(started)
	return nil
}

// keep runs a node until Close. Its death before the cluster has started is a
// failure, and afterwards something to watch.
func (c *Cluster) keep(n *node, started <-chan struct{}, fail context.CancelCauseFunc) {
	for again := false; ; again = true {
		ending := c.run(n, func(pid int) {
			if again {
				c.options.Notef("%s is running again, as pid %d.", n.Name, pid)
			}
		})
		if c.life.Err() != nil {
			return
		}
		select {
		case <-started:
		default:
			fail(fmt.Errorf("%w: %s ended (%s); its log ends:\n%s", errExited, n.Name, ending, n.logTail()))
			return
		}
		c.options.Notef("%s has ended (%s). It restarts in %v.", n.Name, ending, c.options.RestartAfter)
		if !sleep(c.life, c.options.RestartAfter) {
			return
		}
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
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
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	cluster, err := admin.Dial(ctx, admin.Config{Seeds: c.Seeds(), Key: c.AdminKey, Name: "soe dev", OnState: c.follow})
	if err != nil {
		return "", err
	}
	c.clients = append(c.clients, cluster.Conn())
	c.follow(cluster.Conn().Status())

	_, echoKey, echoErr := cluster.AddApp(ctx, EchoApp)
	_, demoKey, err = cluster.AddApp(ctx, DemoApp, "*")
	if err = cmp.Or(echoErr, err); err != nil {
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

// follow notes each leader after the first.
func (c *Cluster) follow(s client.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.State != client.Connected || s.Term <= c.term {
		return
	}
	if i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.Name == s.Leader }); i >= 0 && c.term != 0 {
		c.options.Notef("%s is the leader now, in term %d. Its pid is %d.", s.Leader, s.Term, c.nodes[i].PID)
	}
	c.leader, c.term = s.Leader, s.Term
}

// Close kills the nodes and removes their data.
func (c *Cluster) Close() error {
	for _, conn := range c.clients {
		_ = conn.Close() // the cluster ends with it
	}
	c.end()
	c.keepers.Wait()
	return os.RemoveAll(c.Dir)
}
