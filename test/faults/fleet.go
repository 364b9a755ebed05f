//go:build linux

package faults

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// fleetSettings and fleetReport are the input and the output of test/fleet.
type (
	fleetSettings struct {
		Seeds                             []string
		Node, CA, App, Key, Prefix, Calls string
		Size                              int
	}
	fleetReport struct {
		Connected, LostSessions, Returned int
		Redials, Calls, FailedCalls       int64
		LastReturn                        time.Time
	}
)

// A fleetProcess is the clients that first log in at one node.
type fleetProcess struct {
	fleetSettings
	t       rig.T
	process *rig.Process
}

func startFleetProcess(t rig.T, c *rig.Cluster, at *rig.Node, s fleetSettings) *fleetProcess {
	t.Helper()
	s.Seeds, s.Node = append([]string{at.Address()}, c.Seeds()...), at.Address()
	if c.TLS != nil {
		ca, err := os.ReadFile(c.CAFile)
		rig.Must(t, err)
		s.CA = string(ca)
	}
	input, err := json.Marshal(s)
	rig.Must(t, err)
	cmd := exec.Command(rig.Build(t, "test/fleet"))
	cmd.Stdin = bytes.NewReader(input)
	return &fleetProcess{s, t, c.Spawn(cmd)}
}

func (p *fleetProcess) address(i int) string { return fmt.Sprint(p.Prefix, i, "@", p.App) }

// report returns the last line that the process has printed, or a zero report before the first.
func (p *fleetProcess) report() (r fleetReport) {
	p.t.Helper()
	if !p.process.Running() {
		p.t.Fatalf("the fleet's process ended:\n%s", &p.process.Stderr)
	}
	lines := strings.TrimSpace(p.process.Stdout.String())
	rig.Must(p.t, json.Unmarshal([]byte(cmp.Or(lines[strings.LastIndexByte(lines, '\n')+1:], "{}")), &r))
	return r
}

// await waits until count gives the size of the fleet, for as long as that keeps rising.
func (p *fleetProcess) await(count func(fleetReport) int) {
	p.t.Helper()
	for reached := -1; reached < p.Size; {
		rig.Eventually(p.t, func() error {
			r := p.report()
			if count(r) <= reached {
				return fmt.Errorf("of the %d clients of %s: %+v", p.Size, p.Node, r)
			}
			reached = count(r)
			return nil
		})
	}
}

func connected(r fleetReport) int { return r.Connected }

// A Fleet is idle clients with default settings, an equal part of which has logged in at each node.
type Fleet struct {
	// Size is the number of its clients.
	Size int

	t         rig.T
	cluster   *rig.Cluster
	app       client.Config
	caller    *client.Client // may call the app
	processes map[*rig.Node]*fleetProcess
}

// StartEndpoints returns a fleet of endpoints, once all are online.
func StartEndpoints(t rig.T, c *rig.Cluster, size int) *Fleet { return startFleet(t, c, size, true) }

// StartConsumers returns a fleet of consumers, once all have logged in.
func StartConsumers(t rig.T, c *rig.Cluster, size int) *Fleet { return startFleet(t, c, size, false) }

func startFleet(t rig.T, c *rig.Cluster, size int, endpoints bool) *Fleet {
	t.Helper()
	f := &Fleet{t: t, cluster: c, app: c.AddApp("till"), processes: map[*rig.Node]*fleetProcess{}}
	f.caller = c.Login(c.AddApp("office", "till"))
	for _, n := range c.Nodes {
		s := fleetSettings{App: f.app.App, Key: f.app.Key, Size: size / len(c.Nodes)}
		if endpoints {
			s.Prefix = n.Name + "-"
		}
		f.processes[n] = startFleetProcess(t, c, n, s)
		f.Size += s.Size
	}
	for _, p := range f.processes {
		p.await(connected)
	}
	return f
}

// Check fails the test if a client has lost its session or its connection. Only those of
// the nodes that have failed may have dialed again.
func (f *Fleet) Check(failed ...*rig.Node) {
	f.t.Helper()
	for n, p := range f.processes {
		if r := p.report(); r.LostSessions > 0 || r.Connected < p.Size || r.Redials > 0 && !slices.Contains(failed, n) {
			f.t.Errorf("of the %d clients of %s: %+v", p.Size, n.Name, r)
		}
	}
}

// call fails the test unless endpoint number i of a process gets the call, and answers it.
func (f *Fleet) call(p *fleetProcess, i int) {
	if answer, err := f.caller.Call(context.Background(), p.address(i), "name", nil); err != nil || string(answer) != p.address(i) {
		f.t.Errorf("calling %s: %q, %v", p.address(i), answer, err)
	}
}

// CallEach makes so many calls, 64 at a time, to all endpoints in turn.
func (f *Fleet) CallEach(calls int) Cost {
	nodes := f.cluster.Nodes
	cost := measureCost(f.cluster, func() {
		var started atomic.Int64
		inParallel(64, func(int) {
			for i := int(started.Add(1)); i <= calls && !f.t.Failed(); i = int(started.Add(1)) {
				p := f.processes[nodes[i%len(nodes)]]
				f.call(p, i/len(nodes)%p.Size)
			}
		})
	})
	f.Check()
	return cost
}

// inParallel runs f for each number below n, and waits for all.
func inParallel(n int, f func(i int)) {
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { f(i) })
	}
	running.Wait()
}

// callSample calls 200 random endpoints of each node at once, and waits for their answers.
func (f *Fleet) callSample(nodes ...*rig.Node) {
	inParallel(200*len(nodes), func(i int) {
		p := f.processes[nodes[i%len(nodes)]]
		f.call(p, rand.IntN(p.Size))
	})
}

// KillLeader returns when the last of a sample of the endpoints on other nodes had answered
// a call, and when all those of the dead node were back.
func (f *Fleet) KillLeader() (callable, returned time.Duration) {
	f.t.Helper()
	leader := f.cluster.Leader()
	f.call(f.processes[leader], 0) // the caller learns the service's id
	start := time.Now()
	leader.Kill()
	f.callSample(f.cluster.Others(leader)...)
	callable = time.Since(start)
	f.processes[leader].await(func(r fleetReport) int { return r.Returned })
	returned = f.processes[leader].report().LastReturn.Sub(start)
	f.callSample(leader)
	f.Check(leader)
	return callable, returned
}

// startFew adds endpoints at a node, and returns once they are idle. They are too few to
// count as a crowd, for which the leader would keep every session anyway.
func (f *Fleet) startFew(at *rig.Node) *fleetProcess {
	p := startFleetProcess(f.t, f.cluster, at, fleetSettings{App: f.app.App, Key: f.app.Key, Prefix: fmt.Sprint(rand.Uint32(), "-"), Size: 50})
	p.await(connected)
	time.Sleep(3 * time.Second)
	return p
}

// FreezeEndpoints stops some idle endpoints dead, and returns how long the first calls to them took to fail.
func (f *Fleet) FreezeEndpoints() time.Duration {
	p := f.startFew(f.cluster.Others(f.cluster.Leader())[0])
	defer p.process.Kill()
	p.process.Signal(syscall.SIGSTOP)
	time.Sleep(100 * time.Millisecond) // all its threads stop
	start := time.Now()
	inParallel(p.Size, func(i int) {
		if _, err := f.caller.Call(context.Background(), p.address(i), "name", nil); !errors.Is(err, client.ErrOutcomeUnknown) {
			f.t.Errorf("calling %s, which is dead: %v", p.address(i), err)
		}
	})
	return time.Since(start)
}

// FreezeFollower freezes a follower that holds a few idle endpoints, and returns how long
// calls to them took. None may fail.
func (f *Fleet) FreezeFollower() time.Duration { return f.freeze(f.emptyFollower()) }

// FreezeLeader is FreezeFollower for the leader.
func (f *Fleet) FreezeLeader() time.Duration {
	n := f.emptyFollower()
	_, err := f.cluster.Admin().Transfer(rig.Context(f.t), n.Name)
	rig.Must(f.t, err)
	return f.freeze(n)
}

// emptyFollower restarts a follower, which sends its part of the fleet to the others.
func (f *Fleet) emptyFollower() *rig.Node {
	n := f.cluster.Others(f.cluster.Leader())[0]
	n.Stop()
	time.Sleep(time.Second) // the processes report it
	for _, p := range f.processes {
		p.await(connected)
	}
	f.cluster.StartAll()
	return n
}

func (f *Fleet) freeze(n *rig.Node) time.Duration {
	p := f.startFew(n)
	defer p.process.Kill()
	if r := p.report(); r.Redials > 0 {
		f.t.Errorf("endpoints have left %s before it froze: %+v", n.Name, r)
	}
	start := time.Now()
	n.Freeze()
	defer n.Thaw()
	inParallel(p.Size, func(i int) { f.call(p, i) })
	took := time.Since(start)
	p.await(connected)
	if r := p.report(); r.LostSessions > 0 || r.Redials == 0 {
		f.t.Errorf("of the %d endpoints of the frozen node: %+v", p.Size, r)
	}
	return took
}
