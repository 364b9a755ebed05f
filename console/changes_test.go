package console_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/soe-router/soe/soetest"
)

// version returns the JSON of an answer's version.
func (a answer) version(t *testing.T) string {
	t.Helper()
	var read struct{ Version json.RawMessage }
	must(t, json.Unmarshal([]byte(a.body), &read))
	return string(read.Version)
}

func TestAChangeAgainstAnOldVersionGets409(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	c.AddApp("shop")
	api := bearer(t, c.URL(0), c.AdminKey())
	stale := api.expect("GET /apps/shop", "", 200).version(t)
	api.expect("PATCH /apps/shop", `{"may_call":["mail"]}`, 204)
	for _, change := range []struct {
		request, body string
		status        int
	}{
		{"PATCH /apps/shop", `{"may_call":[],"if_version":VERSION}`, 204},
		{"POST /apps/shop/rotate-key", `{"overlap_seconds":60,"if_version":VERSION}`, 200},
		{"POST /apps/shop/rotate-key", `{"keep_previous":true,"overlap_seconds":60,"if_version":VERSION}`, 200},
		{"PATCH /apps/shop", `{"split":{"label":"version=2","percent":5},"if_version":VERSION}`, 204},
		{"PATCH /mailboxes/shop", `{"if_version":VERSION}`, 200},
		{"PATCH /mailboxes/shop", `{"attempts":9,"if_version":VERSION}`, 200},
		{"PATCH /mailboxes/ann@shop", `{"attempts":8,"if_version":VERSION}`, 200},
		{"PATCH /mailboxes/*@shop", `{"attempts":7,"if_version":VERSION}`, 200},
		{"DELETE /apps/shop?if_version=VERSION", "", 204},
	} {
		send := func(version string, status int) {
			t.Helper()
			api.expect(strings.Replace(change.request, "VERSION", version, 1), strings.Replace(change.body, "VERSION", version, 1), status)
		}
		send(stale, http.StatusConflict)
		present := api.expect("GET /apps/shop", "", 200).version(t)
		send(present, change.status)
		if change.body != `{"if_version":VERSION}` { // that one changes nothing
			stale = present
		}
	}
}

func TestABanIsReplacedOrLiftedOnlyAtItsVersion(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	api := bearer(t, c.URL(0), c.AdminKey())
	api.expect("POST /bans", `{"app":"192.0.2.1","check_app":true}`, 404, "that is an address")
	api.expect("GET /bans/preview?cidr=192.0.2.1", "", 200, `"version":"none"`)
	api.expect("POST /bans", `{"cidr":"192.0.2.0/24"}`, 204)
	api.expect("POST /bans", `{"cidr":"192.0.2.1","reason":"scanner","if_version":"none"}`, 204)
	api.expect("POST /bans", `{"cidr":"::ffff:192.0.2.1","for_seconds":60,"if_version":"none"}`, 409, "192.0.2.1/32 is banned until the ban is lifted.*scanner")

	first := api.expect("GET /bans/preview?cidr=192.0.2.1", "", 200, `"others":\[{"cidr":"192.0.2.0/24"}\],"more_others":0,"unsure":0`).version(t)
	api.expect("POST /bans", `{"cidr":"192.0.2.1","for_seconds":60,"if_version":`+first+`}`, 204)
	api.expect("DELETE /bans?cidr=192.0.2.1&if_version="+strings.Trim(first, `"`), "", 409)
	second := api.expect("GET /bans/preview?cidr=192.0.2.1", "", 200, `"ban":{"cidr":"192.0.2.1/32","reason":"scanner","expires"`).version(t)
	api.expect("DELETE /bans?cidr=192.0.2.1&if_version="+strings.Trim(second, `"`), "", 204)
	api.expect("POST /bans", `{"cidr":"192.0.2.1","if_version":`+second+`}`, 409, "has been lifted")
}

func TestAChangeOfBansWithoutAConditionIsAlwaysMade(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	api := bearer(t, c.URL(0), c.AdminKey())
	api.expect("POST /bans", `{"app":"not-yet-added","reason":"first"}`, 204)
	api.expect("POST /bans", `{"app":"not-yet-added","reason":"second"}`, 204)
	api.expect("GET /bans", "", 200, `"reason":"second"}\],"total":1`)
	api.expect("DELETE /bans?app=not-yet-added", "", 204)
	api.expect("DELETE /bans?app=not-yet-added", "", 204)
}

func TestTheTokenCookieIsOfNoUseWithoutItsNonce(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	browser, other := signIn(t, c.URL(0), c.AdminKey()), signIn(t, c.URL(0), c.AdminKey())
	token, _, _ := strings.Cut(browser.header.Get("Cookie"), ";")
	_, otherNonce, _ := strings.Cut(other.header.Get("Cookie"), ";")
	for _, cookies := range []string{token, token + ";" + otherNonce} {
		browser.header.Set("Cookie", cookies)
		browser.expect("GET /me", "", http.StatusUnauthorized)
	}
}
