//go:build browser

package browser

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

func TestEventsShowWhatHappenedAndNoFailingCalls(t *testing.T) {
	c := rig.Start(t, 1)
	n := c.Nodes[0]
	tab := newSignedInTab(t, n, c.AdminKey)
	tab.WaitForText("over the last 10 s") // The console now hears of events.

	// This client's session is detached once its first connection is reset.
	cfg, dialer := c.AddApp("shop", "*"), c.NewDialer()
	cfg.Grace = time.Minute // It must not expire before it is kicked.
	var cutOff atomic.Bool
	cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		if cutOff.Load() {
			return nil, net.ErrClosed
		}
		return dialer.Dial(ctx, network, address)
	}
	shop := c.Login(cfg)
	for i := range 20 {
		if _, err := shop.Call(rig.Context(t), fmt.Sprint("absent-", i), "echo", nil); err == nil {
			t.Fatal("an app that does not exist has answered")
		}
	}
	session := shop.Status().Session
	cutOff.Store(true)
	dialer.Reset()
	tab.Click("Sessions")
	tab.WaitForText("Detached")
	tab.Click(fmt.Sprintf("Kick session %d of shop", session))
	tab.Click("Kick")
	tab.WaitForText("Kicked a session")
	tab.Click("Recently closed")
	tab.WaitForText("an admin kicked it")

	apps := make([]admin.App, 30)
	for i := range apps {
		apps[i] = admin.App{Name: fmt.Sprintf("app-%02d", i), PublicKey: admin.PublicKey(admin.NewKey())}
	}
	_, err := c.Admin().PutApps(rig.Context(t), append(apps, admin.App{Name: "shop", MayCall: []string{"app-29"}})...)
	rig.Must(t, err)
	tab.Click("Events")
	tab.WaitForText("app.apply 31 apps", "app.add app-29", "app.update shop: may call [app-29]")
	tab.WaitUntil(`document.body.innerText.includes(";\napp.update shop")`)
	checkLayout(t, tab, "bulk")
	changes := []string{`ban.add "ann@shop`, `ban.add a: "x\"; ban.remove b; \\"`, `ban.add c: "y; z"`}
	lines := fmt.Sprintf(`import("./web/pages/events.js").then(page => page.detailLines({ target: "3 bans", detail: %s }))`, quote(strings.Join(changes, "; ")))
	if got := Eval[string](tab, lines); got != strings.Join(changes, ";\n") {
		t.Errorf("three bans are listed as\n%s", got)
	}

	tab.Fill("search", fmt.Sprint(session))
	tab.WaitForText("1 admin change", "session.kick")
	tab.Open(page(n, fmt.Sprint("/events?sessions=true&search=", session)))
	tab.WaitForText("2 session events", "login shop", "kicked shop")
}

func TestSearchFindsPartsAndRangesAndTabsKeepIt(t *testing.T) {
	c := rig.Start(t, 1)
	n := c.Nodes[0]
	shop := c.Login(c.AddApp("shop", "*"))
	for _, name := range []string{"eu-billing", "us-billing", "stock"} {
		provide(c, c.AddApp(name), echo)
		_, err := shop.Call(rig.Context(t), name, "echo", nil)
		rig.Must(t, err)
	}
	_, err := c.Admin().AddBans(rig.Context(t), admin.Ban{CIDR: "203.0.113.0/24"}, admin.Ban{CIDR: "198.51.100.0/24"}, admin.Ban{App: c.AddApp("till").App})
	rig.Must(t, err)
	tab := newSignedInTab(t, n, c.AdminKey)

	for _, p := range []struct{ path, search, count, found string }{
		{"/blacklist", "203.0.113.77", "1 ban ", "203.0.113.0/24"},
		{"/blacklist", "shop-7@till", "1 ban ", "till"},
		{"/events", "203.0.113.77", "1 admin change", "203.0.113.0/24"},
		{"/sessions", "127.0.0.0/8", "4 sessions", "stock"},
		{"/graph", "BILL", "2 links", "us-billing"},
		{"/calls", "bill", "whole name", "eu-billing, us-billing"},
	} {
		tab.Open(page(n, p.path))
		tab.Fill("search", p.search)
		tab.WaitForText(p.count, p.found)
	}
	tab.Click("us-billing")
	tab.WaitForText("1 call ", "us-billing/echo")

	// A search replaces the app of the URL, and "Show all" keeps it.
	tab.Open(page(n, "/calls?app=us-billing&caller=shop"))
	tab.WaitForText("To us-billing")
	tab.Fill("search", "stock")
	tab.WaitForText("stock/echo", "From shop")
	tab.WaitForNoText("To us-billing")
	tab.Click("Show all")
	tab.WaitUntil(`location.hash == "#/calls?search=stock"`)

	// An app with no calls is not taken for a part of other names, however many come before it.
	for i := range 10 {
		c.AddApp(fmt.Sprint("a", i, "-till"))
	}
	c.AddApp("billing")
	for _, app := range []string{"till", "billing"} {
		tab.Open(page(n, "/apps?search="+app))
		tab.WaitForText(map[string]string{"till": "11 apps", "billing": "3 apps"}[app])
		tab.Open(page(n, "/calls?search="+app))
		tab.WaitForText("keeps no such call")
	}

	// The search box's timer fires after the URL has changed, and before the page has.
	const hashAfterALateSearch = `{
		const realSetTimeout = setTimeout;
		let search;
		window.setTimeout = (run) => void (search = run);
		document.querySelector("input[type=search]").dispatchEvent(new Event("input"));
		window.setTimeout = realSetTimeout;
		location.hash = "/events?sessions=true";
		search();
		location.hash;
	}`
	if got := Eval[string](tab, hashAfterALateSearch); got != "#/events?sessions=true" {
		t.Errorf("a late search has made the URL %s", got)
	}
	tab.WaitForText("session events")

	for path, other := range map[string]string{"/events?sessions=true": "Admin changes", "/sessions": "Recently closed", "/calls": "Failed", "/endpoints": "Offline"} {
		tab.Open(page(n, path))
		tab.Fill("search", "a&b?c")
		tab.Click(other)
		tab.WaitUntil(fmt.Sprintf(`document.querySelector(".tabs [aria-current]")?.textContent == %q`, other))
		if got := Eval[string](tab, `document.querySelector("input[type=search]").value`); got != "a&b?c" {
			t.Errorf("on %s, the tab %s has the search %q", path, other, got)
		}
		tab.Fill("search", "nowhere")
		tab.WaitForText("Only the tab “" + other + "” was searched")
	}

	for _, path := range []string{"/sessions", "/endpoints", "/graph"} {
		tab.Open(page(n, path+"?app=shop&search=bill"))
		tab.Click("Show all apps")
		tab.WaitUntil(fmt.Sprintf(`location.hash == "#%s?search=bill"`, path))
	}
}
