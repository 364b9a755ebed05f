package cluster

import (
	"testing"

	"github.com/soe-router/soe/fsm"
)

func earlierRelease(c *Config) { c.tuning.levelsBehind = 1 }

func TestANewClusterLeadsAtTheHighestLevel(t *testing.T) {
	b := threeNodes(t)
	if level := b.node(b.leader()).State().Snapshot().Level(); level != fsm.MaxLevel {
		t.Errorf("the level is %d", level)
	}
}

func TestTheLevelRisesOnceEveryMemberSupportsIt(t *testing.T) {
	b := newTestbed(t, "n1", "n2", "n3")
	b.start("n1", "n2")
	b.startWith("n3", earlierRelease)
	b.healthy()
	mustStay := func(except ...string) {
		t.Helper()
		leader := b.node(b.leader(except...))
		leader.raiseLevel(leader.leadingTerm())
		if level := leader.State().Snapshot().Level(); level != fsm.MaxLevel-1 {
			t.Fatalf("the level is %d", level)
		}
	}
	mustStay()
	b.stop("n3")
	mustStay("n3")

	b.start("n3")
	b.eventually("the level has risen", func() bool { return b.node("n3").State().Snapshot().Level() == fsm.MaxLevel })
	b.startWith("n4", earlierRelease)
	b.logged("upgrade this node")
	if view := b.view(b.leader("n4")); len(view.Members) != 3 {
		t.Errorf("the members are %+v", view.Members)
	}
}
