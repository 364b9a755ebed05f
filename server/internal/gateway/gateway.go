// Package gateway lets clients in over HTTP. POST /call/APP/SERVICE makes one
// call, on a session that is shared by all requests with the same app and key.
// /http/APP/SERVICE/ passes any request on to an HTTP service, on the same sessions.
// An endpoint's address, NAME@APP, stands wherever APP does.
// /ws carries the wire protocol in a WebSocket. docs/reference/gateway.md is its manual.
package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/httpproxy"
	"github.com/soe-router/soe/internal/names"
)

// A Node is what the gateway needs of the node that it runs on. Its refusals are
// of type *wire.Error.
type Node interface {
	// Dial connects a pooled session to the node's router. The router sees the node
	// itself as the client, so the gateway must check what depends on an address.
	Dial(ctx context.Context, network, address string) (net.Conn, error)
	// Serve gives the router a connection that speaks the wire protocol, from a
	// client at the address.
	Serve(conn net.Conn, address string)
	// Banned returns a refusal if the app or the client's address is banned.
	Banned(app, address string) error
	// CheckLogin returns a refusal if the client's address has tried too many wrong keys.
	CheckLogin(address, app string) error
	// LoginFailed counts a wrong key from the client's address.
	LoginFailed(address, app string)
}

// Config sets up a Gateway.
type Config struct {
	// Name is the node's, and labels the gateway's sessions.
	Name    string
	Origins Origins
	Limits  Limits
	// Middleware, if set, sees each request before the gateway does.
	Middleware func(http.Handler) http.Handler
	Logger     *slog.Logger
}

// Limits bound what requests may hold. MaxPayload is required, and any other
// field that is zero has its default.
type Limits struct {
	// MaxPayload bounds what is held of one body or answer. A larger one is streamed.
	MaxPayload int
	// Requests bounds the requests under way, and Bytes their bodies and answers. One
	// app may have a quarter of each, and one endpoint a sixty-fourth.
	Requests, Bytes int
	// Sessions bounds the pooled sessions, and Logins the logins under way.
	Sessions, Logins int
	// Idle is how long a session outlives its last request.
	Idle time.Duration
}

// DefaultBytes is the default of Limits.Bytes.
const DefaultBytes = 1 << 30

func (l Limits) withDefaults() Limits {
	l.Requests = cmp.Or(l.Requests, 16384)
	l.Bytes = max(cmp.Or(l.Bytes, DefaultBytes), appShare*l.MaxPayload)
	l.Sessions = cmp.Or(l.Sessions, 4096)
	l.Logins = cmp.Or(l.Logins, 1024)
	l.Idle = cmp.Or(l.Idle, 5*time.Minute)
	return l
}

const (
	maxHeaderBytes = 32 << 10
	headerTimeout  = 10 * time.Second
	// transferTimeout is how long a request may take to arrive, and its answer to leave.
	transferTimeout = time.Minute
	// abortTimeout is how long the requests that a shutdown has cut short may take
	// to send their errors.
	abortTimeout = time.Second
)

// callMethods is the Allow header of a call's URL.
const callMethods = "POST, OPTIONS"

// A Gateway serves one port.
type Gateway struct {
	node     Node
	origins  Origins
	limits   Limits
	sessions *pool
	budget   *budget
	server   *http.Server
}

// New returns a gateway, which must be closed.
func New(cfg Config, node Node) *Gateway {
	limits := cfg.Limits.withDefaults()
	g := &Gateway{node: node, origins: cfg.Origins, limits: limits, budget: newBudget(limits)}
	g.sessions = newPool(limits, func(ctx context.Context, app, key string) (*client.Client, error) {
		// HTTP's answer to a rate is a 429, so the login does not wait one out.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		// A request must not put an endpoint online, or replace the login of its device.
		endpoint, _ := names.SplitAddress(app)
		return client.Dial(ctx, client.Config{
			Seeds: []string{"local"}, Dialer: node.Dial, App: app, Key: key, Name: "gateway on " + cfg.Name, Logger: cfg.Logger,
			OnDialError: func(error) { cancel() }, Timeout: defaultTimeout, CallOnly: endpoint != "",
		})
	})
	g.server = &http.Server{
		Handler: http.HandlerFunc(g.route), ConnContext: withConn,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: transferTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug),
	}
	if cfg.Middleware != nil {
		g.server.Handler = cfg.Middleware(g.server.Handler)
	}
	return g
}

// Serve serves ln until Shutdown or Close.
func (g *Gateway) Serve(ln net.Listener) { _ = g.server.Serve(ln) }

// Shutdown closes the port, and lets the requests under way finish until ctx
// ends. WebSockets belong to the router, and last until it closes them.
func (g *Gateway) Shutdown(ctx context.Context) {
	if err := g.server.Shutdown(ctx); err != nil {
		// Time has run out. Closing the sessions fails their calls, so each client
		// gets an error that says whether its call may have run.
		g.sessions.close()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = g.server.Shutdown(ctx) // Close ends the rest
	}
	g.Close()
}

// Close cuts the requests under way, and logs the sessions out.
func (g *Gateway) Close() {
	_ = g.server.Close()
	g.sessions.close()
}

// route checks a request's origin and picks its handler. It does without an
// http.ServeMux, whose redirects and errors are not JSON.
func (g *Gateway) route(w http.ResponseWriter, r *http.Request) {
	// Payloads are anyone's bytes, so no browser may guess their type or run them.
	h := w.Header()
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Security-Policy", "default-src 'none'; sandbox")
	h.Set("Cache-Control", "no-store")

	if origin := r.Header.Get("Origin"); origin != "" {
		// A browser that remembers a key for Basic authentication sends it along with
		// any site's form, so other sites must be refused and not merely denied CORS.
		if !g.origins.allows(origin, r.Host) {
			fail(w, client.Errorf(client.ErrNotAuthorized, "the origin %s is not in --gateway-origins", excerpt.Quote(origin)))
			return
		}
		h.Set("Access-Control-Allow-Origin", origin)
		h.Set("Access-Control-Expose-Headers", "Retry-After, WWW-Authenticate, Accept-Encoding, Allow, Soe-Call-Id")
		h.Set("Vary", "Origin")
	}

	target, isCall := strings.CutPrefix(r.URL.Path, "/call/")
	app, service, _ := strings.Cut(target, "/")
	switch {
	case r.URL.Path == "/ws":
		g.upgrade(w, r)
	case strings.HasPrefix(httpproxy.EscapedPath(r.URL), proxyPrefix):
		g.serveProxy(w, r)
	case !isCall || app == "" || service == "" || strings.Contains(service, "/"):
		fail(w, client.Errorf(client.ErrNotFound, "this is an SOE gateway: POST to /call/APP/SERVICE, send HTTP to /http/APP/SERVICE/PATH, or open a WebSocket at /ws"))
	case r.Method == http.MethodPost:
		if err := g.call(w, r, app, service); err != nil {
			fail(w, err)
		}
	case r.Method == http.MethodOptions:
		h.Set("Allow", callMethods)
		preflight(w, r, http.MethodPost)
	default:
		h.Set("Allow", callMethods)
		fail(w, badRequest(http.StatusMethodNotAllowed, "a call is a POST; with curl, add -d BODY or -X POST"))
	}
}
