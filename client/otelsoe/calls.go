package otelsoe

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/soe-router/soe/client"
)

// Calls returns the middleware for Config.Middleware. It gives each call, post, one-way
// message and opening of a stream a span named "app/service", and passes the trace on.
//
// The span ends when the middleware's invoker returns. For Send and PostBatch, that is once the
// message is queued, so their spans show no outcome.
func Calls(opts ...Option) client.CallMiddleware {
	c := newConfig(opts)
	return func(next client.Invoker) client.Invoker {
		return func(ctx context.Context, call *client.Call) ([]byte, error) {
			ctx, span := c.startCall(ctx, call)
			defer span.End()
			c.propagator().Inject(ctx, callCarrier{call})
			answer, err := next(ctx, call)
			setCallID(span, call.ID())
			if err != nil {
				recordFailure(span, err)
				span.SetAttributes(keyMaybeRan.Bool(client.MaybeRan(err)))
			}
			return answer, err
		}
	}
}

// startCall starts a caller's span. An endpoint's name stays out of the span's name, since an
// app may have a million of them.
func (c *config) startCall(ctx context.Context, call *client.Call) (context.Context, trace.Span) {
	var attrs []attribute.KeyValue
	app := call.App
	if at := strings.LastIndexByte(app, '@'); at >= 0 {
		attrs, app = append(attrs, keyEndpoint.String(app[:at])), app[at+1:]
	}
	name, kind := app+"/"+call.Service, trace.SpanKindClient
	if call.OneWay || call.Durable {
		kind = trace.SpanKindProducer
	}
	if call.Durable {
		attrs = append(attrs, messagingAttributes("send", name)...)
	} else {
		attrs = append(attrs, rpcAttributes(name, call.Stream)...)
	}
	return c.tracer.Start(ctx, name, trace.WithSpanKind(kind), trace.WithAttributes(attrs...))
}

// A callCarrier lets a propagator write a call's headers.
type callCarrier struct{ call *client.Call }

func (c callCarrier) Get(name string) string { return c.call.Headers[name] }
func (c callCarrier) Set(name, value string) { c.call.SetHeader(name, value) }
func (c callCarrier) Keys() []string         { return slices.Collect(maps.Keys(c.call.Headers)) }
