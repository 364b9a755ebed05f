// Package httpproxy has the two reverse proxies at the ends of an HTTP request's stream.
// [Forward] takes requests from a port, for "soe forward --http" and the gateway.
// [Upstream] passes them to a service, for "soe provide --upstream". Both are
// httputil.ReverseProxy, set up to change as little as it can. docs/http.md is their manual.
package httpproxy

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"
)

// flushInterval is how long a part of a body of a stated length may wait for the next.
// Any other body is passed on at once.
const flushInterval = 10 * time.Millisecond

// forwardingHeaders tell of the proxies that a request has passed.
var forwardingHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

// discardLog takes ReverseProxy's note of a cut body, which the caller sees as an error.
var discardLog = log.New(io.Discard, "", 0)

// serve runs a request through a copy of proxy. Its Rewrite starts from the request as it came.
func serve(w http.ResponseWriter, r *http.Request, proxy httputil.ReverseProxy) {
	rewrite, modify := proxy.Rewrite, proxy.ModifyResponse
	proxy.BufferPool, proxy.ErrorLog = buffers{}, discardLog
	proxy.Rewrite = func(p *httputil.ProxyRequest) {
		// ReverseProxy has re-encoded an odd query, copied the trailers before they have
		// values, and removed what earlier proxies said.
		p.Out.URL.RawQuery, p.Out.Trailer = p.In.URL.RawQuery, p.In.Trailer
		p.Out.URL.RawPath = EscapedPath(p.In.URL)
		for _, name := range forwardingHeaders {
			if values := p.In.Header[name]; values != nil {
				p.Out.Header[name] = values
			}
		}
		if p.Out.Header["X-Forwarded-Host"] == nil && p.In.Host != "" {
			p.Out.Header.Set("X-Forwarded-Host", p.In.Host)
		}
		if p.Out.Header["X-Forwarded-Proto"] == nil {
			p.Out.Header.Set("X-Forwarded-Proto", scheme(p.In))
		}
		rewrite(p)
	}
	// ReverseProxy does not close an upgraded connection that it refuses.
	var body io.Closer = http.NoBody
	defer func() { _ = body.Close() }()
	proxy.ModifyResponse = func(response *http.Response) error {
		body = response.Body
		if response.Header["Content-Type"] == nil {
			w.Header()["Content-Type"] = nil // or a type would be guessed
		}
		// An empty response must not be flushed, since gRPC needs it in one frame.
		if response.ContentLength > 0 {
			proxy.FlushInterval = flushInterval
		}
		return modify(response)
	}
	proxy.ServeHTTP(w, r)
}

func scheme(r *http.Request) string {
	if r.TLS != nil {
		return "https"
	}
	return "http"
}

// needsEscape matches a character that net/url does not allow in an escaped path.
var needsEscape = regexp.MustCompile(`[^\w.~!$&'()*+,;=:@\[\]%/-]`)

// EscapedPath returns the path of a request's URL with the escapes that it came with. If the
// path has a character such as "|", u.EscapedPath starts again from the decoded path, which
// turns %2F into a slash. Here only that character is escaped.
func EscapedPath(u *url.URL) string {
	if u.RawPath == "" {
		return u.EscapedPath()
	}
	return needsEscape.ReplaceAllStringFunc(u.RawPath, url.PathEscape)
}

// LeavesRoot reports whether a decoded path has a segment that some server or browser
// takes for "..", so that it may lead out of a prefix that is put before it.
func LeavesRoot(path string) bool {
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' }) {
		if name, _, _ := strings.Cut(segment, ";"); name == ".." {
			return true
		}
	}
	return false
}

type buffer [32 << 10]byte

var bufferPool = sync.Pool{New: func() any { return new(buffer) }}

// buffers is an httputil.BufferPool.
type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*buffer)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*buffer)(b)) }
