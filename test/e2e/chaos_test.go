//go:build linux

package e2e

import (
	"testing"

	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

func TestChaosBreaksNoPromise(t *testing.T) { injectEach(t, false) }

func TestChaosOfPartitionsBreaksNoPromise(t *testing.T) {
	if err := rig.CanIsolate(); err != nil {
		t.Skip(err)
	}
	injectEach(t, true)
}

func injectEach(t *testing.T, partitions bool) {
	const seed = 1
	c := rig.New(t, rig.Options{Nodes: 3, Isolated: partitions})
	c.StartAll()
	arena := faults.NewArena(t, c, seed, verify.Options{})
	for _, fault := range faults.All() {
		if fault.Partition == partitions {
			o := arena.Inject(fault)
			t.Logf("%-24s %+v, a gap of %v in %v", fault.Name, o.Counts, o.Gap, o.End.Sub(o.Start))
		}
	}
	arena.Finish()
}

func TestACrowdOfIdleClientsResumesWithoutAnotherElection(t *testing.T) {
	faults.MassReconnect(t, rig.Start(t, 3), 500)
}
