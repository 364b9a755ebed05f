package gateway_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/server/internal/gateway"
	"github.com/soe-router/soe/server/internal/guard"
)

func TestRequestsShareOneLoginAndWriteNothingToRaft(t *testing.T) {
	s := newFixture(t, nil)
	shop := s.addApp("shop", "svc")
	applied := func() uint64 {
		status, err := s.admin.Status(s.context())
		must(t, err)
		return status.Nodes[0].Applied
	}
	before := applied()
	var requests sync.WaitGroup
	for i := range 50 {
		requests.Go(func() {
			padded := shop
			padded.key += fmt.Sprintf("%*s", i, "")
			if r := padded.call("svc/echo", fmt.Sprint(i)); r.body != fmt.Sprint(i) {
				t.Errorf("request %d got %d %s", i, r.status, r.body)
			}
		})
	}
	requests.Wait()
	// The node's own console may log in meanwhile, which is a write too.
	if sessions, writes := len(s.sessions("shop")), applied()-before; sessions != 1 || writes < 1 || writes > 2 {
		t.Errorf("50 requests made %d sessions and %d writes", sessions, writes)
	}
}

func TestWrongKeysDisplaceNothingAndShutOutOnlyTheirAddress(t *testing.T) {
	t.Parallel()
	t.Run("with the node's limit", func(t *testing.T) {
		guessKeys(t, newFixture(t, func(cfg *server.Config) { cfg.AddressLimits.FailedLogins = 2 }))
	})
	t.Run("with a full pool", func(t *testing.T) {
		s := newFixture(t, nil)
		s.useGateway(gateway.Limits{Sessions: 1}, guard.Limits{FailedLogins: 2})
		guessKeys(t, s)
	})
}

// guessKeys tries wrong keys at a gateway that allows an address two of them.
func guessKeys(t *testing.T, s *fixture) {
	elsewhere := needSecondAddress(t)
	shop := s.addApp("shop", "svc")
	shop.call("svc/echo", "").want(t, 200, "")
	session := s.sessions("shop")[0].ID

	guesser := caller{fixture: s, app: "shop", from: elsewhere}
	for i := range 2 {
		guesser.key = fmt.Sprint("guess", i)
		guesser.call("svc/echo", "").want(t, 401, "bad_credentials")
	}
	guesser.key = shop.key // a right guess must look like a wrong one
	guesser.call("svc/echo", "").want(t, 429, "limit")

	shop.call("svc/echo", "").want(t, 200, "")
	if sessions := s.sessions("shop"); len(sessions) != 1 || sessions[0].ID != session {
		t.Errorf("session %d became %+v", session, sessions)
	}
}

func TestLoginsUnderWayAreBoundedWhileThereIsNoLeader(t *testing.T) {
	t.Parallel()
	cfg := nodeConfig(t)
	cfg.PeerListen, cfg.GossipListen, cfg.ClusterKey, cfg.Peers = "127.0.0.1:0", "127.0.0.1:0", adminKey, []string{"127.0.0.1:1"}
	n, err := server.Start(cfg)
	must(t, err)
	t.Cleanup(func() { _ = n.Close() })
	s := &fixture{t: t, node: n}
	s.useGateway(gateway.Limits{Logins: 2}, guard.Limits{})
	for i, code := range []string{"unavailable", "unavailable", "overloaded"} {
		if r := (caller{fixture: s, app: "shop", key: fmt.Sprint(i)}).call("svc/echo", "", "Soe-Timeout: 10ms").want(t, 503, code); r.MaybeRan {
			t.Errorf("it said %s", r.body)
		}
	}
}

func TestAFullPoolGivesUpAnIdleSessionAndNeverABusyOne(t *testing.T) {
	s := newFixture(t, nil)
	s.useGateway(gateway.Limits{Sessions: 1}, guard.Limits{})
	first, second := s.addApp("first", "svc"), s.addApp("second", "svc")
	done := first.hold("")
	second.call("svc/echo", "").want(t, 503, "overloaded")
	s.release <- ""
	(<-done).want(t, 200, "")
	eventually(t, "the second app gets in", func() bool { return second.call("svc/echo", "").status == 200 })
	eventually(t, "one session is left", func() bool { return len(s.sessions("first")) == 0 && len(s.sessions("second")) == 1 })
}

func TestAnIdleSessionLogsOutAndABusyOneStays(t *testing.T) {
	s := newFixture(t, nil)
	s.useGateway(gateway.Limits{Idle: 20 * time.Millisecond}, guard.Limits{})
	busy, idle := s.addApp("busy", "svc"), s.addApp("idle", "svc")
	done := busy.hold("")
	idle.call("svc/echo", "").want(t, 200, "")
	eventually(t, "the idle session is gone", func() bool { return len(s.sessions("idle")) == 0 })
	s.release <- ""
	(<-done).want(t, 200, "")
	idle.call("svc/echo", "").want(t, 200, "")
}

// refusedSoon allows for requests that race with the end of the session, and may
// hear of that instead. None may be served.
func refusedSoon(t *testing.T, u caller, status int, code string) {
	t.Helper()
	eventually(t, "the refusal is "+code, func() bool {
		r := u.call("svc/echo", "")
		if r.status == 200 {
			t.Fatal("the call was served")
		}
		return r.status == status && r.Code == code
	})
}

func TestARevokedKeyOrPermissionStopsAPooledSession(t *testing.T) {
	s := newFixture(t, nil)
	old := s.addApp("shop", "svc")
	old.call("svc/echo", "").want(t, 200, "")
	_, key, err := s.admin.RotateKey(s.context(), "shop", 0)
	must(t, err)
	refusedSoon(t, old, 401, "bad_credentials")

	rotated := caller{fixture: s, app: "shop", key: key}
	rotated.call("svc/echo", "").want(t, 200, "")
	_, err = s.admin.UpdateApp(s.context(), admin.App{Name: "shop", MayCall: []string{"other"}})
	must(t, err)
	rotated.call("svc/echo", "").want(t, 403, "not_authorized")
}

func TestABanOfAnAppHoldsUntilItIsLiftedAndIsToldOnlyToItsKey(t *testing.T) {
	s := newFixture(t, nil)
	shop, ban := s.addApp("shop", "svc"), admin.Ban{App: "shop", Reason: "unpaid"}
	shop.call("svc/echo", "").want(t, 200, "")
	_, err := s.admin.AddBans(s.context(), ban)
	must(t, err)
	shop.call("svc/echo", "").want(t, 403, "banned")
	caller{fixture: s, app: "shop", key: "wrong"}.call("svc/echo", "").want(t, 401, "bad_credentials")
	_, err = s.admin.RemoveBans(s.context(), ban)
	must(t, err)
	shop.call("svc/echo", "").want(t, 200, "")
}

func TestABannedAddressDoesNotAffectThoseWhoShareItsSession(t *testing.T) {
	elsewhere := needSecondAddress(t)
	s := newFixture(t, nil)
	good := s.addApp("shop", "svc")
	bad := good
	bad.from = elsewhere
	bad.call("svc/echo", "").want(t, 200, "") // so the session is of its making
	done := good.hold("")
	_, err := s.admin.AddBans(s.context(), admin.Ban{CIDR: elsewhere})
	must(t, err)
	bad.call("svc/echo", "").want(t, 403, "banned")
	s.release <- ""
	(<-done).want(t, 200, "")
}
