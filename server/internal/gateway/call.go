package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/contentcoding"
	"github.com/soe-router/soe/internal/wire"
)

// smallAnswer is the size up to which an answer is never dropped for want of room.
const smallAnswer = 64 << 10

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
	ctx, cancel := context.WithTimeout(r.Context(), settings.timeout)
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
	reserved, err := g.budget.reserve(s.app)
	if err != nil {
		return err
	}
	defer reserved.release()
	payload, err := g.readBody(w, r, reserved)
	if err != nil {
		return err
	}

	if settings.durable {
		if err := s.client.Post(ctx, app, service, payload, settings.options...); err != nil {
			return err
		}
		respond(w, http.StatusAccepted, "application/octet-stream", nil)
		return nil
	}
	answer, err := s.client.Call(ctx, app, service, payload, settings.options...)
	if err != nil {
		return err
	}
	// From here on a client that is slow to read holds the answer's memory, and no
	// longer the body's.
	fits := reserved.resize(len(answer))
	if !fits && len(answer) > smallAnswer {
		return &client.Error{Code: client.ErrReplyLost, MaybeRan: true, Message: "the call ran, and the gateway has no room for its answer"}
	}
	contentType := "application/octet-stream"
	if namesJSON(r.Header.Values("Accept")) && json.Valid(answer) {
		contentType = "application/json"
	}
	respond(w, http.StatusOK, contentType, answer)
	return nil
}

// authenticate returns the session of the request's app and key. The router
// sees only the gateway, so what depends on the client's address is checked here.
func (g *Gateway) authenticate(ctx context.Context, r *http.Request) (*session, error) {
	app, key, _ := r.BasicAuth()
	key = wire.TrimKey(key)
	if app == "" || key == "" {
		return nil, client.Errorf(client.ErrBadCredentials, "give your app and its key by Basic authentication; with curl, -u APP:KEY")
	}
	address := r.RemoteAddr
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

// readBody reads and decodes the payload, and grows the reservation as it arrives.
// The limit holds both before and after decoding.
func (g *Gateway) readBody(w http.ResponseWriter, r *http.Request, reserved *reservation) (payload []byte, err error) {
	limit := int64(g.limits.MaxPayload)
	if r.ContentLength > limit {
		return nil, errBodyTooLarge(limit)
	}
	body := http.MaxBytesReader(w, r.Body, limit)
	content, err := contentcoding.NewReader(r.Header, body)
	if err == nil {
		payload, err = io.ReadAll(&reservingReader{http.MaxBytesReader(w, io.NopCloser(content), limit), reserved})
	}
	if err == nil {
		// A decoder may stop short of the body's end, and net/http notices a client
		// that hangs up only from there on.
		_, err = io.Copy(io.Discard, body)
	}
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case err == nil || errors.Is(err, client.ErrOverloaded):
		return payload, err
	case tooLarge:
		return nil, errBodyTooLarge(limit)
	case errors.Is(err, contentcoding.ErrUnsupported):
		w.Header().Set("Accept-Encoding", contentcoding.Supported)
		return nil, badRequest(http.StatusUnsupportedMediaType, "%v", err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, badRequest(http.StatusRequestTimeout, "the body took over %v", transferTimeout)
	}
	return nil, client.Errorf(client.ErrBadRequest, "the body was cut short, or does not match its Content-Encoding")
}

func errBodyTooLarge(limit int64) error {
	return client.Errorf(client.ErrTooLarge, "the body is over the limit of %d bytes", limit)
}

// respond writes a whole response, which has transferTimeout to leave.
func respond(w http.ResponseWriter, status int, contentType string, body []byte) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout))
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // an error means that no one is left to tell
}
