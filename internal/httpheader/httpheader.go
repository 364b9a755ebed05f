// Package httpheader maps the names of a call's headers to and from HTTP, for
// the gateway and for "soe provide --http".
package httpheader

import (
	"slices"
	"strings"
)

// Prefix starts the name that a call's header has in HTTP, unless it is shared.
const Prefix = "soe-header-"

// CallID is the HTTP header that has the id of a call.
const CallID = "Soe-Call-Id"

// DispatchID is the call's header in which "soe dispatch" puts a message's ID.
const DispatchID = "soe-dispatch-id"

var shared = []string{"content-type", "traceparent", "tracestate", "baggage"}

// IsShared reports whether a header has one name in HTTP and in a call.
func IsShared(name string) bool { return slices.Contains(shared, strings.ToLower(name)) }

// FromHTTP returns the name, in lower case, that an HTTP header has in a call.
// It returns false for a header that is not passed on.
func FromHTTP(httpName string) (string, bool) {
	name, prefixed := strings.CutPrefix(strings.ToLower(httpName), Prefix)
	return name, prefixed && name != "" || IsShared(name)
}
