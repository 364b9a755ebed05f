//go:build browser

package browser

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

const proxyPrefix = "/ops/soe"

// A proxy serves a node's console below proxyPrefix, beside another site at /other.
// It can hold a change back, or lose its answer.
type proxy struct {
	*httptest.Server
	// nextChange, if set, handles the next request that is not a GET.
	nextChange atomic.Pointer[func(w http.ResponseWriter, forward func(http.ResponseWriter))]
}

// newProxy takes httptest.NewServer or httptest.NewTLSServer.
func newProxy(t *testing.T, n *rig.Node, serve func(http.Handler) *httptest.Server) *proxy {
	p := &proxy{}
	node := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.HTTPAddress()})
	node.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	mux := http.NewServeMux()
	mux.Handle(proxyPrefix+"/", http.StripPrefix(proxyPrefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		forward := func(w http.ResponseWriter) { node.ServeHTTP(w, r) }
		if r.Method != http.MethodGet {
			if handle := p.nextChange.Swap(nil); handle != nil {
				(*handle)(w, forward)
				return
			}
		}
		forward(w)
	})))
	mux.HandleFunc("/other", func(_ http.ResponseWriter, r *http.Request) {
		if cookies := r.Header.Get("Cookie"); cookies != "" {
			t.Errorf("another site behind the proxy got the cookies %q", cookies)
		}
	})
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the browser asked for %s, which is outside the prefix", r.URL)
	})
	p.Server = serve(mux)
	t.Cleanup(p.Close)
	return p
}

// page returns the URL of a console page.
func (p *proxy) page(path string) string { return p.URL + proxyPrefix + "/#" + path }

// signedInTab opens the console through the proxy.
func (p *proxy) signedInTab(t *testing.T, key string) *Tab {
	t.Helper()
	tab := NewTab(t)
	acceptAnyCertificate(tab)
	tab.Open(p.page("/sign-in?key=" + url.QueryEscape(key)))
	tab.WaitForText("Sign out")
	return tab
}

// loseNextAnswer passes the next change on, and answers it with an error of the proxy's own.
func (p *proxy) loseNextAnswer() {
	p.nextChange.Store(new(func(w http.ResponseWriter, forward func(http.ResponseWriter)) {
		forward(httptest.NewRecorder())
		w.WriteHeader(http.StatusBadGateway)
	}))
}

// holdNextAnswer passes the next change on, and holds its answer until release is called.
func (p *proxy) holdNextAnswer(t *testing.T) (waitUntilMade, release func()) {
	made, released, ctx := make(chan struct{}), make(chan struct{}), rig.Context(t)
	wait := func(event chan struct{}) {
		select {
		case <-event:
		case <-ctx.Done():
		}
	}
	p.nextChange.Store(new(func(w http.ResponseWriter, forward func(http.ResponseWriter)) {
		answer := httptest.NewRecorder()
		forward(answer)
		close(made)
		wait(released)
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w) // the test notices an answer that does not come
	}))
	return func() { wait(made) }, func() { close(released) }
}
