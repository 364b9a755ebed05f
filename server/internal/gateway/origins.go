package gateway

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Origins are the web sites whose pages may use the gateway, beside its own host.
type Origins []*regexp.Regexp

// originPattern splits a pattern into its scheme, wildcard, host and port. A
// wildcard stands for whole labels or a whole port, so that a pattern for
// example.com cannot match badexample.com.
var originPattern = regexp.MustCompile(`^([a-z][a-z0-9+.-]*://)(\*\.)?([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:\d{1,5}|:\*)?/?$`)

// ParseOrigins takes patterns such as "https://example.com",
// "https://*.example.com", "http://localhost:*" and "*".
func ParseOrigins(patterns []string) (Origins, error) {
	var origins Origins
	for _, pattern := range patterns {
		if pattern == "*" {
			origins = append(origins, regexp.MustCompile(""))
			continue
		}
		parts := originPattern.FindStringSubmatch(strings.ToLower(pattern))
		if parts == nil {
			return nil, fmt.Errorf("%q is not an origin such as https://example.com, https://*.example.com, http://localhost:* or *", pattern)
		}
		scheme, labels, host, port := parts[1], parts[2], parts[3], parts[4]
		if labels != "" {
			labels = `([a-z0-9_-]+\.)+`
		}
		switch {
		case port == ":*":
			port = `(:\d+)?`
		case scheme+port == "https://:443", scheme+port == "http://:80":
			port = "" // browsers leave the default port out
		}
		origins = append(origins, regexp.MustCompile("^"+regexp.QuoteMeta(scheme)+labels+regexp.QuoteMeta(host)+port+"$"))
	}
	return origins, nil
}

// allows reports whether a page of that origin may use the gateway at host.
func (o Origins) allows(origin, host string) bool {
	origin, host = strings.ToLower(origin), strings.ToLower(host)
	return origin == "https://"+host || origin == "http://"+host ||
		slices.ContainsFunc(o, func(pattern *regexp.Regexp) bool { return pattern.MatchString(origin) })
}

// preflight answers a CORS preflight request, whose origin route has checked. It
// lets the page use the method, and send its key and any other header.
func preflight(w http.ResponseWriter, r *http.Request, method string) {
	h := w.Header()
	h.Set("Access-Control-Allow-Methods", method)
	h.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	h.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
}
