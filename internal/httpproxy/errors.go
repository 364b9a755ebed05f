package httpproxy

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpheader"
	"github.com/soe-router/soe/internal/httpstream"
	"github.com/soe-router/soe/internal/wire"
)

// ErrorHeader has the code of an error that is SOE's, and not the service's.
const ErrorHeader = "Soe-Error"

// These are the status codes of gRPC that stand for SOE's errors.
const (
	grpcInvalidArgument  = 3
	grpcDeadlineExceeded = 4
	grpcPermissionDenied = 7
	grpcUnavailable      = 14
)

// statuses returns the statuses of HTTP and gRPC for an error. None is 404 or 401, which a
// client would take for the service's word on a resource or on its own credentials.
func statuses(code client.Code) (httpStatus, grpcStatus int) {
	switch code {
	case client.ErrBadRequest:
		return http.StatusBadRequest, grpcInvalidArgument
	case client.ErrNotAuthorized, client.ErrBanned, client.ErrRevoked, client.ErrBadCredentials, client.ErrKeyExpired:
		return http.StatusForbidden, grpcPermissionDenied
	case client.ErrNotFound, client.ErrNoService, client.ErrOffline, client.ErrOverloaded, client.ErrUnavailable, client.ErrClosed, client.ErrLimit:
		return http.StatusServiceUnavailable, grpcUnavailable
	case client.ErrDeadline:
		return http.StatusGatewayTimeout, grpcDeadlineExceeded
	}
	return http.StatusBadGateway, grpcUnavailable
}

// writeError answers a request that got no response from its service.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	e, ok := errors.AsType[*client.Error](err)
	if !ok {
		e = &client.Error{Code: client.ErrOutcomeUnknown, Message: err.Error(), MaybeRan: true}
	}
	httpStatus, grpcStatus := statuses(e.Code)
	h := w.Header()
	h.Set(ErrorHeader, url.PathEscape(string(e.Code))) // a provider may choose any code
	if e.CallID != "" {
		h.Set(httpheader.CallID, e.CallID)
	}
	if httpstream.IsGRPC(r.Header) {
		h.Set("Content-Type", "application/grpc")
		h.Set("Grpc-Status", strconv.Itoa(grpcStatus))
		h.Set("Grpc-Message", url.PathEscape(e.Error()))
		w.WriteHeader(http.StatusOK)
		return
	}
	if httpStatus == http.StatusServiceUnavailable && !e.MaybeRan {
		h.Set("Retry-After", "1")
	}
	h.Set("Content-Type", "application/json")
	w.WriteHeader(httpStatus)
	body := wire.Error{Code: string(e.Code), Message: e.Message, MaybeRan: e.MaybeRan, CallID: e.CallID}
	_, _ = w.Write(append(body.JSON(), '\n')) // an error means that no one is left to tell
}
