package otelsoe_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/otelsoe"
	"github.com/soe-router/soe/soetest"
)

// A fixture is a real node with the app shop, which calls itself and records its spans.
type fixture struct {
	*testing.T
	cluster  *soetest.Cluster
	config   client.Config
	recorder *tracetest.SpanRecorder
	option   otelsoe.Option
	// ctx has a span of the test's own, which never ends.
	ctx context.Context
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, cluster: soetest.NewNode(t), recorder: tracetest.NewSpanRecorder()}
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.recorder))
	f.option, f.config = otelsoe.WithTracerProvider(provider), f.cluster.AddApp("shop", "shop")
	f.ctx, _ = provider.Tracer("test").Start(t.Context(), "test")
	return f
}

// dial logs in with both middlewares.
func (f *fixture) dial(mux *client.Mux, opts ...otelsoe.Option) *client.Client {
	opts = append(opts, f.option)
	cfg := f.config
	cfg.Services, cfg.Middleware, cfg.Logger = mux, []client.CallMiddleware{otelsoe.Calls(opts...)}, slog.New(slog.DiscardHandler)
	mux.Use(otelsoe.Handlers(opts...))
	c, err := client.Dial(f.Context(), cfg)
	f.must(err)
	f.Cleanup(func() { _ = c.Close() })
	return c
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// A span is one that has ended.
type span struct {
	sdktrace.ReadOnlySpan
	t *testing.T
}

// spans waits until n spans of a name have ended, and returns them.
func (f *fixture) spans(name string, n int) (found []span) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		found = nil
		for _, s := range f.recorder.Ended() {
			if s.Name() == name {
				found = append(found, span{s, f.T})
			}
		}
		if len(found) >= n {
			break
		}
	}
	if len(found) != n {
		f.Fatalf("%d spans are named %s, want %d", len(found), name, n)
	}
	return found
}

func (f *fixture) span(name string) span {
	f.Helper()
	return f.spans(name, 1)[0]
}

func (s span) attribute(key string) string {
	set := attribute.NewSet(s.Attributes()...)
	if value, ok := set.Value(attribute.Key(key)); ok {
		return fmt.Sprint(value.AsInterface())
	}
	return ""
}

// is checks the span's kind, parent and status, and attributes that are given as "key=value".
func (s span) is(kind trace.SpanKind, parent trace.SpanContext, status codes.Code, attrs ...string) {
	s.t.Helper()
	if s.SpanKind() != kind || s.Status().Code != status {
		s.t.Errorf("%s is a %v span with %v, want a %v span with %v", s.Name(), s.SpanKind(), s.Status(), kind, status)
	}
	if s.Parent().SpanID() != parent.SpanID() || s.SpanContext().TraceID() != parent.TraceID() {
		s.t.Errorf("%s has the parent %v, want %v", s.Name(), s.Parent(), parent)
	}
	for _, want := range attrs {
		if key, value, _ := strings.Cut(want, "="); s.attribute(key) != value {
			s.t.Errorf("%s has %s=%s, want %s", s.Name(), key, s.attribute(key), value)
		}
	}
}

func (f *fixture) root() trace.SpanContext { return trace.SpanContextFromContext(f.ctx) }

func TestAHandlerAndItsOwnCallsContinueTheCallersTrace(t *testing.T) {
	t.Parallel()
	f, mux := newFixture(t), client.NewMux()
	var c *client.Client
	dialed := make(chan struct{})
	mux.Handle("outer", func(ctx context.Context, _ *client.Request) ([]byte, error) {
		<-dialed
		return c.Call(ctx, "shop", "inner", nil)
	})
	mux.Handle("inner", func(ctx context.Context, req *client.Request) ([]byte, error) {
		return []byte(baggage.FromContext(ctx).Member("tenant").Value() + " " + req.Header("traceparent")), nil
	})
	c = f.dial(mux)
	close(dialed)
	bag, err := baggage.Parse("tenant=acme")
	f.must(err)
	var id string
	answer, err := c.Call(baggage.ContextWithBaggage(f.ctx, bag), "shop", "outer", nil, client.SaveCallID(&id))
	f.must(err)

	call, handler, innerCall := f.span("shop/outer"), f.span("outer"), f.span("shop/inner")
	call.is(trace.SpanKindClient, f.root(), codes.Unset, "rpc.system.name=soe", "rpc.method=shop/outer", "soe.call.id="+id, "soe.error.code=")
	handler.is(trace.SpanKindServer, call.SpanContext(), codes.Unset, "soe.caller=shop", "soe.call.id="+id)
	innerCall.is(trace.SpanKindClient, handler.SpanContext(), codes.Unset)
	f.span("inner").is(trace.SpanKindServer, innerCall.SpanContext(), codes.Unset)
	if want := fmt.Sprintf("acme 00-%s-%s-01", f.root().TraceID(), innerCall.SpanContext().SpanID()); string(answer) != want || id == "" {
		t.Errorf("the call %q got %q, want %q", id, answer, want)
	}
}

func TestAnErrorHasItsCodeAndAHandlersOwnIsNoFailureOfTheHandler(t *testing.T) {
	t.Parallel()
	f, mux := newFixture(t), client.NewMux()
	cases := map[string]struct {
		run    func() error
		status codes.Code
	}{
		"no_funds":                 {func() error { return fmt.Errorf("charging: %w", client.Errorf("no_funds", "5 short")) }, codes.Unset},
		"sold_out":                 {func() error { return client.Code("sold_out") }, codes.Unset},
		string(client.ErrHandler):  {func() error { return errors.New("the disk is \xff") }, codes.Error},
		string(client.ErrDeadline): {func() error { return context.DeadlineExceeded }, codes.Error},
		string(client.ErrPanic):    {func() error { panic("boom") }, codes.Error},
	}
	for code, c := range cases {
		mux.Handle(code, func(context.Context, *client.Request) ([]byte, error) { return nil, c.run() })
	}
	conn := f.dial(mux)
	for code, c := range cases {
		if _, err := conn.Call(f.ctx, "shop", code, nil); !errors.Is(err, client.Code(code)) {
			t.Errorf("the call to %s got %v", code, err)
		}
		call := f.span("shop/" + code)
		call.is(trace.SpanKindClient, f.root(), codes.Error, "error.type="+code, "soe.error.code="+code, "soe.error.maybe_ran=true")
		f.span(code).is(trace.SpanKindServer, call.SpanContext(), c.status, "soe.error.code="+code, "soe.call.id="+call.attribute("soe.call.id"))
	}
	if got := f.span(string(client.ErrHandler)).Status().Description; got != "the disk is \uFFFD" {
		t.Errorf("the status is %q", got)
	}

	_, _ = conn.Call(f.ctx, "ada@example.com@shop", "greet", nil)
	f.span("shop/greet").is(trace.SpanKindClient, f.root(), codes.Error,
		"soe.endpoint=ada@example.com", "error.type="+string(client.ErrOffline), "soe.error.maybe_ran=false")
}

func TestEachAttemptAtAPostIsAChildOfThePost(t *testing.T) {
	t.Parallel()
	f, mux := newFixture(t), client.NewMux()
	mux.Handle("mail", func(_ context.Context, req *client.Request) ([]byte, error) {
		if req.Delivery.Attempt == 1 {
			return nil, client.Code("busy")
		}
		return nil, nil
	})
	for _, name := range []string{"batched", "sent"} {
		mux.Handle(name, func(context.Context, *client.Request) ([]byte, error) { return nil, nil })
	}
	c := f.dial(mux)
	f.must(c.Post(f.ctx, "shop", "mail", nil))
	f.must(c.Send(f.ctx, "shop", "sent", nil))
	headers := map[string]string{"tenant": "acme"}
	message := client.Message{App: "shop", Service: "batched", Headers: headers, OrderKey: "k"}
	f.must(errors.Join(c.PostBatch(f.ctx, []client.Message{message, message})...))

	post, attempts := f.span("shop/mail"), f.spans("mail", 2)
	post.is(trace.SpanKindProducer, f.root(), codes.Unset, "messaging.system=soe", "messaging.operation.type=send", "messaging.destination.name=shop/mail")
	attempts[0].is(trace.SpanKindConsumer, post.SpanContext(), codes.Error, "soe.delivery.attempt=1", "error.type=busy", "messaging.message.id=1")
	attempts[1].is(trace.SpanKindConsumer, post.SpanContext(), codes.Unset, "soe.delivery.attempt=2", "messaging.operation.type=process")
	for i, posted := range f.spans("shop/batched", 2) {
		f.spans("batched", 2)[i].is(trace.SpanKindConsumer, posted.SpanContext(), codes.Unset)
	}
	f.span("shop/sent").is(trace.SpanKindProducer, f.root(), codes.Unset)
	f.span("sent").is(trace.SpanKindServer, f.span("shop/sent").SpanContext(), codes.Unset)
	if len(headers) != 1 {
		t.Errorf("the batch's own headers became %v", headers)
	}
}

func TestAStreamHasASpanForItsOpeningAndOneForItsHandler(t *testing.T) {
	t.Parallel()
	f, mux := newFixture(t), client.NewMux()
	mux.HandleStream("upload", otelsoe.Stream(func(_ context.Context, s *client.Stream) error {
		_, err := io.Copy(io.Discard, s)
		return errors.Join(err, errors.New("no room"))
	}, f.option))
	s, err := f.dial(mux).OpenStream(f.ctx, "shop", "upload")
	f.must(err)
	call, opening := f.span("shop/upload"), f.span("upload")
	call.is(trace.SpanKindClient, f.root(), codes.Unset, "soe.stream=true")
	opening.is(trace.SpanKindServer, call.SpanContext(), codes.Unset, "soe.stream=true")
	f.spans("upload stream", 0)
	f.must(s.Close())
	f.span("upload stream").is(trace.SpanKindInternal, opening.SpanContext(), codes.Error,
		"error.type="+string(client.ErrHandler), "soe.call.id="+call.attribute("soe.call.id"))
}

// This test sets the global propagator, so it does not run beside the others.
func TestThePropagatorIsTheOptionsOrElseTheGlobalOne(t *testing.T) {
	headersWith := func(opts ...otelsoe.Option) string {
		f, mux := newFixture(t), client.NewMux()
		mux.Handle("headers", func(_ context.Context, req *client.Request) ([]byte, error) {
			var names []string
			for name := range req.Headers() {
				names = append(names, name)
			}
			slices.Sort(names)
			return []byte(strings.Join(names, " ")), nil
		})
		bag, err := baggage.Parse("tenant=acme")
		f.must(err)
		answer, err := f.dial(mux, opts...).Call(baggage.ContextWithBaggage(f.ctx, bag), "shop", "headers", nil)
		f.must(err)
		return string(answer)
	}
	otel.SetTextMapPropagator(propagation.Baggage{})
	defer otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator())
	if global, chosen := headersWith(), headersWith(otelsoe.WithPropagator(propagation.TraceContext{})); global != "baggage" || chosen != "traceparent" {
		t.Errorf("the global propagator wrote %q, and the option's %q", global, chosen)
	}
}
