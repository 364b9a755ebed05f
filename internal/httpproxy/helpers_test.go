package httpproxy_test

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpproxy"
	"github.com/soe-router/soe/soetest"
)

// testTimeout bounds every wait. Tests check outcomes, so it is generous.
const testTimeout = 30 * time.Second

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t *testing.T, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(testTimeout):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

// A version is how a client and a server speak HTTP.
type version string

const (
	http1 version = "http1"
	h2c   version = "h2c"
	https version = "https" // HTTP/2, except for WebSockets
)

// listen serves a handler on loopback.
func listen(t *testing.T, v version, handler http.Handler) *httptest.Server {
	s := httptest.NewUnstartedServer(handler)
	s.Config.ErrorLog = log.New(t.Output(), "", 0)
	t.Cleanup(s.Close)
	if v == https {
		s.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
		s.EnableHTTP2 = true
		s.StartTLS()
	} else {
		s.Config.Protocols = new(http.Protocols)
		s.Config.Protocols.SetHTTP1(true)
		s.Config.Protocols.SetUnencryptedHTTP2(v == h2c)
		s.Start()
	}
	transport := s.Client().Transport.(*http.Transport)
	transport.DisableCompression = true
	if v == h2c {
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetUnencryptedHTTP2(true)
	}
	return s
}

// upstream serves a handler on loopback, and returns the proxy to a path there.
func upstream(t *testing.T, v version, path string, handler http.Handler) *httpproxy.Upstream {
	s := listen(t, v, handler)
	target := s.URL + path
	if v == h2c {
		target = strings.Replace(target, "http", "h2c", 1)
	}
	u, err := httpproxy.NewUpstream(target)
	must(t, err)
	if v == https {
		u.Trust(s.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs)
	}
	return u
}

func provide(cluster *soetest.Cluster, app string, handler http.Handler) *client.Client {
	mux := client.NewMux()
	mux.HandleHTTP("api", handler)
	return cluster.Dial(app, mux)
}

// A route is a way from an HTTP client to a handler.
type route struct {
	*http.Client
	t       *testing.T
	url     string
	version version // of both proxies, or "" if there are none
}

// forward returns the route through a Forward on loopback.
func forward(t *testing.T, v version, transport http.RoundTripper) route {
	s := listen(t, v, httpproxy.Forward{Transport: transport})
	return route{s.Client(), t, s.URL, v}
}

// onEveryRoute runs a test between the Go client's own two ends, and through both proxies in
// each version of HTTP. It also requires that no stream is left open.
func onEveryRoute(t *testing.T, handler http.HandlerFunc, test func(*testing.T, route)) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	caller := cluster.Dial("shop", nil)
	clients := []*client.Client{caller, provide(cluster, "direct", handler)}
	t.Run("direct", func(t *testing.T) {
		test(t, route{&http.Client{Transport: caller.Transport("direct", "api")}, t, "http://direct", ""})
	})
	for _, v := range []version{http1, h2c, https} {
		clients = append(clients, provide(cluster, string(v), upstream(t, v, "", handler)))
		t.Run(string(v), func(t *testing.T) { test(t, forward(t, v, caller.Transport(string(v), "api"))) })
	}
	for _, c := range clients {
		must(t, c.Shutdown(testContext(t))) // which waits for any stream that was left open
	}
}

// request makes a request with headers given as names and values.
func (r route) request(method, target string, body io.Reader, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(testContext(r.t), method, r.url+target, body)
	must(r.t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header[headers[i]] = append(req.Header[headers[i]], headers[i+1])
	}
	return req
}

// A response is closed when its test ends.
type response struct{ *http.Response }

func (r route) send(req *http.Request) response {
	r.t.Helper()
	res, err := r.Do(req)
	must(r.t, err)
	r.t.Cleanup(func() { _ = res.Body.Close() })
	return response{res}
}

// fetch returns a whole response.
func (r route) fetch(req *http.Request) (response, string) {
	r.t.Helper()
	res := r.send(req)
	body, err := io.ReadAll(res.Body)
	must(r.t, err)
	return res, string(body)
}

func expectNext(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Fatalf("read %.40q and %v, want %.40q", got, err, want)
	}
}

func expectHeaders(t *testing.T, got http.Header, want map[string]string) {
	t.Helper()
	for name, value := range want {
		if joined := strings.Join(got[name], "|"); joined != value {
			t.Errorf("%s is %.60q, want %.60q", name, joined, value)
		}
	}
}

// echoDuplex sends each part of the request back as it comes.
func echoDuplex(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	for buf := make([]byte, 32<<10); control.Flush() == nil; {
		n, err := r.Body.Read(buf)
		_, _ = w.Write(buf[:n])
		if err != nil {
			return
		}
	}
}
