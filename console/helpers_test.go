package console_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
)

const testTimeout = time.Minute

// openAPIRouter finds the operation of openapi.json that a request belongs to.
var openAPIRouter = sync.OnceValues(func() (routers.Router, error) {
	document, err := openapi3.NewLoader().LoadFromFile("openapi.json")
	if err != nil {
		return nil, err
	}
	return legacy.NewRouter(document) // which also validates it
})

// A caller uses a node's API, and validates every answer against openapi.json.
type caller struct {
	t      *testing.T
	base   string
	header http.Header
}

func bearer(t *testing.T, base, key string) caller {
	return caller{t, base, http.Header{"Authorization": {"Bearer " + key}}}
}

type answer struct {
	status int
	header http.Header
	body   string
}

// send takes a request such as "GET /apps?limit=1". A path that starts with "//" is outside the API.
func (c caller) send(request, body string) answer {
	c.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	if strings.HasPrefix(path, "//") {
		path = path[1:]
	} else {
		path = "/api/v1" + path
	}
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.base+path, strings.NewReader(body))
	must(c.t, err)
	req.Header, req.Close = c.header.Clone(), true
	resp, err := http.DefaultClient.Do(req)
	must(c.t, err)
	defer resp.Body.Close()
	raw, err := io.ReadAll(resp.Body)
	must(c.t, err)

	router, err := openAPIRouter()
	must(c.t, err)
	req.URL.Scheme, req.URL.Host = "", ""
	if route, params, err := router.FindRoute(req); err == nil {
		err = openapi3filter.ValidateResponse(c.t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{Request: req, Route: route, PathParams: params},
			Status:                 resp.StatusCode, Header: resp.Header, Body: io.NopCloser(bytes.NewReader(raw)),
		})
		if err != nil {
			c.t.Fatalf("%s: the answer is not as described: %v", request, err)
		}
	} else if strings.HasPrefix(path, "/api/") && resp.StatusCode < 300 && !strings.HasSuffix(path, ".json") {
		c.t.Fatalf("%s is not described: %v", request, err)
	}
	return answer{resp.StatusCode, resp.Header, string(raw)}
}

func (a answer) check(status int, patterns []string) error {
	if a.status != status {
		return fmt.Errorf("got %d, want %d: %.500s", a.status, status, a.body)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(a.body) {
			return fmt.Errorf("%s is not in %.2000s", pattern, a.body)
		}
	}
	return nil
}

// expect sends a request once. Its answer must have the status and match the patterns.
func (c caller) expect(request, body string, status int, patterns ...string) answer {
	c.t.Helper()
	a := c.send(request, body)
	if err := a.check(status, patterns); err != nil {
		c.t.Fatalf("%s %.100s: %v", request, body, err)
	}
	return a
}

// await reads until the answer matches the patterns.
func (c caller) await(path string, patterns ...string) {
	c.t.Helper()
	for deadline := time.Now().Add(testTimeout); ; time.Sleep(50 * time.Millisecond) {
		err := c.send("GET "+path, "").check(http.StatusOK, patterns)
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			c.t.Fatalf("GET %s: %v", path, err)
		}
	}
}

// signIn returns a caller that has only the cookies.
func signIn(t *testing.T, base, key string) caller {
	t.Helper()
	a := caller{t, base, http.Header{}}.expect("POST /sign-in", fmt.Sprintf(`{"key":%q}`, key), http.StatusOK)
	cookie, err := http.ParseSetCookie(a.header.Get("Set-Cookie"))
	must(t, err)
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteStrictMode || strings.Contains(cookie.Value, strings.TrimSpace(key)) {
		t.Errorf("the cookie is %v", cookie)
	}
	nonce, err := http.ParseSetCookie(a.header.Values("Set-Cookie")[1])
	must(t, err)
	return caller{t, base, http.Header{"Cookie": {cookie.Name + "=" + cookie.Value + "; " + nonce.Name + "=" + nonce.Value}}}
}

func (a answer) key(t *testing.T) string {
	t.Helper()
	var issued struct{ Key string }
	must(t, json.Unmarshal([]byte(a.body), &issued))
	return issued.Key
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
