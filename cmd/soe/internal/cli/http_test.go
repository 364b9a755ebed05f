package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestHTTPRequestsPassFromForwardToAnUpstream(t *testing.T) {
	s, _, billing := callShell(t)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Soe-Caller"), " ", r.Host, r.RequestURI)
	}))
	defer service.Close()
	s = s.with("SOE_CONFIG", tempFile(t, fmt.Sprintf(`
provide:
  - {service: api, upstream: %[1]q}
  - {service: site, upstream: %[1]q, preserve-host: true}
forward:
  - {app: billing, service: api, listen: 0, http: true}
  - {app: billing, service: site, listen: 0}
`, service.URL)))
	provider, forwarder := s.as(billing).providing(), s.start("forward")
	get := func(address string) string {
		res, err := http.Get("http://" + address + "/a?b")
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		body, _ := io.ReadAll(res.Body)
		return fmt.Sprint(res.StatusCode, " ", string(body))
	}
	api, site := forwarder.portOf("billing/api"), forwarder.portOf("billing/site")
	contains(t, get(api), "200 shop "+service.Listener.Addr().String()+"/a?b")
	contains(t, get(site), "200 shop "+site+"/a?b") // HTTP/1.1 passes even without --http

	provider.stop()
	provider.exits(exitDone)
	contains(t, get(api), "503", `"maybe_ran":false`)
	forwarder.stop()
	forwarder.exits(exitDone, "billing/api")
}

func TestTheFlagsForHTTPAreChecked(t *testing.T) {
	s, _, _ := callShell(t)
	s.start("provide", "api", "--upstream", "localhost:8080").exits(exitUsage, "--upstream: it is not a URL")
	s.start("provide", "api", "--upstream", "http://localhost", "--idempotent").exits(exitUsage, "is for calls")
	s.start("provide", "api", "--echo", "--preserve-host").exits(exitUsage, "needs --upstream")
	s.start("forward", "billing", "api", "--stdio", "--http").exits(exitUsage, "--http needs --listen")
}
