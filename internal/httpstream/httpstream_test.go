package httpstream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

// A scriptedConn reads fixed bytes, and keeps what is written.
type scriptedConn struct {
	Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *scriptedConn) Read(p []byte) (int, error)      { return c.in.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error)     { return c.out.Write(p) }
func (c *scriptedConn) Close() error                    { return nil }
func (c *scriptedConn) CloseWithError(error) error      { return nil }
func (c *scriptedConn) SetReadDeadline(time.Time) error { return nil }

// fetch returns the response to a GET whose stream has these bytes and then a clean end.
func fetch(stream string) (body []byte, trailer http.Header, err error) {
	req, _ := http.NewRequest(http.MethodGet, "http://app/", nil)
	res, err := RoundTrip(req, func(context.Context, []byte) (Conn, error) { return &scriptedConn{in: strings.NewReader(stream)}, nil })
	if err != nil {
		return nil, nil, err
	}
	defer res.Body.Close()
	body, err = io.ReadAll(res.Body)
	return body, res.Trailer, err
}

func TestEveryPrefixOfAResponseIsAnError(t *testing.T) {
	for _, whole := range []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbody",
		"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nbo\r\n2\r\ndy\r\n0\r\nA: b\r\n\r\n",
	} {
		if body, _, err := fetch(whole); err != nil || string(body) != "body" {
			t.Errorf("the whole gave %q and %v", body, err)
		}
		for n := range len(whole) {
			if _, _, err := fetch(whole[:n]); err == nil {
				t.Errorf("%q looks whole", whole[:n])
			}
		}
	}
}

func TestAProviderCannotSwitchProtocolsUnasked(t *testing.T) {
	if _, _, err := fetch("HTTP/1.1 101 Switching Protocols\r\n\r\n"); !errors.Is(err, ErrInvalidResponse) {
		t.Errorf("got %v", err)
	}
}

func TestTrailersHaveTheLimitOfHeaders(t *testing.T) {
	for size, fits := range map[int]bool{MaxHeaderBytes - 7: true, MaxHeaderBytes - 6: false} {
		_, trailer, err := fetch("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nA: " + strings.Repeat("a", size) + "\r\n\r\n")
		if fits != (err == nil) || fits && len(trailer.Get("A")) != size {
			t.Errorf("a trailer of %d bytes gave %d and %v", size, len(trailer.Get("A")), err)
		}
	}
}

// FuzzServe checks that any bytes get a whole response, and that none forge the caller.
func FuzzServe(f *testing.F) {
	f.Add("GET / HTTP/1.1\r\nSoe_Caller: x\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n")
	f.Add("POST /a HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nSoe-Caller: x\r\n\r\n")
	f.Add("PUT / HTTP/1.1\r\nContent-Type: application/grpc\r\nContent-Length: 2\r\n\r\nab")
	f.Fuzz(func(t *testing.T, stream string) {
		conn := &scriptedConn{in: strings.NewReader(stream)}
		method := ""
		err := Serve(t.Context(), conn, Identity{Caller: "shop"}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			method = r.Method
			_, _ = io.Copy(w, r.Body)
			var callers []string
			for _, h := range []http.Header{r.Header, r.Trailer} {
				for name, values := range h {
					if strings.EqualFold(strings.NewReplacer("_", "-", " ", "").Replace(name), "soe-caller") {
						callers = append(callers, values...)
					}
				}
			}
			if len(callers) != 1 || callers[0] != "shop" {
				t.Errorf("the callers are %q", callers)
			}
		}))
		if err != nil {
			t.Fatal(err)
		}
		if _, _, err := fetch(conn.out.String()); err != nil && method != http.MethodHead {
			t.Errorf("the response %q gave %v", &conn.out, err)
		}
		_, _, _ = fetch(stream) // a caller must not panic on any bytes either
	})
}
