package wire

import (
	"bytes"
	"strings"
)

// TraceHeader is the header in which a call carries its W3C trace context, as
// "VERSION-TRACEID-PARENTID-FLAGS".
const TraceHeader = "traceparent"

// traceIDLength is the number of hexadecimal digits in a trace id.
const traceIDLength = 32

// Traceparent returns the value of the TraceHeader, or "". As in HTTP, the case of its
// name does not matter.
func (h Headers) Traceparent() string {
	for name, value := range h.All() {
		if len(name) == len(TraceHeader) && bytes.EqualFold(name, []byte(TraceHeader)) {
			return string(value[:min(len(value), MaxUnsentText)])
		}
	}
	return ""
}

// TraceID returns the trace id in a traceparent, in lower case, or "" if there is none.
// It also takes the id alone.
func TraceID(traceparent string) string {
	id := traceparent
	if _, rest, found := strings.Cut(traceparent, "-"); found {
		id, _, _ = strings.Cut(rest, "-")
	}
	id = strings.ToLower(id)
	if len(id) != traceIDLength || strings.Trim(id, "0123456789abcdef") != "" {
		return ""
	}
	return id
}
