package gateway_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/soe-router/soe/client/admin"
)

func TestEveryAnswerHasTheIDOfItsCall(t *testing.T) {
	const header = "Soe-Call-Id"
	s := newFixture(t, nil)
	anyone, key := s.provideHTTP(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(header, "the service's own")
		_, _ = io.WriteString(w, r.Header.Get(header))
	})
	u := s.addApp("desk", "svc")
	proxied := anyone.get("/http/web/api/", key).want(t, http.StatusOK, "")
	proxied.wantHeaders(t, map[string]string{header: proxied.body})
	for want, res := range map[string]result{
		"call ok": u.call("svc/echo", "hi"), "post ok": u.call("svc/echo", "hi", "Soe-Durable: true"), "stream ok": proxied,
		"call no_funds": u.call("svc/fail", "no_funds"), "call not_authorized": u.call("web/api", ""),
		"stream no_service": anyone.get("/http/web/typo/", key),
	} {
		id := res.header.Get(header)
		if id == "" || res.status >= 400 && res.CallID != id {
			t.Fatalf("%s: the id is %q in the header, and %q in the body", want, id, res.CallID)
		}
		eventually(t, "the log has "+want, func() bool {
			page, err := s.admin.Calls(s.context(), admin.CallFilter{ID: id}, 0)
			must(t, err)
			return len(page.Calls) == 1 && page.Calls[0].Kind+" "+page.Calls[0].Outcome == want
		})
	}
}
