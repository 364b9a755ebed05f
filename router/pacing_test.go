package router_test

import (
	"testing"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/soetest"
)

func TestALeaderAsksOnlyACrowdToSpreadOut(t *testing.T) {
	t.Parallel()
	cfg := soetest.NewCluster(t, 1).AddApp("shop")
	paced, login := greet(t, cfg.Seeds[0]), loginOf(cfg.App)
	login.Features = []string{wire.FeaturePacing}
	paced.mustLogIn(cfg.Key, login)
	if paced.Pacing != (wire.Pacing{}) {
		t.Errorf("a lone client was asked for %+v", paced.Pacing)
	}

	var last *peer // the cluster's own admin is the 250th
	for range 248 {
		last = logIn(t, cfg)
	}
	var reply wire.HeartbeatReply
	paced.mustAsk(wire.OpHeartbeat, nil, &reply)
	if want := (wire.Pacing{SpreadMS: 100}); reply.Pacing != want {
		t.Errorf("one of 250 idle clients was asked for %+v, want %+v", reply.Pacing, want)
	}
	if last.Pacing != (wire.Pacing{}) {
		t.Errorf("a client without the feature was asked for %+v", last.Pacing)
	}
}
