//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

func (p plan) start(t rig.T, isolated bool) *rig.Cluster {
	cluster := rig.New(t, rig.Options{Nodes: 3, Isolated: isolated, TLS: p.tls})
	cluster.StartAll()
	return cluster
}

// inject runs the faults in rounds, each in a new order, until the time is up or one fails.
func (p plan) inject(ctx context.Context, t rig.T, chosen []faults.Fault) {
	isPartition := func(f faults.Fault) bool { return f.Partition }
	isolated := slices.ContainsFunc(chosen, isPartition)
	if isolated {
		if err := rig.CanIsolate(); err != nil && len(p.names) > 0 {
			t.Fatalf("%v", err)
		} else if err != nil {
			fmt.Println("SKIPPED the partitions:", err)
			isolated, chosen = false, slices.DeleteFunc(chosen, isPartition)
		}
	}
	cluster, callers := p.start(t, isolated), cmp.Or(p.callers, 32)
	arena := faults.NewArena(t, cluster, p.seed, verify.Options{Callers: callers})
	title := fmt.Sprintf("Seed %d: 3 nodes, 3 providers, %d busy callers", p.seed, callers)
	if p.tls {
		title += ", TLS"
	}
	t.Logf("%s", title)

	var outcomes []faults.Outcome
	line := record(arena.Load, p.duration)
	// A run that fails is the one whose picture is wanted most.
	defer func() {
		line.stop()
		fmt.Printf("\n%s\n\n%s\n", title, table(outcomes))
		rig.Must(t, os.WriteFile(p.picture, line.draw(title, outcomes), 0o644))
		fmt.Println("The timeline is in", p.picture)
	}()
	random, start := rand.New(rand.NewPCG(p.seed, p.seed)), time.Now()
	for i := 0; ctx.Err() == nil && !t.Failed() && (i < len(chosen) || time.Since(start) < p.duration); i++ {
		if i%len(chosen) == 0 {
			random.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
		}
		o := arena.Inject(chosen[i%len(chosen)])
		outcomes = append(outcomes, o)
		t.Logf("%-24s gap %8s, %d failed, %d run twice", o.Fault, millis(o.Gap), o.Lost, o.Repeated)
	}
	line.stop()
	report, operations := arena.Finish()
	if !t.Failed() {
		fmt.Printf("\n%d calls and %d posted messages kept the promise, %d admin operations were linearizable, and the nodes' states were equal after each of %d faults.\n",
			report.Calls, report.Messages, operations, len(outcomes))
	}
}

func (p plan) reconnect(ctx context.Context, t rig.T) {
	cluster := p.start(t, false)
	var times []time.Duration
	for start := time.Now(); ctx.Err() == nil && !t.Failed() && (times == nil || time.Since(start) < p.duration); cluster.StartAll() {
		times = append(times, faults.MassReconnect(t, cluster, p.clients))
		t.Logf("%d clients resumed in %s", p.clients, millis(times[len(times)-1]))
	}
	if !t.Failed() && times != nil {
		fmt.Printf("%d idle clients resumed after each of %d kills, with no further election: median %s, worst %s.\n",
			p.clients, len(times), millis(median(times)), millis(slices.Max(times)))
	}
}

// soak breaks nothing, and counts the elections that load alone brings about.
func (p plan) soak(ctx context.Context, t rig.T) {
	cluster, callers := p.start(t, false), cmp.Or(p.callers, 512)
	before := cluster.Status().Term
	arena := faults.NewArena(t, cluster, p.seed, verify.Options{Callers: callers})
	t.Logf("%d busy callers for %v", callers, p.duration)
	select {
	case <-ctx.Done():
	case <-time.After(p.duration):
	}
	report, operations := arena.Finish()
	cluster.CompareStates()
	elections := cluster.Status().Term - before
	fmt.Printf("%d callers for %v: %.0f calls/s, %d admin operations, a longest gap of %s, %d elections.\n", callers,
		report.Elapsed.Round(time.Second), float64(report.Calls)/report.Elapsed.Seconds(), operations, millis(report.LongestGap), elections)
	if elections > 0 {
		t.Errorf("a healthy cluster held an election")
	}
}
