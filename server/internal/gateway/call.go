package gateway

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpheader"
)

// call makes the call or the post that a request asks for, and writes the answer.
// If it returns an error, it has written nothing.
func (g *Gateway) call(w http.ResponseWriter, r *http.Request, app, service string) error {
	if r.URL.RawQuery != "" {
		return client.Errorf(client.ErrBadRequest, "a call takes no query: the body is its payload, and Soe- headers are its options")
	}
	settings, err := parseHeaders(r.Header)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), cmp.Or(settings.timeout, defaultTimeout))
	defer cancel()

	// The key is checked before the body is read, so that a request without a
	// valid key takes no memory.
	s, err := g.authenticate(ctx, r)
	if err != nil {
		return err
	}
	defer g.sessions.release(s)
	// A client that sends If-Match relies on it to prevent a lost update (RFC 9110, 13.1.1).
	if r.Header.Get("If-Match") != "" {
		return badRequest(http.StatusPreconditionFailed, "a service has no entity tag to match; to pass one to it, use Soe-Header-If-Match")
	}
	reserved, err := g.budget.reserve(s.caller)
	if err != nil {
		return err
	}
	defer reserved.release()
	payload, large, err := g.readBody(w, r, reserved)
	if err != nil {
		return err
	}
	var body io.Reader = bytes.NewBuffer(payload)
	if large != nil {
		body = large
		defer large.stop()
	}

	var id string
	settings.options = append(settings.options, client.SaveCallID(&id))
	if settings.durable {
		if large != nil {
			return client.Errorf(client.ErrTooLarge, "the body is over the limit of %d bytes for a mailbox", g.limits.MaxPayload)
		}
		if err := s.client.Post(ctx, app, service, payload, settings.options...); err != nil {
			return err
		}
		w.Header().Set(httpheader.CallID, id)
		respond(w, http.StatusAccepted, "application/octet-stream", nil)
		return nil
	}
	if settings.timeout == 0 {
		ctx = r.Context() // the session's own timeout then bounds each wait for the provider
	}
	answer, err := s.client.CallReader(ctx, app, service, body, settings.options...)
	if err != nil {
		return err
	}
	defer answer.Close()
	w.Header().Set(httpheader.CallID, id)
	return g.writeAnswer(w, r, answer, large, reserved)
}

// authenticate returns the session of the request's app and key.
func (g *Gateway) authenticate(ctx context.Context, r *http.Request) (*session, error) {
	user, password, _ := r.BasicAuth()
	app, key, err := parseCredentials(user + ":" + password)
	if err != nil {
		return nil, err
	}
	if app == "" || key == "" {
		return nil, client.Errorf(client.ErrBadCredentials, "give your app and its key by Basic authentication; with curl, -u APP:KEY")
	}
	return g.sessionFor(ctx, r.RemoteAddr, app, key)
}

// sessionFor returns the session of an app and key, which must be released. The router
// sees only the gateway, so what depends on the client's address is checked here.
func (g *Gateway) sessionFor(ctx context.Context, address, app, key string) (*session, error) {
	// This holds for pooled sessions too, or they would let keys be guessed without limit.
	if err := g.node.CheckLogin(address, app); err != nil {
		return nil, err
	}
	banned := g.node.Banned(app, address)
	if banned != nil {
		// A ban of the address is reported at once. A ban of the app is reported only
		// after the key has been checked, so that outsiders cannot learn of it.
		if err := g.node.Banned("", address); err != nil {
			return nil, err
		}
	}
	s, err := g.sessions.acquire(ctx, app, key, func() { g.node.LoginFailed(address, app) })
	if err == nil && banned != nil {
		g.sessions.release(s)
		return nil, banned
	}
	return s, err
}
