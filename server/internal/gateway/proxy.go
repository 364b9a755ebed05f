package gateway

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpheader"
	"github.com/soe-router/soe/internal/httpproxy"
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/internal/wire"
)

// proxyPrefix starts the path of a request that is passed on to an HTTP service.
const proxyPrefix = "/http/"

// keyHeader holds "APP:KEY", since Authorization is the service's. A browser cannot send it
// when it navigates, so no provider's page is ever shown at the gateway's origin.
const keyHeader = "Soe-Authorization"

// proxyBytes is what a request to an HTTP service counts for in the budget: its stream's
// first window.
const proxyBytes = 64 << 10

// banCheckInterval is how often the address of a request under way is checked against the bans.
const banCheckInterval = time.Second

// A proxyTarget is what a path below proxyPrefix names.
type proxyTarget struct {
	app, service string
	// prefix is the path up to the service's name, and rest what follows it. Both are as
	// the request spells them.
	prefix, rest string
}

func parseProxyTarget(u *url.URL) (t proxyTarget, err error) {
	path := httpproxy.EscapedPath(u)
	app, rest, _ := strings.Cut(strings.TrimPrefix(path, proxyPrefix), "/")
	service, _, _ := strings.Cut(rest, "/")
	if app == "" || service == "" {
		return t, client.Errorf(client.ErrNotFound, "name an app and its service: /http/APP/SERVICE/PATH")
	}
	t.rest = rest[len(service):]
	t.prefix = strings.TrimSuffix(path, t.rest)
	t.app, _ = url.PathUnescape(app) // EscapedPath returns only what is valid
	t.service, _ = url.PathUnescape(service)
	return t, nil
}

// serviceURL returns u as the service gets it.
func (t proxyTarget) serviceURL(u *url.URL) *url.URL {
	out := &url.URL{Path: "/", RawQuery: u.RawQuery, ForceQuery: u.ForceQuery}
	if t.rest != "" {
		out.Path, _ = url.PathUnescape(t.rest)
		out.RawPath = t.rest
	}
	return out
}

// serveProxy answers a request below proxyPrefix, whose origin route has checked.
func (g *Gateway) serveProxy(w http.ResponseWriter, r *http.Request) {
	if method := r.Header.Get("Access-Control-Request-Method"); r.Method == http.MethodOptions && method != "" {
		preflight(w, r, method)
		return
	}
	if r.Header.Get("Origin") != "" {
		w.Header().Set("Access-Control-Expose-Headers", "*")
	}
	if err := g.proxy(w, r); err != nil {
		refuseProxy(w, err)
	}
}

// proxy passes a request on to its service. If it returns an error, it has written nothing.
func (g *Gateway) proxy(w http.ResponseWriter, r *http.Request) error {
	target, err := parseProxyTarget(r.URL)
	if err != nil {
		return err
	}
	options, err := parseProxyHeaders(r.Header)
	if err != nil {
		return err
	}
	app, key, err := parseCredentials(r.Header.Get(keyHeader))
	if err != nil {
		return err
	}
	if app == "" || key == "" {
		return client.Errorf(client.ErrBadCredentials, `give your app and its key in a header; with curl, -H "%s: APP:KEY"`, keyHeader)
	}
	if !r.ProtoAtLeast(1, 1) {
		return badRequest(http.StatusHTTPVersionNotSupported, "this route needs HTTP/1.1, since a cut body would look whole in HTTP/1.0")
	}
	ctx, cancel := context.WithTimeout(r.Context(), defaultTimeout)
	defer cancel()
	s, err := g.sessionFor(ctx, r.RemoteAddr, app, key)
	if err != nil {
		return err
	}
	defer g.sessions.release(s)
	reserved, err := g.budget.reserve(s.caller)
	if err != nil {
		return err
	}
	defer reserved.release()
	fits := reserved.resize(proxyBytes)
	if !fits {
		return client.Errorf(client.ErrOverloaded, "the gateway has no memory for another request of this app")
	}

	// From here on the request may last as long as its service lets it.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // the next read reports a closed connection
	requestCtx, cut := context.WithCancelCause(r.Context())
	defer cut(nil)
	go g.cutIfBanned(requestCtx, cut, r.RemoteAddr)
	out := r.Clone(requestCtx)
	out.URL, out.Trailer = target.serviceURL(r.URL), r.Trailer
	out.Header.Set("X-Forwarded-Prefix", target.prefix)
	out.Header.Del("Cookie") // a browser's cookies for this host are other programs', such as the console's
	var id string
	options = append(options, client.SaveCallID(&id))
	httpproxy.Forward{
		Transport: s.client.Transport(target.app, target.service, options...), // which sends no Soe- header
		ModifyResponse: func(response *http.Response) {
			confine(w.Header(), response, target, out)
			response.Header.Set(httpheader.CallID, id)
		},
	}.ServeHTTP(w, out)
	return nil
}

// cutIfBanned cuts a request once its client's address is banned, and returns when ctx ends.
// The router cannot do that, because it sees only the gateway's session.
func (g *Gateway) cutIfBanned(ctx context.Context, cut context.CancelCauseFunc, address string) {
	for wait.Sleep(ctx, banCheckInterval) {
		if ban, ok := errors.AsType[*wire.Error](g.node.Banned("", address)); ok {
			cut(&client.Error{Code: client.Code(ban.Code), Message: ban.Message, MaybeRan: true})
			return
		}
	}
}

// parseProxyHeaders reads the options of a request's stream, and refuses any other Soe- header.
func parseProxyHeaders(header http.Header) ([]client.CallOption, error) {
	options := http.Header{}
	for name, values := range header {
		switch {
		case name == "Soe-Order-Key" || name == "Soe-Instance" || name == "Soe-Select" || name == "Soe-Wait":
			options[name] = values
		case name != keyHeader && strings.HasPrefix(name, "Soe-"):
			return nil, client.Errorf(client.ErrBadRequest, "the only Soe- headers here are %s, Soe-Order-Key, Soe-Instance, Soe-Select and Soe-Wait", keyHeader)
		}
	}
	settings, err := parseHeaders(options)
	return settings.options, err
}

// refuseProxy is fail for this route, where a client must tell the gateway's errors from
// the service's, and Basic authentication is of no use.
func refuseProxy(w http.ResponseWriter, err error) {
	status, e := describeError(err)
	w.Header().Set(httpproxy.ErrorHeader, string(e.Code))
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", keyHeader)
	}
	writeError(w, status, e)
}
