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

func (o options) start(t rig.T, isolated bool) *rig.Cluster {
	cluster := rig.New(t, rig.Options{Nodes: 3, Isolated: isolated, TLS: o.tls})
	cluster.StartAll()
	return cluster
}

// inject runs the faults in rounds, each in a new order, until the time is up or one fails.
func (o options) inject(ctx context.Context, t rig.T, chosen []faults.Fault) {
	isPartition := func(f faults.Fault) bool { return f.Partition }
	isolated := slices.ContainsFunc(chosen, isPartition)
	if isolated {
		if err := rig.CheckIsolation(); err != nil {
			if len(o.names) > 0 {
				t.Fatalf("%v", err) // a partition was asked for by name
			}
			fmt.Println("SKIPPED the partitions:", err)
			isolated, chosen = false, slices.DeleteFunc(chosen, isPartition)
		}
	}
	cluster, callers := o.start(t, isolated), cmp.Or(o.callers, 32)
	injector := faults.NewInjector(t, cluster, o.seed, verify.Options{Callers: callers})
	title := fmt.Sprintf("Seed %d: 3 nodes, 3 providers, %d busy callers", o.seed, callers)
	if o.tls {
		title += ", TLS"
	}
	t.Logf("%s", title)

	var outcomes []faults.Outcome
	calls := startTimeline(injector.Load, o.duration)
	// Deferred, so that a run that fails also leaves its table and its picture.
	defer func() {
		calls.stop()
		fmt.Printf("\n%s\n\n%s\n", title, formatTable(outcomes))
		rig.Must(t, os.WriteFile(o.picture, calls.draw(title, outcomes), 0o644))
		fmt.Println("The timeline is in", o.picture)
	}()
	random, start := rand.New(rand.NewPCG(o.seed, o.seed)), time.Now()
	for i := 0; ctx.Err() == nil && !t.Failed() && (i < len(chosen) || time.Since(start) < o.duration); i++ {
		if i%len(chosen) == 0 {
			random.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
		}
		outcome := injector.Inject(chosen[i%len(chosen)])
		outcomes = append(outcomes, outcome)
		t.Logf("%-24s gap %8s, %d failed, %d run twice", outcome.Fault, formatMillis(outcome.Gap), outcome.Lost, outcome.Repeated)
	}
	calls.stop()
	report, operations := injector.Finish()
	if !t.Failed() {
		fmt.Printf("\n%d calls and %d posted messages kept the promise, %d admin operations were linearizable, and the nodes' states were equal after each of %d faults.\n",
			report.Calls, report.Messages, operations, len(outcomes))
	}
}

// reconnect kills the leader under many idle clients, again and again until the time is up.
func (o options) reconnect(ctx context.Context, t rig.T) {
	cluster := o.start(t, false)
	var times []time.Duration
	start := time.Now()
	for ctx.Err() == nil && !t.Failed() && (times == nil || time.Since(start) < o.duration) {
		times = append(times, faults.MassReconnect(t, cluster, o.clients))
		t.Logf("%d clients resumed in %s", o.clients, formatMillis(times[len(times)-1]))
		cluster.StartAll()
	}
	if !t.Failed() && times != nil {
		fmt.Printf("%d idle clients resumed after each of %d kills, with no further election: median %s, worst %s.\n",
			o.clients, len(times), formatMillis(median(times)), formatMillis(slices.Max(times)))
	}
}

// soak breaks nothing, and counts the elections that load alone brings about.
func (o options) soak(ctx context.Context, t rig.T) {
	cluster, callers := o.start(t, false), cmp.Or(o.callers, 512)
	before := cluster.Status().Term
	injector := faults.NewInjector(t, cluster, o.seed, verify.Options{Callers: callers})
	t.Logf("%d busy callers for %v", callers, o.duration)
	select {
	case <-ctx.Done():
	case <-time.After(o.duration):
	}
	report, operations := injector.Finish()
	cluster.CompareStates()
	elections := cluster.Status().Term - before
	fmt.Printf("%d callers for %v: %.0f calls/s, %d admin operations, a longest gap of %s, %d elections.\n", callers,
		report.Elapsed.Round(time.Second), float64(report.Calls)/report.Elapsed.Seconds(), operations, formatMillis(report.LongestGap), elections)
	if elections > 0 {
		t.Errorf("a healthy cluster held an election")
	}
}
