package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/soe-router/soe/client"
)

var errNoLeader = client.Errorf(client.ErrUnavailable, "no leader answered this node in time")

func badRequest(format string, args ...any) error {
	return client.Errorf(client.ErrBadRequest, format, args...)
}

// A problem is the body of every error.
type problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// httpStatuses has the status of each error code. Any other code gives 500.
var httpStatuses = map[client.Code]int{
	client.ErrBadRequest:     http.StatusBadRequest,
	client.ErrLimit:          http.StatusBadRequest,
	client.ErrBadCredentials: http.StatusUnauthorized,
	client.ErrNotAuthorized:  http.StatusForbidden,
	client.ErrNotFound:       http.StatusNotFound,
	client.ErrConflict:       http.StatusConflict,
	client.ErrTooLarge:       http.StatusRequestEntityTooLarge,
	client.ErrOverloaded:     http.StatusTooManyRequests,
	client.ErrUnavailable:    http.StatusServiceUnavailable,
	client.ErrOutcomeUnknown: http.StatusGatewayTimeout,
}

// writeError answers with a problem.
func writeError(w http.ResponseWriter, err error) {
	e, ok := errors.AsType[*client.Error](err)
	switch {
	case !ok:
		e = &client.Error{Code: "internal", Message: err.Error()}
	case e.Code == client.ErrDeadline, e.Code == client.ErrCanceled, e.Code == client.ErrClosed, e.Code == client.ErrRevoked:
		// These are about the console's own session, and not about the request.
		e = errNoLeader
	case e.Code == client.ErrBadCredentials:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	writeJSON(w, cmp.Or(httpStatuses[e.Code], http.StatusInternalServerError), problem{string(e.Code), e.Message})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the reader has gone
}
