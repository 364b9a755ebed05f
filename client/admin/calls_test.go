package admin_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
)

// awaitCalls waits until the log has at least n calls that match.
func awaitCalls(t *testing.T, a *admin.Client, filter admin.CallFilter, n int) []admin.CallRecord {
	t.Helper()
	for ctx := testContext(t); ; time.Sleep(5 * time.Millisecond) {
		page, err := a.Calls(ctx, filter, 5000)
		if err != nil {
			t.Fatalf("waiting for %d calls with %+v: %v", n, filter, err)
		}
		if len(page.Calls) >= n {
			return page.Calls
		}
	}
}

func callIDOf(err error) string {
	if e, ok := errors.AsType[*client.Error](err); ok {
		return e.CallID
	}
	return ""
}

func login(t *testing.T, cfg client.Config, mux *client.Mux) *client.Client {
	cfg.Services = mux
	c, err := client.Dial(testContext(t), cfg)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestEveryKindOfCallIsExplained(t *testing.T) {
	t.Parallel()
	const secret, trace = "4111-1111", "4bf92f3577b34da6a3ce929d0e0e4736"
	path := filepath.Join(t.TempDir(), "access.log")
	c := soetest.NewNode(t, func(cfg *server.Config) { cfg.AccessLog = path })
	a, ctx := c.Admin(), testContext(t)
	seen := make(chan string, 10)
	mux := client.NewMux()
	mux.Handle("charge", func(_ context.Context, req *client.Request) ([]byte, error) {
		seen <- req.CallID()
		return []byte("ok"), nil
	})
	mux.Handle("refuse", func(_ context.Context, req *client.Request) ([]byte, error) {
		seen <- req.CallID()
		return nil, client.Errorf("no_funds", "on card %s", req.Payload)
	})
	mux.HandleStream("tail", func(_ context.Context, s *client.Stream) error {
		seen <- s.Request().CallID()
		return client.Errorf("gone", "the file is gone")
	})
	c.Dial("billing", mux)
	c.AddApp("vault")
	login(t, c.Endpoint("t1@billing"), mux)
	shop := login(t, c.AddApp("shop", "billing", "absent"), nil)
	traced := client.Header("traceparent", "00-"+trace+"-00f067aa0ba902b7-01")
	explain := func(id, want string) admin.CallRecord {
		t.Helper()
		r := awaitCalls(t, a, admin.CallFilter{ID: id, Trace: trace}, 1)[0]
		if got := strings.Join([]string{r.Kind, r.Caller, r.Endpoint, r.App, r.Service, r.Outcome, r.FailedBy}, ","); got != want || r.ID != id {
			t.Errorf("call %q is %s, want %s", id, got, want)
		}
		return r
	}
	sameAtHandler := func(id string) string {
		t.Helper()
		if got := <-seen; got != id {
			t.Errorf("the caller has the id %q, and the handler %q", id, got)
		}
		return id
	}

	var id string
	_, err := shop.Call(ctx, "billing", "charge", []byte(secret), traced, client.SaveCallID(&id))
	must(t, err)
	if r := explain(sameAtHandler(id), "call,shop,,billing,charge,ok,"); r.Instance != 1 || r.RequestBytes != len(secret) || r.AnswerBytes != 2 {
		t.Errorf("got %+v", r)
	}
	_, err = shop.Call(ctx, "t1@billing", "refuse", []byte(secret), traced)
	explain(sameAtHandler(callIDOf(err)), "call,shop,t1,billing,refuse,no_funds,provider")
	_, err = shop.Call(ctx, "t2@billing", "charge", nil, traced)
	explain(callIDOf(err), "call,shop,t2,billing,charge,offline,router")
	for _, err := range shop.Broadcast(ctx, "*@billing", "refuse", nil, traced) {
		explain(sameAtHandler(callIDOf(err)), "broadcast,shop,*,billing,refuse,ok,")
	}
	stream, err := shop.OpenStream(ctx, "billing", "tail", traced)
	must(t, err)
	defer stream.Close()
	_, err = stream.Read(make([]byte, 1))
	explain(sameAtHandler(callIDOf(err)), "stream,shop,,billing,tail,ok,")
	must(t, shop.Post(ctx, "billing", "charge", []byte(secret), traced, client.SaveCallID(&id)))
	explain(id, "post,shop,,billing,charge,ok,")
	if r := explain(<-seen, "delivery,shop,,billing,charge,ok,"); r.MessageID == 0 || r.Attempt != 1 {
		t.Errorf("got %+v", r)
	}

	// These fail in the client.
	_, err = shop.Call(ctx, "billing", "typo", nil, traced)
	explain(callIDOf(err), "call,shop,,billing,typo,no_service,caller")
	_, err = shop.Call(ctx, "absent", "x", nil, traced)
	explain(callIDOf(err), "call,shop,,absent,x,not_found,caller")
	explain(callIDOf(shop.Post(ctx, "vault", "open", nil, traced)), "post,shop,,vault,open,not_authorized,caller")
	_, err = shop.Call(ctx, "billing", "charge", make([]byte, 5<<20), traced)
	explain(callIDOf(err), "call,shop,,billing,charge,too_large,caller")

	// Calls that share a look-up count one each, and so does a look-up of the first release.
	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() { _, _ = shop.Call(ctx, "vault", "open", nil) })
	}
	callers.Wait()
	_, err = session.Of(shop).Request(ctx, wire.OpReload, wire.Reload{Apps: []string{"vault"}, Check: []string{"vault/open"}})
	must(t, err)
	awaitCalls(t, a, admin.CallFilter{App: "vault"}, 52)
	vault, err := a.App(ctx, "vault")
	if err != nil || vault.Calls != 52 || vault.Errors["not_authorized"] != 52 {
		t.Errorf("vault has %+v, %v", vault.Outcomes, err)
	}

	kept := awaitCalls(t, a, admin.CallFilter{}, 1)
	c.Stop(0)
	text, err := os.ReadFile(path)
	must(t, err)
	if lines := strings.Count(string(text), "\n"); lines != len(kept) || strings.Contains(string(text), secret) {
		t.Errorf("for %d calls, the access log has:\n%s", len(kept), text)
	}
}

func TestCallsThatTimeOutInTheQueueAreSafeToRepeat(t *testing.T) {
	t.Parallel()
	const queued = 1023
	c := soetest.NewNode(t)
	a, cfg, mux := c.Admin(), c.AddApp("billing"), client.NewMux()
	started := make(chan struct{}, 1)
	mux.Handle("charge", func(context.Context, *client.Request) ([]byte, error) {
		started <- struct{}{}
		<-t.Context().Done()
		return nil, nil
	})
	cfg.Window = 1
	login(t, cfg, mux)
	shop := c.Dial("shop", nil)
	must(t, shop.Send(testContext(t), "billing", "charge", nil))
	<-started

	// A machine may be too busy for the router's word to come in time, so this waits for a round in which it does.
	for round := 1; ; round++ {
		var callers sync.WaitGroup
		var maybeRan atomic.Int32
		for range queued {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
				defer cancel()
				_, err := shop.Call(ctx, "billing", "charge", nil)
				if !errors.Is(err, context.DeadlineExceeded) {
					t.Error(err)
				}
				if client.MaybeRan(err) {
					maybeRan.Add(1)
				}
			})
		}
		callers.Wait()
		t.Logf("%d of %d calls may have run", maybeRan.Load(), queued)
		if maybeRan.Load() <= queued/100 {
			break
		}
		if round == 30 {
			t.Fatal("the callers never learned that their calls had not run")
		}
	}
	awaitCalls(t, a, admin.CallFilter{Outcome: "deadline"}, queued)
	billing, err := a.App(testContext(t), "billing")
	if median, _ := billing.Latency.Quantile(0.5); err != nil || len(billing.Errors) != 1 || median == 0 || len(started) > 0 {
		t.Errorf("billing has %+v, %v", billing.Outcomes, err)
	}
}

func TestAFollowerAndACallsIDOutlastTheLeader(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	ctx, mux := testContext(t), client.NewMux()
	seen, release := make(chan string, 2), make(chan struct{})
	mux.Handle("charge", func(_ context.Context, req *client.Request) ([]byte, error) {
		seen <- req.CallID()
		<-release
		return nil, client.Errorf("no_funds", "none")
	})
	c.Dial("billing", mux)
	shop, failed := c.Dial("shop", nil), make(chan error, 1)
	go func() {
		_, err := shop.Call(ctx, "billing", "charge", nil)
		failed <- err
	}()
	id, first := <-seen, ""

	for page, err := range c.Admin().FollowCalls(ctx, admin.CallFilter{Outcome: "no_funds"}, 0) {
		must(t, err)
		if first == "" {
			first = page.Leader
			c.Stop(c.Leader())
			close(release)
		}
		if len(page.Calls) > 0 {
			if r := page.Calls[0]; r.ID != id || callIDOf(<-failed) != id || !r.Resent || r.Node == first || len(seen) > 0 {
				t.Errorf("the handler had the call %s, and the log has %+v", id, r)
			}
			return
		}
	}
	t.Fatal("the call was never listed")
}
