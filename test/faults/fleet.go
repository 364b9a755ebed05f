//go:build linux

package faults

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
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

// await waits until count gives the size of the fleet.
func (p *fleetProcess) await(count func(fleetReport) int) {
	p.t.Helper()
	rig.Eventually(p.t, func() error {
		if r := p.report(); count(r) < p.Size {
			return fmt.Errorf("of the %d clients of %s: %+v", p.Size, p.Node, r)
		}
		return nil
	})
}

func connected(r fleetReport) int { return r.Connected }

// A FleetOutcome is what the leader's death did to a fleet of endpoints.
type FleetOutcome struct {
	// Heap is how many bytes the nodes' heaps and stacks together grew for each endpoint,
	// with any garbage, and Resident the same for all their memory.
	Heap, Resident float64
	// Callable is when the last of a sample of the endpoints on other nodes had answered a
	// call, and Returned when all those of the dead node were back.
	Callable, Returned time.Duration
}

// fleetSample is how many endpoints of each surviving node are called.
const fleetSample = 200

// KillLeaderUnderFleet spreads idle endpoints evenly over the nodes, and kills the leader.
// The test fails if a call fails, a session is lost, or an endpoint on another node dials.
func KillLeaderUnderFleet(t rig.T, c *rig.Cluster, size int) (o FleetOutcome) {
	t.Helper()
	app, caller := c.AddApp("till"), c.Login(c.AddApp("office", "till"))
	heapBefore, residentBefore := memoryInUse(c)
	fleets := map[*rig.Node]*fleetProcess{}
	for _, n := range c.Nodes {
		fleets[n] = startFleetProcess(t, c, n, fleetSettings{App: app.App, Key: app.Key, Prefix: n.Name + "-", Size: size / len(c.Nodes)})
	}
	for _, f := range fleets {
		f.await(connected)
	}
	callSample(t, caller, fleets[c.Nodes[0]])
	time.Sleep(5 * time.Second) // all turn idle
	heap, resident := memoryInUse(c)
	o.Heap, o.Resident = (heap-heapBefore)/float64(size), (resident-residentBefore)/float64(size)

	leader, start := c.Leader(), time.Now()
	leader.Kill()
	var calls sync.WaitGroup
	for _, n := range c.Others(leader) {
		calls.Go(func() { callSample(t, caller, fleets[n]) })
	}
	calls.Wait()
	o.Callable = time.Since(start)
	fleets[leader].await(func(r fleetReport) int { return r.Returned })
	o.Returned = time.Since(start)
	callSample(t, caller, fleets[leader])
	for n, f := range fleets {
		if r := f.report(); r.LostSessions > 0 || r.Connected < f.Size || n != leader && r.Redials > 0 {
			t.Errorf("of the %d endpoints of %s: %+v", f.Size, n.Name, r)
		}
	}
	return o
}

// callSample calls some of a process's endpoints at once, and waits for their answers.
func callSample(t rig.T, caller *client.Client, p *fleetProcess) {
	var calls sync.WaitGroup
	for range fleetSample {
		address := fmt.Sprint(p.Prefix, rand.IntN(p.Size), "@", p.App)
		calls.Go(func() {
			if _, err := caller.Call(context.Background(), address, "echo", nil); err != nil {
				t.Errorf("calling %s: %v", address, err)
			}
		})
	}
	calls.Wait()
}

// memoryInUse sums the bytes of all nodes.
func memoryInUse(c *rig.Cluster) (heap, resident float64) {
	for _, n := range c.Nodes {
		heap += n.Metric("go_memstats_heap_inuse_bytes") + n.Metric("go_memstats_stack_inuse_bytes")
		resident += n.Metric("process_resident_memory_bytes")
	}
	return heap, resident
}

// MeasureBusyConsumers has consumers call one provider without a pause, for the given
// time. Their connections are spread over the holders.
func MeasureBusyConsumers(t rig.T, c *rig.Cluster, size int, holders []*rig.Node, d time.Duration) Cost {
	t.Helper()
	name := fmt.Sprint("echo-", rand.Uint32())
	provider, consumer := c.AddApp(name), c.AddApp(name+"-caller", name)
	provider.Services, provider.Window = client.NewMux(), size
	provider.Services.Handle("echo", func(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil })
	defer c.Login(provider).Close()
	var fleets []*fleetProcess
	for _, n := range holders {
		f := startFleetProcess(t, c, n, fleetSettings{App: consumer.App, Key: consumer.Key, Calls: name, Size: size / len(holders)})
		defer f.process.Kill()
		fleets = append(fleets, f)
	}
	for _, f := range fleets {
		f.await(connected)
	}

	meter := startCostMeter(c)
	before := meter.leader.Metric("soe_calls_total")
	time.Sleep(d)
	cost := meter.stop(meter.leader.Metric("soe_calls_total") - before)
	for _, f := range fleets {
		if r := f.report(); r.FailedCalls+r.Redials > 0 {
			t.Errorf("of the %d consumers of %s: %+v", f.Size, f.Node, r)
		}
	}
	return cost
}
