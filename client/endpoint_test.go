package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

// whoami answers with its own label and the address of its caller.
func whoami(label string) *client.Mux {
	return serving("who", func(_ context.Context, req *client.Request) ([]byte, error) {
		return fmt.Appendf(nil, "%s called by %s", label, req.Caller()), nil
	})
}

func wantAnswer(t *testing.T, c *client.Client, address, want string, opts ...client.CallOption) {
	t.Helper()
	if got, err := c.Call(testContext(t), address, "who", nil, opts...); err != nil || string(got) != want {
		t.Fatalf("the call to %s got %q, %v; want %q", address, got, err, want)
	}
}

// wantRefusal checks the code of an error, and that it says that nothing ran.
func wantRefusal(t *testing.T, err error, code client.Code, text string) {
	t.Helper()
	if !errors.Is(err, code) || client.MaybeRan(err) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v (maybe ran: %t); want %s with %q", err, client.MaybeRan(err), code, text)
	}
}

// endpointOf returns the Config of an endpoint with a key that is made from its app's.
func endpointOf(t *testing.T, app client.Config, spec client.KeySpec) client.Config {
	t.Helper()
	if spec.Expires.IsZero() {
		spec.Expires = time.Now().Add(time.Hour)
	}
	key, err := client.NewEndpointKey(app.Key, spec)
	must(t, err)
	app.App, app.Key = spec.Address, key
	return app
}

// broadcast returns the sorted results of a broadcast, each as "name: answer" or "name: code".
func broadcast(ctx context.Context, c *client.Client, address string) (results []string) {
	for answer, err := range c.Broadcast(ctx, address, "who", nil) {
		if e, ok := errors.AsType[*client.Error](err); ok {
			answer.Payload = []byte(e.Code)
		}
		results = append(results, answer.Endpoint+": "+string(answer.Payload))
	}
	slices.Sort(results)
	return results
}

func TestEndpointsAreCalledByName(t *testing.T) {
	t.Parallel()
	cluster, ctx := soetest.NewNode(t), testContext(t)
	chat := cluster.AddApp("chat", "*")
	office := cluster.Dial("office", whoami("office"))

	t.Run("before any has logged in, each is offline", func(t *testing.T) {
		wantRefusal(t, <-goCall(ctx, office, "bob@chat", "who"), client.ErrOffline, "bob@chat")
		wantRefusal(t, <-goCall(ctx, office, "bob@nowhere", "who"), client.ErrNotFound, "nowhere")
		if got := broadcast(ctx, office, "*@chat"); len(got) > 0 {
			t.Errorf("a broadcast got %q", got)
		}
	})
	ada := cluster.Dial("ada@example.com@chat", whoami("ada"))
	cluster.Dial("bob@chat", whoami("bob"))

	t.Run("a call reaches only its endpoint, which learns who calls", func(t *testing.T) {
		wantAnswer(t, office, "ada@example.com@chat", "ada called by office")
		wantAnswer(t, ada, "bob@chat", "bob called by ada@example.com@chat")
		wantAnswer(t, ada, "office", "office called by ada@example.com@chat")
		wantRefusal(t, <-goCall(ctx, office, "chat", "who"), client.ErrNotFound, "")
		wantRefusal(t, <-goCall(ctx, office, "Bob@chat", "who"), client.ErrOffline, "Bob")
		wantRefusal(t, <-goCall(ctx, office, "bob@chat", "typo"), client.ErrNoService, `bob@chat does not provide "typo"`)
	})
	t.Run("a call with Wait waits for the login", func(t *testing.T) {
		waiting := goCall(ctx, office, "cy@chat", "who", client.Wait())
		wantAnswer(t, office, "bob@chat", "bob called by office")
		cfg := chat
		cfg.App = "cy@chat" // with the app's own key
		dial(t, cfg, whoami("cy"))
		must(t, receive(t, waiting))
	})
	t.Run("a message that fails names its endpoint", func(t *testing.T) {
		must(t, office.Send(ctx, "bob@chat", "who", nil))
		must(t, office.Send(ctx, "gone@chat", "who", nil))
		err := office.Flush(ctx)
		if e, ok := errors.AsType[*client.SendError](err); !ok || e.Failed != 1 || !errors.Is(err, client.ErrOffline) || !strings.Contains(err.Error(), "gone@chat/who") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("a login that only calls is not online and replaces nobody", func(t *testing.T) {
		for _, address := range []string{"bob@chat", "ghost@chat"} {
			cfg := cluster.Endpoint(address)
			cfg.App, cfg.CallOnly = "", true // the key has the address
			wantAnswer(t, dial(t, cfg, nil), "bob@chat", "bob called by "+address)
		}
		wantRefusal(t, <-goCall(ctx, office, "ghost@chat", "who"), client.ErrOffline, "")
	})
	t.Run("a key narrows what its app may call", func(t *testing.T) {
		narrow := dial(t, endpointOf(t, chat, client.KeySpec{Address: "dee@chat", MayCall: []string{"office"}}), nil)
		wantAnswer(t, narrow, "office", "office called by dee@chat")
		wantRefusal(t, <-goCall(ctx, narrow, "bob@chat", "who"), client.ErrNotAuthorized, "")
		// Without the right to look, it cannot tell an unknown service from an absent endpoint.
		wantRefusal(t, <-goCall(ctx, ada, "bob@chat", "typo"), client.ErrOffline, `that provides "typo"`)
	})
	t.Run("a broadcast reaches every login of a name, or every endpoint", func(t *testing.T) {
		tabs := endpointOf(t, chat, client.KeySpec{Address: "eve@chat", Several: true})
		dial(t, tabs, whoami("tab 1"))
		dial(t, tabs, serving("who", func(context.Context, *client.Request) ([]byte, error) { return nil, client.Code("busy") }))
		eve := []string{"eve: busy", "eve: tab 1 called by office"}
		all := append([]string{"ada@example.com: ada called by office", "bob: bob called by office"}, eve...)
		for address, want := range map[string][]string{"eve@chat": eve, "*@chat": all, "gone@chat": {": offline"}} {
			if got := broadcast(ctx, office, address); !slices.Equal(got, want) {
				t.Errorf("%s got %q", address, got)
			}
		}
		if got := broadcast(ctx, ada, "*@chat"); !slices.Equal(got, []string{": not_authorized"}) {
			t.Errorf("an endpoint without List got %q", got)
		}
	})
	t.Run("mistakes are refused at once", func(t *testing.T) {
		wantRefusal(t, <-goCall(ctx, office, "*@chat", "who"), client.ErrBadRequest, "broadcast")
		wantRefusal(t, <-goCall(ctx, office, "a b@chat", "who"), client.ErrBadRequest, "' '")
		wantRefusal(t, <-goCall(ctx, office, strings.Repeat("n", 300)+"@chat", "who"), client.ErrBadRequest, "254")
		wantRefusal(t, <-goCall(ctx, office, "bob@chat", "who", client.Instance(255)), client.ErrBadRequest, "no instances")
		fallback := client.Fallback("office", "who", time.Second)
		wantRefusal(t, <-goCall(ctx, office, "bob@chat", "who", fallback), client.ErrBadRequest, "only a post")
		wantRefusal(t, office.Post(ctx, "chat", "who", nil, fallback), client.ErrBadRequest, "only a post to an endpoint")
		wantRefusal(t, office.Post(ctx, "bob@chat", "who", nil, client.Fallback("office", "who", 0)), client.ErrBadRequest, "100ms")
		wantRefusal(t, office.Post(ctx, "bob@chat", "who", nil, client.Fallback("nowhere", "who", time.Second)), client.ErrNotFound, "the fallback")
	})
}

func TestStreamsLargeCallsAndHTTPReachAnEndpoint(t *testing.T) {
	t.Parallel()
	cluster, ctx := soetest.NewNode(t), testContext(t)
	mux := client.NewMux()
	mux.HandleStream("addresses", func(_ context.Context, s *client.Stream) error {
		_, err := fmt.Fprint(s, s.RemoteAddr(), " ", s.LocalAddr())
		return err
	})
	mux.HandleReader("copy", func(_ context.Context, _ *client.Request, body io.Reader, answer io.Writer) error {
		_, err := io.Copy(answer, body)
		return err
	})
	mux.HandleHTTP("web", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Soe-Caller")) }))
	cluster.Dial("shop-1@till", mux)
	ada := cluster.Dial("ada@staff", nil)
	wantBytes := func(r io.ReadCloser, want []byte) {
		t.Helper()
		defer r.Close()
		if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %d bytes, %.60q, and %v", len(got), got, err)
		}
	}

	stream, err := ada.OpenStream(ctx, "shop-1@till", "addresses")
	must(t, err)
	if got := fmt.Sprint(stream.LocalAddr(), " ", stream.RemoteAddr()); got != "ada@staff shop-1@till/addresses" {
		t.Errorf("the caller's end has the addresses %s", got)
	}
	wantBytes(stream, []byte("ada@staff shop-1@till/addresses"))
	_, err = ada.OpenStream(ctx, "shop-2@till", "addresses")
	wantRefusal(t, err, client.ErrOffline, "")

	large := bytes.Repeat([]byte("0123456789"), 450_000)
	answer, err := ada.CallReader(ctx, "shop-1@till", "copy", bytes.NewReader(large))
	must(t, err)
	wantBytes(answer, large)

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://till/", nil)
	must(t, err)
	request.Header.Set("Soe-Caller", "boss@staff")
	response, err := ada.Transport("shop-1@till", "web").RoundTrip(request)
	must(t, err)
	defer response.Body.Close()
	wantBytes(response.Body, []byte("ada@staff"))
}

func TestPostsWaitForTheirEndpointOrGoToTheirFallback(t *testing.T) {
	t.Parallel()
	cluster, ctx := soetest.NewNode(t), testContext(t)
	cluster.AddApp("chat", "*")
	got := make(chan string, 8)
	inbox := func(label string) *client.Mux {
		return serving("message", func(_ context.Context, req *client.Request) ([]byte, error) {
			got <- fmt.Sprintf("%s: %s from %s for %q with %q", label, req.Payload, req.Caller(), req.Delivery.For, req.Header("soe-fallback"))
			return nil, nil
		})
	}
	want := func(text string) {
		t.Helper()
		if message := receive(t, got); message != text {
			t.Fatalf("got %s; want %s", message, text)
		}
	}
	cluster.Dial("push", inbox("push"))
	ada := cluster.Dial("ada@chat", nil)

	// A header of the user's is never taken for a fallback.
	must(t, ada.Post(ctx, "bob@chat", "message", []byte("one"), client.OrderKey("k"), client.Header("soe-fallback", "1 1 100")))
	if errs := ada.PostBatch(ctx, []client.Message{
		{App: "cy@chat", Service: "message", Payload: []byte("late"), Fallback: client.FallbackTarget{App: "push", Service: "message", After: 100 * time.Millisecond}},
		{App: "bob@chat", Service: "message", Payload: []byte("two"), OrderKey: "k"},
	}); errs != nil {
		t.Fatal(errs)
	}
	want(`push: late from ada@chat for "cy@chat" with ""`)
	if backlog, err := cluster.Dial("office", nil).Backlog(ctx, "bob@chat"); err != nil || backlog.Waiting != 2 || backlog.Online {
		t.Errorf("the backlog is %+v: %v", backlog, err)
	}
	cluster.Dial("bob@chat", inbox("bob"))
	want(`bob: one from ada@chat for "" with "1 1 100"`)
	want(`bob: two from ada@chat for "" with ""`)
}

func TestPresenceIsListedLookedUpAndWatched(t *testing.T) {
	t.Parallel()
	cluster, ctx := soetest.NewNode(t), testContext(t)
	till := cluster.AddApp("till", "*")
	office := cluster.Dial("office", nil)
	a, b := cluster.Dial("a@till", nil), cluster.Dial("b@till", nil)
	lister := dial(t, endpointOf(t, till, client.KeySpec{Address: "c@till", List: true}), nil)
	must(t, b.Shutdown(ctx))

	first, err := lister.ListEndpoints(ctx, "till", client.EndpointQuery{Limit: 2})
	must(t, err)
	second, err := lister.ListEndpoints(ctx, "till", client.EndpointQuery{Limit: 2, After: first.After})
	must(t, err)
	var listed []string
	for _, p := range append(first.Endpoints, second.Endpoints...) {
		listed = append(listed, fmt.Sprint(p.Name, " ", p.Online, " ", !p.Since.IsZero()))
	}
	if !slices.Equal(listed, []string{"a true true", "b false true", "c true true"}) || second.After != "" {
		t.Errorf("got %q, and more after %q", listed, second.After)
	}
	if p, err := office.Presence(ctx, "never@till"); err != nil || p != (client.Presence{Name: "never"}) {
		t.Errorf("an unknown name gives %+v, %v", p, err)
	}
	_, err = a.ListEndpoints(ctx, "till", client.EndpointQuery{})
	wantRefusal(t, err, client.ErrNotAuthorized, "")
	_, err = office.Presence(ctx, "till")
	wantRefusal(t, err, client.ErrBadRequest, "NAME@APP")

	// Watches that are given up leave their requests at the router, which must not use up its room.
	for range 20 {
		short, cancel := context.WithTimeout(ctx, time.Millisecond)
		for _, err := range lister.WatchEndpoints(short, "till", first.Revision) {
			wantRefusal(t, err, client.ErrDeadline, "")
		}
		cancel()
	}
	if p, err := lister.Presence(ctx, "a@till"); err != nil || !p.Online {
		t.Errorf("a look-up gives %+v, %v", p, err)
	}

	must(t, a.Shutdown(ctx))
	var changes []string
	for p, err := range lister.WatchEndpoints(ctx, "till", first.Revision) {
		must(t, err)
		changes = append(changes, fmt.Sprint(p.Name, " ", p.Online, " ", p.Revision-first.Revision))
		if len(changes) == 2 {
			break
		}
		cluster.Dial("b@till", nil)
	}
	if !slices.Equal(changes, []string{"a false 1", "b true 2"}) {
		t.Errorf("the watch got %q", changes)
	}
	for _, err := range office.WatchEndpoints(ctx, "till", first.Revision+1000) {
		wantRefusal(t, err, client.ErrRevisionGone, "")
	}
}
