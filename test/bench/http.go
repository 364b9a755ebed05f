package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
)

// startProxies starts two of Go's reverse proxies in a row, each in a process of its own.
func startProxies(ctx context.Context, t *trial, entry, exit string) error {
	middle, err := freeAddresses(1)
	if err != nil {
		return err
	}
	for _, hop := range []serverInfo{{Callers: middle[0], Providers: exit}, {Callers: entry, Providers: middle[0]}} {
		if _, _, err := t.startChild(ctx, roleServer, hop); err != nil {
			return err
		}
	}
	return nil
}

// serveProxy passes the requests at one address to the other. Like SOE's proxies, it
// keeps its connections and reuses its buffers.
func serveProxy(j job) error {
	ln, err := net.Listen("tcp", j.Server.Callers)
	if err != nil {
		return err
	}
	target := &url.URL{Scheme: "http", Host: j.Server.Providers}
	go func() {
		_ = http.Serve(ln, &httputil.ReverseProxy{
			Rewrite:    func(r *httputil.ProxyRequest) { r.SetURL(target) },
			Transport:  &http.Transport{MaxIdleConnsPerHost: j.Shape.InFlight},
			BufferPool: &bufferPool{sync.Pool{New: func() any { return new([32 << 10]byte) }}},
		})
	}()
	return nil
}

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*[32 << 10]byte)[:] }
func (p *bufferPool) Put(b []byte) { p.pool.Put((*[32 << 10]byte)(b)) }

// serveHTTPEcho answers each request with its body.
func serveHTTPEcho(ln net.Listener) {
	_ = http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the caller notices a wrong answer
		_, _ = w.Write(body)
	}))
}

// An httpCaller posts over HTTP/1.1, with a connection for each request in flight.
type httpCaller struct {
	client *http.Client
	url    string
}

func newHTTPCaller(j job) httpCaller {
	transport := &http.Transport{MaxIdleConnsPerHost: j.Shape.InFlight}
	return httpCaller{&http.Client{Transport: transport}, "http://" + j.Server.Callers + "/echo"}
}

func (c httpCaller) call(payload []byte) ([]byte, error) {
	// The transport may still be reading the body when the answer comes and the payload is changed.
	response, err := c.client.Post(c.url, "application/octet-stream", bytes.NewReader(bytes.Clone(payload)))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", response.Status, body)
	}
	return body, err
}

func (c httpCaller) close() error {
	c.client.CloseIdleConnections()
	return nil
}
