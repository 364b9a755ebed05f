package httpproxy

import (
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpstream"
	"github.com/soe-router/soe/internal/names"
)

const (
	// connectTimeout bounds the connection to the service, and also its TLS handshake.
	connectTimeout = 10 * time.Second
	// IdleConnTimeout is shorter than the time for which common servers keep an idle
	// connection. A request that raced with the server's close could not be retried, since
	// it may have run.
	IdleConnTimeout = time.Second
	maxIdleConns    = 1024
)

// An Upstream is a handler for client.Mux.HandleHTTP that sends each request on to one service.
type Upstream struct {
	// PreserveHost gives the service the caller's Host, in place of its own URL's.
	PreserveHost bool
	// OnError, if set, is told why the service did not answer. The caller is not, since it
	// need not learn the service's address.
	OnError func(error)

	target *url.URL
	// Each of these takes one kind of request.
	grpc, webSocket, other *http.Transport
}

// NewUpstream returns the proxy to a URL whose scheme is http, https, or h2c for a service
// that speaks only HTTP/2 without TLS. Its errors leave out the URL, which may hold a password.
func NewUpstream(target string) (*Upstream, error) {
	if err := names.CheckBrackets(target); err != nil {
		return nil, err
	}
	u, err := url.Parse(target)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" && u.Scheme != "h2c":
		return nil, errors.New("it is not a URL such as http://127.0.0.1:8080")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the URL cannot have a user, a query or a fragment: each request brings its own")
	}
	var http1, http2 http.Protocols
	http1.SetHTTP1(true)
	http2.SetUnencryptedHTTP2(true)
	other := http1
	switch u.Scheme {
	case "https":
		http2 = http1
		http2.SetHTTP2(true) // TLS negotiates the version
		other = http2
	case "h2c":
		u.Scheme, other = "http", http2
	}
	return &Upstream{target: u, grpc: newTransport(http2), webSocket: newTransport(http1), other: newTransport(other)}, nil
}

// newTransport uses no proxy. One that the environment names is for reaching the cluster.
func newTransport(protocols http.Protocols) *http.Transport {
	return &http.Transport{
		Protocols: &protocols, DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, TLSHandshakeTimeout: connectTimeout,
		MaxIdleConnsPerHost: maxIdleConns, IdleConnTimeout: IdleConnTimeout,
		DisableCompression: true, MaxResponseHeaderBytes: httpstream.MaxHeaderBytes,
	}
}

func (u *Upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.Trim(u.target.Path, "/") != "" && LeavesRoot(r.URL.Path) {
		writeError(w, r, client.Errorf(client.ErrBadRequest, `the path has a ".." segment, which could lead out of the service`))
		return
	}
	transport := u.other
	if httpstream.IsWebSocket(r.Header) {
		transport = u.webSocket
	} else if httpstream.IsGRPC(r.Header) {
		transport = u.grpc
	}
	serve(w, r, httputil.ReverseProxy{Transport: transport, Rewrite: u.rewrite, ModifyResponse: u.modifyResponse, ErrorHandler: u.fail})
}

func (u *Upstream) rewrite(p *httputil.ProxyRequest) {
	p.SetURL(u.target)
	if u.PreserveHost {
		p.Out.Host = p.In.Host
	}
	if p.Out.Body != nil {
		// ReverseProxy hides the body's Close. Without it, a response in HTTP/2 could not
		// end while the caller has yet to finish its request.
		p.Out.Body = p.In.Body
	}
}

// modifyResponse drops ErrorHeader. A service that had done its work, and then passed on the
// error of a service that it called, would otherwise say that its request is safe to repeat.
func (u *Upstream) modifyResponse(response *http.Response) error {
	response.Header.Del(ErrorHeader)
	u.rewriteLocation(response)
	return nil
}

// rewriteLocation takes the upstream's own URL out of a Location, since a caller cannot reach that.
func (u *Upstream) rewriteLocation(response *http.Response) {
	location, base := response.Header.Get("Location"), strings.TrimSuffix(u.target.EscapedPath(), "/")
	if location == "" {
		return
	}
	path := strings.TrimPrefix(location, u.target.Scheme+"://"+u.target.Host)
	if rest, ok := strings.CutPrefix(path, base+"/"); ok && !strings.HasPrefix(rest, "/") && !strings.HasPrefix(rest, `\`) {
		response.Header.Set("Location", "/"+rest)
	}
}

// fail answers a request that the service did not. Even after a failed dial it may have run,
// because that dial may have been net/http's second attempt.
func (u *Upstream) fail(w http.ResponseWriter, r *http.Request, err error) {
	if u.OnError != nil && r.Context().Err() == nil {
		u.OnError(err)
	}
	e := &client.Error{Code: client.ErrHandler, Message: "the HTTP service did not answer", MaybeRan: true}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		e.Code, e.Message = client.ErrUnavailable, "the provider cannot reach its HTTP service"
	}
	writeError(w, r, e)
}
