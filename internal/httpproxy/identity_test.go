package httpproxy_test

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpproxy"
	"github.com/soe-router/soe/internal/httpstream"
	"github.com/soe-router/soe/soetest"
)

// describe answers with the request's headers, its Host and its target.
func describe(w http.ResponseWriter, r *http.Request) {
	r.Header.Set("Host", r.Host)
	r.Header.Set("Target", r.RequestURI)
	_ = json.NewEncoder(w).Encode(r.Header)
}

func described(t *testing.T, body string) (h http.Header) {
	t.Helper()
	if err := json.Unmarshal([]byte(body), &h); err != nil {
		t.Fatalf("the answer is %q", body)
	}
	return h
}

// sendRaw writes a request to a stream, as a caller with a client of its own could.
func sendRaw(t *testing.T, caller *client.Client, app, request string) (status int, body string) {
	t.Helper()
	s, err := caller.OpenStream(testContext(t), app, "api")
	must(t, err)
	defer s.Close()
	_, _ = io.WriteString(s, strings.ReplaceAll(request, "\n", "\r\n")+"\r\n\r\n") // a refusal may cut it short
	res, err := http.ReadResponse(bufio.NewReader(s), nil)
	must(t, err)
	defer res.Body.Close()
	content, err := io.ReadAll(res.Body)
	must(t, err)
	return res.StatusCode, string(content)
}

func TestACallerCannotForgeWhoItIs(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	caller := cluster.Dial("shop", nil)
	provide(cluster, "direct", http.HandlerFunc(describe))
	provide(cluster, "proxied", upstream(t, http1, "", http.HandlerFunc(describe)))
	for _, app := range []string{"direct", "proxied"} {
		for _, lines := range []string{
			"Soe-Caller: forged\nsoe-caller-instance: forged\nSoe-Attempt: forged",
			"Soe_Caller: forged\nSOE.CALLER: forged",
			"Connection: Soe-Caller",
			"Connection: Upgrade, Soe-Caller\nUpgrade: websocket",
			"Connection: Upgrade, HTTP2-Settings\nUpgrade: h2c\nHTTP2-Settings: forged",
			"Connection: Upgrade\nUpgrade: websocket, h2c",
		} {
			_, body := sendRaw(t, caller, app, "GET / HTTP/1.1\nHost: x\n"+lines)
			expectHeaders(t, described(t, body), map[string]string{"Soe-Caller": "shop", "Soe-Caller-Instance": "0", "Soe-Service": "api"})
			if strings.Contains(body, "forged") || strings.Contains(body, "h2c") {
				t.Errorf("after %q, %s got %s", lines, app, body)
			}
		}
	}
}

func TestACallerStaysWithinTheUpstream(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	caller := cluster.Dial("shop", nil)
	other := listen(t, http1, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("another server was reached") }))
	provide(cluster, "web", upstream(t, http1, "/public/", http.HandlerFunc(describe)))

	_, body := sendRaw(t, caller, "web", "GET "+other.URL+"/a?b HTTP/1.1\nHost: x")
	expectHeaders(t, described(t, body), map[string]string{"Target": "/public/a?b"})
	for request, want := range map[string]int{
		"CONNECT " + other.Listener.Addr().String() + " HTTP/1.1": http.StatusNotImplemented,
		"GET http:admin HTTP/1.1":                                 http.StatusBadRequest,
		"GET /../admin HTTP/1.1":                                  http.StatusBadRequest,
		"GET /%2e%2e%2fadmin HTTP/1.1":                            http.StatusBadRequest,
		"GET /..;/admin HTTP/1.1":                                 http.StatusBadRequest,
		"GET /..%5cadmin HTTP/1.1":                                http.StatusBadRequest,
		"GET / HTTP/1.1\nSoe-Caller : forged":                     http.StatusBadRequest,
		"PRI * HTTP/2.0":                                          http.StatusHTTPVersionNotSupported,
		"SSH-2.0-OpenSSH":                                         http.StatusBadRequest,
		"GET / HTTP/1.1\nA: " + strings.Repeat("a", httpstream.MaxHeaderBytes): http.StatusRequestHeaderFieldsTooLarge,
	} {
		if status, body := sendRaw(t, caller, "web", request); status != want {
			t.Errorf("%.40q got %d, want %d: %s", request, status, want, body)
		}
	}
}

func TestTheServiceLearnsTheSchemeAndHostThatWereAskedFor(t *testing.T) {
	onEveryRoute(t, describe, func(t *testing.T, r route) {
		if r.version == "" {
			r.url = "https://shop.example"
			_, body := r.fetch(r.request("GET", "/", nil))
			expectHeaders(t, described(t, body), map[string]string{"Host": "shop.example", "X-Forwarded-Proto": "https"})
			return
		}
		scheme, _, _ := strings.Cut(r.url, ":")
		req := r.request("GET", "/", nil)
		req.Host = "example.com"
		_, body := r.fetch(req)
		got := described(t, body)
		expectHeaders(t, got, map[string]string{"X-Forwarded-Host": "example.com", "X-Forwarded-Proto": scheme, "X-Forwarded-For": "127.0.0.1"})
		if !strings.HasPrefix(got.Get("Host"), "127.0.0.1:") {
			t.Errorf("Host is %q, and not the upstream's", got.Get("Host"))
		}

		_, body = r.fetch(r.request("GET", "/", nil,
			"X-Forwarded-Host", "front.example", "X-Forwarded-Proto", "wss", "X-Forwarded-For", "192.0.2.1", "Forwarded", "proto=wss"))
		expectHeaders(t, described(t, body), map[string]string{
			"X-Forwarded-Host": "front.example", "X-Forwarded-Proto": "wss", "X-Forwarded-For": "192.0.2.1, 127.0.0.1", "Forwarded": "proto=wss",
		})
	})
}

func TestARedirectLosesTheUpstreamsOwnURL(t *testing.T) {
	u, err := httpproxy.NewUpstream("http://service:8080/base/")
	must(t, err)
	for location, want := range map[string]string{
		"http://service:8080/base/login?next=1": "/login?next=1", "/base/": "/", "relative": "relative", "/based": "/based",
		"http://service:80801/base/": "http://service:80801/base/", "https://other/base/": "https://other/base/", "/base//other": "/base//other",
	} {
		res := &http.Response{Header: http.Header{"Location": {location}}}
		httpproxy.RewriteLocation(u, res)
		expectHeaders(t, res.Header, map[string]string{"Location": want})
	}
}

func TestPreserveHostPassesTheCallersHost(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	u := upstream(t, http1, "", http.HandlerFunc(describe))
	u.PreserveHost = true
	provide(cluster, "web", u)
	_, body := sendRaw(t, cluster.Dial("shop", nil), "web", "GET / HTTP/1.1\nHost: shop.example")
	expectHeaders(t, described(t, body), map[string]string{"Host": "shop.example", "X-Forwarded-Proto": "http"})
}
