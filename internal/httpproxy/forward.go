package httpproxy

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/httpstream"
)

const (
	headerTimeout = time.Minute
	// maxRequestsPerConn bounds the requests under way on one connection in HTTP/2.
	maxRequestsPerConn = 4096
)

// Forward is a handler for an http.Server that sends each request on to a provider. Any
// server but that of NewServer must refuse HTTP/1.0, in which a cut body would look whole.
type Forward struct {
	// Transport is from client.Client.Transport.
	Transport http.RoundTripper
	// ModifyResponse, if set, may change each response of the provider. Informational
	// responses, which it would not see, are then dropped.
	ModifyResponse func(*http.Response)
	// OnError, if set, is told of each request that got no response, before the error is written.
	OnError func(error)
}

// NewServer returns a server for HTTP/1.1, and for HTTP/2 without TLS. It limits the time
// of no request once its header has come.
func (f Forward) NewServer() *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler: f, Protocols: &protocols, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxRequestsPerConn},
		ReadHeaderTimeout: headerTimeout, MaxHeaderBytes: httpstream.MaxHeaderBytes,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
}

// connKey is the key of a request's connection in its context.
type connKey struct{}

func (f Forward) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conn, isTCP := r.Context().Value(connKey{}).(*net.TCPConn)
	if r.ProtoAtLeast(1, 1) || !isTCP {
		f.forward(w, r)
		return
	}
	// In HTTP/1.0 a body may end with its connection, so an orderly close would make a cut body
	// look whole. Until the body is whole, any close is a reset, even at this process's death.
	_ = conn.SetLinger(0)  // if the connection has failed, the first write says so
	f.forward(w, r)        // it panics if the body is cut
	_ = conn.SetLinger(-1) // the default
}

// forward sends one request on, and its response back.
func (f Forward) forward(w http.ResponseWriter, r *http.Request) {
	var body watchedBody
	// net/http has HTTP/1 read the rest of a request before it sends a response, unless the
	// connection ends with that. EnableFullDuplex would keep the connection, but is unsafe
	// here: the server panics if the handler returns before the body has been read.
	allowEarlyResponse := func() {
		if r.ProtoMajor == 1 && r.ContentLength != 0 && !body.ended.Load() {
			w.Header().Set("Connection", "close")
		}
	}
	transport := f.Transport
	if f.ModifyResponse != nil {
		transport = finalOnly{transport, r.Context()}
	}
	serve(w, r, httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(p *httputil.ProxyRequest) {
			if p.Out.Body != nil {
				body.ReadCloser, p.Out.Body = p.Out.Body, &body
			}
			rewriteForProvider(p)
		},
		ModifyResponse: func(response *http.Response) error {
			if f.ModifyResponse != nil {
				f.ModifyResponse(response)
			}
			allowEarlyResponse()
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if f.OnError != nil && r.Context().Err() == nil {
				f.OnError(err)
			}
			allowEarlyResponse()
			writeError(w, r, err)
		},
	})
}

// rewriteForProvider adds the client's address to X-Forwarded-For, and drops any upgrade but
// that to a WebSocket.
func rewriteForProvider(p *httputil.ProxyRequest) {
	h := p.Out.Header
	if address, _, err := net.SplitHostPort(p.In.RemoteAddr); err == nil {
		if earlier := h["X-Forwarded-For"]; earlier != nil {
			address = strings.Join(earlier, ", ") + ", " + address
		}
		h.Set("X-Forwarded-For", address)
	}
	if !httpstream.IsWebSocket(h) {
		delete(h, "Connection")
		delete(h, "Upgrade")
	}
}

// finalOnly sends a request with the context that it came with. That lacks the trace by
// which ReverseProxy learns of informational responses.
type finalOnly struct {
	transport http.RoundTripper
	ctx       context.Context
}

func (t finalOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.transport.RoundTrip(req.WithContext(t.ctx))
}

// A watchedBody tells whether a request's body has been read to its end.
type watchedBody struct {
	io.ReadCloser
	ended atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.ended.Store(true)
	}
	return n, err
}
