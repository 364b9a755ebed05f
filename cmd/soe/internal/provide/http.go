package provide

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpheader"
	"github.com/soe-router/soe/internal/wire"
)

// idleConnection is shorter than common servers keep one. A call that met such
// a close half way could not be repeated, since it may have run.
const idleConnection = time.Second

// HTTP returns a handler that POSTs each call's payload to one URL, of which a
// caller can change nothing. Why the service was out of reach goes to logf, and
// not to the caller, who need not know where it is.
func HTTP(target string, logf func(format string, args ...any)) (client.Handler, error) {
	if u, err := url.Parse(target); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("it is not a URL such as http://127.0.0.1:8080/path") // it may hold a password
	}
	web := &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		// There is no proxy: that of the environment is the way out to the cluster.
		Transport: &http.Transport{
			MaxIdleConnsPerHost: wire.DefaultWindow, IdleConnTimeout: idleConnection,
			DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		},
	}
	return func(ctx context.Context, req *client.Request) ([]byte, error) {
		post, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(req.Payload))
		if err != nil {
			return nil, err
		}
		if post.Header, err = httpHeaders(ctx, req); err != nil {
			return nil, err
		}
		status, body, err := exchange(web, post)
		switch {
		case err != nil && ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			logf("The HTTP service failed: %v", err)
			if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
				return nil, client.Errorf(client.ErrUnavailable, "the provider cannot reach its HTTP service")
			}
			return nil, errors.New("the HTTP service did not give a whole answer")
		case status/100 != 2:
			return nil, statusError(status, body)
		case len(body) > maxAnswer:
			return nil, client.Errorf(client.ErrTooLarge, "the HTTP service sent more than %d bytes", maxAnswer)
		}
		return body, nil
	}, nil
}

func exchange(web *http.Client, post *http.Request) (status int, body []byte, err error) {
	response, err := web.Do(post)
	if err != nil {
		return 0, nil, errors.Unwrap(err) // without the URL, whose query may be a secret
	}
	defer response.Body.Close()
	body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	return response.StatusCode, body, err
}

// httpHeaders describes a call. A caller's own headers get a prefix, so none can
// pass for Soe-Caller, Host, Authorization or any other that a server trusts.
func httpHeaders(ctx context.Context, req *client.Request) (http.Header, error) {
	h := http.Header{}
	for name, value := range req.Headers() {
		// Nor does a look-alike get through. CGI and WSGI read "_" as "-".
		if !strings.HasPrefix(strings.ReplaceAll(strings.ToLower(name), "_", "-"), "soe-") {
			h.Set(httpheader.ToHTTP(name), value)
		}
	}
	if h.Get("Content-Type") == "" {
		h.Set("Content-Type", "application/octet-stream")
		if json.Valid(req.Payload) {
			h.Set("Content-Type", "application/json")
		}
	}
	h.Set("User-Agent", "soe")
	h.Set("Soe-Caller", req.App)
	h.Set("Soe-Caller-Instance", strconv.Itoa(req.Instance))
	h.Set("Soe-Service", req.Service)
	if key := req.OrderKey(); key != "" {
		h.Set("Soe-Order-Key", key)
	}
	if deadline, ok := ctx.Deadline(); ok {
		h.Set("Soe-Timeout", fmt.Sprintf("%dms", max(time.Until(deadline).Milliseconds(), 1)))
	}
	if d := req.Delivery; d != nil {
		h.Set("Soe-Message-Id", strconv.FormatUint(d.ID, 10))
		h.Set("Soe-Attempt", strconv.Itoa(d.Attempt))
	}
	for name, values := range h {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(values[0]) {
			return nil, client.Errorf(client.ErrBadRequest, "this service speaks HTTP, which cannot carry the name or value of the header %q", name)
		}
	}
	return h, nil
}

var statusCodes = map[int]client.Code{
	http.StatusBadRequest:            client.ErrBadRequest,
	http.StatusUnsupportedMediaType:  client.ErrBadRequest,
	http.StatusUnprocessableEntity:   client.ErrBadRequest,
	http.StatusUnauthorized:          client.ErrNotAuthorized,
	http.StatusForbidden:             client.ErrNotAuthorized,
	http.StatusNotFound:              client.ErrNotFound,
	http.StatusGone:                  client.ErrNotFound,
	http.StatusConflict:              client.ErrConflict,
	http.StatusRequestEntityTooLarge: client.ErrTooLarge,
	http.StatusTooManyRequests:       client.ErrOverloaded,
	http.StatusNotImplemented:        client.ErrUnsupported,
	http.StatusServiceUnavailable:    client.ErrUnavailable,
	http.StatusGatewayTimeout:        client.ErrDeadline,
}

// statusError lets a service choose its code, with the protocol's own JSON.
func statusError(status int, body []byte) error {
	var own wire.Error
	if json.Unmarshal(body, &own) == nil && own.Code != "" && len(own.Code) <= 64 && own.Message != "" {
		return client.Errorf(client.Code(own.Code), "%s", own.Message)
	}
	code, ok := statusCodes[status]
	if !ok {
		code = client.ErrHandler
	}
	detail := (&tail{last: body[:min(len(body), maxComplaint)]}).text()
	if status/100 == 3 {
		detail = ", and redirects are not followed"
	}
	return client.Errorf(code, "the HTTP service answered %d %s%s", status, http.StatusText(status), detail)
}
