//go:build linux

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// A Usage is what all nodes of a cluster take together.
type Usage struct {
	// Live is the bytes of their heaps after a collection and of their stacks, and Resident
	// those of their memory before it. Neither has the kernel's memory for sockets.
	Live, Resident float64
	// Cores is their CPU time for each second.
	Cores float64
}

// MeasureUsage watches the CPU for the period, and then reads the memory.
func MeasureUsage(c *rig.Cluster, period time.Duration) (u Usage) {
	before := cpuSeconds(c.Nodes...)
	time.Sleep(period)
	u.Cores = (cpuSeconds(c.Nodes...) - before) / period.Seconds()
	for _, n := range c.Nodes {
		u.Resident += n.Metric("process_resident_memory_bytes")
		n.CollectGarbage()
		u.Live += n.Metric("go_memstats_heap_alloc_bytes") + n.Metric("go_memstats_stack_inuse_bytes")
	}
	return u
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

	cost := measureCost(c, func() { time.Sleep(d) })
	for _, f := range fleets {
		if r := f.report(); r.FailedCalls+r.Redials > 0 {
			t.Errorf("of the %d consumers of %s: %+v", f.Size, f.Node, r)
		}
	}
	return cost
}

// measureCost returns the cost of the calls that the leader routes while during runs.
func measureCost(c *rig.Cluster, during func()) Cost {
	meter := startCostMeter(c)
	before := meter.leader.Metric("soe_calls_total")
	during()
	return meter.stop(meter.leader.Metric("soe_calls_total") - before)
}
