package console

import (
	"context"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/excerpt"
)

const (
	apiPrefix = "/api/v1"
	// readTimeout is long enough to outlast an ordinary failover, and changeTimeout
	// a slow handover as well.
	readTimeout   = 4 * time.Second
	changeTimeout = 15 * time.Second
	// transferTimeout bounds the reading of a body, and the writing of an answer.
	transferTimeout = time.Minute
	// Only a request with the admin key may have a large body.
	maxAdminBody = 8 << 20
	maxOtherBody = 4 << 10
)

// A route is one operation of the API.
type route struct {
	method, path, summary string
	requires              role
	needsLeader           bool
	in, out               reflect.Type // what openapi.json is generated from
	handle                func(*Console, *request) (any, error)
}

// A request is what a route's handler works with.
type request struct {
	*http.Request
	w    http.ResponseWriter
	ctx  context.Context // has the deadline of a read or a change
	role role
	// admin is the console's session with the leader. It is nil in a leaderless route.
	admin *admin.Client
}

// listContext is for a read that may take many pages. It has no deadline, so each page
// gets the session's timeout: a long list has the time that it needs, and the loss of
// the leader is still noticed.
func (r *request) listContext() context.Context { return r.Context() }

// none is the In or Out of a route that has none. As Out it gives the status 204.
type none struct{}

// newRoute makes a route that needs a leader. A GET requires the viewer key or
// the admin key, and any other method requires the admin key.
//
// The fields of In are filled from the request as their tags say: path, query or
// json. In both In and Out, a doc tag describes a field and an enum tag lists its
// values. The names of the types become the names of schemas in openapi.json, so
// renaming one changes the published API.
func newRoute[In, Out any](pattern, summary string, handle func(*Console, *request, In) (Out, error)) route {
	method, path, _ := strings.Cut(pattern, " ")
	rt := route{
		method: method, path: path, summary: summary, requires: roleAdmin, needsLeader: true,
		in: reflect.TypeFor[In](), out: reflect.TypeFor[Out](),
	}
	if method == http.MethodGet {
		rt.requires = roleViewer
	}
	rt.handle = func(c *Console, r *request) (any, error) {
		var in In
		if err := r.bind(&in); err != nil {
			return nil, err
		}
		return handle(c, r, in)
	}
	return rt
}

// leaderless marks a route that this node answers by itself, even without a leader.
func (rt route) leaderless() route {
	rt.needsLeader = false
	return rt
}

// public marks a leaderless route that requires no key.
func (rt route) public() route {
	rt.requires = roleNone
	return rt.leaderless()
}

// serveRoute returns the handler that runs a route and writes its answer.
func (c *Console) serveRoute(rt route) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		// A connection that does not support deadlines is served without them.
		controller := http.NewResponseController(w)
		if req.ContentLength != 0 {
			_ = controller.SetReadDeadline(time.Now().Add(transferTimeout))
		}
		answer, err := c.runRoute(rt, &request{Request: req, w: w})
		_ = controller.SetWriteDeadline(time.Now().Add(transferTimeout))
		_, empty := answer.(none)
		switch {
		case err != nil:
			writeError(w, err)
		case empty:
			w.WriteHeader(http.StatusNoContent)
		default:
			writeJSON(w, http.StatusOK, answer)
		}
	}
}

// runRoute checks the request's key, fills in the rest of r, and calls the route's handler.
func (c *Console) runRoute(rt route, r *request) (answer any, err error) {
	if rt.requires != roleNone {
		r.role, err = c.authorize(r.Request, rt.requires)
		if err != nil {
			return nil, err
		}
	}
	maxBody, timeout := int64(maxOtherBody), readTimeout
	if rt.requires == roleAdmin {
		maxBody, timeout = maxAdminBody, changeTimeout
		defer func() { c.afterChange(r, err) }()
	}
	r.Body = http.MaxBytesReader(r.w, r.Body, maxBody)
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	r.ctx = ctx
	if rt.needsLeader {
		r.admin, err = c.waitForSession(ctx)
		if err != nil {
			return nil, err
		}
	}
	return rt.handle(c, r)
}

// afterChange follows every request that may have changed something, even one that
// failed, since its outcome can be unknown.
func (c *Console) afterChange(r *request, err error) {
	c.registry.invalidate()
	c.bans.invalidate()
	c.status.invalidate()
	// The cluster's audit log names only this node, so the requester's address is logged here.
	c.cfg.Logger.Info("console request", "method", r.Method, "path", excerpt.Text(r.URL.Path), "from", r.RemoteAddr, "ok", err == nil)
}
