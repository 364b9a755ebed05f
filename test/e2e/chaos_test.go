//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

func TestChaosBreaksNoPromise(t *testing.T) {
	injectEach(t, rig.Options{}, func(f faults.Fault) bool { return !f.Partition })
}

func TestChaosOverTLSBreaksNoPromise(t *testing.T) {
	names := []string{"kill-leader", "freeze-leader", "stop-leader", "reset-connections", "kill-relay"}
	injectEach(t, rig.Options{TLS: true}, func(f faults.Fault) bool { return slices.Contains(names, f.Name) })
}

func TestChaosOfPartitionsBreaksNoPromise(t *testing.T) {
	if err := rig.CanIsolate(); err != nil {
		t.Skip(err)
	}
	injectEach(t, rig.Options{Isolated: true}, func(f faults.Fault) bool { return f.Partition })
}

func injectEach(t *testing.T, options rig.Options, chosen func(faults.Fault) bool) {
	const seed = 1
	options.Nodes = 3
	c := rig.New(t, options)
	c.StartAll()
	arena := faults.NewArena(t, c, seed, verify.Options{})
	for _, fault := range faults.All() {
		if chosen(fault) {
			o := arena.Inject(fault)
			t.Logf("%-24s %+v, a gap of %v in %v", fault.Name, o.Counts, o.Gap, o.End.Sub(o.Start))
		}
	}
	arena.Finish()
}

func TestACrowdOfIdleClientsResumesWithoutAnotherElection(t *testing.T) {
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("TLS ", secure), func(t *testing.T) {
			c := rig.New(t, rig.Options{Nodes: 3, TLS: secure})
			c.StartAll()
			faults.MassReconnect(t, c, 200)
		})
	}
}
