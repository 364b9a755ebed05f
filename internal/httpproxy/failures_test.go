package httpproxy_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpproxy"
	"github.com/soe-router/soe/soetest"
)

func TestErrorsOfSOEAreToldFromThoseOfTheService(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	provide(cluster, "private", http.NotFoundHandler())
	provide(cluster, "broken", upstream(t, http1, "", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })))
	mux := client.NewMux()
	mux.Handle("api", func(_ context.Context, _ *client.Request) ([]byte, error) { return nil, nil })
	cluster.Dial("calls", mux)
	cluster.AddApp("offline")
	caller, err := client.Dial(testContext(t), cluster.AddApp("shop", "offline", "broken", "calls"))
	must(t, err)
	defer caller.Close()

	for app, want := range map[string]string{
		"offline": "503 not_found false", "private": "403 not_authorized false", "broken": "502 handler_error true", "calls": "502 unsupported false",
	} {
		r := forward(t, http1, caller.Transport(app, "api"))
		res, body := r.fetch(r.request("GET", "/", nil))
		got := fmt.Sprint(res.StatusCode, " ", res.Header.Get(httpproxy.ErrorHeader), " ", strings.Contains(body, `"maybe_ran":true`))
		if got != want || strings.Contains(body, "127.0.0.1") {
			t.Errorf("%s gave %s, want %s: %s", app, got, want, body)
		}
	}
}

// A service that does its work, and then passes on the error of a service that it called,
// must not tell its own caller that the request is safe to repeat.
func TestAServiceCannotPassForSOE(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	caller := cluster.Dial("shop", nil)
	provide(cluster, "web", upstream(t, http1, "", httpproxy.Forward{Transport: caller.Transport("absent", "api")}))
	r := forward(t, http1, caller.Transport("web", "api"))
	res, body := r.fetch(r.request("POST", "/", nil))
	if code := res.Header.Get(httpproxy.ErrorHeader); code != "" || !strings.Contains(body, `"maybe_ran":false`) {
		t.Errorf("got the code %q with %s", code, body)
	}
}

func TestTheTransportsErrorsHaveCodes(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	mux := client.NewMux()
	mux.HandleHTTP("panics", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "part")
		panic("bug")
	}))
	mux.HandleStream("ssh", func(_ context.Context, s *client.Stream) error {
		_, err := io.WriteString(s, "SSH-2.0-OpenSSH\r\n")
		return err
	})
	cfg := cluster.AddApp("web", "web")
	cfg.Services, cfg.Logger = mux, slog.New(slog.DiscardHandler)
	c, err := client.Dial(testContext(t), cfg)
	must(t, err)
	defer c.Close()

	for _, test := range []struct {
		service, method string
		want            client.Code
		maybeRan        bool
	}{
		{"panics", "GET", client.ErrPanic, true},
		{"ssh", "GET", client.ErrBadAnswer, true},
		{"missing", "GET", client.ErrNoService, false},
		{"panics", "GET / HTTP/1.1\r\n", client.ErrBadRequest, false},
	} {
		req := route{t: t, url: "http://web"}.request("GET", "/", nil)
		req.Method = test.method
		_, err := c.Transport("web", test.service).RoundTrip(req) //nolint:bodyclose // there is no response
		if !errors.Is(err, test.want) || client.MaybeRan(err) != test.maybeRan {
			t.Errorf("%+v gave %v", test, err)
		}
	}
}

func TestOneConnectionUsesAllInstancesAndAShutdownFailsNoRequest(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	var handled, answered atomic.Int64
	start := func() (*client.Client, <-chan struct{}) {
		busy, count := make(chan struct{}), new(atomic.Int64)
		return provide(cluster, "web", upstream(t, http1, "", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handled.Add(1)
			if count.Add(1) == 100 {
				close(busy)
			}
			_, _ = io.Copy(w, r.Body)
		}))), busy
	}
	old, oldBusy := start()
	r := forward(t, h2c, cluster.Dial("shop", nil).Transport("web", "api"))
	r.fetch(r.request("GET", "/", nil)) // the others share its connection
	answered.Add(1)

	var (
		callers sync.WaitGroup
		stop    atomic.Bool
	)
	finish := func() {
		stop.Store(true)
		callers.Wait()
	}
	defer finish()
	for range 16 {
		callers.Go(func() {
			for !stop.Load() {
				res, err := r.Post(r.url, "text/plain", strings.NewReader("ping"))
				if err != nil {
					t.Error(err)
					return
				}
				if body, err := io.ReadAll(res.Body); err != nil || string(body) != "ping" {
					t.Errorf("got %d, %q and %v", res.StatusCode, body, err)
				}
				_ = res.Body.Close()
				answered.Add(1)
			}
		})
	}
	for range 3 {
		next, nextBusy := start()
		receive(t, oldBusy)
		receive(t, nextBusy)
		must(t, old.Shutdown(testContext(t)))
		old, oldBusy = next, nextBusy
	}
	finish()
	if handled.Load() != answered.Load() {
		t.Errorf("%d requests were handled, and %d answered", handled.Load(), answered.Load())
	}
}

func TestARequestOutlivesTheLeaderAndNotItsProvider(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewCluster(t, 3)
	provider := provide(cluster, "web", upstream(t, http1, "", http.HandlerFunc(echoDuplex)))
	r := forward(t, http1, cluster.Dial("shop", nil).Transport("web", "api"))
	body, send := io.Pipe()
	defer send.Close()
	go func() { _, _ = io.WriteString(send, "before") }()
	res := r.send(r.request("POST", "/", body))
	expectNext(t, res.Body, "before")

	cluster.Stop(cluster.Leader())
	_, _ = io.WriteString(send, "after")
	expectNext(t, res.Body, "after")

	_ = provider.Close()
	if _, err := io.ReadAll(res.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("without its provider, the body ended with %v", err)
	}
}

func TestAnUpstreamsURLIsChecked(t *testing.T) {
	for _, target := range []string{"", "127.0.0.1:8080", "ftp://host", "http://", "http://user:secret@host", "http://host?secret", "http://::1:80"} {
		if _, err := httpproxy.NewUpstream(target); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v", target, err)
		}
	}
}
