package wire

import (
	"strconv"
	"strings"
)

// StreamHeader marks the frames of a call whose body or answer travels in a stream. It
// counts only as the first header, and in a REQUEST or an OPEN only if IsStreamMark says so.
// See "Large calls" in docs/protocol.md.
const StreamHeader = "soe-stream"

// LargeBody is the StreamHeader's value in an OPEN whose stream carries a call's body.
const LargeBody = "call"

// OfferStream returns the StreamHeader's value in a request whose caller has made a stream, with
// the number, for the case that the answer is too large for a frame.
func OfferStream(caller, number uint64) string {
	return strconv.FormatUint(caller, 10) + " " + strconv.FormatUint(number, 10)
}

// ParseStreamOffer is the inverse of OfferStream.
func ParseStreamOffer(value string) (caller, number uint64, ok bool) {
	first, second, _ := strings.Cut(value, " ")
	caller, callerErr := strconv.ParseUint(first, 10, 64)
	number, numberErr := strconv.ParseUint(second, 10, 64)
	return caller, number, callerErr == nil && numberErr == nil
}

// IsStreamMark reports whether a value of the StreamHeader marks a large call, in an OPEN
// if opens and otherwise in a REQUEST. With any other value the header is a user's own.
func IsStreamMark(value string, opens bool) bool {
	if opens {
		return value == LargeBody
	}
	_, _, ok := ParseStreamOffer(value)
	return ok
}

// WithStreamHeader returns new headers that have the StreamHeader and then those of h.
// ok is false if they would be over MaxHeaders.
func WithStreamHeader(value string, h Headers) (_ Headers, ok bool) {
	marked, err := make(Headers, 0, 3+len(StreamHeader)+len(value)+len(h)).Add(StreamHeader, value)
	return append(marked, h...), err == nil && len(marked)+len(h) <= MaxHeaders
}

// CutStreamHeader takes the StreamHeader off the front of h. If h does not start with
// it, found is false and rest is h.
func CutStreamHeader(h Headers) (value string, rest Headers, found bool) {
	if len(h) == 0 {
		return "", h, false
	}
	name, raw, rest, ok := h.cut()
	if !ok || string(name) != StreamHeader {
		return "", h, false
	}
	return string(raw), rest, true
}
