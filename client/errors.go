package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/internal/wire"
)

// A Code is the kind of an [Error], and matches it in errors.Is. A handler may
// use codes of its own.
type Code string

// Error returns the code itself.
func (c Code) Error() string { return string(c) }

// The codes that the router and this package use.
const (
	ErrNotFound       Code = wire.CodeNotFound       // no such app, or no instance that could take the call
	ErrNoService      Code = wire.CodeNoService      // the app has instances, and none provides the service
	ErrNotAuthorized  Code = wire.CodeNotAuthorized  // the app may not make this call
	ErrOverloaded     Code = wire.CodeOverloaded     // a queue or the provider's table of calls is full
	ErrTooLarge       Code = wire.CodeTooLarge       // the payload or its answer is over the cluster's limit
	ErrBadRequest     Code = wire.CodeBadRequest     // a setting, an option or a payload is invalid
	ErrDeadline       Code = wire.CodeDeadline       // also matches context.DeadlineExceeded
	ErrCanceled       Code = wire.CodeCanceled       // also matches context.Canceled
	ErrOutcomeUnknown Code = wire.CodeOutcomeUnknown // a session ended while the call was in flight
	ErrReplyLost      Code = wire.CodeReplyLost      // the call ran, and its answer was dropped before a failover ended
	ErrHandler        Code = calls.CodeHandler       // the handler returned an error without a code
	ErrPanic          Code = session.CodePanic       // the handler panicked
	ErrBadAnswer      Code = session.CodeBadAnswer   // the answer could not be decoded
	ErrClosed         Code = session.CodeClosed      // the client was shut down or closed

	ErrUnavailable    Code = wire.CodeUnavailable    // no leader was reached
	ErrBadCredentials Code = wire.CodeBadCredentials // no such app, or the wrong key
	ErrBanned         Code = wire.CodeBanned         // the app or its address is banned
	ErrRevoked        Code = wire.CodeRevoked        // the app was removed, or its key no longer works
	ErrConflict       Code = wire.CodeConflict       // the name or number is taken
	ErrLimit          Code = wire.CodeLimit          // the app is at one of the cluster's limits
	ErrUnsupported    Code = wire.CodeUnsupported    // the cluster does not know the request or the version
)

// An Error is how everything in this package fails.
type Error struct {
	Code    Code
	Message string
	// MaybeRan is false only when no handler has run or will run the call.
	MaybeRan bool
	// CallID is the id of the call that failed, which "soe calls --id" explains. It is empty
	// if the call was refused for its arguments, its context had already ended, or the client had no session.
	CallID string `json:",omitempty"`
	// HTTP is nil unless a handler has set it, as that of "soe provide --http" does.
	HTTP *HTTPError `json:",omitempty"`

	cause error
}

// An HTTPError is the part of an [Error] that is meant for HTTP. It travels to the
// caller, and the gateway answers with it.
type HTTPError struct {
	// Status is the response's status, such as 422.
	Status int
	// RetryAfter is in seconds, and is 0 if the response named no time.
	RetryAfter int
	// Body is the response's body. If that is not JSON or has over 16 KiB, the
	// caller gets up to 16 KiB of it as a JSON string.
	Body json.RawMessage
}

// Errorf makes an error with a code, which a handler can return. It supports %w.
func Errorf(code Code, format string, args ...any) *Error {
	err := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: err.Error(), cause: errors.Unwrap(err)}
}

// Error returns "code: message".
func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// Unwrap returns the local cause, if there is one. Causes do not cross the wire.
func (e *Error) Unwrap() error { return e.cause }

// Is matches the error's code, and the context error that the code stands for.
func (e *Error) Is(target error) bool {
	return target == e.Code ||
		target == context.DeadlineExceeded && e.Code == ErrDeadline ||
		target == context.Canceled && e.Code == ErrCanceled
}

// MaybeRan reports whether the call that returned err may have run. If not, it
// is safe to make again. It is true for nil and for an error of another package.
func MaybeRan(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return !ok || e.MaybeRan
}

// newError is how the session makes an Error.
func newError(e *wire.Error, cause error) error {
	return &Error{Code: Code(e.Code), Message: e.Message, MaybeRan: e.MaybeRan, CallID: e.CallID, HTTP: (*HTTPError)(e.HTTP), cause: cause}
}

// toWire turns a handler's error into its answer. That always has MaybeRan set,
// even if err comes from a further call of the handler's that did not run.
func toWire(err error) *wire.Error {
	code, message := ErrHandler, err.Error()
	var response *HTTPError
	if e, ok := errors.AsType[*Error](err); ok {
		code, message, response = e.Code, strings.TrimPrefix(message, string(e.Code)+": "), e.HTTP
	} else if c, ok := errors.AsType[Code](err); ok {
		code = c
	} else if errors.Is(err, context.DeadlineExceeded) {
		code = ErrDeadline
	} else if errors.Is(err, context.Canceled) {
		code = ErrCanceled
	}
	return session.HandlerError(string(cmp.Or(code, ErrHandler)), message, (*wire.HTTPError)(response))
}
