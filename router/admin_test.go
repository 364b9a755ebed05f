package router_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/soetest"
)

func TestOnlyTheConsoleMayAdminister(t *testing.T) {
	t.Parallel()
	p := logIn(t, soetest.NewNode(t).AddApp("billing", "*"))
	for op := int16(-50); op > -99; op -= 2 {
		wantCode(t, p.ask(op, nil, nil), wire.CodeNotAuthorized)
	}
}

func TestTheRegistryIsWrittenWholeOrNotAtAllAndReadInPages(t *testing.T) {
	t.Parallel()
	console := logIn(t, consoleOf(soetest.NewNode(t)))
	apps := []adminapi.App{{Name: "b", PublicKey: wire.PublicKey("b")}, {Name: "a", PublicKey: wire.PublicKey("a")}, {Name: "no good"}}
	wantCode(t, console.ask(adminapi.OpPutApps, adminapi.PutApps{Apps: apps}, nil), wire.CodeBadRequest)
	wantCode(t, console.ask(adminapi.OpGetApp, adminapi.Name{Name: "a"}, nil), wire.CodeNotFound)

	var stored adminapi.PutApps
	var updated adminapi.App
	console.mustAsk(adminapi.OpPutApps, adminapi.PutApps{Apps: apps[:2]}, &stored)
	console.mustAsk(adminapi.OpPutApp, adminapi.App{Name: "a", MayCall: []string{"b"}}, &updated)
	if updated.ID != stored.Apps[1].ID || !slices.Equal(updated.PublicKey, apps[1].PublicKey) || !slices.Equal(updated.MayCall, []string{"b"}) {
		t.Errorf("got %+v after %+v", updated, stored)
	}

	var first, second adminapi.AppPage
	waitForNodesConsole(t, console)
	console.mustAsk(adminapi.OpGetApps, adminapi.PageQuery{Limit: 2}, &first)
	console.mustAsk(adminapi.OpGetApps, adminapi.PageQuery{After: "b"}, &second)
	if len(first.Apps) != 2 || first.Apps[0].Name != "a" || !first.More ||
		len(second.Apps) != 1 || second.Apps[0].Name != names.ConsoleApp || second.Apps[0].Online != 2 || second.More {
		t.Errorf("got the pages %+v and %+v", first, second)
	}
}

// waitForNodesConsole waits until the only node's own console has logged in.
func waitForNodesConsole(t *testing.T, console *peer) {
	t.Helper()
	eventually(t, "the node's console logs in", func() bool {
		var page adminapi.SessionPage
		console.mustAsk(adminapi.OpGetSessions, adminapi.SessionQuery{Search: "console on n0"}, &page)
		return page.Total == 1 && page.Sessions[0].Connected
	})
}

func TestTakingAPermissionAwayAppliesToLiveSessions(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	provider, caller := logIn(t, c.AddApp("billing"), "charge"), logIn(t, c.AddApp("shop", "billing"))
	caller.write(caller.request(provider, 0, nil))
	provider.readCall(wire.KindRequest)
	logIn(t, consoleOf(c)).mustAsk(adminapi.OpPutApp, adminapi.App{Name: "shop", MayCall: []string{}}, nil)
	caller.write(caller.request(provider, 1, nil))
	wantCode(t, caller.readFailure(), wire.CodeNotAuthorized)
}

func TestABanCutsLiveSessionsButNeverTheConsole(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	cfg, console := c.AddApp("billing"), logIn(t, consoleOf(c))
	for _, ban := range []adminapi.Ban{{App: "billing"}, {CIDR: "127.0.0.0/8"}, {CIDR: "::ffff:127.0.0.0/104"}} {
		p := logIn(t, cfg, "charge")
		ban.Reason = "unpaid"
		var list adminapi.Bans
		console.mustAsk(adminapi.OpPutBans, adminapi.PutBans{Add: []adminapi.Ban{ban}}, &list)
		if len(list.Bans) != 1 {
			t.Fatalf("the list is %+v", list)
		}
		if g := p.wantGoAway(wire.CodeBanned); !strings.Contains(g.Message, "unpaid") {
			t.Errorf("got %q", g.Message)
		}
		wantCode(t, greet(t, cfg.Seeds[0]).tryLogIn(cfg.Key, loginOf("billing")), wire.CodeBanned)
		logIn(t, consoleOf(c)).mustAsk(adminapi.OpPutBans, adminapi.PutBans{Remove: list.Bans}, nil)
	}
	wantCode(t, console.ask(adminapi.OpPutBans, adminapi.PutBans{Add: []adminapi.Ban{{CIDR: "localhost"}}}, nil), wire.CodeBadRequest)

	console.mustAsk(adminapi.OpPutBans, adminapi.PutBans{Add: []adminapi.Ban{{App: "billing", Expires: time.Now().Add(2 * time.Second)}}}, nil)
	eventually(t, "the ban expires", func() bool { return greet(t, cfg.Seeds[0]).tryLogIn(cfg.Key, loginOf("billing")) == nil })
}

func TestAnOldKeyWorksUntilItsTimeAndItsSessionsThenEnd(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	old, console := c.AddApp("billing"), logIn(t, consoleOf(c))
	current := old
	current.Key = wire.NewKey()
	rotated := adminapi.App{Name: "billing", PublicKey: wire.PublicKey(current.Key), PreviousUntil: time.Now().Add(time.Hour)}
	console.mustAsk(adminapi.OpPutApp, rotated, &rotated)
	withOld, withCurrent := logIn(t, old), logIn(t, current)

	rotated.PreviousUntil = time.Now().Add(time.Second)
	console.mustAsk(adminapi.OpPutApp, rotated, nil)
	withOld.wantGoAway(wire.CodeRevoked)
	wantCode(t, greet(t, old.Seeds[0]).tryLogIn(old.Key, loginOf("billing")), wire.CodeBadCredentials)
	withCurrent.sync()

	console.mustAsk(adminapi.OpDeleteApp, adminapi.Name{Name: "billing"}, nil)
	withCurrent.wantGoAway(wire.CodeRevoked)
}

func TestSessionsAreListedSearchedAndKicked(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	cfg, console := c.AddApp("billing"), logIn(t, consoleOf(c))
	logIn(t, cfg)
	p, l := greet(t, cfg.Seeds[0]), loginOf("billing", "charge")
	l.Name = "Pod-7"
	p.mustLogIn(cfg.Key, l)

	var found, first, second, cut adminapi.SessionPage
	console.mustAsk(adminapi.OpGetSessions, adminapi.SessionQuery{Search: "pod-"}, &found)
	if len(found.Sessions) != 1 || found.Sessions[0].ID != p.Session || found.Sessions[0].Address != p.conn.LocalAddr().String() {
		t.Errorf("found %+v", found)
	}
	console.mustAsk(adminapi.OpGetSessions, adminapi.SessionQuery{App: "billing", Limit: 1}, &first)
	console.mustAsk(adminapi.OpGetSessions, adminapi.SessionQuery{App: "billing", After: first.Sessions[0].ID}, &second)
	if !first.More || first.Total != 2 || second.More || len(second.Sessions) != 1 {
		t.Errorf("got the pages %+v and %+v", first, second)
	}
	console.mustAsk(adminapi.OpGetSessions, adminapi.SessionQuery{CIDR: "127.0.0.0/8"}, &cut)
	if cut.Total != 2 {
		t.Errorf("a ban would cut %+v, want billing's two", cut)
	}

	console.mustAsk(adminapi.OpKick, adminapi.Kick{Session: p.Session}, nil)
	p.wantGoAway(wire.CodeKicked)
	wantCode(t, console.ask(adminapi.OpKick, adminapi.Kick{Session: p.Session}, nil), wire.CodeNotFound)
	var closed adminapi.SessionPage
	console.mustAsk(adminapi.OpGetSessions, adminapi.SessionQuery{Closed: true}, &closed)
	if len(closed.Sessions) != 1 || closed.Sessions[0].Reason != wire.CodeKicked {
		t.Errorf("closed: %+v", closed)
	}
}

func TestAConsoleThatAsksGetsEvents(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	cfg := c.AddApp("billing")
	console, l := greet(t, cfg.Seeds[0]), loginOf(names.ConsoleApp)
	l.Events = true
	waitForNodesConsole(t, logIn(t, consoleOf(c)))
	console.mustLogIn(c.AdminKey(), l)
	next := func(event int16, v any) {
		t.Helper()
		for {
			if f := console.read(); f.Header().Service == event {
				console.decode(f, event, v)
				return
			}
		}
	}
	wantRegister := func(p *peer, event string) {
		t.Helper()
		var got adminapi.SessionEvent
		want := adminapi.SessionEvent{Event: event, App: "billing", Sn: 1, Session: p.Session, Address: p.conn.LocalAddr().String()}
		next(adminapi.EventRegister, &got)
		if got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}

	p := logIn(t, cfg, "charge")
	wantRegister(p, "login")
	eventually(t, "a statistic shows the session", func() bool {
		var s adminapi.Statistic
		next(adminapi.EventStatistic, &s)
		return slices.ContainsFunc(s.Apps, func(a adminapi.AppStats) bool { return a.Name == "billing" && a.Online == 1 })
	})
	p.sync()
	eventually(t, "a notice shows its heartbeat", func() bool {
		var h adminapi.Heartbeats
		next(adminapi.EventHeartbeat, &h)
		return slices.Contains(h.Sessions, p.Session)
	})
	p.mustAsk(wire.OpReload, nil, nil)
	wantRegister(p, "reload")
	p.mustAsk(wire.OpLogout, nil, nil)
	wantRegister(p, "logout")
}

func TestAnAdminCanDeclineTheListsOfHeartbeats(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	p := logIn(t, c.AddApp("billing"))
	subscribe := func(noHeartbeats bool) (statistics, heartbeats *atomic.Int64) {
		statistics, heartbeats = new(atomic.Int64), new(atomic.Int64)
		session, err := admin.Dial(t.Context(), admin.Config{
			Seeds: c.Seeds(), Key: c.AdminKey(), NoHeartbeatEvents: noHeartbeats,
			OnEvent: func(e admin.Event) {
				if e.Statistic != nil {
					statistics.Add(1)
				} else if e.Heartbeats != nil {
					heartbeats.Add(1)
				}
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = session.Close() })
		return statistics, heartbeats
	}
	statistics, declined := subscribe(true)
	_, wanted := subscribe(false)
	p.sync()
	eventually(t, "the admin who wants heartbeats gets them", func() bool { return wanted.Load() > 0 })
	seen := statistics.Load()
	eventually(t, "the other gets later statistics", func() bool { return statistics.Load() >= seen+2 })
	if n := declined.Load(); n != 0 {
		t.Errorf("the admin who declined them got %d lists of heartbeats", n)
	}
}
