package gateway

import (
	"errors"
	"net/http"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wire"
)

// httpStatus returns the status that stands for an error's code.
func httpStatus(e *client.Error) int {
	switch e.Code {
	case client.ErrBadCredentials, client.ErrRevoked, client.ErrBanned, client.ErrTooLarge:
		// If the handler ran, these codes are about its answer or about calls that it
		// made. A 4xx would wrongly blame this request.
		if e.MaybeRan {
			return http.StatusBadGateway
		}
	}
	switch e.Code {
	case client.ErrBadRequest:
		return http.StatusBadRequest
	case client.ErrBadCredentials, client.ErrRevoked:
		return http.StatusUnauthorized
	case client.ErrNotAuthorized, client.ErrBanned:
		return http.StatusForbidden
	case client.ErrNotFound, client.ErrNoService:
		return http.StatusNotFound
	case client.ErrConflict:
		return http.StatusConflict
	case client.ErrTooLarge:
		return http.StatusRequestEntityTooLarge
	case client.ErrLimit:
		return http.StatusTooManyRequests
	case client.ErrUnsupported:
		return http.StatusNotImplemented
	case client.ErrOutcomeUnknown, client.ErrReplyLost:
		return http.StatusBadGateway
	case client.ErrOverloaded, client.ErrUnavailable, client.ErrMailboxFull, client.ErrClosed:
		return http.StatusServiceUnavailable
	case client.ErrDeadline:
		return http.StatusGatewayTimeout
	}
	return http.StatusInternalServerError
}

// fail answers with err, which comes from a pooled session or is a refusal of the
// Node. Of any other error it cannot be known whether the call ran.
func fail(w http.ResponseWriter, err error) {
	e, ok := errors.AsType[*client.Error](err)
	if refusal, refused := errors.AsType[*wire.Error](err); refused && !ok {
		e = &client.Error{Code: client.Code(refusal.Code), Message: refusal.Message}
	} else if !ok {
		e = &client.Error{Code: client.ErrUnavailable, Message: err.Error(), MaybeRan: true}
	}
	writeError(w, httpStatus(e), e)
}

// writeError writes the JSON of an error. It invites a retry only if no handler can have run.
func writeError(w http.ResponseWriter, status int, e *client.Error) {
	switch {
	case status == http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Basic realm="soe", charset="UTF-8"`)
	case !e.MaybeRan && (status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable):
		w.Header().Set("Retry-After", "1")
	}
	body := wire.Error{Code: string(e.Code), Message: e.Message, MaybeRan: e.MaybeRan}
	respond(w, status, "application/json", append(body.JSON(), '\n'))
}
