package provide

import (
	"maps"
	"net/url"
	"slices"
	"strings"
)

// fields are the environment variables or HTTP headers that describe a call, by name.
//
// A key or header of a call may hold any bytes, and a field cannot. What does not
// fit is percent-encoded, and one more field lists the names of those that are.
// So every other value arrives as it is, and a "%" in it is never ambiguous.
type fields map[string]field

type field struct {
	value   string
	encoded bool
}

// set adds a field, whose value it encodes if asked to.
func (f fields) set(name, value string, encode bool) {
	if encode {
		value = percentEncode(value)
	}
	f[name] = field{value, encode}
}

// listEncoded adds the field that names the encoded ones, if there are any.
func (f fields) listEncoded(name, separator string) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(name string) bool { return !f[name].encoded })
	if len(names) > 0 {
		f.set(name, strings.Join(names, separator), false)
	}
}

// percentEncode leaves only the unreserved characters of RFC 3986 as they are, so
// that any decoder of URLs or forms gives the same bytes back.
func percentEncode(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }
