//go:build linux

// Package faults breaks a real cluster in named ways while the load of
// "soe verify" and a few admins use it, and fails the test if a promise breaks.
// It measures times, and never judges them.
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

// An Arena is a cluster of three under load.
type Arena struct {
	// Load is the callers and providers that last through every fault.
	Load *verify.Load

	t        rig.T
	cluster  *rig.Cluster
	links    *rig.Links
	admins   *admins
	random   *rand.Rand
	sessions []uint64
	// outcome is that of the fault under way.
	outcome *Outcome
}

// An Outcome is what one fault did to calls.
type Outcome struct {
	Fault      string
	Start, End time.Time
	verify.Counts
	// Gap is the longest time without a successful call, until the cluster was whole again.
	Gap time.Duration
}

// NewArena loads a healthy cluster. The seed decides the victims and the moments.
func NewArena(t rig.T, cluster *rig.Cluster, seed uint64, options verify.Options) *Arena {
	t.Helper()
	a := &Arena{t: t, cluster: cluster, links: cluster.NewLinks(), random: rand.New(rand.NewPCG(seed, 0))}
	a.Load = a.startLoad(options)
	for _, conn := range a.Load.Clients() {
		a.sessions = append(a.sessions, conn.Status().Session)
	}
	a.admins = startAdmins(t, cluster, seed)
	return a
}

func (a *Arena) startLoad(options verify.Options) *verify.Load {
	cfg := a.cluster.AdminConfig()
	cfg.Dialer = a.links.Dial
	load, err := verify.Start(rig.Context(a.t), a.cluster.Admin(), cfg, options)
	rig.Must(a.t, err)
	a.t.Cleanup(func() {
		// This matters only to a test that has failed, and must not wait for a broken cluster.
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_, _ = load.Stop(ended)
	})
	return load
}

// Inject runs one fault, mends the cluster and checks what the fault did.
func (a *Arena) Inject(f Fault) Outcome {
	a.t.Helper()
	before := a.Load.Counts()
	listed := len(a.Load.Report().Findings)
	a.outcome = &Outcome{Fault: f.Name}
	if f.prepare != nil {
		f.prepare(a)
	}
	a.settle(a.Load)
	// A fault must be able to fall anywhere between two heartbeats.
	time.Sleep(time.Duration(a.random.Int64N(int64(250 * time.Millisecond))))
	a.Load.Lap()
	a.outcome.Start = time.Now()
	f.strike(a)
	a.cluster.StartAll()
	a.settle(a.Load)
	rig.Must(a.t, a.Load.SettleMail(rig.Context(a.t)))

	o, report := *a.outcome, a.Load.Report()
	counts := report.Since(before)
	o.End, o.Counts, o.Gap = time.Now(), o.Add(counts), max(o.Gap, a.Load.Lap())
	if counts.Violations() > 0 {
		a.t.Errorf("%s: %+v\n%s", f.Name, counts, describe(report.Findings[listed:]))
	}
	for i, conn := range a.Load.Clients() {
		if now := conn.Status().Session; now != a.sessions[i] {
			a.t.Errorf("%s: session %d was lost", f.Name, a.sessions[i])
			a.sessions[i] = now
		}
	}
	a.Load.WithoutPosts(func() { a.admins.whileIdle(a.cluster.CompareStates) })
	return o
}

// Finish stops the load and checks the admins' history, whose length it returns.
func (a *Arena) Finish() (report verify.Report, adminOperations int) {
	a.t.Helper()
	adminOperations = a.admins.finish()
	report, err := a.Load.Stop(rig.Context(a.t))
	rig.Must(a.t, err)
	if report.Violations() > 0 {
		a.t.Errorf("in all: %+v\n%s", report.Counts, describe(report.Findings))
	}
	return report, adminOperations
}

func describe(findings []verify.Finding) (text string) {
	for _, f := range findings[:min(len(findings), 10)] {
		text += fmt.Sprintf("%s %s: %s\n", f.At.Format("15:04:05.000"), f.Kind, f.Detail)
	}
	return text
}

func (a *Arena) settle(load *verify.Load) {
	a.t.Helper()
	rig.Must(a.t, load.Settle(rig.Context(a.t)))
}

// untilClients waits until each client of the load is connected as wanted.
func (a *Arena) untilClients(what string, ok func(client.Status) bool) {
	a.t.Helper()
	rig.Eventually(a.t, func() error {
		for _, conn := range a.Load.Clients() {
			if s := conn.Status(); s.State != client.Connected || !ok(s) {
				return fmt.Errorf("%s: a client is not %s: %+v", a.outcome.Fault, what, s)
			}
		}
		return nil
	})
}

// untilDeposed waits until calls work at a leader other than old.
func (a *Arena) untilDeposed(old *rig.Node) {
	a.t.Helper()
	a.untilClients("at a new leader", func(s client.Status) bool { return s.Leader != old.Name })
	a.settle(a.Load)
}

// hold keeps the state of things for a while, and requires calls to go on.
func (a *Arena) hold(d time.Duration) {
	a.t.Helper()
	time.Sleep(d)
	a.settle(a.Load)
}

func (a *Arena) follower() *rig.Node {
	followers := a.cluster.Others(a.cluster.Leader())
	return followers[a.random.IntN(len(followers))]
}
