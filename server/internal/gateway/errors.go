package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpheader"
	"github.com/soe-router/soe/internal/wire"
)

// A requestError is a bad_request of the gateway's own, for which HTTP has a more
// exact status than 400.
type requestError struct {
	status  int
	message string
}

func (e *requestError) Error() string { return e.message }

func badRequest(status int, format string, args ...any) error {
	return &requestError{status, fmt.Sprintf(format, args...)}
}

// serviceStatus returns the status that stands for the one a service answered with.
// That is the same, unless a client would take it to be about its own request to the
// gateway, and would then ask for a password or repeat a call that has run.
func serviceStatus(status int) int {
	switch status {
	case http.StatusUnauthorized:
		return http.StatusForbidden
	case http.StatusMethodNotAllowed, http.StatusProxyAuthRequired, http.StatusRequestTimeout, http.StatusLengthRequired,
		http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusUpgradeRequired,
		http.StatusHTTPVersionNotSupported, http.StatusNetworkAuthenticationRequired:
		return http.StatusBadGateway
	}
	if status < 400 || status > 599 {
		return http.StatusBadGateway
	}
	return status
}

// httpStatus returns the status that stands for an error.
func httpStatus(e *client.Error) int {
	if e.HTTP != nil && e.HTTP.Status != 0 {
		return serviceStatus(e.HTTP.Status)
	}
	switch e.Code {
	case client.ErrBadCredentials, client.ErrRevoked, client.ErrKeyExpired, client.ErrBanned, client.ErrTooLarge:
		// If the handler ran, these codes are about its answer or about calls that it
		// made. A 4xx would wrongly blame this request.
		if e.MaybeRan {
			return http.StatusBadGateway
		}
	}
	switch e.Code {
	case client.ErrBadRequest:
		return http.StatusBadRequest
	case client.ErrBadCredentials, client.ErrRevoked, client.ErrKeyExpired:
		return http.StatusUnauthorized
	case client.ErrNotAuthorized, client.ErrBanned:
		return http.StatusForbidden
	case client.ErrNotFound, client.ErrNoService, client.ErrOffline:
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

// fail answers with err, which is a requestError, comes from a pooled session or is
// a refusal of the Node. Of any other error it cannot be known whether the call ran.
func fail(w http.ResponseWriter, err error) {
	status, e := describeError(err)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm="soe", charset="UTF-8"`)
	}
	writeError(w, status, e)
}

// describeError returns the status and the body for an error that fail takes.
func describeError(err error) (int, *client.Error) {
	if mistake, ok := errors.AsType[*requestError](err); ok {
		return mistake.status, &client.Error{Code: client.ErrBadRequest, Message: mistake.message}
	}
	e, ok := errors.AsType[*client.Error](err)
	if refusal, refused := errors.AsType[*wire.Error](err); refused && !ok {
		e = &client.Error{Code: client.Code(refusal.Code), Message: refusal.Message}
	} else if !ok {
		e = &client.Error{Code: client.ErrUnavailable, Message: err.Error(), MaybeRan: true}
	}
	return httpStatus(e), e
}

// writeError writes the JSON of an error. It invites a retry only if no handler can
// have run, or if the service itself does.
func writeError(w http.ResponseWriter, status int, e *client.Error) {
	switch {
	case e.HTTP != nil && e.HTTP.RetryAfter > 0:
		w.Header().Set("Retry-After", strconv.Itoa(e.HTTP.RetryAfter))
	case !e.MaybeRan && (status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable):
		w.Header().Set("Retry-After", "1")
	}
	if e.CallID != "" {
		w.Header().Set(httpheader.CallID, e.CallID)
	}
	body := wire.Error{
		Code: string(e.Code), Message: e.Message, MaybeRan: e.MaybeRan, CallID: w.Header().Get(httpheader.CallID), HTTP: (*wire.HTTPError)(e.HTTP),
	}
	respond(w, status, "application/json", append(body.JSON(), '\n'))
}
