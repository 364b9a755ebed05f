package wire

import (
	"bytes"
	"slices"
)

// An Outcome is what the start of a stream says of its provider's health. See "Steering" in docs/protocol.md.
type Outcome uint8

// The outcomes.
const (
	OutcomeNone Outcome = iota
	OutcomeSuccess
	OutcomeFailure
)

// Outcome judges a stream by a segment of its provider's. Only the first bytes count, or a
// CLOSE in their place: a provider accepts a stream before it dials the service behind it.
func (s *Segment) Outcome() Outcome {
	switch {
	case !s.FromProvider || s.Offset != 0:
		return OutcomeNone
	case s.Op == SegmentData && len(s.Data) > 0:
		return httpOutcome(s.Data)
	case s.Op != SegmentClose:
		return OutcomeNone
	case len(s.Data) > 0 && IsFailure(s.Data):
		return OutcomeFailure
	}
	return OutcomeSuccess
}

// IsFailure reports whether the payload of a provider's ERROR counts against its health: its
// code is a fault, or it stands for an HTTP response that would count.
func IsFailure(payload []byte) bool {
	// A search is enough in place of parsing: quotes inside a JSON string are escaped, so a message
	// cannot match, and the Go and JavaScript clients write "status" first in that object.
	_, status, isHTTP := bytes.Cut(payload, []byte(`"http":{"status":`))
	return IsFault(ErrorCode(payload)) || isHTTP && isFailedStatus(status)
}

// isFailedStatus reports whether a text begins with an HTTP status that blames the server.
func isFailedStatus(text []byte) bool {
	return slices.Contains([]string{"500", "502", "503", "504"}, string(text[:min(len(text), 3)]))
}

// httpOutcome judges the first bytes of a stream, which are a success unless they are an HTTP response.
func httpOutcome(first []byte) Outcome {
	status, isHTTP := bytes.CutPrefix(first, []byte("HTTP/1.1 "))
	if !isHTTP || len(status) < 3 {
		return OutcomeSuccess
	}
	if isFailedStatus(status) {
		return OutcomeFailure
	}
	switch string(status[:3]) {
	case "100":
		return OutcomeNone // it is sent before the service has been asked
	case "200":
		// gRPC has this status for its errors too. 14 is UNAVAILABLE.
		header, _, _ := bytes.Cut(first, []byte("\r\n\r\n"))
		if bytes.Contains(header, []byte("\r\nGrpc-Status: 14")) {
			return OutcomeFailure
		}
	}
	return OutcomeSuccess
}
