package gateway

import (
	"errors"
	"net/http"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wire"
)

func status(e *client.Error) int {
	switch e.Code {
	case client.ErrBadCredentials, client.ErrRevoked, client.ErrBanned, client.ErrTooLarge:
		// After the handler ran, these speak of its answer or of its own calls, and not of this request.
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

// fail answers with an error of the client, or a refusal of the node.
func fail(w http.ResponseWriter, err error) {
	e, ok := errors.AsType[*client.Error](err)
	if refusal, refused := errors.AsType[*wire.Error](err); refused && !ok {
		e = &client.Error{Code: client.Code(refusal.Code), Message: refusal.Message}
	} else if !ok {
		e = &client.Error{Code: client.ErrUnavailable, Message: err.Error(), MaybeRan: true}
	}
	writeError(w, status(e), e)
}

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
