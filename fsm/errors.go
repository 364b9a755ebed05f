package fsm

import "fmt"

// An Error is a command's refusal. The state is as it was.
type Error struct {
	// Code is one of the Code constants.
	Code    string
	Message string
}

// Error returns the message.
func (e *Error) Error() string { return e.Message }

// The codes of an Error. They are the wire protocol's.
const (
	CodeBadRequest  = "bad_request"
	CodeNotFound    = "not_found"
	CodeConflict    = "conflict"
	CodeLimit       = "limit"
	CodeUnavailable = "unavailable"
)

func refuse(code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// badRequest turns an error of package names into a refusal. It passes nil through.
func badRequest(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Code: CodeBadRequest, Message: err.Error()}
}
