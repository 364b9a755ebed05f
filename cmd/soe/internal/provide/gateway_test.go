package provide_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/provide"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server"
)

// behindProxy returns the URL of a reverse proxy in front of target.
func behindProxy(t *testing.T, target string) string {
	u, err := url.Parse(target)
	if err != nil {
		t.Fatal(err)
	}
	proxy := httptest.NewServer(httputil.NewSingleHostReverseProxy(u))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

// startGateway starts a node at which handler provides billing/charge. It returns the
// gateway's URL, and the key of billing, which may call itself.
func startGateway(t *testing.T, handler client.ReaderHandler) (gateway, key string) {
	const adminKey = "an admin key for the test"
	n, err := server.Start(server.Config{
		DataDir: t.TempDir(), GatewayListen: "127.0.0.1:0", AdminKey: adminKey,
		Limits: router.Limits{MaxPayload: 32 << 10}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Close() })
	seeds := []string{n.ClientAddress()}
	cluster, err := admin.Dial(t.Context(), admin.Config{Seeds: seeds, Key: adminKey})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	_, key, err = cluster.AddApp(t.Context(), "billing", "billing")
	if err != nil {
		t.Fatal(err)
	}
	mux := client.NewMux()
	mux.HandleReader("charge", handler)
	provider, err := client.Dial(t.Context(), client.Config{Seeds: seeds, App: "billing", Key: key, Services: mux})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = provider.Close() })
	return "http://" + n.GatewayAddress(), key
}

// A gatewayError is the body of the gateway's answer to a failed call.
type gatewayError struct {
	Code string
	HTTP struct {
		Status int
		Body   json.RawMessage
	}
}

func TestAnHTTPCallerGetsTheServicesStatusCodeAndBody(t *testing.T) {
	t.Parallel()
	// The service answers with the request's body, and the status and Retry-After that it is told.
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		status, _ := strconv.Atoi(r.Header.Get("Soe-Header-Status"))
		w.Header()["Retry-After"] = r.Header["Soe-Header-Wait"]
		w.WriteHeader(status)
		_, _ = w.Write(body)
	}))
	t.Cleanup(service.Close)
	handler, err := provide.HTTP(behindProxy(t, service.URL), t.Logf)
	if err != nil {
		t.Fatal(err)
	}
	gateway, key := startGateway(t, handler)
	gateway = behindProxy(t, gateway)
	call := func(status int, body, wait string) (int, string, gatewayError) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, gateway+"/call/billing/charge", strings.NewReader(body))
		request.Header = http.Header{"Soe-Header-Status": {strconv.Itoa(status)}, "Soe-Header-Wait": {wait}}
		request.SetBasicAuth("billing", key)
		response, err := http.DefaultTransport.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		var e gatewayError
		if err := json.NewDecoder(response.Body).Decode(&e); err != nil {
			t.Fatal(err)
		}
		return response.StatusCode, response.Header.Get("Retry-After"), e
	}

	const own = `{"code":"invalid_card","message":"no","status":"failed","fields":["cvc"]}`
	for _, c := range []struct {
		status     int
		body, wait string
		wantStatus int
		wantCode   string
		wantBody   string
	}{
		{422, own, "", 422, "invalid_card", own},
		{429, "slow down", "7", 429, "overloaded", `"slow down"`},
		{402, "", "", 402, "handler_error", ""},
		{401, own, "", 403, "invalid_card", own},
		{408, own, "", 502, "invalid_card", own},
		{500, strings.Repeat("1", 20<<10), "", 500, "handler_error", `"` + strings.Repeat("1", 16<<10) + `"`},
		{409, strings.Repeat("\n", 16<<10), "", 409, "conflict", ""}, // As JSON it is over the limit on payloads.
	} {
		status, wait, e := call(c.status, c.body, c.wait)
		if status != c.wantStatus || wait != c.wait || e.Code != c.wantCode || e.HTTP.Status != c.status || string(e.HTTP.Body) != c.wantBody {
			t.Errorf("a %d became a %d with Retry-After %q, %s, %d and %.100s", c.status, status, wait, e.Code, e.HTTP.Status, e.HTTP.Body)
		}
	}
	_, wait, _ := call(503, "", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
	if seconds, _ := strconv.Atoi(wait); seconds < 1 || seconds > 3600 {
		t.Errorf("a date in an hour became %q", wait)
	}
}

func TestContentCodingsAreNamedToTheServiceAndUndoneForTheCaller(t *testing.T) {
	_, call := provideHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		coding, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Encoding", string(coding))
		zipped := gzip.NewWriter(w)
		defer zipped.Close()
		fmt.Fprintf(zipped, "%s|%s", r.Header.Get("Accept-Encoding"), r.Header.Get("Content-Encoding"))
	})
	for coding, want := range map[string]string{"zstd": "identity|zstd", "UTF-8": "identity|"} {
		if answer, err := call(t.Context(), "gzip", client.Header("content-encoding", coding)); answer != want {
			t.Errorf("got %q and %v, want %q", answer, err, want)
		}
	}
	if _, err := call(t.Context(), "br"); !strings.Contains(fmt.Sprint(err), `answered 200, but the Content-Encoding is "br"`) {
		t.Errorf("an unknown coding got %v", err)
	}
}
