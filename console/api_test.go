package console_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

func testServices() *client.Mux {
	mux := client.NewMux()
	mux.Handle("echo", func(_ context.Context, req *client.Request) ([]byte, error) {
		return append(req.Payload, req.Header("suffix")...), nil
	})
	mux.Handle("binary", func(context.Context, *client.Request) ([]byte, error) { return []byte{0xff}, nil })
	mux.Handle("fail", func(context.Context, *client.Request) ([]byte, error) { return nil, client.Errorf("declined", "no") })
	return mux
}

func TestAnAppsLifeThroughAFollowersAPI(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	api := bearer(t, c.URL((c.Leader()+1)%3), c.AdminKey())
	api.await("/health", `"verdict":"healthy"`, `"alive":3,"spare":1`)
	api.await("/traffic", `"calls_per_second":0,`, `"p50_ms":null`, `"sessions":3`)

	key := api.expect("POST /apps", `{"name":"billing","may_call":["stock"]}`, 200).key(t)
	api.expect("POST /apps", `{"name":"billing"}`, 409)
	api.expect("GET /apps", "", 200, `"name":"billing","id":2,"may_call":\["stock"\]`, `"total":2`)
	billing, err := client.Dial(t.Context(), client.Config{Seeds: c.Seeds(), App: "billing", Key: key, Name: "b1", Services: testServices()})
	must(t, err)
	defer billing.Close()

	api.expect("POST /call", `{"app":"billing","service":"echo","body":"a","headers":{"suffix":"b"}}`, 200, `"size":2,"body":"ab"`)
	api.expect("POST /call", `{"app":"billing","service":"binary"}`, 200, `"body_base64":"/w=="`)
	api.expect("POST /call", `{"app":"billing","service":"fail"}`, 200, `"code":"declined","message":"no","maybe_ran":true`)
	api.expect("POST /call", `{"app":"billing","service":"echo","body":"`+strings.Repeat("x", 2<<20)+`"}`, 200, `"size":2097152`, `"truncated":true`)
	api.expect("GET /apps/billing", "", 200, `"name":"fail","calls":1,"errors":{"provider":1}`, `"window":256.*"name":"b1"`)
	api.await("/graph?app=billing", `"from":"console","to":"billing","calls":4,"errors":1`)
	api.await("/history?app=billing", `"range":"5m"`, `\[null,`, `"p99_ms":\d`)
	api.expect("GET /apps?sort=online&limit=1", "", 200, `^{"apps":\[{"name":"console"`)
	api.expect("GET /apps?offset=9", "", 200, `"apps":\[\],"total":2`)

	api.expect("PATCH /apps/billing", `{"split":{"label":"version=2","percent":2.5}}`, 204)
	api.expect("PATCH /mailboxes/billing", `{"attempts":5,"hold_key":true}`, 200, `"backoff_ms":1000,"attempts":5,"hold_key":true`)
	api.expect("PATCH /apps/billing", `{"may_call":[]}`, 204)
	api.expect("GET /apps/billing", "", 200, `"split":{"label":"version=2","percent":2.5}`)
	api.expect("GET /apps?search=BILL", "", 200, `"may_call":\[\]`, `"total":1`)
	api.expect("POST /apps/billing/rotate-key", `{"overlap_seconds":600}`, 200)
	api.expect("GET /apps/billing", "", 200, `"previous_until"`)

	api.expect(fmt.Sprint("DELETE /sessions/", billing.Status().Session), "", 204)
	api.await("/sessions?closed=true&app=billing", `"reason":"kicked"`)
	api.await("/events?search=kicked", `"app":"billing"`, `"total":1}`)
	api.await("/sessions?cidr=127.0.0.0/8", `"app":"billing"`, `"total":1,`)

	api.expect("POST /bans", `{"app":"billing","reason":"why not","for_seconds":600}`, 204)
	api.expect("GET /bans?search=not", "", 200, `"app":"billing","reason":"why not","expires"`)
	api.expect("GET /apps/billing", "", 200, `"banned":true,"online":0`)
	api.expect("DELETE /bans?app=billing", "", 204)
	api.expect("GET /bans", "", 200, `"total":0`)

	api.expect("POST /cluster/transfer", "", 200, `"leader":"n\d"`)
	api.await("/cluster", `"leader_changes":\[{`, `"role":"leader"`)
	api.expect("DELETE /apps/billing", "", 204)
	api.expect("GET /apps/billing", "", 404)
	api.expect("GET /audit?limit=1", "", 200, `"by":"console on n\d.*"action":"app.remove","target":"billing"`)
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	api := bearer(t, c.URL(0), c.AdminKey())
	api.await("/apps")
	for _, bad := range []struct {
		request, body string
		status        int
		cause         string
	}{
		{"POST /apps", `{"name":"a b"}`, 400, "has the character"},
		{"POST /apps", `{"title":"a"}`, 400, "unknown field"},
		{"POST /apps", `{"name":`, 400, "not the JSON"},
		{"POST /apps", `{"name":"a"}{}`, 400, "more than one"},
		{"POST /sign-in", `{"key":"` + strings.Repeat("k", 5000) + `"}`, 413, "limit of 4096"},
		{"PATCH /apps/a", `{}`, 400, "give split or may_call"},
		{"PATCH /apps/a", `{"split":{"label":"version=2","percent":101}}`, 400, "between 0 and 100"},
		{"PATCH /mailboxes/console", `{"attempts":101}`, 400, "between 1 and 100"},
		{"PATCH /apps/a", `{"may_call":[]}`, 404, "no app"},
		{"POST /apps/a/rotate-key", `{"overlap_seconds":-1}`, 400, "overlap_seconds is -1"},
		{"DELETE /apps/console", "", 400, "built in"},
		{"GET /apps?limit=1001", "", 400, "the most is 1000"},
		{"GET /apps?offset=-1", "", 400, "whole number"},
		{"GET /apps?sort=name,online", "", 400, "use one of"},
		{"GET /history?range=1d", "", 400, "use one of 5m"},
		{"GET /sessions?cidr=nonsense", "", 400, "nonsense"},
		{"GET /sessions?closed=maybe", "", 400, "true or false"},
		{"DELETE /sessions/7", "", 404, "no session 7"},
		{"POST /bans", `{}`, 400, "either an app or a CIDR"},
		{"POST /bans", `{"app":"console"}`, 400, "cannot be banned"},
		{"POST /bans", `{"app":"a","for_seconds":99999999999}`, 400, "for_seconds"},
		{"POST /call", `{"app":"a"}`, 400, "needs an app and a service"},
		{"POST /cluster/transfer", `{"to":"n9"}`, 404, "n9"},
		{"PUT /apps", "", 404, "openapi.json lists"},
	} {
		if err := api.send(bad.request, bad.body).check(bad.status, []string{bad.cause}); err != nil {
			t.Errorf("%s %.40s: %v", bad.request, bad.body, err)
		}
	}
}

func TestABanOfEveryAddressLeavesTheConsoleWorking(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	shop := c.AddApp("shop")
	api := bearer(t, c.URL(0), c.AdminKey())
	api.expect("POST /bans", `{"cidr":"0.0.0.0/0"}`, 204)
	if _, err := client.Dial(t.Context(), shop); !errors.Is(err, client.ErrBanned) {
		t.Errorf("a banned client's login: %v", err)
	}
	c.Stop(0)
	c.Start(0)
	signIn(t, c.URL(0), c.AdminKey()).await("/bans", `0.0.0.0/0`)
}

func TestTroubleIsReported(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	leader := c.Leader()
	survivor, stopped := (leader+1)%3, (leader+2)%3
	api := bearer(t, c.URL(survivor), c.AdminKey())
	api.await("/sessions?app=console", `"total":3,`)

	c.AddApp("offline")
	shop := c.Dial("shop", testServices())
	must(t, shop.Send(t.Context(), "offline", "later", nil, client.Wait()))
	api.await("/health", `"degraded"`, `apps that are offline: offline\.`)
	api.await("/traffic", `"queued":1`)
	for range 50 {
		_, _ = shop.Call(t.Context(), "shop", "fail", nil)
	}
	api.await("/health", `100% of calls are failing`)

	c.Stop(stopped)
	api.await("/health", fmt.Sprintf(`n%d (is down|has been stopped)`, stopped), `"spare":0`)
	api.await("/events?search=logout", `"app":"console"`)

	c.Stop(leader)
	api.await("/health", `"verdict":"down"`, `"spare":-1`, `knows of no leader`)
	api.await("/traffic", `"current":null`)
	api.expect("GET /cluster", "", http.StatusOK, `"leader":""`, fmt.Sprintf(`"name":"n%d"[^}]*"alive":true`, survivor))
	api.expect("GET /sessions", "", http.StatusServiceUnavailable, `"code":"unavailable"`)
	c.Stop(survivor) // this must return, although no leader takes the console's logout
}

func TestNoErrorOrLogLineRepeatsALongInput(t *testing.T) {
	t.Parallel()
	logPath := filepath.Join(t.TempDir(), "log")
	log, err := os.Create(logPath)
	must(t, err)
	t.Cleanup(func() { _ = log.Close() })
	c := soetest.NewNode(t, soetest.Logger(slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))))
	api := bearer(t, c.URL(0), c.AdminKey())
	api.await("/apps")
	long := strings.Repeat("7", 20_000)
	for _, bad := range [][2]string{
		{"POST /apps", `{"` + strings.Repeat("7", 7<<20) + `":1}`},
		{"POST /apps", `{"name":"LONG"}`}, {"POST /apps", `{"name":"a","may_call":["a/LONG"]}`},
		{"POST /bans", `{"for_seconds":LONG}`}, {"POST /bans", `{"cidr":"LONG"}`}, {"POST /bans", `{"app":"a","reason":"LONG"}`},
		{"POST /cluster/transfer", `{"to":"LONG"}`}, {"POST /mailboxes/LONG/retry", ""},
		{"DELETE /apps/LONG", ""}, {"DELETE /sessions/LONG", ""}, {"DELETE /bans?app=LONG", ""},
		{"GET /apps/LONG", ""}, {"GET /apps?sort=LONG", ""}, {"GET /sessions?cidr=LONG", ""},
		{"GET /mailboxes/console?cursor=LONG", ""}, {"GET /LONG", ""}, {"LONG /apps", ""},
	} {
		a := api.send(strings.ReplaceAll(bad[0], "LONG", long), strings.ReplaceAll(bad[1], "LONG", long))
		if a.status < 400 || a.status >= 500 || len(a.body) > 600 {
			t.Errorf("%s %.40s: got %d with %d bytes: %.200s", bad[0], bad[1], a.status, len(a.body), a.body)
		}
	}
	logged, err := os.ReadFile(logPath)
	must(t, err)
	if strings.Contains(string(logged)+api.expect("GET /audit", "", http.StatusOK).body, long[:400]) {
		t.Error("the log or the audit record repeats a long input")
	}
}
