package gateway_test

import (
	"compress/gzip"
	"compress/zlib"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/server"
)

func compress[W io.WriteCloser](newWriter func(io.Writer) W, text string) string {
	var out strings.Builder
	w := newWriter(&out)
	_, _ = io.WriteString(w, text) // a Builder cannot fail
	_ = w.Close()
	return out.String()
}

func TestACompressedBodyIsDecodedWithinTheLimitOrRefused(t *testing.T) {
	shop := newFixture(t, func(cfg *server.Config) { cfg.Limits.MaxPayload = 1024 }).addApp("shop", "svc")
	text := strings.Repeat("x", 1024)
	zipped := compress(gzip.NewWriter, text)
	for coding, body := range map[string]string{"gzip": zipped, "X-GZIP, identity": zipped, "deflate": compress(zlib.NewWriter, text), "identity": text, "UTF-8": text} {
		if r := shop.call("svc/echo", body, "Content-Encoding: "+coding).want(t, 200, ""); r.body != text {
			t.Errorf("with %s the handler got %.40q", coding, r.body)
		}
	}
	if r := shop.call("svc/echo", zipped, "Soe-Header-Content-Encoding: gzip").want(t, 200, ""); r.body != zipped {
		t.Errorf("a payload that was to stay compressed became %.40q", r.body)
	}
	shop.call("svc/echo", "", "Content-Encoding: gzip").want(t, 200, "")
	shop.call("svc/echo", compress(gzip.NewWriter, text+"x"), "Content-Encoding: gzip").want(t, 413, "too_large")
	for _, broken := range []string{text, zipped[:len(zipped)-1]} {
		shop.call("svc/echo", broken, "Content-Encoding: gzip").want(t, 400, "bad_request")
	}
	for _, coding := range []string{"br", "gzip, gzip"} {
		if r := shop.call("svc/echo", zipped, "Content-Encoding: "+coding).want(t, 415, "bad_request"); r.header.Get("Accept-Encoding") != "gzip, deflate" {
			t.Errorf("the refusal of %s has the headers %v", coding, r.header)
		}
	}
}

func TestAClientThatHangsUpAfterADeflatedBodyCancelsItsHandler(t *testing.T) {
	s := newFixture(t, nil)
	shop := s.addApp("shop", "svc")
	ctx, hangUp := context.WithCancel(s.context())
	defer hangUp()
	// The padding keeps the end of the body out of the decoder's buffer.
	body := strings.NewReader(compress(zlib.NewWriter, "hi") + strings.Repeat("\x00", 64<<10))
	go shop.do(shop.request(http.MethodPost, "/call/svc/hold", body, "Content-Encoding: deflate", "Soe-Timeout: 1h").WithContext(ctx))
	handler := <-s.held
	hangUp()
	eventually(t, "the handler is cancelled", func() bool { return handler.Err() != nil })
}

func TestCallsAndWebSocketsWorkBehindAReverseProxyUnderAPath(t *testing.T) {
	s := newFixture(t, nil)
	target, err := url.Parse(s.url)
	must(t, err)
	proxy := httptest.NewServer(http.StripPrefix("/soe", httputil.NewSingleHostReverseProxy(target)))
	t.Cleanup(proxy.Close)
	s.url = proxy.URL + "/soe"
	shop := s.addApp("shop", "svc")

	chunked := io.MultiReader(strings.NewReader(compress(gzip.NewWriter, "hi")))
	request := shop.request(http.MethodPost, "/call/svc/echo", chunked, "Content-Encoding: gzip", "Expect: 100-continue", "Origin: "+proxy.URL)
	if r := shop.do(request).want(t, 200, ""); r.body != "hi" {
		t.Errorf("it answered %q", r.body)
	}
	caller{fixture: s}.call("svc/echo", "").want(t, 401, "bad_credentials")

	c := s.dial(client.Config{Seeds: []string{strings.Replace(s.url, "http", "ws", 1) + "/ws"}, App: shop.app, Key: shop.key})
	if answer, err := c.Call(s.context(), "svc", "echo", []byte("hi")); string(answer) != "hi" {
		t.Errorf("over a WebSocket it answered %q, %v", answer, err)
	}
}

func TestNoErrorRepeatsALongInput(t *testing.T) {
	u, long := newFixture(t, nil).addApp("talker", "svc"), strings.Repeat("7", 1000)
	stranger := u
	stranger.app = long
	upgrade := func(method string, headers ...string) result {
		return u.do(u.request(method, "/ws", nil, append(headers, "Connection: Upgrade", "Upgrade: websocket")...))
	}
	for what, res := range map[string]result{
		"caller": stranger.call("svc/echo", ""), "app": u.call(long+"/echo", ""), "service": u.call("svc/"+long, ""),
		"origin":            u.call("svc/echo", "", "Origin: "+long),
		"encoding":          u.call("svc/echo", "", "Content-Encoding: "+long),
		"header":            u.call("svc/echo", "", "Soe-"+long+": "+long),
		"repeated header":   u.call("svc/echo", "", "Soe-"+long+": a", "Soe-"+long+": b"),
		"WebSocket method":  upgrade(long),
		"WebSocket version": upgrade(http.MethodGet, "Sec-WebSocket-Version: "+long),
		"WebSocket key":     upgrade(http.MethodGet, "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: "+long),
	} {
		if res.status < 400 || res.status >= 500 || len(res.body) > 700 {
			t.Errorf("a long %s: got %d with %d bytes: %.200s", what, res.status, len(res.body), res.body)
		}
	}
}
