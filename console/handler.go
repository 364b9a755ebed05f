package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"net/http/pprof"
	"path"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/excerpt"
)

//go:embed openapi.json web/*.html web/*.css web/*.svg web/*.js web/pages/*.js
var files embed.FS

// contentSecurityPolicy lets a page load only this node's files, and turn no text into markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// contentTypes is used in place of the host's table, which on Windows can be wrong.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8",
	".svg": "image/svg+xml", ".json": "application/json",
}

// newHandler returns the handler of all paths. It sets the security headers, and
// refuses a change that a browser sends from another site.
func (c *Console) newHandler() http.Handler {
	mux := http.NewServeMux()
	for _, rt := range routes() {
		mux.Handle(rt.method+" "+apiPrefix+rt.path, c.serveRoute(rt))
	}
	mux.HandleFunc("/api/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, client.Errorf(client.ErrNotFound, "there is no route %s; %s/openapi.json lists them", excerpt.Quote(r.Method+" "+r.URL.Path), apiPrefix))
	})
	mux.HandleFunc("GET "+apiPrefix+"/openapi.json", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, "openapi.json") })
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, "web/index.html") })
	mux.HandleFunc("GET /web/", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, r.URL.Path[1:]) })
	// pprof's cmdline is left out, since a command line can hold the cluster key.
	mux.Handle("GET /debug/pprof/cmdline", http.NotFoundHandler())
	mux.Handle("GET /debug/pprof/", c.adminOnly(pprof.Index))
	mux.Handle("GET /debug/pprof/profile", c.adminOnly(pprof.Profile))
	mux.Handle("GET /debug/pprof/trace", c.adminOnly(pprof.Trace))

	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		if err := origins.Check(r); err != nil {
			writeError(w, client.Errorf(client.ErrNotAuthorized, "%v", err))
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// adminOnly guards a handler that is not a route of the API.
func (c *Console) adminOnly(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, err := c.authorize(r, roleAdmin); err != nil {
			writeError(w, err)
			return
		}
		next(w, r)
	}
}

// serveFile serves an embedded file. The browser must revalidate its copy each
// time, so that an upgrade shows at once.
func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	content, err := files.ReadFile(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}
