//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

func TestChaosViolatesNoGuarantee(t *testing.T) {
	// These wait for timeouts under full load, so only "make chaos" runs them.
	slow := []string{"edge-freeze-leader", "edge-transfer", "stale-edge"}
	injectEach(t, rig.Options{}, func(f faults.Fault) bool { return !f.Partition && !slices.Contains(slow, f.Name) })
}

func TestChaosOverTLSViolatesNoGuarantee(t *testing.T) {
	names := []string{"kill-leader", "freeze-leader", "stop-leader", "reset-connections", "kill-edge"}
	injectEach(t, rig.Options{TLS: true}, func(f faults.Fault) bool { return slices.Contains(names, f.Name) })
}

func TestChaosOfPartitionsViolatesNoGuarantee(t *testing.T) {
	if err := rig.CheckIsolation(); err != nil {
		t.Skip(err)
	}
	injectEach(t, rig.Options{Isolated: true}, func(f faults.Fault) bool { return f.Partition })
}

// injectEach injects each chosen fault once into a cluster of three.
func injectEach(t *testing.T, options rig.Options, chosen func(faults.Fault) bool) {
	const seed = 1
	options.Nodes = 3
	c := rig.New(t, options)
	c.StartAll()
	injector := faults.NewInjector(t, c, seed, verify.Options{Endpoints: 1})
	for _, fault := range faults.All() {
		if chosen(fault) {
			o := injector.Inject(fault)
			t.Logf("%-24s %+v, a gap of %v and a stall of %v in %v", fault.Name, o.Counts, o.Gap, o.Stall, o.End.Sub(o.Start))
		}
	}
	injector.Finish()
}

func TestACrowdOfProvidersResumesWithoutAnotherElection(t *testing.T) {
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("TLS ", secure), func(t *testing.T) {
			c := rig.New(t, rig.Options{Nodes: 3, TLS: secure})
			c.StartAll()
			crowd, _ := faults.StartCrowd(t, c, faults.CrowdOptions{Size: 400, Providers: true})
			crowd.KillLeader(0)
		})
	}
}

// Bytes that reached the wrong client would show as a wrong answer, and a close that
// raced with a write as a report of the race detector.
func TestRandomDisconnectsUnderLoadMixUpNoBytes(t *testing.T) {
	c := rig.Start(t, 1)
	dialer, cfg := c.NewDialer(), c.AdminConfig()
	cfg.Dialer = dialer.Dial
	var loads []*verify.Load
	for _, cfg := range []admin.Config{cfg, c.AdminConfig()} {
		load, err := verify.Start(rig.Context(t), c.Admin(), cfg, verify.Options{Callers: 16})
		rig.Must(t, err)
		loads = append(loads, load)
	}
	// Some resets interrupt calls, and some the login and the resends after the last reset.
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 150 {
		time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
		dialer.Reset()
		if i%10 == 0 {
			rig.Must(t, loads[0].Settle(rig.Context(t)))
		}
	}
	for _, load := range loads {
		mustBeClean(t, load)
	}
}
