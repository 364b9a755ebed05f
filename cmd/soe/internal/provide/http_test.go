package provide_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/provide"
	"github.com/soe-router/soe/soetest"
)

// provideHTTP provides billing/charge with an HTTP service. It returns a function that
// calls it as the app shop.
func provideHTTP(t *testing.T, service http.HandlerFunc) (*httptest.Server, func(context.Context, string, ...client.CallOption) (string, error)) {
	t.Parallel()
	server := httptest.NewServer(service)
	t.Cleanup(server.Close)
	handler, err := provide.HTTP(strings.Replace(server.URL, "//", "//me:s3cret@", 1)+"/charge?v=1", func(format string, args ...any) {
		if line := fmt.Sprintf(format, args...); strings.Contains(line, "s3cret") || strings.Contains(line, "v=1") {
			t.Errorf("it logged %s", line)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	cluster, mux := soetest.NewNode(t), client.NewMux()
	mux.HandleReader("charge", handler)
	cluster.Dial("billing", mux)
	shop := cluster.Dial("shop", nil)
	return server, func(ctx context.Context, body string, options ...client.CallOption) (string, error) {
		answer, err := shop.Call(ctx, "billing", "charge", []byte(body), options...)
		return string(answer), err
	}
}

func TestACallerCanForgeNoHeaderAndChooseNoHostOrPath(t *testing.T) {
	server, call := provideHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s%s %s\n", r.Method, r.Host, r.RequestURI, body)
		_ = r.Header.Write(w)
	})
	options := []client.CallOption{client.OrderKey("k"), client.Header("traceparent", "00-a-b-01"), client.Header("tenant", "acme"), client.Header("soe-dispatch-id", "t/0/7")}
	for _, name := range []string{"Soe-Caller", "soe-caller", "SOE_CALLER", "Soe-Message-Id"} {
		options = append(options, client.Header(name, "forged"))
	}
	for _, name := range []string{"Host", "Authorization", "X-Forwarded-For", "Connection"} {
		options = append(options, client.Header(name, "mine"))
	}
	seen, err := call(t.Context(), `{"cents":5}`, options...)
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		"POST " + server.Listener.Addr().String() + `/charge?v=1 {"cents":5}`, "Soe-Caller: shop", "Soe-Service: charge", "Soe-Order-Key: k", "Soe-Timeout: ",
		"Traceparent: 00-a-b-01", "Soe-Header-Tenant: acme", "Content-Type: application/json", "Authorization: Basic bWU6czNjcmV0",
		"Soe-Header-Soe-Dispatch-Id: t/0/7",
	} {
		if !strings.Contains("\n"+seen, "\n"+line) {
			t.Errorf("the service did not see %q in:\n%s", line, seen)
		}
	}
	for line := range strings.Lines(seen) {
		if strings.Contains(line, "forged") || strings.Contains(line, "mine") && !strings.HasPrefix(line, "Soe-Header-") {
			t.Errorf("the service saw %q", line)
		}
	}
	for _, option := range []client.CallOption{client.Header("a", "1\r\nSoe-Caller: x"), client.Header("a: 1\r\nb", "x"), client.OrderKey("k\nSoe-Caller: x")} {
		if seen, err := call(t.Context(), "", option); err != nil || !strings.Contains(seen, "Soe-Encoded: ") || strings.Contains(seen, "Soe-Caller: x") || strings.Contains(seen, "\nB:") {
			t.Errorf("a line break got %v, and the service saw:\n%s", err, seen)
		}
	}
}

func TestWhatHTTPCannotCarryIsPercentEncodedAndListed(t *testing.T) {
	_, call := provideHTTP(t, func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) })
	seen, err := call(t.Context(), "", client.OrderKey("\x00\x00\x00*"), client.Header("app:trace", "a b+c"), client.Header("padded", " 1"),
		client.Header("baggage", "\x01"), client.Header("plain", "100%25 \xff é"))
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		"Soe-Order-Key: %00%00%00%2A", "Soe-Header-App%3atrace: a%20b%2Bc", "Soe-Header-Padded: %201", "Soe-Header-Baggage: %01",
		"Soe-Header-Plain: 100%25 \xff é", "Soe-Encoded: Soe-Header-App%3atrace, Soe-Header-Baggage, Soe-Header-Padded, Soe-Order-Key",
	} {
		if !strings.Contains("\n"+seen, "\n"+line+"\r\n") {
			t.Errorf("the service did not see %q in:\n%s", line, seen)
		}
	}
}

func TestStatusesBecomeErrorsAndNoRedirectIsFollowed(t *testing.T) {
	server, call := provideHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/charge" {
			t.Errorf("it followed the redirect to %s", r.URL)
		}
		asked, _ := io.ReadAll(r.Body)
		status, body, _ := strings.Cut(string(asked), " ")
		code, _ := strconv.Atoi(status)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	})
	for asked, want := range map[string]string{
		"201 made":                         "made<nil>",
		"204":                              "<nil>",
		"307":                              "handler_error: the HTTP service answered 307 Temporary Redirect, and redirects are not followed",
		"422 no amount\n":                  "bad_request: the HTTP service answered 422 Unprocessable Entity: no amount",
		"403":                              "not_authorized: the HTTP service answered 403 Forbidden",
		"429":                              "overloaded: the HTTP service answered 429 Too Many Requests",
		"500 " + strings.Repeat("x", 5000): "handler_error: the HTTP service answered 500 Internal Server Error: " + strings.Repeat("x", 256) + " [...] " + strings.Repeat("x", 761),
		`402 {"code":"declined","message":"100% no"}`: "declined: 100% no",
	} {
		if answer, err := call(t.Context(), asked); answer+fmt.Sprint(err) != want || !client.MaybeRan(err) {
			t.Errorf("%.50q got %q and %.200v", asked, answer, err)
		}
	}
	server.Close()
	// The first call may meet a kept connection that has just been closed.
	_, _ = call(t.Context(), "200")
	if _, err := call(t.Context(), "200"); !errors.Is(err, client.ErrUnavailable) || strings.Contains(err.Error(), "127.0.0.1") {
		t.Errorf("a service that is down got %v", err)
	}
}

func TestACallThatIsGivenUpEndsItsRequest(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	ended := make(chan struct{})
	_, call := provideHTTP(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
		close(ended)
	})
	if _, err := call(ctx, ""); !errors.Is(err, context.Canceled) {
		t.Errorf("the call got %v", err)
	}
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Error("the request is still open")
	}
}

func TestOnlyAnHTTPURLIsTaken(t *testing.T) {
	for _, target := range []string{"localhost:8080", "/charge", "file:///etc/hosts", "http://", "http://me:s3cret@[::1"} {
		if _, err := provide.HTTP(target, t.Logf); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q got %v", target, err)
		}
	}
}
