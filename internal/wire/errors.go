package wire

import (
	"encoding/json"
	"fmt"
)

// The codes of an Error.
const (
	CodeBadCredentials = "bad_credentials"
	CodeBadRequest     = "bad_request"
	CodeBanned         = "banned"
	CodeCanceled       = "canceled"
	CodeConflict       = "conflict"
	CodeDeadline       = "deadline"
	CodeLimit          = "limit"
	CodeMailboxFull    = "mailbox_full" // the post was not stored
	CodeNoService      = "no_service"
	CodeNotAuthorized  = "not_authorized"
	CodeNotFound       = "not_found"
	CodeOffline        = "offline" // the endpoint has no session
	CodeOutcomeUnknown = "outcome_unknown"
	CodeOverloaded     = "overloaded"
	CodeReplyLost      = "reply_lost"
	CodeReset          = "reset"         // the other end of a stream has closed it or given it up
	CodeRevisionGone   = "revision_gone" // the watcher must list again
	CodeSessionExpired = "session_expired"
	CodeTooLarge       = "too_large"
	CodeUnavailable    = "unavailable"
	CodeUnsupported    = "unsupported"
)

// The codes of a GOAWAY, which may also have CodeBanned.
const (
	// After this one, the connection stays open.
	CodeNoLeader = "no_leader"

	// After these, the connection closes and the client resumes its session.
	CodeMoved    = "moved"
	CodeSlow     = "slow"
	CodeSilent   = "silent"
	CodeProtocol = "protocol"

	// After these, and after CodeBanned, the session is over.
	CodeExpired = "expired"
	CodeKicked  = "kicked"
	CodeRevoked = "revoked"
	// These two end an endpoint's session, and may also refuse its login. After
	// CodeReplaced the client stays out, and after CodeKeyExpired it needs a new key.
	CodeReplaced   = "replaced"
	CodeKeyExpired = "key_expired"
)

// An Error is the body of a control ERROR and the payload of a call's ERROR.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// MaybeRan is false only when no handler has run or will run the call.
	MaybeRan bool `json:"maybe_ran"`
	// RetryAfterMS is set for a login that came too soon, and says when to try again.
	RetryAfterMS int `json:"retry_after_ms,omitempty"`
	// CallID is set by the caller's client and shown by the gateway. The router and
	// providers leave it out.
	CallID string `json:"call_id,omitempty"`
	// HTTP is set only by a handler that stands for an HTTP service.
	HTTP *HTTPError `json:"http,omitempty"`
}

// An HTTPError is what an HTTP service answered. See client.HTTPError for its fields.
type HTTPError struct {
	Status     int             `json:"status"`
	RetryAfter int             `json:"retry_after,omitempty"`
	Body       json.RawMessage `json:"body,omitempty"`
}

// Errorf makes an Error.
func Errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Error returns "code: message".
func (e *Error) Error() string { return e.Code + ": " + e.Message }

// JSON returns the error as it crosses the wire.
func (e *Error) JSON() []byte {
	b, _ := json.Marshal(e) // HTTP.Body is valid JSON, and the rest always encodes
	return b
}
