package router_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/soetest"
)

// smallFrames leaves a client without large frames about 129 KiB, so that a test
// needs little data to fill one.
func smallFrames() soetest.Option { return withLimits(router.Limits{MaxPayload: 1 << 10}) }

// addBans adds n bans with the longest reasons, and returns the last answer.
func addBans(console *peer, n int) (last adminapi.Bans) {
	console.t.Helper()
	bans := make([]adminapi.Ban, n)
	for i := range bans {
		bans[i] = adminapi.Ban{App: fmt.Sprintf("%064d", i), Reason: strings.Repeat("é", 512)}
	}
	for some := range slices.Chunk(bans, 100) {
		last = adminapi.Bans{}
		console.mustAsk(adminapi.OpPutBans, adminapi.PutBans{Add: some}, &last)
	}
	return last
}

func TestAClientThatReadsNoPagesGetsEveryBanWithAShorterReason(t *testing.T) {
	t.Parallel()
	console := logIn(t, consoleOf(soetest.NewNode(t, smallFrames())))
	var listed adminapi.Bans
	added := addBans(console, 300)
	console.mustAsk(adminapi.OpPutBans, nil, &listed)
	if len(listed.Bans) != 300 || !slices.Equal(listed.Bans, added.Bans) || listed.Bans[0].Reason != strings.Repeat("é", 128)+"…" {
		t.Errorf("listed %d bans, and %d after the change; the first is %+v", len(listed.Bans), len(added.Bans), listed.Bans[0])
	}
}

func TestAChangeOfBansSucceedsEvenIfTheListCannotFit(t *testing.T) {
	t.Parallel()
	console := logIn(t, consoleOf(soetest.NewNode(t, smallFrames())))
	if last := addBans(console, 1600); last.Cursor == "" {
		t.Errorf("the answer has %d bans, and no cursor", len(last.Bans))
	}
	wantCode(t, console.ask(adminapi.OpPutBans, nil, nil), wire.CodeTooLarge)

	// A page goes on after a ban that has been lifted since.
	var first, second adminapi.Bans
	console.mustAsk(adminapi.OpPutBans, adminapi.PutBans{Limit: 2}, &first)
	console.mustAsk(adminapi.OpPutBans, adminapi.PutBans{Remove: first.Bans, Limit: 1}, nil)
	console.mustAsk(adminapi.OpPutBans, adminapi.PutBans{Limit: 1, Continuation: first.Continuation}, &second)
	if len(second.Bans) != 1 || second.Bans[0].App != fmt.Sprintf("%064d", 2) || len(second.Bans[0].Reason) != 1024 {
		t.Errorf("the second page is %+v", second)
	}
	wantCode(t, console.ask(adminapi.OpPutBans, adminapi.PutBans{Limit: -1}, nil), wire.CodeBadRequest)
}

func TestOnlyAnAdminThatAsksGetsLargeFrames(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	billing := c.AddApp("billing")
	granted := func(app, key string, features ...string) int {
		p, l := greet(t, c.Seeds()[0]), loginOf(app)
		l.Features = features
		p.mustLogIn(key, l)
		return p.MaxLength
	}
	got := []int{granted("console", c.AdminKey(), wire.FeatureLargeFrames), granted("console", c.AdminKey()), granted("billing", billing.Key, wire.FeatureLargeFrames)}
	if want := []int{wire.LargeLength, 0, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestClosedConnectionsAreReadInPages(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	cfg, console := c.AddApp("billing"), logIn(t, consoleOf(c))
	var want, got []uint64
	for range 5 {
		p := logIn(t, cfg)
		console.mustAsk(adminapi.OpKick, adminapi.Kick{Session: p.Session}, nil)
		p.wantGoAway(wire.CodeKicked)
		want = slices.Insert(want, 0, p.Session)
	}
	query := adminapi.GetSessions{SessionQuery: adminapi.SessionQuery{App: "billing", Closed: true, Limit: 2}}
	for range 3 {
		var page adminapi.Sessions
		console.mustAsk(adminapi.OpGetSessions, query, &page)
		for _, s := range page.Sessions {
			got = append(got, s.ID)
		}
		query.Cursor = page.Cursor
	}
	if !slices.Equal(got, want) || query.Cursor != "" {
		t.Errorf("got %v and the cursor %q, want %v", got, query.Cursor, want)
	}
}

func TestDispatchersAreReadInPages(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t, smallFrames())
	cfg, console := c.AddApp("orders"), logIn(t, consoleOf(c))
	var want, got []string
	for i := range 12 {
		report := adminapi.Report{Name: fmt.Sprintf("d%02d", i), Feeds: make([]adminapi.Feed, 50)}
		for j := range report.Feeds {
			report.Feeds[j] = adminapi.Feed{App: fmt.Sprintf("%064d", j), Risk: "normal"}
		}
		logIn(t, cfg).mustAsk(adminapi.OpReport, report, nil)
		want = append(want, report.Name)
	}
	pages := 0
	for query := (adminapi.Continuation{}); pages == 0 || query.Cursor != ""; pages++ {
		var page adminapi.Dispatchers
		console.mustAsk(adminapi.OpGetDispatchers, query, &page)
		for _, d := range page.Dispatchers {
			got = append(got, d.Name)
		}
		query = page.Continuation
	}
	if pages < 2 || !slices.Equal(got, want) {
		t.Errorf("got %v in %d pages", got, pages)
	}
	for _, op := range []int16{adminapi.OpGetDispatchers, adminapi.OpGetAudit} {
		wantCode(t, console.ask(op, adminapi.Continuation{Cursor: "next"}, nil), wire.CodeBadRequest)
	}
}

func TestRoutesBeyondOneFrameKeepTheNamedServiceAndComeInPages(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t, smallFrames())
	c.AddApp("billing")
	shop := logIn(t, c.AddApp("shop", "billing", "shop"))
	services := make([]string, 1000)
	for i := range services {
		services[i] = fmt.Sprintf("billing/%0128d", i)
	}
	for some := range slices.Chunk(services, 500) {
		shop.mustAsk(wire.OpReload, wire.Reload{Services: some}, nil)
	}
	var named, first, second wire.Routes
	shop.mustAsk(wire.OpReload, wire.Reload{Apps: []string{"billing"}, Check: services[999:]}, &named)
	if route := named.Apps[0]; !route.Partial || !slices.ContainsFunc(route.Services, func(s wire.Service) bool { return "billing/"+s.Name == services[999] }) {
		t.Errorf("the route has %d services, and partial is %v", len(route.Services), route.Partial)
	}
	shop.mustAsk(wire.OpReload, wire.Reload{Limit: 1}, &first)
	shop.mustAsk(wire.OpReload, wire.Reload{Limit: 1, After: "billing"}, &second)
	if len(first.Apps) != 1 || first.Apps[0].Name != "billing" || !first.More || len(second.Apps) != 1 || second.Apps[0].Name != "shop" || second.More {
		t.Errorf("the first page has %d apps, and more is %v; the second is %+v", len(first.Apps), first.More, second)
	}
}
