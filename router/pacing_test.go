package router_test

import (
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/names"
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

func TestAClientThatKeepsResumingDoesNotKeepADeadCrowdFromExpiring(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	cfg, flapping := c.AddApp("shop"), c.AddApp("flapping")
	crowd := make([]*peer, 210)
	for i := range crowd {
		login := loginOf(cfg.App, "echo")
		login.GraceMS = 2000
		crowd[i] = greet(t, cfg.Seeds[0])
		crowd[i].mustLogIn(cfg.Key, login)
	}
	p := logIn(t, flapping)
	for _, member := range crowd {
		_ = member.conn.Close()
	}

	// The epoch goes up when a provider's session ends.
	epoch := p.Epoch
	pace := time.NewTicker(50 * time.Millisecond)
	defer pace.Stop()
	for deadline := time.Now().Add(testTimeout); p.Epoch == epoch; <-pace.C {
		if time.Now().After(deadline) {
			t.Fatal("the sessions of the dead crowd have not expired")
		}
		_ = p.conn.Close()
		next, refusal := p.resume(flapping)
		if refusal != nil {
			t.Fatal(refusal)
		}
		p = next
	}
}

func TestALeaderThatIsBusyWithLoginsRefusesOnlyNewSessions(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	cfg := client.Config{Seeds: []string{c.address}, App: "shop", Key: fakeKey}
	alive, ended := logIn(t, cfg), logIn(t, cfg)
	c.kick(ended)
	ended.wantGoAway(wire.CodeKicked)
	c.router.FillAdmission()

	wantCode(t, greet(t, c.address).tryLogIn(cfg.Key, loginOf(cfg.App)), wire.CodeOverloaded)
	c.logIn(names.ConsoleApp)
	if _, refusal := alive.resume(cfg); refusal != nil {
		t.Errorf("a resume: %v", refusal)
	}
	// Until it hears this, the client's calls wait and its handlers go on.
	_, refusal := ended.resume(cfg)
	wantCode(t, refusal, wire.CodeSessionExpired)
}
