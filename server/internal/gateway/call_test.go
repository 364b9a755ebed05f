package gateway_test

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/server/internal/gateway"
	"github.com/soe-router/soe/server/internal/guard"
)

func TestAnAnswerIsRawBytesThatNoBrowserRenders(t *testing.T) {
	shop := newFixture(t, nil).addApp("shop", "svc")
	for _, c := range []struct{ body, accept, want string }{
		{"<html><script>alert(1)</script>", "text/html,application/json", "application/octet-stream"},
		{"\x00\xff\r\n", "*/*", "application/octet-stream"},
		{"", "*/*", "application/octet-stream"},
		{`{"a":"<b>"}`, "application/json", "application/json"},
		{"1", "text/plain, Application/JSON; q=0.5", "application/json"},
		{"1", "application/json;q=0, */*", "application/octet-stream"},
		{"1", "application/json-seq", "application/octet-stream"},
	} {
		r := shop.call("svc/echo", c.body, "Accept: "+c.accept, "Content-Type: text/html").want(t, 200, "")
		if r.body != c.body || r.header.Get("Content-Type") != c.want || r.header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%q came back as %q with %v", c.body, r.body, r.header)
		}
	}
}

func TestHeadersBecomeTheCallsOptions(t *testing.T) {
	shop := newFixture(t, nil).addApp("shop", "svc")
	r := shop.call("svc/describe", "", "Soe-Timeout: 10m", "Soe-Order-Key: kö", "Soe-Instance: 1", "Soe-Header-X-Tenant: acme",
		"Traceparent: 00-a-b-01", "Tracestate: a=1", "Tracestate: b=2", "Content-Type: text/csv", "Cookie: secret", "X-Other: 1",
		"Connection: Soe-Header-Hop", "Soe-Header-Hop: 1").want(t, 200, "")
	var got callDescription
	must(t, json.Unmarshal([]byte(r.body), &got))
	want := map[string]string{"x-tenant": "acme", "traceparent": "00-a-b-01", "tracestate": "a=1,b=2", "content-type": "text/csv"}
	if got.App != "shop" || got.OrderKey != "kö" || !maps.Equal(got.Headers, want) || got.Left < 9*time.Minute || got.Left > 10*time.Minute {
		t.Errorf("the handler saw %+v", got)
	}
}

func TestEachFailureHasItsStatusAndTheProtocolsJSON(t *testing.T) {
	s := newFixture(t, func(cfg *server.Config) { cfg.Limits.MaxPayload = 1024 })
	shop := s.addApp("shop", "svc", "idle", "absent")
	s.addApp("idle")
	for _, c := range []struct {
		target, body, header string
		status               int
		code                 string
		maybeRan             bool
	}{
		{"absent/x", "", "", 404, "not_found", false},
		{"idle/x", "", "", 404, "not_found", false},
		{"svc/x", "", "", 404, "no_service", false},
		{"svc/echo", "", "Soe-Instance: 9", 404, "not_found", false},
		{"shop2/x", "", "", 403, "not_authorized", false},
		{"svc", "", "", 404, "not_found", false},
		{"svc/echo/more", "", "", 404, "not_found", false},
		{"svc/echo?timeout=1s", "", "", 400, "bad_request", false},
		{"svc/echo", "", "Soe-Timeout: 5", 400, "bad_request", false},
		{"svc/echo", "", "Soe-Timeout: 2h", 400, "bad_request", false},
		{"svc/echo", "", "Soe-Select: version=9", 404, "not_found", false},
		{"svc/echo", "", "Soe-Select: version", 400, "bad_request", false},
		{"svc/echo", "", "Soe-Instance: 256", 400, "bad_request", false},
		{"svc/echo", "", "Soe-Durible: true", 400, "bad_request", false},
		{"svc/echo", "", "Soe-Wait: perhaps", 400, "bad_request", false},
		{"svc/echo", "", "Soe-Order-Key: " + strings.Repeat("k", 256), 400, "bad_request", false},
		{"svc/echo", "", "Content-Type: text/csv\nContent-Type: text/html", 400, "bad_request", false},
		{"svc/echo", "", `If-Match: "v1"`, 412, "bad_request", false},
		{"svc/echo", strings.Repeat("x", 1025), "", 413, "too_large", false},
		{"svc/fail", "handler_error", "", 500, "handler_error", true},
		{"svc/fail", "out_of_stock", "", 500, "out_of_stock", true},
		{"svc/fail", "conflict", "", 409, "conflict", true},
		{"svc/fail", "overloaded", "", 503, "overloaded", true},
		{"svc/fail", "bad_credentials", "", 502, "bad_credentials", true},
		{"svc/hold", "", "Soe-Timeout: 500ms", 504, "deadline", true},
	} {
		r := shop.call(c.target, c.body, strings.FieldsFunc(c.header, func(r rune) bool { return r == '\n' })...)
		if r.status != c.status || r.Code != c.code || r.MaybeRan != c.maybeRan || r.Message == "" ||
			r.header.Get("Content-Type") != "application/json" || r.header.Get("Retry-After") != "" {
			t.Errorf("%s with %.20q and %.30q got %d %s", c.target, c.body, c.header, r.status, r.body)
		}
	}

	shop.call("svc/echo", strings.Repeat("x", 1024)).want(t, 200, "")
	unsized := io.MultiReader(strings.NewReader(strings.Repeat("x", 1025)))
	shop.do(shop.request(http.MethodPost, "/call/svc/echo", unsized)).want(t, 413, "too_large")
	shop.do(shop.request(http.MethodGet, "/call/svc/echo", nil)).want(t, 405, "bad_request")
	shop.do(shop.request(http.MethodGet, "/ws", nil)).want(t, 426, "bad_request")
	shop.do(shop.request(http.MethodGet, "/ws", nil, "Upgrade: websocket")).want(t, 426, "bad_request")
	shop.do(shop.request(http.MethodGet, "/metrics", nil)).want(t, 404, "not_found")
	shop.do(shop.request(http.MethodGet, "/readyz", nil)).want(t, 200, "")
	if r := shop.call("svc/echo", "", "X-Large: "+strings.Repeat("x", 40<<10)); r.status != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("40 KiB of headers got %d %s", r.status, r.body)
	}
	if r := (caller{fixture: s}).call("svc/echo", "").want(t, 401, "bad_credentials"); r.header.Get("WWW-Authenticate") == "" {
		t.Error("a 401 names no scheme")
	}
}

func TestAWaitingCallIsServedByAProviderThatComesLater(t *testing.T) {
	s := newFixture(t, nil)
	shop, late := s.addApp("shop", "*"), s.addApp("late")
	r, done := shop.request(http.MethodPost, "/call/late/echo", strings.NewReader("hi"), "Soe-Wait: true"), make(chan result)
	go func() { done <- shop.do(r) }()
	eventually(t, "the call is queued", func() bool {
		app, err := s.admin.App(s.context(), "late")
		return err == nil && app.Queued == 1
	})
	s.dial(client.Config{Seeds: []string{s.node.ClientAddress()}, App: late.app, Key: late.key, Services: s.services()})
	(<-done).want(t, 200, "")
}

func TestADurableRequestIsAcceptedWithoutAProviderAndDeliveredLater(t *testing.T) {
	s := newFixture(t, nil)
	shop, mail := s.addApp("shop", "*"), s.addApp("mail")
	shop.call("mail/send", "hi", "Soe-Durable: true", "Soe-Header-To: ann").want(t, 202, "")

	got, mux := make(chan string, 1), client.NewMux()
	mux.Handle("send", func(_ context.Context, req *client.Request) ([]byte, error) {
		got <- req.App + " " + req.Header("to") + " " + string(req.Payload)
		return nil, nil
	})
	s.dial(client.Config{Seeds: []string{s.node.ClientAddress()}, App: mail.app, Key: mail.key, Services: mux})
	select {
	case message := <-got:
		if message != "shop ann hi" {
			t.Errorf("it delivered %q", message)
		}
	case <-s.context().Done():
		t.Fatal("nothing was delivered")
	}
}

func TestAClientThatHangsUpCancelsItsHandler(t *testing.T) {
	s := newFixture(t, nil)
	shop := s.addApp("shop", "svc")
	ctx, hangUp := context.WithCancel(s.context())
	defer hangUp()
	go shop.do(shop.request(http.MethodPost, "/call/svc/hold", nil, "Soe-Timeout: 1h").WithContext(ctx))
	handler := <-s.held
	hangUp()
	eventually(t, "the handler is cancelled", func() bool { return handler.Err() != nil })
}

func TestAnAppAtItsLimitsIsRefusedAndOthersAreNot(t *testing.T) {
	s := newFixture(t, nil)
	s.useGateway(gateway.Limits{MaxPayload: 128 << 10, Requests: 8, Bytes: 512 << 10}, guard.Limits{})
	shop, other := s.addApp("shop", "svc"), s.addApp("other", "svc")
	large := strings.Repeat("x", 100<<10)
	first := shop.hold(large)
	shop.call("svc/echo", large).want(t, 503, "overloaded")
	second := shop.hold("")
	if r := shop.call("svc/echo", "").want(t, 503, "overloaded"); r.MaybeRan || r.header.Get("Retry-After") == "" {
		t.Errorf("the refusal does not invite another try: %v %s", r.header, r.body)
	}
	other.call("svc/echo", large).want(t, 200, "")

	s.release <- ""
	s.release <- ""
	(<-first).want(t, 200, "")
	(<-second).want(t, 200, "")
	eventually(t, "the room is free again", func() bool { return shop.call("svc/echo", large).status == 200 })
}

func TestOnlyListedOriginsMayCallFromAPage(t *testing.T) {
	s := newFixture(t, func(cfg *server.Config) { cfg.GatewayOrigins = []string{"https://shop.test"} })
	shop := s.addApp("shop", "svc")
	shop.call("svc/echo", "", "Origin: https://other.test").want(t, 403, "not_authorized")
	if r := shop.call("svc/x", "", "Origin: https://shop.test").want(t, 404, "no_service"); r.header.Get("Access-Control-Allow-Origin") != "https://shop.test" {
		t.Errorf("the page could not read the error: %v", r.header)
	}
	if r := shop.call("svc/echo", "", "Origin: https://shop.test"); !strings.Contains(r.header.Get("Access-Control-Expose-Headers"), "Retry-After") {
		t.Errorf("the page could not read Retry-After: %v", r.header)
	}
	page := caller{fixture: s}
	r := page.do(page.request(http.MethodOptions, "/call/svc/echo", nil, "Origin: https://shop.test", "Access-Control-Request-Headers: authorization"))
	if r.want(t, 204, "").header.Get("Access-Control-Allow-Headers") != "authorization" {
		t.Errorf("the preflight got %v", r.header)
	}
}

func TestAGracefulStopFinishesRequestsInFlight(t *testing.T) {
	s := newFixture(t, nil)
	done, ctx, stopped := s.addApp("shop", "svc").hold(""), s.context(), make(chan error)
	go func() { stopped <- s.node.Shutdown(ctx) }()
	eventually(t, "the port is closed", func() bool {
		conn, err := net.Dial("tcp", s.node.GatewayAddress())
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	s.release <- "finished"
	if r := (<-done).want(t, 200, ""); r.body != "finished" {
		t.Errorf("it answered %q", r.body)
	}
	must(t, <-stopped)
}

func TestAStopThatRunsOutOfTimeSaysThatTheCallMayHaveRun(t *testing.T) {
	s := newFixture(t, nil)
	done := s.addApp("shop", "svc").hold("")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, s.node.Shutdown(ctx))
	if r := (<-done).want(t, 503, "closed"); !r.MaybeRan {
		t.Errorf("it said %s", r.body)
	}
}
