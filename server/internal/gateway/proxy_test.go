package gateway_test

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/server/internal/gateway"
	"github.com/soe-router/soe/server/internal/guard"
)

// provideHTTP serves a handler as web/api. It returns a caller without Basic
// authentication, and the header with the key of the app "shop".
func (s *fixture) provideHTTP(handler http.HandlerFunc) (anyone caller, key string) {
	mux := client.NewMux()
	mux.HandleHTTP("api", handler)
	s.dial(client.Config{Seeds: []string{s.node.ClientAddress()}, App: "web", Key: s.addApp("web").key, Services: mux})
	return caller{fixture: s}, "Soe-Authorization: shop:" + s.addApp("shop", "web").key
}

func (u caller) get(path string, headers ...string) result {
	return u.do(u.request(http.MethodGet, path, nil, headers...))
}

func (r result) wantHeaders(t *testing.T, want map[string]string) {
	t.Helper()
	for name, value := range want {
		if got := strings.Join(r.header.Values(name), "|"); got != value {
			t.Errorf("%s is %q, want %q", name, got, value)
		}
	}
}

func TestAnHTTPServiceGetsTheRequestAndNeverTheKey(t *testing.T) {
	u, key := newFixture(t, nil).provideHTTP(func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		r.Header.Set("Line", r.Method+" "+r.RequestURI)
		r.Header.Set("Order-Key", client.RequestFrom(r.Context()).OrderKey())
		if size == r.ContentLength {
			w.WriteHeader(http.StatusCreated)
		}
		_ = json.NewEncoder(w).Encode(r.Header)
	})
	for path, want := range map[string]string{"": "/", "?a": "/?a", "/": "/", "/a%2Fb//c?x=1;y": "/a%2Fb//c?x=1;y"} {
		body := ""
		if path == "/" {
			body = strings.Repeat("x", 5<<20) // more than one call carries
		}
		res := u.do(u.request(http.MethodPut, "/http/web/api"+path, strings.NewReader(body),
			key, "Authorization: Bearer own", "Cookie: console=secret", "Soe-Order-Key: k")).want(t, http.StatusCreated, "")
		var got result
		must(t, json.Unmarshal([]byte(res.body), &got.header))
		got.wantHeaders(t, map[string]string{
			"Line": "PUT " + want, "Authorization": "Bearer own", "Soe-Caller": "shop", "Order-Key": "k",
			"X-Forwarded-Prefix": "/http/web/api", "X-Forwarded-Proto": "http", "Soe-Authorization": "", "Cookie": "",
		})
	}
}

func TestTheGatewayMarksItsOwnRefusalsOfHTTPRequests(t *testing.T) {
	s := newFixture(t, nil)
	u, key := s.provideHTTP(func(http.ResponseWriter, *http.Request) { t.Error("the service was reached") })
	basic := s.addApp("basic", "web")
	for _, test := range []struct {
		res    result
		status int
		code   string
	}{
		{basic.get("/http/web/api/"), 401, "bad_credentials"},
		{u.get("/http/web/api/", "Soe-Authorization: shop:wrong"), 401, "bad_credentials"},
		{u.get("/http/web/api/", key, "Soe-Caller: admin"), 400, "bad_request"},
		{u.get("/http/web/api/", key, "Soe-Select: version=9"), 503, "not_found"},
		{u.get("/http/web/api/", key, "Soe-Instance: many"), 400, "bad_request"},
		{u.get("/http/web", key), 404, "not_found"},
		{u.get("/http/web/other/", key), 503, "no_service"},
		{u.get("/http/svc/echo/", key), 403, "not_authorized"},
	} {
		test.res.want(t, test.status, test.code).wantHeaders(t, map[string]string{"Soe-Error": test.code})
		if strings.Contains(test.res.header.Get("WWW-Authenticate"), "Basic") {
			t.Errorf("%s asks a browser for a password", test.code)
		}
	}
	u.get("/http/web/api/", key, "Origin: https://elsewhere.example").want(t, 403, "not_authorized")
}

func TestAProviderCannotActOnTheGatewaysOrigin(t *testing.T) {
	const site = "https://shop.example"
	s := newFixture(t, func(cfg *server.Config) { cfg.GatewayOrigins = []string{site} })
	dropped := []string{"Set-Cookie", "Clear-Site-Data", "Strict-Transport-Security", "Alt-Svc", "Access-Control-Allow-Credentials", "X-Accel-Redirect"}
	u, key := s.provideHTTP(func(w http.ResponseWriter, _ *http.Request) {
		h := w.Header()
		for _, name := range append(dropped, "Access-Control-Allow-Origin", "X-Content-Type-Options") {
			h.Set(name, "*")
		}
		h["Www-Authenticate"] = []string{`Basic REALM = "s\oe"`, `Basic realm=soe x`, `Bearer realm="soe-shop"`}
		h.Set("Content-Security-Policy", "default-src *")
		h.Set("Cache-Control", "max-age=60")
		w.WriteHeader(http.StatusEarlyHints)
		_, _ = io.WriteString(w, "<html><script>")
	})
	req := u.request(http.MethodGet, "/http/web/api/", nil, key, "Origin: "+site)
	res := u.do(req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(int, textproto.MIMEHeader) error { return io.ErrNoProgress },
	}))).want(t, 200, "")
	want := map[string]string{
		"Content-Security-Policy": "default-src 'none'; sandbox|default-src *", "X-Content-Type-Options": "nosniff",
		"Access-Control-Allow-Origin": site, "Vary": "Origin|Soe-Authorization", "Cache-Control": "max-age=60",
		"Content-Type": "text/html; charset=utf-8", "WWW-Authenticate": `Bearer realm="soe-shop"`,
	}
	for _, name := range dropped {
		want[name] = ""
	}
	res.wantHeaders(t, want)

	u.do(u.request(http.MethodOptions, "/http/web/api/", nil, "Origin: "+site, "Access-Control-Request-Method: DELETE")).
		want(t, 204, "").wantHeaders(t, map[string]string{"Access-Control-Allow-Methods": "DELETE"})
}

func TestARedirectNeverLeadsTheKeyOutOfItsService(t *testing.T) {
	s := newFixture(t, nil)
	u, key := s.provideHTTP(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.Header.Get("To"))
		w.WriteHeader(http.StatusFound)
	})
	for _, test := range []struct{ from, location, want string }{
		{"/a/b", "/login?next=1#top", "/login?next=1#top"},
		{"/a/b", "c", "/a/c"},
		{"", "/login", "/login"},
		{"/", s.url + "/x", "/x"},
		{"/a", "/http/web/api/x/", "/x/"},
		{"/a", "../../../svc/echo", "/svc/echo"},
		{"/a", "/%2e%2e/%2e%2e/svc/echo", ""},
		{"/a/%2e/b", "/svc/echo", ""},
		{"/a/..", "/svc/echo", ""},
		{"/a", "https://elsewhere.example/", ""},
		{"/a", "//elsewhere.example/", ""},
		{"/a", "https:elsewhere.example", ""},
	} {
		res := u.get("/http/web/api"+test.from, key, "To: "+test.location).want(t, http.StatusFound, "")
		if test.want == "" {
			res.wantHeaders(t, map[string]string{"Location": "", "Soe-Location": test.location})
			continue
		}
		base, _ := url.Parse("https://front.example/soe/http/web/api" + test.from)
		if got, err := base.Parse(res.header.Get("Location")); err != nil || got.String() != "https://front.example/soe/http/web/api"+test.want {
			t.Errorf("%+v leads to %v", test, got)
		}
	}
}

// curl and browsers send characters such as "|" as they are.
func TestAnEscapedSlashDoesNotCountAsAFolder(t *testing.T) {
	u, key := newFixture(t, nil).provideHTTP(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Target", r.RequestURI)
		w.Header().Set("Location", "/login")
		w.WriteHeader(http.StatusTemporaryRedirect)
	})
	req := u.request(http.MethodGet, "/", nil, key)
	req.URL.Opaque = "/http/web/api/a%2Fb|c" // which is sent as it is
	u.do(req).wantHeaders(t, map[string]string{"Target": "/a%2Fb%7Cc", "Location": "./../api/login"})
}

func TestAWebSocketToAServiceHoldsItsPlaceAtTheGateway(t *testing.T) {
	s := newFixture(t, nil)
	s.useGateway(gateway.Limits{Requests: 4}, guard.Limits{})
	u, key := s.provideHTTP(func(w http.ResponseWriter, r *http.Request) {
		if ws, err := websocket.Accept(w, r, nil); err == nil {
			conn := websocket.NetConn(r.Context(), ws, websocket.MessageText)
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	})
	header := u.request(http.MethodGet, "/", nil, key).Header
	ws, _, err := websocket.Dial(s.context(), s.url+"/http/web/api/", &websocket.DialOptions{HTTPHeader: header}) //nolint:bodyclose // the WebSocket owns it
	must(t, err)
	conn := websocket.NetConn(s.context(), ws, websocket.MessageText)
	_, _ = io.WriteString(conn, "ping\n")
	if got, err := bufio.NewReader(conn).ReadString('\n'); got != "ping\n" {
		t.Fatalf("got %q and %v", got, err)
	}
	u.get("/http/web/api/", key).want(t, 503, "overloaded")
	must(t, conn.Close())
	eventually(t, "the place is free", func() bool { return u.get("/http/web/api/", key).status == http.StatusUpgradeRequired })
}

func TestABanOfAnAddressCutsItsRequestsToAnHTTPService(t *testing.T) {
	elsewhere := needSecondAddress(t)
	started := make(chan struct{})
	s := newFixture(t, nil)
	u, key := s.provideHTTP(func(_ http.ResponseWriter, r *http.Request) {
		close(started)
		<-r.Context().Done()
	})
	u.from = elsewhere
	done := make(chan result, 1)
	go func() { done <- u.get("/http/web/api/", key) }()
	select {
	case <-started:
	case res := <-done:
		t.Fatalf("the request ended early: %+v", res)
	}
	_, err := s.admin.AddBans(s.context(), admin.Ban{CIDR: elsewhere})
	must(t, err)
	if res := (<-done).want(t, 403, "banned"); !strings.Contains(res.body, `"maybe_ran":true`) {
		t.Errorf("the error is %s", res.body)
	}
}

func TestTheGatewayNeverEndsACutBodyCleanly(t *testing.T) {
	u, key := newFixture(t, nil).provideHTTP(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "part")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	u.get("/http/web/api/", key).want(t, 200, "unreadable")
}
