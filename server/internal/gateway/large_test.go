package gateway_test

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/server"
)

// largeFixture provides files/echo, files/count and files/generate through a gateway whose
// limit on a payload is 1 KiB. counted gets the error with which each body of count ends.
func largeFixture(t *testing.T) (shop caller, counted chan error) {
	s := newFixture(t, func(cfg *server.Config) { cfg.Limits.MaxPayload = 1024 })
	mux, counted := client.NewMux(), make(chan error, 8)
	mux.HandleReader("echo", func(_ context.Context, _ *client.Request, body io.Reader, answer io.Writer) error {
		_, err := io.Copy(answer, body)
		return err
	})
	mux.HandleReader("count", func(_ context.Context, _ *client.Request, body io.Reader, answer io.Writer) error {
		n, err := io.Copy(io.Discard, body)
		counted <- err
		fmt.Fprint(answer, n)
		return err
	})
	mux.HandleReader("generate", func(_ context.Context, req *client.Request, _ io.Reader, answer io.Writer) error {
		size, _ := strconv.Atoi(req.Header("size"))
		_, err := io.WriteString(answer, strings.Repeat("x", size))
		if req.Header("fail") != "" {
			return client.ErrConflict
		}
		return err
	})
	s.dial(client.Config{Seeds: []string{s.node.ClientAddress()}, App: "files", Key: s.addApp("files").key, Services: mux})
	return s.addApp("shop", "files"), counted
}

// rawRequest writes the head of a POST, and returns its connection.
func (u caller) rawRequest(target, version, headers string) net.Conn {
	conn, err := dialFrom("")(u.fixture.context(), "tcp", u.fixture.node.GatewayAddress())
	must(u.fixture.t, err)
	context.AfterFunc(u.fixture.context(), func() { _ = conn.Close() })
	fmt.Fprintf(conn, "POST /call/%s HTTP/%s\r\nHost: gateway\r\nAuthorization: Basic %s\r\n%s\r\n\r\n",
		target, version, base64.StdEncoding.EncodeToString([]byte(u.app+":"+u.key)), headers)
	return conn
}

func TestBodiesAndAnswersMayHaveAnySize(t *testing.T) {
	shop, _ := largeFixture(t)
	for _, size := range []int{1024, 1025, 20 << 20} {
		body := strings.Repeat("0123456789abcdefghi", size/19+1)[:size]
		if r := shop.call("files/echo", body).want(t, 200, ""); r.body != body {
			t.Errorf("of %d bytes, %d came back", size, len(r.body))
		}
	}
	zipped := compress(gzip.NewWriter, strings.Repeat("x", 1<<20))
	r := shop.call("files/count", zipped, "Content-Encoding: gzip", "Accept: application/json").want(t, 200, "")
	if r.body != "1048576" || r.header.Get("Content-Type") != "application/json" {
		t.Errorf("it answered %q with %v", r.body, r.header)
	}
	if r := shop.call("files/generate", "", "Soe-Header-Size: 1000000").want(t, 200, ""); len(r.body) != 1000000 {
		t.Errorf("the answer has %d bytes", len(r.body))
	}
	shop.call("files/echo", strings.Repeat("x", 1025), "Soe-Durable: true").want(t, 413, "too_large")
}

func TestACutAnswerIsAnErrorOrAnAbortedResponse(t *testing.T) {
	shop, _ := largeFixture(t)
	shop.call("files/generate", strings.Repeat("x", 2000), "Soe-Header-Size: 1024", "Soe-Header-Fail: yes").want(t, 409, "conflict")
	shop.call("files/generate", "", "Soe-Header-Size: 100000", "Soe-Header-Fail: yes").want(t, 200, "unreadable")

	response, err := http.ReadResponse(bufio.NewReader(shop.rawRequest("files/generate", "1.0", "Soe-Header-Size: 100000\r\nContent-Length: 0")), nil)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusBadGateway {
		t.Errorf("HTTP/1.0, which cannot abort a response, got %s", response.Status)
	}
}

func TestACutBodyFailsItsHandler(t *testing.T) {
	shop, counted := largeFixture(t)
	conn := shop.rawRequest("files/count", "1.1", "Content-Length: 1000000")
	_, err := io.WriteString(conn, strings.Repeat("x", 100000))
	must(t, err)
	eventually(t, "the call has a stream", func() bool {
		app, err := shop.fixture.admin.App(shop.fixture.context(), "files")
		return err == nil && app.Streams == 1
	})
	must(t, conn.Close())
	if err := <-counted; err == nil {
		t.Error("the handler read a clean end")
	}
	zipped := compress(gzip.NewWriter, strings.Repeat("x", 1<<20))
	shop.call("files/count", zipped[:len(zipped)-1], "Content-Encoding: gzip").want(t, 400, "bad_request")
	wantError(t, <-counted, client.ErrBadRequest, "cut short")
}

func TestAnAnswerThatComesBeforeTheBodysEndClosesTheConnection(t *testing.T) {
	shop, _ := largeFixture(t)
	conn := shop.rawRequest("files/generate", "1.1", "Soe-Header-Size: 5\r\nContent-Length: 100000")
	_, err := io.WriteString(conn, strings.Repeat("x", 2000))
	must(t, err)
	in := bufio.NewReader(conn)
	response, err := http.ReadResponse(in, nil)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if _, end := in.ReadByte(); err != nil || string(body) != "xxxxx" || !response.Close || !errors.Is(end, io.EOF) {
		t.Errorf("got %q and %v, and then %v; the headers are %v", body, err, end, response.Header)
	}
}
