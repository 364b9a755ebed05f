package router_test

import (
	"testing"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
)

func TestABusyNodeRefusesNewEndpointsAndNoOtherClient(t *testing.T) {
	t.Parallel()
	c := newFakeClusterWithLoads(t, map[string]router.Load{"n0": {Capacity: 1000, Busy: true}, "n1": {Capacity: 1000}})
	c.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	c.wantRefusal("till-1@shop", wire.CodeOverloaded, "n0 is busy")
	c.logIn("shop")
}
