//go:build linux

// Package faults injects named faults into a cluster of real processes, and fails the
// test if a guarantee is violated.
//
// An [Injector] runs two loads throughout: the calls, posts and streams of "soe verify", and
// admin reads and writes whose history must be linearizable. [All] lists the faults.
// Times are measured and reported, but no test fails because of one.
package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/rig"
)

// An Injector keeps a cluster of three under load, and injects one fault at a time.
type Injector struct {
	// Load is the callers and providers that last through every fault.
	Load *verify.Load

	t         rig.T
	cluster   *rig.Cluster
	dialer    *rig.Dialer // opens the connections of every load
	registers *registerLoad
	random    *rand.Rand
	clients   []*client.Client // the Load's, with its endpoints
	sessions  []uint64         // the session of each of those, which no fault may end
	quick     bool             // whether the load has no posts
	// outcome is that of the fault under way.
	outcome *Outcome
}

// An Outcome is what one fault did to calls and streams.
type Outcome struct {
	// Fault is the fault's name.
	Fault string
	// Start is when it was injected, and End when the cluster had recovered.
	Start, End time.Time
	verify.Counts
	// Gap is the longest time without a successful call, and Stall the longest that one
	// stream waited, until the cluster had recovered.
	Gap, Stall time.Duration
}

// NewInjector starts the loads on a healthy cluster. The seed decides which nodes the
// faults hit, and when.
//
// With options.NoPosts the faults follow each other quickly: a node that restarts has
// little log to replay, and the nodes' states are compared only by Finish.
func NewInjector(t rig.T, cluster *rig.Cluster, seed uint64, options verify.Options) *Injector {
	t.Helper()
	in := &Injector{t: t, cluster: cluster, dialer: cluster.NewDialer(), random: rand.New(rand.NewPCG(seed, 0)), quick: options.NoPosts}
	in.Load = in.startLoad(options)
	rig.Eventually(t, func() error {
		if n := len(in.Load.Endpoints()); n < 2*options.Endpoints {
			return fmt.Errorf("only %d endpoints have logged in: %w", n, in.Load.Report().EndpointError)
		}
		return nil
	})
	in.clients = append(in.Load.Clients(), in.Load.Endpoints()...)
	for _, conn := range in.clients {
		in.sessions = append(in.sessions, conn.Status().Session)
	}
	in.registers = startRegisterLoad(t, cluster, seed)
	return in
}

// startLoad starts calls, posts and streams whose connections go through the injector's dialer.
func (in *Injector) startLoad(options verify.Options) *verify.Load {
	cfg := in.cluster.AdminConfig()
	cfg.Dialer = in.dialer.Dial
	load, err := verify.Start(rig.Context(in.t), in.cluster.Admin(), cfg, options)
	rig.Must(in.t, err)
	in.t.Cleanup(func() {
		// Only a test that has failed leaves the load running. The cluster may then be
		// broken, so the context is cancelled to keep Stop from waiting for it.
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_, _ = load.Stop(ended)
	})
	return load
}

// Inject injects one fault, restores the cluster, and checks the calls, the streams, the
// sessions and the nodes' states.
func (in *Injector) Inject(f Fault) Outcome {
	in.t.Helper()
	before := in.Load.Counts()
	earlierFindings := len(in.Load.Report().Findings)
	in.outcome = &Outcome{Fault: f.Name}
	if f.prepare != nil {
		f.prepare(in)
	}
	in.settle(in.Load)
	// A fault must be able to fall anywhere between two heartbeats.
	time.Sleep(time.Duration(in.random.Int64N(int64(250 * time.Millisecond))))
	in.Load.Lap()
	in.outcome.Start = time.Now()
	f.inject(in)
	in.cluster.StartAll()
	in.settle(in.Load)
	if !in.quick {
		rig.Must(in.t, in.Load.SettleMail(rig.Context(in.t)))
	}

	o, report := *in.outcome, in.Load.Report()
	counts := report.Since(before)
	o.End = time.Now()
	o.Counts = o.Add(counts)
	lap := in.Load.Lap()
	o.Gap, o.Stall = max(o.Gap, lap.Gap), max(o.Stall, lap.Stall)
	// Every node here has streams, so none may be refused as unsupported.
	if counts.Violations() > 0 || counts.UnsupportedStreams > 0 {
		in.t.Errorf("%s: %+v\n%s", f.Name, counts, formatFindings(report.Findings[earlierFindings:]))
	}
	for i, conn := range in.clients {
		if now := conn.Status().Session; now != in.sessions[i] {
			in.t.Errorf("%s: session %d was lost", f.Name, in.sessions[i])
			in.sessions[i] = now
		}
	}
	if !in.quick {
		in.Load.WithoutPosts(func() { in.registers.whileIdle(in.cluster.CompareStates) })
	}
	return o
}

// Finish stops both loads and checks them as a whole.
func (in *Injector) Finish() (report verify.Report, adminOperations int) {
	in.t.Helper()
	adminOperations = in.registers.finish()
	report, err := in.Load.Stop(rig.Context(in.t))
	rig.Must(in.t, err)
	if report.Violations() > 0 || report.Streams == 0 {
		in.t.Errorf("in all: %+v\n%s", report.Counts, formatFindings(report.Findings))
	}
	in.cluster.CompareStates()
	return report, adminOperations
}

// formatFindings lists the first few findings, one a line.
func formatFindings(findings []verify.Finding) (text string) {
	for _, f := range findings[:min(len(findings), 10)] {
		text += fmt.Sprintf("%s %s: %s\n", f.At.Format("15:04:05.000"), f.Kind, f.Detail)
	}
	return text
}

// settle waits until every caller and busy stream of the load has made progress.
func (in *Injector) settle(load *verify.Load) {
	in.t.Helper()
	rig.Must(in.t, load.Settle(rig.Context(in.t)))
}

// waitForClients waits until each client of the load is connected and has a status that
// ok accepts. what describes that status for the error message.
func (in *Injector) waitForClients(what string, ok func(client.Status) bool) {
	in.t.Helper()
	rig.Eventually(in.t, func() error {
		for _, conn := range in.clients {
			if s := conn.Status(); s.State != client.Connected || !ok(s) {
				return fmt.Errorf("%s: a client is not %s: %+v", in.outcome.Fault, what, s)
			}
		}
		return nil
	})
}

// waitForNewLeader waits until calls work at a leader other than old.
func (in *Injector) waitForNewLeader(old *rig.Node) {
	in.t.Helper()
	in.waitForClients("at a new leader", func(s client.Status) bool { return s.Leader != old.Name })
	in.settle(in.Load)
}

// keepRunning leaves the fault in place for d, and requires calls to work afterwards.
func (in *Injector) keepRunning(d time.Duration) {
	in.t.Helper()
	time.Sleep(d)
	in.settle(in.Load)
}

func (in *Injector) randomFollower() *rig.Node {
	followers := in.cluster.Others(in.cluster.Leader())
	return followers[in.random.IntN(len(followers))]
}
