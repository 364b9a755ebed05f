package router_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/soetest"
)

// presenceText writes "+name" for one that is online, and "-name" for one that is not.
func presenceText(list []wire.Presence) string {
	var words []string
	for _, p := range list {
		words = append(words, map[bool]string{true: "+", false: "-"}[p.Online]+p.Name)
	}
	return strings.Join(words, " ")
}

// watch sends a WATCH that waits for a minute.
func (p *peer) watch(app string, after uint64) {
	p.t.Helper()
	p.lastID++
	p.write(wire.AppendControl(nil, wire.KindRequest, wire.OpWatch, p.lastID, wire.Watch{App: app, After: after, WaitMS: 60_000}))
}

func (p *peer) wantChanges(want string) {
	p.t.Helper()
	var answer wire.PresenceChanges
	f := p.read()
	p.decode(f, wire.OpWatch-1, &answer)
	if got := presenceText(answer.Changes); got != want {
		p.t.Fatalf("got the changes %q in %s, want %q", got, f.Body(), want)
	}
}

func (p *peer) wantWatchError(code string) {
	p.t.Helper()
	var refusal *wire.Error
	p.decode(p.read(), wire.OpWatch-1, &refusal)
	wantCode(p.t, refusal, code)
}

func TestPresenceIsListedInPagesAndLookedUp(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	till, office := c.AddApp("till"), logIn(t, c.AddApp("office", "till"))
	for _, name := range []string{"b1", "a", "b3", "c"} {
		logIn(t, keyFor(t, till, name))
	}
	logIn(t, keyFor(t, till, "b2")).mustAsk(wire.OpLogout, nil, nil)
	_, _ = logInToCall(t, keyFor(t, till, "b4"))

	for _, tc := range []struct {
		query wire.PresenceQuery
		want  string
	}{
		{wire.PresenceQuery{}, "+a +b1 -b2 +b3 +c|"},
		{wire.PresenceQuery{Limit: 2}, "+a +b1|-b2 +b3|+c|"},
		{wire.PresenceQuery{Limit: 1, Prefix: "b", OnlineOnly: true}, "+b1|+b3|"},
		{wire.PresenceQuery{Names: []string{"c", "never", "b2"}}, "+c -never -b2|"},
	} {
		got, q := "", tc.query
		q.App = "till"
		for more := true; more; more = q.After != "" {
			var page wire.PresencePage
			office.mustAsk(wire.OpPresence, q, &page)
			got, q.After = got+presenceText(page.Endpoints)+"|", page.After
			if page.Revision != 6 {
				t.Errorf("got the revision %d", page.Revision)
			}
		}
		if got != tc.want {
			t.Errorf("%+v: got %q, want %q", tc.query, got, tc.want)
		}
	}
	for _, q := range []wire.PresenceQuery{{Limit: 5001}, {Names: []string{"*"}}, {Names: numbered("e", 1001)}} {
		q.App = "till"
		wantCode(t, office.ask(wire.OpPresence, q, nil), wire.CodeBadRequest)
	}
}

func TestPresenceNeedsPermission(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	chat := c.AddApp("chat", "till", "gone")
	till := c.AddApp("till")
	c.AddApp("secret")
	for claims, want := range map[*endpointkey.Claims]string{
		{}:           "not_authorized not_authorized not_authorized not_authorized",
		{List: true}: "ok ok not_authorized not_found",
		{List: true, MayCall: []string{"secret", "gone"}}: "ok not_authorized not_authorized not_found",
	} {
		p := logIn(t, withEndpointKey(t, chat, "ann", *claims))
		for op, query := range map[int16]string{wire.OpPresence: "PRESENCE", wire.OpWatch: "WATCH"} {
			var got []string
			for _, app := range []string{"chat", "till", "secret", "gone"} {
				code := "ok"
				if err := p.ask(op, map[string]string{"app": app}, nil); err != nil {
					code = err.Code
				}
				got = append(got, code)
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%s with %+v: got %v, want %s", query, claims, got, want)
			}
		}
	}

	watcher := logIn(t, chat)
	watcher.watch("till", 0)
	watcher.sync()
	_, err := c.Admin().UpdateApp(t.Context(), admin.App{Name: "chat", MayCall: []string{}})
	must(t, err)
	logIn(t, keyFor(t, till, "shop"))
	watcher.wantWatchError(wire.CodeNotAuthorized)
}

func TestAWatchWaitsForAChangeAndHoldsUpNoOtherRequest(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	chat := c.AddApp("chat")
	ann, office := logIn(t, withEndpointKey(t, chat, "ann", endpointkey.Claims{List: true})), logIn(t, c.AddApp("office", "chat"))
	for range 17 {
		ann.watch("chat", 1)
	}
	ann.wantWatchError(wire.CodeOverloaded)
	ann.mustAsk(wire.OpPresence, wire.PresenceQuery{App: "chat"}, nil)
	logIn(t, keyFor(t, chat, "bob"))
	for range 16 {
		ann.wantChanges("+bob")
	}

	// A login that replaces another is no change.
	logIn(t, keyFor(t, chat, "bob")).mustAsk(wire.OpLogout, nil, nil)
	ann.watch("chat", 2)
	ann.wantChanges("-bob")
	var none wire.PresenceChanges
	ann.mustAsk(wire.OpWatch, wire.Watch{App: "chat", After: 3, WaitMS: 20}, &none)
	if none.Changes == nil || len(none.Changes) > 0 {
		t.Errorf("got %+v at the timeout", none)
	}
	wantCode(t, ann.ask(wire.OpWatch, wire.Watch{App: "chat", After: 4}, nil), wire.CodeRevisionGone)
	wantCode(t, ann.ask(wire.OpWatch, wire.Watch{App: "chat", WaitMS: 60_001}, nil), wire.CodeBadRequest)

	office.watch("chat", 3)
	office.sync()
	must(t, c.Admin().RemoveApp(t.Context(), "chat"))
	office.wantWatchError(wire.CodeNotFound)
}

func TestAWatcherMissesNoChangeOfACrowdOrAcrossAFailover(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	till, office, leader := c.AddApp("till"), c.AddApp("office", "till"), c.Leader()
	const crowd = 40
	for _, name := range numbered("e", crowd) {
		// The answers are not awaited, so that the logins share commits.
		cfg := keyFor(t, till, name)
		p, l := greet(t, at(cfg, leader).Seeds[0]), loginOf(cfg.App)
		l.Certificate, l.Signature = sign(cfg.Key, cfg.App, p.hello.Nonce)
		p.write(wire.AppendControl(nil, wire.KindRequest, wire.OpLogin, 1, l))
	}
	seen, revision := map[string]bool{}, uint64(0)
	follow := func(watcher *peer, until uint64) {
		for revision < until {
			var answer wire.PresenceChanges
			watcher.mustAsk(wire.OpWatch, wire.Watch{App: "till", After: revision, WaitMS: 60_000}, &answer)
			for _, change := range answer.Changes {
				revision++
				if change.Revision != revision || !change.Online || seen[change.Name] {
					t.Fatalf("got %+v as change %d", change, revision)
				}
				seen[change.Name] = true
			}
		}
	}
	follow(logIn(t, at(office, leader)), crowd)
	logIn(t, at(keyFor(t, till, "before"), leader))
	c.Stop(leader)
	leader = c.Leader()
	logIn(t, at(keyFor(t, till, "after"), leader))
	follow(logIn(t, at(office, leader)), crowd+2)
	if got := fmt.Sprint(len(seen), seen["before"], seen["after"]); got != "42 true true" {
		t.Errorf("got %s", got)
	}
}
