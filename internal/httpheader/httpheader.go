// Package httpheader maps the names of a call's headers to and from HTTP, for
// the gateway and for "soe provide --http".
package httpheader

import (
	"slices"
	"strings"
)

const prefix = "soe-header-"

// shared are the headers that have one name in HTTP and in a call. All others
// take the prefix in HTTP.
var shared = []string{"content-type", "traceparent", "tracestate", "baggage"}

// ToHTTP returns the name that a call's header has in HTTP.
func ToHTTP(name string) string {
	if slices.Contains(shared, strings.ToLower(name)) {
		return name
	}
	return prefix + name
}

// FromHTTP returns the name, in lower case, that an HTTP header has in a call.
// It returns false for a header that is not passed on.
func FromHTTP(httpName string) (string, bool) {
	name, prefixed := strings.CutPrefix(strings.ToLower(httpName), prefix)
	return name, prefixed && name != "" || slices.Contains(shared, name)
}
