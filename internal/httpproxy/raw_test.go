package httpproxy_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/httpproxy"
	"github.com/soe-router/soe/soetest"
)

// This file has the requests that Go's HTTP client cannot send.

// serveForward returns the server of "soe forward --http" for a handler, and a function that
// sends it a request line on a new connection.
func serveForward(t *testing.T, handler http.Handler) (*http.Server, func(line string) response) {
	cluster := soetest.NewNode(t)
	provide(cluster, "web", handler)
	server := httpproxy.Forward{Transport: cluster.Dial("shop", nil).Transport("web", "api")}.NewServer()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
	return server, func(line string) response {
		conn, err := net.Dial("tcp", l.Addr().String())
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		must(t, conn.SetDeadline(time.Now().Add(testTimeout)))
		_, err = io.WriteString(conn, line+"\r\nHost: x\r\n\r\n")
		must(t, err)
		res, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // its connection is closed
		must(t, err)
		return response{res}
	}
}

func TestInHTTP10OnlyAWholeBodyEndsCleanly(t *testing.T) {
	t.Parallel()
	large, abort := strings.Repeat("part", 1<<20), make(chan struct{})
	mux := http.NewServeMux()
	mux.HandleFunc("/whole", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, large) })
	mux.HandleFunc("/endless", sendPartAndWait)
	mux.HandleFunc("/aborted", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "part")
		w.(http.Flusher).Flush()
		<-abort
		panic(http.ErrAbortHandler)
	})
	server, send := serveForward(t, mux)

	if body, err := io.ReadAll(send("GET /whole HTTP/1.0").Body); err != nil || string(body) != large {
		t.Errorf("the whole body gave %d bytes and %v", len(body), err)
	}
	expectCut := func(path string, cut func()) {
		res := send("GET " + path + " HTTP/1.0")
		expectNext(t, res.Body, "part")
		cut()
		if _, err := io.ReadAll(res.Body); err == nil || os.IsTimeout(err) {
			t.Errorf("%s ended with %v", path, err)
		}
	}
	expectCut("/aborted", func() { close(abort) })
	expectCut("/endless", func() { _ = server.Close() }) // as at the end of --drain-timeout
}
