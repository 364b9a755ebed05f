package httpproxy_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/coder/websocket"

	"github.com/soe-router/soe/soetest"
)

func TestRequestsAndResponsesPassUnchanged(t *testing.T) {
	onEveryRoute(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
		w.Header()["Content-Type"] = nil
		for _, name := range []string{"Authorization", "X-Many", "Accept-Encoding", "User-Agent"} {
			w.Header()["Got-"+name] = r.Header[name]
		}
		w.WriteHeader(http.StatusTeapot)
		fmt.Fprintf(w, "<html>%s %s %d %s", r.Method, r.RequestURI, r.ContentLength, body)
	}, func(t *testing.T, r route) {
		for _, target := range []string{"/", "/a%2Fb//../c?x=1;y=%zz&x=2", "//double", "/empty?"} {
			res, body := r.fetch(r.request("PROPFIND", target, strings.NewReader("hello"),
				"Authorization", "Bearer own", "X-Many", "1", "X-Many", "2", "User-Agent", ""))
			if want := "<html>PROPFIND " + target + " 5 hello"; res.StatusCode != http.StatusTeapot || body != want || res.ContentLength != int64(len(want)) {
				t.Errorf("got %d with %d bytes: %q, want %q", res.StatusCode, res.ContentLength, body, want)
			}
			expectHeaders(t, res.Header, map[string]string{
				"Set-Cookie": "a=1|b=2", "Content-Type": "", "Got-Authorization": "Bearer own", "Got-X-Many": "1|2",
				"Got-Accept-Encoding": "", "Got-User-Agent": "",
			})
		}
	})
}

func TestResponsesWithoutABody(t *testing.T) {
	onEveryRoute(t, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "dropped")
	}, func(t *testing.T, r route) {
		if res, body := r.fetch(r.request("HEAD", "/200", nil)); res.ContentLength != 7 || body != "" {
			t.Errorf("HEAD gave a length of %d, and %q", res.ContentLength, body)
		}
		for _, status := range []int{http.StatusNoContent, http.StatusNotModified} {
			if res, body := r.fetch(r.request("GET", fmt.Sprint("/", status), nil)); res.StatusCode != status || body != "" {
				t.Errorf("got %d and %q, want an empty %d", res.StatusCode, body, status)
			}
		}
	})
}

func TestBodiesOfEverySize(t *testing.T) {
	data := make([]byte, 300_000) // several windows
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	onEveryRoute(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.ContentLength >= 0 {
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		}
		_, _ = w.Write(body[:len(body)/3])
		_, _ = w.Write(body[len(body)/3:])
	}, func(t *testing.T, r route) {
		for _, size := range []int{0, 1, 4096, 4097, 16 << 10, 16<<10 + 1, len(data)} {
			for _, body := range []io.Reader{bytes.NewReader(data[:size]), iotest.HalfReader(bytes.NewReader(data[:size]))} {
				if _, got := r.fetch(r.request("PUT", "/", body, "Expect", "100-continue")); got != string(data[:size]) {
					t.Errorf("%d bytes from a %T came back as %d others", size, body, len(got))
				}
			}
		}
	})
}

func TestTrailersPassBothWays(t *testing.T) {
	long := strings.Repeat("x", 3000)
	onEveryRoute(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "Announced")
		_, _ = io.Copy(w, r.Body)
		w.(http.Flusher).Flush()
		w.Header().Set("Announced", r.Trailer.Get("Checksum")+r.Trailer.Get("Soe-Caller"))
		w.Header().Set(http.TrailerPrefix+"Unannounced", long)
	}, func(t *testing.T, r route) {
		req := r.request("POST", "/", iotest.HalfReader(strings.NewReader("body")))
		req.Trailer = http.Header{"Checksum": {"abc"}, "Soe-Caller": {"forged"}}
		res, _ := r.fetch(req)
		expectHeaders(t, res.Trailer, map[string]string{"Announced": "abc", "Unannounced": long})
	})
}

func TestBothBodiesFlowAtOnce(t *testing.T) {
	onEveryRoute(t, echoDuplex, func(t *testing.T, r route) {
		for _, length := range []int64{-1, 8} {
			body, send := io.Pipe()
			req := r.request("POST", "/", body)
			req.ContentLength = length
			go func() { _, _ = io.WriteString(send, "ping") }()
			res := r.send(req)
			expectNext(t, res.Body, "ping")
			_, _ = io.WriteString(send, "pong")
			_ = send.Close()
			if rest, err := io.ReadAll(res.Body); err != nil || string(rest) != "pong" {
				t.Errorf("the rest is %q and %v", rest, err)
			}
		}
	})
}

func TestAResponseEndsWhileItsRequestIsStillOpen(t *testing.T) {
	onEveryRoute(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		http.Error(w, "no", http.StatusForbidden)
		w.(http.Flusher).Flush()
	}, func(t *testing.T, r route) {
		body, send := io.Pipe()
		defer send.Close()
		go func() { _, _ = io.WriteString(send, "the start") }()
		if res, got := r.fetch(r.request("POST", "/", body)); res.StatusCode != http.StatusForbidden || got != "no\n" {
			t.Errorf("got %d and %q", res.StatusCode, got)
		}
	})
}

func TestEventsArriveAtOnceAndALeavingCallerEndsTheHandler(t *testing.T) {
	ended := make(chan struct{}, 1)
	onEveryRoute(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/download" {
			w.Header().Set("Content-Length", "1000")
		} else {
			w.Header().Set("Content-Type", "text/event-stream")
		}
		_, _ = io.WriteString(w, "data: 1\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		ended <- struct{}{}
	}, func(t *testing.T, r route) {
		res := r.send(r.request("GET", "/download", nil))
		expectNext(t, res.Body, "data: 1\n\n")
		_ = res.Body.Close()
		receive(t, ended)

		ctx, cancel := context.WithCancel(testContext(t))
		res = r.send(r.request("GET", "/events", nil).WithContext(ctx))
		expectNext(t, res.Body, "data: 1\n\n")
		cancel()
		receive(t, ended)
		if _, err := io.ReadAll(res.Body); !errors.Is(err, context.Canceled) {
			t.Errorf("the body ended with %v", err)
		}
	})
}

func TestEarlyHintsPass(t *testing.T) {
	onEveryRoute(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
		_, _ = io.WriteString(w, "page")
	}, func(t *testing.T, r route) {
		hints := make(chan string, 1)
		ctx := httptrace.WithClientTrace(testContext(t), &httptrace.ClientTrace{Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
			hints <- fmt.Sprint(status, h["Link"])
			return nil
		}})
		_, body := r.fetch(r.request("GET", "/", nil).WithContext(ctx))
		if hint := receive(t, hints); hint != "103 [</a.css>]" || body != "page" {
			t.Errorf("got %q and then %q", hint, body)
		}
	})
}

func TestWebSocketsPass(t *testing.T) {
	onEveryRoute(t, func(w http.ResponseWriter, r *http.Request) {
		ws, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		go func() { // a hijacked connection outlives its handler
			conn := websocket.NetConn(context.Background(), ws, websocket.MessageBinary)
			defer conn.Close()
			_, _ = io.WriteString(conn, r.Header.Get("Soe-Caller"))
			_, _ = io.Copy(conn, conn)
		}()
	}, func(t *testing.T, r route) {
		if r.version == h2c {
			r.Client = &http.Client{} // a WebSocket starts as HTTP/1.1
		}
		ctx, cancel := context.WithCancel(testContext(t))
		ws, _, err := websocket.Dial(ctx, r.url, &websocket.DialOptions{HTTPClient: r.Client}) //nolint:bodyclose // the WebSocket owns it
		cancel()
		must(t, err)
		conn := websocket.NetConn(testContext(t), ws, websocket.MessageBinary)
		expectNext(t, conn, "shop")
		_, err = io.WriteString(conn, "ping")
		must(t, err)
		expectNext(t, conn, "ping")
		must(t, conn.Close())
	})
}

func TestACutResponseNeverLooksWhole(t *testing.T) {
	cut := make(chan struct{})
	onEveryRoute(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/short" {
			w.Header().Set("Content-Length", "100")
		}
		_, _ = io.WriteString(w, strings.Repeat("part", 10))
		w.(http.Flusher).Flush()
		<-cut
		if r.URL.Path != "/short" {
			panic(http.ErrAbortHandler)
		}
	}, func(t *testing.T, r route) {
		for _, path := range []string{"/short", "/aborted"} {
			res := r.send(r.request("GET", path, nil))
			expectNext(t, res.Body, "part")
			cut <- struct{}{}
			if _, err := io.ReadAll(res.Body); err == nil || errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s ended with %v", path, err)
			}
		}
	})
}

// An errgroup cancels its context with io.EOF if one of its goroutines returns that.
func TestAContextThatEndsWithEOFDoesNotMakeABodyLookWhole(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	provide(cluster, "web", http.HandlerFunc(sendPartAndWait))
	r := route{&http.Client{Transport: cluster.Dial("shop", nil).Transport("web", "api")}, t, "http://web", ""}
	ctx, cancel := context.WithCancelCause(testContext(t))
	res := r.send(r.request("GET", "/", nil).WithContext(ctx))
	expectNext(t, res.Body, "part")
	cancel(io.EOF)
	if _, err := io.ReadAll(res.Body); !errors.Is(err, context.Canceled) {
		t.Errorf("the body ended with %v", err)
	}
}

// sendPartAndWait starts a response of no stated length, and never finishes it.
func sendPartAndWait(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, "part")
	w.(http.Flusher).Flush()
	<-r.Context().Done()
	panic(http.ErrAbortHandler)
}

func TestACutRequestNeverLooksWhole(t *testing.T) {
	started, results := make(chan struct{}, 1), make(chan error, 1)
	onEveryRoute(t, func(_ http.ResponseWriter, r *http.Request) {
		started <- struct{}{}
		_, err := io.ReadAll(r.Body)
		results <- err
	}, func(t *testing.T, r route) {
		body, send := io.Pipe()
		go func() {
			_, _ = io.WriteString(send, "part")
			<-started
			send.CloseWithError(errors.New("the disk failed"))
		}()
		res, err := r.Do(r.request("POST", "/", body))
		if err == nil {
			t.Errorf("the request got %d", res.StatusCode)
			_ = res.Body.Close()
		}
		if receive(t, results) == nil {
			t.Error("the handler read a clean end")
		}
	})
}
