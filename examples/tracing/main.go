// Tracing passes W3C trace context from a caller to a handler, in a call's
// headers. With an OpenTelemetry SDK installed, spans started from the
// handler's context join the caller's trace.
//
// It needs an app that may call itself:
//
//	soe app add tracing --may-call tracing
//	SOE_KEY=... go run ./examples/tracing
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/soe-router/soe/client"
)

var w3c propagation.TraceContext

// inject writes the context's trace into each call.
func inject(next client.Invoker) client.Invoker {
	return func(ctx context.Context, call *client.Call) ([]byte, error) {
		headers := propagation.MapCarrier{}
		w3c.Inject(ctx, headers)
		for name, value := range headers {
			call.SetHeader(name, value)
		}
		return next(ctx, call)
	}
}

// extract puts a request's trace into its handler's context.
func extract(next client.Handler) client.Handler {
	return func(ctx context.Context, req *client.Request) ([]byte, error) {
		return next(w3c.Extract(ctx, propagation.MapCarrier(maps.Collect(req.Headers()))), req)
	}
}

// run calls its own service, and prints the trace id that each side sees.
func run(ctx context.Context, cfg client.Config, out io.Writer) error {
	cfg.Middleware = []client.CallMiddleware{inject}
	cfg.Services = client.NewMux()
	cfg.Services.Use(extract)
	cfg.Services.Handle("whose", func(ctx context.Context, _ *client.Request) ([]byte, error) {
		return []byte(trace.SpanContextFromContext(ctx).TraceID().String()), nil
	})
	c, err := client.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer c.Close()

	// In a real program, a tracer's Start makes this span.
	var span trace.SpanContextConfig
	_, _ = rand.Read(span.TraceID[:])
	_, _ = rand.Read(span.SpanID[:])
	seen, err := c.Call(trace.ContextWithSpanContext(ctx, trace.NewSpanContext(span)), cfg.App, "whose", nil)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "caller  %s\nhandler %s\n", span.TraceID, seen)
	return c.Shutdown(ctx)
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	seeds := strings.Split(cmp.Or(os.Getenv("SOE_SEEDS"), "127.0.0.1:7420"), ",")
	err := run(ctx, client.Config{Seeds: seeds, App: "tracing", Key: os.Getenv("SOE_KEY")}, os.Stdout)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}
