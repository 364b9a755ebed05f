package console_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/soe-router/soe/console"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
)

const viewerKey = "a key that only reads"

func withViewer(cfg *server.Config) { cfg.ViewerKey = viewerKey }

func TestEveryRouteNeedsAKeyAndAViewerOnlyReads(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t, withViewer)
	anonymous, viewer := caller{t, c.URL(0), http.Header{}}, signIn(t, c.URL(0), viewerKey)
	viewer.await("/apps")
	for route, public := range console.Routes() {
		request := route[0] + " " + strings.NewReplacer("{name}", "console", "{id}", "1", "/preview", "/preview?cidr=192.0.2.1").Replace(route[1])
		if public != strings.HasPrefix(route[1], "/sign-") {
			t.Errorf("%s: public is %v", request, public)
		} else if public {
			continue
		}
		anonymous.expect(request, "", http.StatusUnauthorized)
		if route[0] != http.MethodGet {
			viewer.expect(request, "", http.StatusForbidden)
		} else if a := viewer.send(request, ""); a.status != http.StatusOK && a.status != http.StatusNotFound {
			t.Errorf("a viewer's %s got %d: %s", request, a.status, a.body)
		}
	}
	for _, path := range []string{"", "heap", "profile?seconds=1", "trace?seconds=1"} {
		anonymous.expect("GET //debug/pprof/"+path, "", http.StatusUnauthorized)
		viewer.expect("GET //debug/pprof/"+path, "", http.StatusForbidden)
	}
	admin := bearer(t, c.URL(0), c.AdminKey())
	admin.expect("GET //debug/pprof/goroutine?debug=1", "", http.StatusOK, "goroutine profile")
	admin.expect("GET //debug/pprof/cmdline", "", http.StatusNotFound)
}

func TestAViewerIsNotShownWhatADispatcherQuotesOfMessages(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t, withViewer)
	_, err := session.Of(c.Dial("orders", nil)).Request(t.Context(), adminapi.OpReport, adminapi.Report{
		Name: "feeder", Feeds: []adminapi.Feed{}, LastInvalid: "rejected: card 4111", Script: &adminapi.ScriptStatus{Refused: "no key 4111"},
	})
	must(t, err)
	bearer(t, c.URL(0), c.AdminKey()).await("/dispatchers", "card 4111", "no key 4111")
	if a := bearer(t, c.URL(0), viewerKey).expect("GET /dispatchers", "", http.StatusOK, "feeder", `"refused"`); strings.Contains(a.body, "4111") {
		t.Errorf("a viewer sees %s", a.body)
	}
}

func TestThePagesNeedNoKeyAndAreCachedUntilTheyChange(t *testing.T) {
	t.Parallel()
	anonymous := caller{t, soetest.NewNode(t).URL(0), http.Header{}}
	if policy := anonymous.expect("GET //", "", 200, "web/main.js").header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") ||
		!strings.Contains(policy, "require-trusted-types-for") {
		t.Errorf("the policy is %q", policy)
	}
	anonymous.expect("GET /openapi.json", "", 200, `"openapi"`)
	anonymous.expect("GET //web/pages", "", 404)
	anonymous.header.Set("If-None-Match", anonymous.expect("GET //web/main.js", "", 200).header.Get("ETag"))
	anonymous.expect("GET //web/main.js", "", 304)
	anonymous.expect("GET //web/dom.js", "", 200)
}

func TestAnotherSiteCannotUseTheCookie(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	for name, value := range map[string]string{"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"} {
		browser := signIn(t, c.URL(0), c.AdminKey())
		browser.header.Set(name, value)
		browser.expect("POST /apps", `{"name":"forged"}`, http.StatusForbidden, "cross-origin")
	}
	browser := signIn(t, c.URL(0), c.AdminKey())
	browser.header.Set("Origin", c.URL(0))
	browser.expect("POST /apps", `{"name":"forged"}`, http.StatusOK)
	if cleared := browser.expect("POST /sign-out", "", 204).header.Get("Set-Cookie"); !strings.Contains(cleared, "Max-Age=0") {
		t.Errorf("signing out sets %q", cleared)
	}
}

func TestTheFirstReleasesCookieHasAnotherNameAndGoesAtSignOut(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	browser := signIn(t, c.URL(0), c.AdminKey())
	cookies := browser.header.Get("Cookie")
	legacy := cookies[:len("soe_01234567")]
	browser.header.Set("Cookie", legacy+"=from-an-old-node; "+cookies)
	browser.expect("GET /me", "", http.StatusOK)
	cleared := strings.Join(browser.expect("POST /sign-out", "", 204).header.Values("Set-Cookie"), "\n")
	if !strings.Contains(cleared, legacy+"=; Path=/; Max-Age=0") {
		t.Errorf("signing out sets %q", cleared)
	}
}

func TestGuessingIsLimitedWithoutShuttingOutThoseSignedIn(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t, func(cfg *server.Config) { cfg.AddressLimits.FailedLogins = 2 })
	operator := signIn(t, c.URL(0), "\ufeff"+c.AdminKey()+"\r\n")
	guesser := bearer(t, c.URL(0), "a guess")
	guesser.expect("GET /me", "", http.StatusUnauthorized)
	guesser.expect("POST /sign-in", `{"key":"another"}`, http.StatusUnauthorized)
	bearer(t, c.URL(0), c.AdminKey()).expect("GET /me", "", http.StatusTooManyRequests)
	operator.await("/apps", `"console"`)
}

func TestACookieWorksOnEveryNodeThatAcceptsItsKey(t *testing.T) {
	t.Parallel()
	const newKey = "the key after the rotation"
	// n0 has not heard of the new key, n1 is in the middle of the rotation, and n2 is past it.
	c := soetest.NewCluster(t, 3, func(cfg *server.Config) {
		switch cfg.Name {
		case "n1":
			cfg.AdminKey, cfg.AdminKeyPrevious = newKey, cfg.AdminKey
		case "n2":
			cfg.AdminKey = newKey
		}
	})
	for key, statuses := range map[string][3]int{c.AdminKey(): {200, 200, 401}, newKey: {401, 200, 200}} {
		browser := signIn(t, c.URL(1), key)
		for i, status := range statuses {
			browser.base = c.URL(i)
			browser.expect("GET /me", "", status)
		}
	}
	// Whichever node leads, it knows one of the keys of n1's console.
	bearer(t, c.URL(1), newKey).await("/sessions", "console on n1")
}

// Cookies are under no rate limit. If an access key alone could make one, forged
// cookies would test guesses at any rate.
func TestACookieCannotBeMadeWithoutTheClusterKey(t *testing.T) {
	t.Parallel()
	const old, next = "the cluster key before", "the cluster key after"
	start := func(key, previous string) string {
		return soetest.NewNode(t, withViewer, func(cfg *server.Config) {
			cfg.PeerListen, cfg.ClusterKey, cfg.ClusterKeyPrevious = cfg.Listen, key, previous
		}).URL(0)
	}
	for _, c := range []struct {
		from, to string
		works    bool
	}{
		{start(old, ""), start(next, old), true},
		{start(old, ""), start(next, ""), false},
		{start("", ""), start("", ""), false},
	} {
		browser := signIn(t, c.from, viewerKey)
		browser.base = c.to
		opens := browser.send("GET /me", "").status == http.StatusOK
		recognised := browser.send("POST /sign-out", "").header.Get("Set-Cookie") != ""
		if opens != c.works || recognised != c.works {
			t.Errorf("the cookie signs in: %v, is cleared: %v, want %v", opens, recognised, c.works)
		}
	}
}
