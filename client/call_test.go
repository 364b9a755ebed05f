package client_test

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

func wantError(t *testing.T, err error, code client.Code, maybeRan bool) {
	t.Helper()
	if !errors.Is(err, code) || client.MaybeRan(err) != maybeRan {
		t.Fatalf("got %v (maybe ran: %v), want %s (maybe ran: %v)", err, client.MaybeRan(err), code, maybeRan)
	}
}

func TestPayloadsComeBackIntactUpToTheLimit(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	const limit = 4 << 20
	mux := serving("echo", echo)
	mux.Handle("huge", func(context.Context, *client.Request) ([]byte, error) { return make([]byte, 2*limit), nil })
	c := cluster.Dial("app", mux) // it calls itself

	var calls sync.WaitGroup
	// Together they are over the caller's credit, so some must wait for it.
	for i, size := range []int{0, 1, 471, 472, 16 << 10, 300_000, limit, limit, limit, limit, limit} {
		calls.Go(func() {
			payload := bytes.Repeat([]byte{byte(i), '\r', '\n'}, size)[:size]
			if answer, err := c.Call(ctx, "app", "echo", payload); err != nil || !bytes.Equal(answer, payload) {
				t.Errorf("%d bytes came back as %d: %v", size, len(answer), err)
			}
		})
	}
	calls.Wait()

	_, err := c.Call(ctx, "app", "echo", make([]byte, limit+1))
	wantError(t, err, client.ErrTooLarge, false)
	_, err = c.Call(ctx, "app", "huge", nil)
	wantError(t, err, client.ErrTooLarge, true)
}

func TestReusedBuffersMixNoAnswersWhileConnectionsAreReset(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	n := newNetwork(t, cluster.Seeds())
	dial(t, withLongGrace(n.route(cluster.AddApp("mirror"))), serving("echo", echo, client.BorrowPayload()))
	c := dial(t, withLongGrace(n.route(cluster.AddApp("shop", "*"))), nil)
	var callers sync.WaitGroup
	for i := range 16 {
		callers.Go(func() {
			buffer := make([]byte, 4<<10)
			for round := range 50 {
				payload := bytes.Repeat([]byte{byte(i), byte(round)}, 1<<10)
				answer, err := c.Call(ctx, "mirror", "echo", payload, client.AnswerInto(buffer))
				if err != nil || !bytes.Equal(answer, payload) || &answer[0] != &buffer[0] {
					t.Errorf("caller %d, round %d: a wrong answer, or one outside of the buffer: %v", i, round, err)
					return
				}
				if i == 0 && round%10 == 0 {
					n.reset()
				}
			}
		})
	}
	callers.Wait()
}

func TestACallThatCannotBeMadeSaysWhyAndDidNotRun(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	mux := serving("invoice.get", echo)
	mux.Handle("refund", echo)
	cluster.Dial("billing", mux)
	cluster.Dial("secret", serving("echo", echo))
	cluster.AddApp("offline")
	c := dial(t, cluster.AddApp("shop", "billing/invoice.*", "offline", "ghost"), nil)

	for name, test := range map[string]struct {
		app, service string
		opt          client.CallOption
		want         client.Code
	}{
		"no such app":             {app: "ghost", service: "x", want: client.ErrNotFound},
		"no such app to wait for": {app: "ghost", service: "x", opt: client.Wait(), want: client.ErrNotFound},
		"no instance":             {app: "offline", service: "x", want: client.ErrNotFound},
		"no such instance":        {app: "billing", service: "invoice.get", opt: client.Instance(9), want: client.ErrNotFound},
		"no such service":         {app: "billing", service: "invoice.gte", want: client.ErrNoService},
		"forbidden app":           {app: "secret", service: "echo", want: client.ErrNotAuthorized},
		"forbidden service":       {app: "billing", service: "refund", want: client.ErrNotAuthorized},
		"forbidden and unknown":   {app: "billing", service: "other", want: client.ErrNotAuthorized},
		"no name":                 {app: "billing", want: client.ErrBadRequest},
		"both names in one":       {app: "billing/invoice.get", service: "x", want: client.ErrBadRequest},
		"long key":                {app: "billing", service: "invoice.get", opt: client.OrderKey(strings.Repeat("k", 256)), want: client.ErrBadRequest},
		"long header":             {app: "billing", service: "invoice.get", opt: client.Header("h", strings.Repeat("v", 1<<16)), want: client.ErrBadRequest},
		"instance out of range":   {app: "billing", service: "invoice.get", opt: client.Instance(256), want: client.ErrBadRequest},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := c.Call(ctx, test.app, test.service, nil, test.opt)
			wantError(t, err, test.want, false)
		})
	}

	app, err := cluster.Admin().App(ctx, "billing")
	must(t, err)
	if len(app.Services) != 2 {
		t.Errorf("mistyped names were given ids: %+v", app.Services)
	}

	_, err = c.Call(ctx, "billing", "invoice.get", nil)
	must(t, err)
	_, err = cluster.Admin().UpdateApp(ctx, admin.App{Name: "shop", MayCall: []string{}})
	must(t, err)
	_, err = c.Call(ctx, "billing", "invoice.get", nil)
	wantError(t, err, client.ErrNotAuthorized, false)
}

type syncBuffer struct {
	sync.Mutex
	strings.Builder
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Builder.Write(p)
}

func TestAHandlersFailureReachesTheCallerWithACode(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	c := cluster.Dial("shop", nil)
	tests := map[string]struct {
		fail    func() error
		code    client.Code
		message string
	}{
		"plain":    {func() error { return errors.New("broken") }, client.ErrHandler, "broken"},
		"coded":    {func() error { return client.Errorf("no_funds", "%d short", 5) }, "no_funds", "5 short"},
		"wrapped":  {func() error { return fmt.Errorf("item 7: %w", client.ErrConflict) }, client.ErrConflict, "item 7: conflict"},
		"deadline": {func() error { return context.DeadlineExceeded }, client.ErrDeadline, "context deadline exceeded"},
		"long":     {func() error { return errors.New(strings.Repeat("x", 5<<20) + "!") }, client.ErrHandler, strings.Repeat("x", 2048) + " [...] " + strings.Repeat("x", 6136) + "!"},
		"panic":    {func() error { panic("boom") }, client.ErrPanic, "boom"},
		"exit":     {func() error { runtime.Goexit(); return nil }, client.ErrPanic, "the handler called runtime.Goexit"},
		"downstream": {func() error {
			_, err := c.Call(ctx, "ghost", "x", nil)
			return err
		}, client.ErrNotFound, `there is no app named "ghost"`},
	}
	var log syncBuffer
	cfg := cluster.AddApp("billing")
	cfg.Window, cfg.Logger = 1, slog.New(slog.NewTextHandler(&log, nil))
	dial(t, cfg, serving("fail", func(_ context.Context, req *client.Request) ([]byte, error) {
		return nil, tests[string(req.Payload)].fail()
	}))

	for name, test := range tests {
		_, err := c.Call(ctx, "billing", "fail", []byte(name))
		wantError(t, err, test.code, true)
		if e, _ := errors.AsType[*client.Error](err); e.Message != test.message {
			t.Errorf("%s: the message is %.80q, want %.80q", name, e.Message, test.message)
		}
	}
	log.Lock()
	defer log.Unlock()
	if !strings.Contains(log.String(), "call_test.go") {
		t.Errorf("the panic's stack was not logged: %s", log.String())
	}
}

func TestAHandlerLearnsWhoCalledAndHow(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	contexts := make(chan context.Context, 1)
	cluster.Dial("billing", serving("charge", client.Func(func(ctx context.Context, _ struct{}) (bool, error) {
		contexts <- ctx
		return ctx.Err() == nil, nil
	})))
	cfg := cluster.AddApp("shop", "*")
	cfg.Sn = 7
	c := dial(t, cfg, serving("echo", echo))

	live, err := client.Invoke[bool](ctx, c, "billing", "charge", nil,
		client.OrderKey("k"), client.Header("a", "1"), client.Header("b", "x\r\ny"))
	must(t, err)
	seen := receive(t, contexts)
	req := client.RequestFrom(seen)
	got := fmt.Sprintf("%s %d %s %s %s %q", req.App, req.Instance, req.Service, req.OrderKey(), req.Header("a"), maps.Collect(req.Headers()))
	if want := `shop 7 charge k 1 map["a":"1" "b":"x\r\ny"]`; got != want {
		t.Errorf("the handler saw %s, want %s", got, want)
	}
	want, _ := ctx.Deadline()
	if deadline, _ := seen.Deadline(); deadline.Sub(want).Abs() > 5*time.Second {
		t.Errorf("the handler's deadline is %v, and the caller's %v", deadline, want)
	}
	if !live || seen.Err() == nil {
		t.Errorf("its context was live: %v, and is now %v", live, seen.Err())
	}
}

func TestGivingUpACallCancelsItsHandler(t *testing.T) {
	t.Parallel()
	cluster, g := soetest.NewNode(t), newGate()
	cluster.Dial("slow", serving("wait", func(ctx context.Context, req *client.Request) ([]byte, error) {
		derived, cancel := context.WithCancel(ctx)
		defer cancel()
		return g.handle(derived, req)
	}))
	cfg := cluster.AddApp("shop", "*")
	cfg.Timeout = time.Second
	c := dial(t, cfg, nil)

	ctx, cancel := context.WithCancel(testContext(t))
	result := goCall(ctx, c, "slow", "wait")
	g.await(t, 1)
	cancel()
	err := receive(t, result)
	wantError(t, err, client.ErrCanceled, true)
	if ended := receive(t, g.ended); !errors.Is(err, context.Canceled) || !errors.Is(ended, context.Canceled) {
		t.Errorf("the caller got %v and the handler %v", err, ended)
	}
	wantError(t, receive(t, goCall(ctx, c, "slow", "wait")), client.ErrCanceled, false)

	err = receive(t, goCall(context.Background(), c, "slow", "wait"))
	if !errors.Is(err, client.ErrDeadline) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a call without a deadline of its own ended with %v", err)
	}
	_ = receive(t, g.ended) // by its own deadline, or by the CANCEL if that is sooner
}

func TestAWaitingCallFindsAServiceThatWasNeverOnline(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	cluster.AddApp("late")
	c := cluster.Dial("shop", nil)
	must(t, c.Send(ctx, "late", "echo", nil, client.Wait()))
	cluster.Dial("late", serving("echo", echo))
	must(t, c.Flush(ctx))
}

func TestNamesAreLookedUpAgainWhenAnAppIsReplaced(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	c := cluster.Dial("shop", nil)
	for range 2 {
		provider := dial(t, cluster.AddApp("billing"), serving("echo", echo))
		_, err := c.Call(ctx, "billing", "echo", nil)
		must(t, err)
		must(t, provider.Close())
		must(t, cluster.Admin().RemoveApp(ctx, "billing"))
		wantError(t, receive(t, goCall(ctx, c, "billing", "echo")), client.ErrNotFound, false)
	}
}

func TestManyNamesResolveAtOnce(t *testing.T) {
	t.Parallel()
	ctx, cluster, mux := testContext(t), soetest.NewNode(t), client.NewMux()
	for i := range 100 {
		mux.Handle(fmt.Sprint("s", i), func(_ context.Context, req *client.Request) ([]byte, error) { return []byte(req.Service), nil })
	}
	c := cluster.Dial("app", mux)
	var calls sync.WaitGroup
	for i := range 2000 { // more than the caller has slots
		calls.Go(func() {
			name := fmt.Sprint("s", i%100)
			if answer, err := c.Call(ctx, "app", name, nil); string(answer) != name {
				t.Errorf("%s answered %q: %v", name, answer, err)
			}
		})
	}
	calls.Wait()
}

func TestBroadcastReachesEveryInstance(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	cluster.AddApp("cache")
	c := cluster.Dial("shop", nil)
	broadcast := func() (got []string) {
		for answer, err := range c.Broadcast(ctx, "cache", "evict", []byte("k")) {
			got = append(got, fmt.Sprintf("%d %s %v", answer.Instance, answer.Payload, err))
		}
		slices.Sort(got)
		return got
	}
	if got, want := broadcast(), []string{"0  not_found: no instance of cache is online"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	cluster.Dial("cache", serving("evict", echo))
	cluster.Dial("cache", serving("evict", func(context.Context, *client.Request) ([]byte, error) { return nil, errors.New("no") }))
	cluster.Dial("cache", serving("evict", echo))
	if got, want := broadcast(), []string{"1 k <nil>", "2  handler_error: no", "3 k <nil>"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	g := newGate()
	cluster.Dial("cache", serving("evict", g.handle))
	for range c.Broadcast(ctx, "cache", "evict", nil) {
		g.await(t, 1)
		break
	}
	if err := receive(t, g.ended); !errors.Is(err, context.Canceled) {
		t.Errorf("leaving the loop ended the last handler with %v", err)
	}
}

func TestMiddlewareRunsOutermostFirst(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	cfg := cluster.AddApp("app", "*")
	mux := serving("trail", func(_ context.Context, req *client.Request) ([]byte, error) {
		return append([]byte(req.Header("trail")), req.Payload...), nil
	})
	for _, mark := range []string{"a", "b"} {
		cfg.Middleware = append(cfg.Middleware, func(next client.Invoker) client.Invoker {
			return func(ctx context.Context, call *client.Call) ([]byte, error) {
				call.SetHeader("trail", call.Headers["trail"]+mark)
				return next(ctx, call)
			}
		})
		mux.Use(func(next client.Handler) client.Handler {
			return func(ctx context.Context, req *client.Request) ([]byte, error) {
				req.Payload = append(req.Payload, strings.ToUpper(mark)...)
				return next(ctx, req)
			}
		})
	}
	if answer, err := dial(t, cfg, mux).Call(ctx, "app", "trail", nil); string(answer) != "abAB" {
		t.Errorf("got %q, %v", answer, err)
	}
}

type xmlCodec struct{}

func (xmlCodec) Marshal(v any) ([]byte, error)   { return xml.Marshal(v) }
func (xmlCodec) Unmarshal(b []byte, v any) error { return xml.Unmarshal(b, v) }

func TestBothEndsUseTheConfiguredCodec(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	cfg := cluster.AddApp("app", "*")
	cfg.Codec = xmlCodec{}
	c := dial(t, cfg, serving("say", client.Func(func(_ context.Context, n int) (string, error) { return fmt.Sprint("#", n), nil })))

	if out, err := client.Invoke[string](ctx, c, "app", "say", 4); out != "#4" {
		t.Errorf("got %q, %v", out, err)
	}
	if raw, err := c.Call(ctx, "app", "say", []byte("<int>5</int>")); string(raw) != "<string>#5</string>" {
		t.Errorf("got %q, %v", raw, err)
	}
	_, err := client.Invoke[string](ctx, c, "app", "say", make(chan int))
	wantError(t, err, client.ErrBadRequest, false)
	_, err = client.Invoke[string](ctx, c, "app", "say", "four")
	wantError(t, err, client.ErrBadRequest, true)
	_, err = client.Invoke[int](ctx, c, "app", "say", 4)
	wantError(t, err, client.ErrBadAnswer, true)
}

func TestTheWindowBoundsHandlersAndCanChange(t *testing.T) {
	t.Parallel()
	ctx, cluster, g := testContext(t), soetest.NewNode(t), newGate()
	cfg := cluster.AddApp("app", "*")
	cfg.Window = 3
	c := dial(t, cfg, serving("wait", g.handle))
	for range 20 {
		must(t, c.Send(ctx, "app", "wait", nil))
	}
	for _, window := range []int{3, 10} {
		must(t, c.SetWindow(ctx, window))
		g.await(t, int64(window))
		must(t, c.SetWindow(ctx, window)) // a round trip, in which more would have started
		if n := g.entered.Load(); n != int64(window) {
			t.Fatalf("%d handlers run in a window of %d", n, window)
		}
	}
	g.open()
	must(t, c.Flush(ctx))
}
