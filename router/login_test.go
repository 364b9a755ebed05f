package router_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
)

func TestALoginThatIsRefusedSaysWhyAndCloses(t *testing.T) {
	t.Parallel()
	cfg := soetest.NewNode(t).AddApp("billing")
	window := -1
	for _, tc := range []struct {
		change     func(*wire.Login)
		code, text string
	}{
		{func(l *wire.Login) { l.App = "nobody" }, wire.CodeBadCredentials, "nobody"},
		{func(l *wire.Login) { l.App = names.ConsoleApp }, wire.CodeBadCredentials, "console"},
		{func(l *wire.Login) { l.Version = 2 }, wire.CodeUnsupported, "version 2"},
		{func(l *wire.Login) { l.Token = "short" }, wire.CodeBadRequest, "token"},
		{func(l *wire.Login) { l.HeartbeatMS = 99 }, wire.CodeBadRequest, "heartbeat_ms"},
		{func(l *wire.Login) { l.GraceMS = 60_001 }, wire.CodeBadRequest, "grace_ms"},
		{func(l *wire.Login) { l.Window = &window }, wire.CodeBadRequest, "window"},
		{func(l *wire.Login) { l.Features = make([]string, 65) }, wire.CodeBadRequest, "features"},
		{func(l *wire.Login) { l.Sn = 256 }, wire.CodeBadRequest, "sn"},
		{func(l *wire.Login) { l.Services = []wire.Offer{{Name: "a b"}} }, wire.CodeBadRequest, "service name"},
		{func(l *wire.Login) { l.Resume = true }, wire.CodeSessionExpired, "ended"},
	} {
		p, l := greet(t, cfg.Seeds[0]), loginOf("billing")
		tc.change(&l)
		if err := p.tryLogIn(cfg.Key, l); err == nil || err.Code != tc.code || !strings.Contains(err.Message, tc.text) {
			t.Errorf("%+v: got %v, want %s about %s", l, err, tc.code, tc.text)
		}
		p.wantClosed()
	}
}

func TestASignatureFitsOneConnectionOnly(t *testing.T) {
	t.Parallel()
	cfg := soetest.NewNode(t).AddApp("billing")
	first, second := logIn(t, cfg), greet(t, cfg.Seeds[0])
	wantCode(t, second.ask(wire.OpLogin, first.login, nil), wire.CodeBadCredentials)
}

func TestTheSameTokenContinuesTheSessionAndReplacesItsConnection(t *testing.T) {
	t.Parallel()
	cfg := soetest.NewNode(t).AddApp("billing")
	first, second := logIn(t, cfg, "charge"), greet(t, cfg.Seeds[0])
	second.mustLogIn(cfg.Key, first.login)
	if second.Session != first.Session || second.Sn != first.Sn || !slices.Equal(second.Services, first.Services) {
		t.Errorf("got %+v after %+v", second.Welcome, first.Welcome)
	}
	first.wantGoAway(wire.CodeMoved)
	second.sync()
}

func TestInstanceNumbers(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	cfg := c.AddApp("billing")
	consumer, one, two := logIn(t, cfg), logIn(t, cfg, "charge"), logIn(t, cfg, "charge")
	if got := []uint8{consumer.Sn, one.Sn, two.Sn}; !slices.Equal(got, []uint8{0, 1, 2}) {
		t.Fatalf("got the numbers %v", got)
	}
	wish := loginOf("billing", "charge")
	wish.Sn = 2
	wantCode(t, greet(t, cfg.Seeds[0]).tryLogIn(cfg.Key, wish), wire.CodeConflict)

	_ = two.conn.Close()
	eventually(t, "the session is detached", func() bool {
		status, err := c.Admin().App(t.Context(), "billing")
		return err == nil && status.Online == 2
	})
	successor := greet(t, cfg.Seeds[0])
	successor.mustLogIn(cfg.Key, wish)
	if successor.Sn != 2 || successor.Epoch != two.Epoch+1 {
		t.Errorf("the successor got %+v after epoch %d", successor.Welcome, two.Epoch)
	}
	_, err := two.resume(cfg)
	wantCode(t, err, wire.CodeSessionExpired)
}

func TestALogoutEndsTheSession(t *testing.T) {
	t.Parallel()
	cfg := soetest.NewNode(t).AddApp("billing")
	p := logIn(t, cfg)
	p.mustAsk(wire.OpLogout, nil, nil)
	p.wantClosed()
	_, err := p.resume(cfg)
	wantCode(t, err, wire.CodeSessionExpired)
}

func TestASilentClientIsDroppedAndItsCallFailsWhenItsGraceEnds(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	caller, cfg := logIn(t, c.AddApp("shop", "billing")), c.AddApp("billing")
	provider, l := greet(t, cfg.Seeds[0]), loginOf("billing", "charge")
	l.HeartbeatMS, l.GraceMS = 1000, 1000
	provider.mustLogIn(cfg.Key, l)
	caller.write(caller.request(provider, 0, nil))
	provider.readCall(wire.KindRequest)

	provider.wantGoAway(wire.CodeSilent)
	if err := caller.readFailure(); err.Code != wire.CodeOutcomeUnknown || !err.MaybeRan {
		t.Errorf("got %+v", err)
	}
	_, err := provider.resume(cfg)
	wantCode(t, err, wire.CodeSessionExpired)
}

func TestLimitsOnLoginsSpareAResume(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]router.Limits{"sessions": {SessionsPerApp: 3}, "1 login per second": {LoginsPerSecond: 1}} {
		cfg := soetest.NewNode(t, withLimits(limits)).AddApp("billing")
		first := logIn(t, cfg)
		var refusal *wire.Error
		eventually(t, "a login is refused", func() bool {
			refusal = greet(t, cfg.Seeds[0]).tryLogIn(cfg.Key, loginOf("billing"))
			return refusal != nil
		})
		if refusal.Code != wire.CodeLimit || !strings.Contains(refusal.Message, name) {
			t.Errorf("got %v, want the limit of %s", refusal, name)
		}
		if _, err := first.resume(cfg); err != nil {
			t.Errorf("resuming at the limit of %s: %v", name, err)
		}
	}
}

func TestLowLimitsOnLoginsSpareAnAdmin(t *testing.T) {
	t.Parallel()
	cfg := consoleOf(soetest.NewNode(t, withLimits(router.Limits{SessionsPerApp: 1, LoginsPerSecond: 1})))
	for range 5 {
		logIn(t, cfg)
	}
}

func TestThePreviousAdminKeyAlsoWorks(t *testing.T) {
	t.Parallel()
	const previous = "the admin key of last year"
	cfg := consoleOf(soetest.NewNode(t, func(cfg *server.Config) { cfg.AdminKeyPrevious = previous }))
	cfg.Key = previous
	logIn(t, cfg).mustAsk(adminapi.OpGetApps, nil, nil)
}

func TestTheHolderOfAnInstanceNumberKeepsItAcrossAFailover(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	cfg, leader := c.AddApp("billing"), c.Leader()
	holder := logIn(t, at(cfg, leader), "charge")
	rival := loginOf("billing", "charge")
	rival.Sn = int(holder.Sn)
	c.Stop(leader)
	cfg = at(cfg, c.Leader())

	wantCode(t, greet(t, cfg.Seeds[0]).tryLogIn(cfg.Key, rival), wire.CodeUnavailable)
	holder, err := holder.resume(cfg)
	if err != nil {
		t.Fatal(err)
	}
	wantCode(t, greet(t, cfg.Seeds[0]).tryLogIn(cfg.Key, rival), wire.CodeConflict)

	// Once the holder has closed its connection to this leader, it gives the number up.
	_ = holder.conn.Close()
	eventually(t, "the rival has the number", func() bool { return greet(t, cfg.Seeds[0]).tryLogIn(cfg.Key, rival) == nil })
}
