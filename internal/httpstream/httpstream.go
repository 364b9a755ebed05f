// Package httpstream carries one HTTP request and its response on one stream, so that
// each request is balanced on its own. [RoundTrip] is the caller's end, and [Serve] the
// provider's.
//
// The encoding is HTTP/1.1, whatever version the two programs speak, and net/http parses
// it. Both bodies may flow at once. "HTTP on a stream" in docs/protocol.md has the rules.
package httpstream

import (
	"net"
	"net/http"
	"strings"
)

// MaxHeaderBytes bounds a message's first line and headers together, and also its trailers.
const MaxHeaderBytes = 64 << 10

// A Conn is one end of a stream.
type Conn interface {
	net.Conn
	CloseWrite() error
	// CloseWithError has the other end read err in place of a clean end. A nil err makes it Close.
	CloseWithError(err error) error
}

// IsGRPC reports whether the headers are those of gRPC, which needs HTTP/2 and trailers.
// gRPC-Web needs neither.
func IsGRPC(h http.Header) bool {
	rest, ok := strings.CutPrefix(h.Get("Content-Type"), "application/grpc")
	return ok && (rest == "" || rest[0] == '+' || rest[0] == ';')
}

// IsWebSocket reports whether the headers ask for an upgrade to a WebSocket, and no other.
func IsWebSocket(h http.Header) bool {
	return len(h["Upgrade"]) == 1 && strings.EqualFold(h.Get("Upgrade"), "websocket")
}

// isReserved reports whether a header's name starts with "Soe-". Any other punctuation
// counts as the dash, because CGI, WSGI and PHP do not tell them apart.
func isReserved(name string) bool {
	return len(name) > 3 && strings.EqualFold(name[:3], "soe") && !isAlphanumeric(rune(name[3]))
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

// isToken reports whether s can be a method or a header's name (RFC 9110, 5.6.2).
func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return !isAlphanumeric(r) && !strings.ContainsRune("!#$%&'*+-.^_`|~", r)
	})
}
