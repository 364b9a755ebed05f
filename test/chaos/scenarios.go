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

// endpointPairs is how many endpoints are each called by another, beside the callers of the providers.
const endpointPairs = 3

func (o options) start(t rig.T, isolated bool) *rig.Cluster {
	cluster := rig.New(t, rig.Options{Nodes: 3, Isolated: isolated, TLS: o.tls})
	cluster.StartAll()
	return cluster
}

// inject runs the faults in rounds, each in a new order, until the run is over or one fails.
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
	injector := faults.NewInjector(t, cluster, o.seed, verify.Options{Callers: callers, Endpoints: endpointPairs, NoPosts: o.quick})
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
	for i := 0; ctx.Err() == nil && !t.Failed() && o.wantsRound(i/len(chosen), time.Since(start)); i++ {
		if i%len(chosen) == 0 {
			random.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
		}
		outcome := injector.Inject(chosen[i%len(chosen)])
		outcomes = append(outcomes, outcome)
		t.Logf("%4d %-24s gap %8s, %d failed, %d run twice; stall %8s, %d streams lost", len(outcomes), outcome.Fault,
			formatMillis(outcome.Gap), outcome.Lost-outcome.LostStreams, outcome.Repeated, formatMillis(outcome.Stall), outcome.LostStreams)
	}
	calls.stop()
	report, operations := injector.Finish()
	compared := "each of"
	if o.quick {
		compared = "all"
	}
	if !t.Failed() {
		fmt.Printf("\n%d calls (%d between endpoints), %d posted messages and %d streams with %d MB kept the promise, %d admin operations were linearizable, and the nodes' states were equal after %s %d faults.\n",
			report.Calls, report.EndpointCalls, report.Messages, report.Streams, report.StreamBytes/1e6, operations, compared, len(outcomes))
	}
}

// wantsRound reports whether the run goes on with a round, which is numbered from 0.
func (o options) wantsRound(round int, elapsed time.Duration) bool {
	if o.times > 0 {
		return round < o.times
	}
	return round == 0 || elapsed < o.duration
}

// gather makes a crowd dial all at once, and lets it stay for a while.
func (o options) gather(t rig.T, crowd faults.CrowdOptions) *faults.Crowd {
	crowd.Busy, crowd.Program = o.busy, o.crowdProgram
	c, outcome := faults.StartCrowd(t, o.start(t, false), crowd)
	t.Logf("%d clients logged in: %s", crowd.Size, formatCrowd(outcome))
	o.hold(t, c)
	return c
}

// hold checks that a crowd stays connected for longer than a session's grace.
func (o options) hold(t rig.T, c *faults.Crowd) {
	rate := c.Hold(10 * time.Second)
	if o.busy {
		t.Logf("they make %.0f calls/s", rate)
	}
}

// reconnect kills the leader under a crowd of providers, again and again until the run is over.
func (o options) reconnect(ctx context.Context, t rig.T) {
	size := cmp.Or(o.clients, 10_000)
	crowd := o.gather(t, faults.CrowdOptions{Size: size, Providers: true})
	var times []time.Duration
	start := time.Now()
	for ctx.Err() == nil && !t.Failed() && o.wantsRound(len(times), time.Since(start)) {
		var outcome faults.CrowdOutcome
		if o.freeze {
			outcome = crowd.FreezeLeader()
		} else {
			outcome = crowd.KillLeader(3 * time.Second)
		}
		times = append(times, outcome.Took)
		t.Logf("%d providers resumed: %s", size, formatCrowd(outcome))
		o.hold(t, crowd)
	}
	if !t.Failed() && times != nil {
		fmt.Printf("%d providers resumed after each of %d failovers, with no session lost and no further election: median %s, worst %s.\n",
			size, len(times), formatMillis(median(times)), formatMillis(slices.Max(times)))
	}
}

func formatCrowd(o faults.CrowdOutcome) string {
	return fmt.Sprintf("%s, with %.1f dials each. Meanwhile an admin's login took up to %s, and another client's call %s",
		formatMillis(o.Took), o.Dials, formatMillis(o.SlowestAdmin), formatMillis(o.Gap))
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
	elections := cluster.Status().Term - before
	fmt.Printf("%d callers for %v: %.0f calls/s, %d admin operations, a longest gap of %s, %d elections.\n", callers,
		report.Elapsed.Round(time.Second), float64(report.Calls)/report.Elapsed.Seconds(), operations, formatMillis(report.LongestGap), elections)
	if elections > 0 {
		t.Errorf("a healthy cluster held an election")
	}
}
