package session

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/soe-router/soe/internal/wire"
)

// The codes of errors that arise in the client. The router's are in package wire.
const (
	CodePanic     = "panic"
	CodeBadAnswer = "bad_answer"
	CodeClosed    = "closed"
)

// A codedError is an error inside the session. Exported methods pass it through
// export, so it never reaches a user.
type codedError struct {
	Code     string
	Message  string
	MaybeRan bool
	cause    error
}

func (e *codedError) Error() string { return e.Code + ": " + e.Message }

func fromWire(e *wire.Error) *codedError {
	return &codedError{Code: e.Code, Message: e.Message, MaybeRan: e.MaybeRan}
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
	return s.cfg.NewError(e.Code, e.Message, e.MaybeRan, e.cause)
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

// maxMessage bounds the text of a handler's error on the wire.
const maxMessage = 8 << 10

// HandlerError returns the answer to a call whose handler ran and failed.
func HandlerError(code, message string) *wire.Error {
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + "..."
	}
	return &wire.Error{Code: code, Message: message, MaybeRan: true}
}
