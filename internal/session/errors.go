package session

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
)

// The codes of errors that arise in the client. The router's are in package wire.
const (
	CodePanic     = wire.CodePanic
	CodeBadAnswer = "bad_answer"
	CodeClosed    = "closed"
)

// A codedError is an error inside the session. Exported methods pass it through
// export, so it never reaches a user.
type codedError struct {
	Code     string
	Message  string
	MaybeRan bool
	CallID   string
	HTTP     *wire.HTTPError
	cause    error
	// retryAfter is when a login that came too soon should be tried again, or 0.
	retryAfter time.Duration
	// noID says that a name did not resolve because the app has no id for the service.
	noID bool
}

// isTransient reports whether a control request failed only because the router could not
// serve it just then, or because its connection was lost.
func (e *codedError) isTransient() bool {
	return e.Code == wire.CodeUnavailable || e.Code == wire.CodeOverloaded || e.Code == wire.CodeOutcomeUnknown
}

func (e *codedError) Error() string { return e.Code + ": " + e.Message }

func fromWire(e *wire.Error) *codedError {
	retryAfter := milliseconds(e.RetryAfterMS)
	// A leader of the first release marks its limit on the rate of logins only by these words.
	if e.Code == wire.CodeLimit && strings.HasSuffix(e.Message, " logins per second") {
		retryAfter = cmp.Or(retryAfter, 250*time.Millisecond)
	}
	return &codedError{Code: e.Code, Message: e.Message, MaybeRan: e.MaybeRan, HTTP: e.HTTP, retryAfter: retryAfter}
}

// errorf makes a codedError. It supports %w.
func errorf(code, format string, args ...any) *codedError {
	err := fmt.Errorf(format, args...)
	return &codedError{Code: code, Message: err.Error(), cause: errors.Unwrap(err)}
}

// contextError says that ctx has ended, before anything was sent.
func contextError(ctx context.Context) *codedError {
	code := wire.CodeCanceled
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		code = wire.CodeDeadline
	}
	return errorf(code, "%w", context.Cause(ctx))
}

// export turns an error into the one that a user gets, and nil into nil. It needs no lock.
func (s *Session) export(e *codedError) error {
	if e == nil {
		return nil
	}
	return s.cfg.NewError(&wire.Error{Code: e.Code, Message: e.Message, MaybeRan: e.MaybeRan, CallID: e.CallID, HTTP: e.HTTP}, e.cause)
}

// exportAny is export for an error that may or may not have a code.
func (s *Session) exportAny(err error) error {
	switch e := err.(type) { //nolint:errorlint // a wrapper must keep its own message
	case *codedError:
		return s.export(e)
	case *wire.Error:
		return s.export(fromWire(e))
	}
	return err
}

// codeOf returns the code of a *codedError, and "" for any other error.
func codeOf(err error) string {
	if e, ok := errors.AsType[*codedError](err); ok {
		return e.Code
	}
	return ""
}

// isLimit reports whether a limit refused a login, or a connection before its login.
func isLimit(err error) bool {
	refusal, ok := errors.AsType[*wire.Error](err)
	return ok && refusal.Code == wire.CodeLimit || codeOf(err) == wire.CodeLimit
}

// These bound the text of a handler's error on the wire, and its HTTP body.
const (
	maxMessage  = 8 << 10
	maxHTTPBody = 16 << 10
)

// HandlerError returns the answer to a call whose handler ran and failed.
// response may be nil, and is not kept.
func HandlerError(code, message string, response *wire.HTTPError) *wire.Error {
	if len(message) > maxMessage {
		message = excerpt.Shorten(message, maxMessage)
	}
	e := &wire.Error{Code: code, Message: message, MaybeRan: true}
	if response != nil {
		e.HTTP = &wire.HTTPError{Status: response.Status, RetryAfter: response.RetryAfter, Body: boundedJSON(response.Body)}
	}
	return e
}

// boundedJSON returns a copy of body if that is JSON within maxHTTPBody, or is
// empty. Otherwise it returns its beginning as a JSON string.
func boundedJSON(body []byte) json.RawMessage {
	if len(body) == 0 || len(body) <= maxHTTPBody && json.Valid(body) && utf8.Valid(body) {
		return bytes.Clone(body)
	}
	text, _ := json.Marshal(string(body[:min(len(body), maxHTTPBody)])) // a string always encodes
	return text
}
