package provide

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpheader"
)

// compressions are the content codings that a caller can say its payload has.
var compressions = []string{"gzip", "deflate", "br", "zstd"}

// httpHeaders returns the headers that describe a call.
func httpHeaders(req *client.Request) http.Header {
	h := http.Header{}
	for name, field := range callerFields(req) {
		h.Set(name, field.value)
	}
	if h.Get("Content-Type") == "" {
		h.Set("Content-Type", "application/octet-stream")
		if json.Valid(req.Payload) {
			h.Set("Content-Type", "application/json")
		}
	}
	// Some queues use this header for a character set, which a service would refuse.
	if coding := h.Get(httpheader.Prefix + "content-encoding"); slices.Contains(compressions, strings.ToLower(coding)) {
		h.Set("Content-Encoding", coding)
	}
	h.Set("Accept-Encoding", "identity") // Without it, the service may choose any coding.
	h.Set("User-Agent", "soe")
	h.Set(httpheader.CallID, req.CallID())
	h.Set("Soe-Caller", req.Caller())
	h.Set("Soe-Caller-Instance", strconv.Itoa(req.Instance))
	h.Set("Soe-Service", req.Service)
	if deadline, ok := req.Deadline(); ok {
		h.Set("Soe-Timeout", fmt.Sprintf("%dms", max(time.Until(deadline).Milliseconds(), 1)))
	}
	if d := req.Delivery; d != nil {
		h.Set("Soe-Message-Id", strconv.FormatUint(d.ID, 10))
		h.Set("Soe-Attempt", strconv.Itoa(d.Attempt))
		if d.For != "" {
			h.Set("Soe-Fallback-For", d.For)
		}
	}
	return h
}

// callerFields returns the headers whose values the caller chose. Its own headers get
// a prefix, so that none can pose as Soe-Caller, Host, Authorization or any other header
// that a server trusts.
func callerFields(req *client.Request) fields {
	f := fields{}
	if key := req.OrderKey(); key != "" {
		f.set("Soe-Order-Key", key, !survivesHTTP(key))
	}
	for name, value := range req.Headers() {
		switch {
		case name != httpheader.DispatchID && strings.HasPrefix(strings.ReplaceAll(strings.ToLower(name), "_", "-"), "soe-"):
			// Names that only resemble ours are dropped too, because CGI and WSGI treat "_"
			// and "-" alike. A service needs the dispatcher's ID to recognise a repeat.
		case httpheader.IsShared(name) && httpguts.ValidHeaderFieldValue(value):
			f.set(http.CanonicalHeaderKey(name), value, false)
		case httpguts.ValidHeaderFieldName(httpheader.Prefix+name) && survivesHTTP(value):
			f.set(http.CanonicalHeaderKey(httpheader.Prefix+name), value, false)
		default:
			f.set(http.CanonicalHeaderKey(httpheader.Prefix+percentEncode(name)), value, true)
		}
	}
	f.listEncoded("Soe-Encoded", ", ")
	return f
}

// survivesHTTP reports whether a header's value arrives unchanged. HTTP forbids control
// characters, and strips white space from both ends.
func survivesHTTP(value string) bool {
	return httpguts.ValidHeaderFieldValue(value) && strings.Trim(value, " \t") == value
}
