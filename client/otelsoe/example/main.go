// Example traces a call to its own service, and prints the caller's and the handler's span.
//
// It needs an app that may call itself:
//
//	soe app add tracing --may-call tracing
//	SOE_KEY=... go run -C client/otelsoe ./example
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/otelsoe"
)

// A printer prints spans. A real program exports them, as with otlptracehttp.New.
type printer struct{}

func (printer) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	for _, span := range spans {
		fmt.Println(span.SpanContext().TraceID(), span.SpanKind(), span.Name(), span.EndTime().Sub(span.StartTime()))
	}
	return nil
}

func (printer) Shutdown(context.Context) error { return nil }

func run(ctx context.Context) error {
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(printer{})))

	services := client.NewMux()
	services.Use(otelsoe.Handlers())
	services.Handle("greet", func(_ context.Context, req *client.Request) ([]byte, error) {
		return fmt.Appendf(nil, "Hello, %s!", req.Payload), nil
	})
	c, err := client.Dial(ctx, client.Config{
		Seeds: strings.Split(cmp.Or(os.Getenv("SOE_SEEDS"), "127.0.0.1:7420"), ","), App: "tracing", Key: os.Getenv("SOE_KEY"),
		Services: services, Middleware: []client.CallMiddleware{otelsoe.Calls()},
	})
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err := c.Call(ctx, "tracing", "greet", []byte("Ada")); err != nil {
		return err
	}
	return c.Shutdown(ctx)
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	err := run(ctx)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}
