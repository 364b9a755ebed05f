package wire

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/soe-router/soe/internal/excerpt"
)

// FeatureExpiry says that a leader answers a CANCEL whose payload is CodeDeadline, which a caller
// sends when its deadline has passed. The answer is an ERROR that says whether the call may have run.
const FeatureExpiry = "expiry"

// OpUnsent is a client's NOTICE, whose body is an UnsentCall. A router that does not know
// it drops it, as it does every other NOTICE.
const OpUnsent int16 = -26

// An UnsentCall reports a call that failed in its client, as at the look-up of its names,
// so that the router can count it.
type UnsentCall struct {
	// MessageID is one that the session gives to no other call.
	MessageID uint32 `json:"message_id"`
	// Kind is one of the kinds of call. Empty means CallPlain.
	Kind     string `json:"kind,omitempty"`
	App      string `json:"app"`
	Endpoint string `json:"endpoint,omitempty"`
	Service  string `json:"service"`
	Code     string `json:"code"`
	Message  string `json:"message,omitempty"`
	// Bytes is the size of its payload.
	Bytes int `json:"bytes,omitempty"`
	// WaitedMS is how long a call that ran out of time had waited.
	WaitedMS uint32 `json:"waited_ms,omitempty"`
	// Traceparent is the call's TraceHeader.
	Traceparent string `json:"traceparent,omitempty"`
}

// MaxUnsentText bounds each text of an UnsentCall, and MaxUnsentBody its JSON.
const (
	MaxUnsentText = 255
	MaxUnsentBody = 12 << 10
)

// Clip cuts the texts to MaxUnsentText bytes.
func (u *UnsentCall) Clip() {
	u.Message = excerpt.Shorten(u.Message, MaxUnsentText)
	for _, text := range []*string{&u.App, &u.Endpoint, &u.Service, &u.Traceparent} {
		*text = clip(*text, MaxUnsentText)
	}
}

// clip returns at most n bytes of a text, and keeps no reference to a longer one.
func clip(text string, n int) string {
	if len(text) <= n {
		return text
	}
	return strings.Clone(strings.ToValidUTF8(text[:n], ""))
}

// The kinds of call, as an UnsentCall and the call log name them.
const (
	CallPlain     = "call"
	CallStream    = "stream"
	CallBroadcast = "broadcast"
	CallPost      = "post"
	CallDelivery  = "delivery"
)

// The codes that a provider's client gives to a handler that has failed.
const (
	CodeHandler = "handler_error" // it chose no code
	CodePanic   = "panic"
)

// ErrorCode returns up to 64 bytes of the code in an ERROR's payload, or CodeHandler if it
// finds none. It runs on threads that serve sockets, so it decodes no large payload.
func ErrorCode(payload []byte) string {
	const maxCode, maxDecoded = 64, 4 << 10
	if rest, ok := bytes.CutPrefix(payload, []byte(`{"code":"`)); ok {
		// The Go and JavaScript clients put the code first.
		rest = rest[:min(len(rest), maxCode+1)]
		if end := bytes.IndexAny(rest, `"\`); end > 0 && rest[end] == '"' {
			return strings.ToValidUTF8(string(rest[:end]), "?")
		}
	}
	var e struct{ Code string }
	if len(payload) > maxDecoded {
		return CodeHandler
	}
	if err := json.Unmarshal(payload, &e); err != nil || e.Code == "" {
		return CodeHandler
	}
	return clip(e.Code, maxCode)
}

// IsFault reports whether a provider's error says that it could not do its work. Any other
// code, such as not_found or one of the handler's own, is an answer.
func IsFault(code string) bool {
	switch code {
	case CodeHandler, CodePanic, CodeDeadline, CodeOverloaded, CodeUnavailable, CodeOutcomeUnknown, CodeReplyLost:
		return true
	}
	return false
}
