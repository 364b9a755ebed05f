package gateway

import (
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/soe-router/soe/internal/httpproxy"
)

// originHeaders are the response headers that act on a whole origin or host, or on a proxy
// in front. All providers share the gateway's, so none may send them.
var originHeaders = []string{
	"Set-Cookie", "Set-Cookie2", "Set-Login", "Clear-Site-Data", "Strict-Transport-Security", "Alt-Svc", "Accept-Ch", "Critical-Ch",
	"Service-Worker-Allowed", "Nel", "Report-To", "Reporting-Endpoints", "Refresh", "X-Sendfile",
}

// gatewayRealm matches a challenge that a browser would answer with the key that it
// remembers for /call. A realm without quotes may be taken to end at a space.
var gatewayRealm = regexp.MustCompile(`(?i)realm\s*=\s*("soe\s*("|,|$)|soe([\s",;]|$))`)

// confine keeps a provider's response from acting on the gateway's origin, and from leading
// the caller's key elsewhere. own has the headers that route has set, to which the
// response's are added, and req is the request as the service got it.
func confine(own http.Header, response *http.Response, target proxyTarget, req *http.Request) {
	h := response.Header
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		return slices.Contains(originHeaders, name) || strings.HasPrefix(name, "Access-Control-") || strings.HasPrefix(name, "X-Accel-")
	})
	h.Del("X-Content-Type-Options") // the gateway's holds
	h["Www-Authenticate"] = slices.DeleteFunc(h["Www-Authenticate"], func(challenge string) bool {
		return gatewayRealm.MatchString(strings.ReplaceAll(challenge, `\`, ""))
	})
	confineLocation(response, target, req)

	// The service says how long a response may be cached, and Vary keeps it to one key.
	own.Del("Cache-Control")
	own.Add("Vary", keyHeader)
}

// confineLocation makes a Location within the service lead through the gateway. A redirect
// to anywhere else is left to the caller, because clients that follow one send keyHeader along.
func confineLocation(response *http.Response, target proxyTarget, req *http.Request) {
	h := response.Header
	if h["Location"] == nil {
		return
	}
	location := h.Get("Location")
	if inside, ok := locationInService(location, target, req); ok {
		h.Set("Location", inside)
	} else if response.StatusCode/100 == 3 {
		h.Del("Location")
		h.Set("Soe-Location", location)
	}
}

// locationInService returns a location as a reference from the gateway's URL, or false if it
// is outside the service. The reference is relative, so that it also holds behind a proxy
// that adds a prefix of its own.
func locationInService(location string, target proxyTarget, req *http.Request) (string, bool) {
	u, err := req.URL.Parse(location)
	if err != nil || u.Opaque != "" || u.Host != "" && u.Host != req.Host || u.Host == "" && u.Scheme != "" {
		return "", false
	}
	// After dots in the request's own path, a client would start from another folder than is counted here.
	if httpproxy.LeavesRoot(u.Path) || httpproxy.LeavesRoot(req.URL.Path) || strings.Contains(req.URL.Path, "/./") {
		return "", false
	}
	path := u.EscapedPath()
	if below, ok := strings.CutPrefix(path+"/", target.prefix+"/"); ok { // the service has heeded X-Forwarded-Prefix
		path = strings.TrimSuffix("/"+below, "/")
	}
	reference := "./" + strings.Repeat("../", strings.Count(target.rest, "/")) + url.PathEscape(target.service) + path
	return reference + (&url.URL{RawQuery: u.RawQuery, Fragment: u.Fragment}).String(), true
}
