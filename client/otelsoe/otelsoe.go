// Package otelsoe traces SOE calls with OpenTelemetry. It is a module of its own, so that
// programs which do not use it do not depend on OpenTelemetry.
//
// Add [Calls] to a client, and [Handlers] to its services:
//
//	cfg.Middleware = append(cfg.Middleware, otelsoe.Calls())
//	cfg.Services.Use(otelsoe.Handlers())
//
// A call then has a span at its caller and one at its handler, and the handler's context
// continues the caller's trace. The trace travels in the call's headers, so it also passes
// through a mailbox, the gateway and "soe provide". No span holds a payload or an order key,
// unless a handler quotes one in its error, whose text is the span's status.
package otelsoe

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// scopeName names this package as the source of its spans.
const scopeName = "github.com/soe-router/soe/client/otelsoe"

// An Option changes how calls are traced.
type Option func(*config)

// WithTracerProvider makes the spans with p, in place of the global provider.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(c *config) { c.provider = p }
}

// WithPropagator writes and reads the headers with p. The default is the global propagator,
// or W3C trace context and baggage if none is set.
func WithPropagator(p propagation.TextMapPropagator) Option {
	return func(c *config) { c.chosenPropagator = p }
}

type config struct {
	provider         trace.TracerProvider
	tracer           trace.Tracer
	chosenPropagator propagation.TextMapPropagator // nil without WithPropagator
}

func newConfig(opts []Option) *config {
	c := new(config)
	for _, opt := range opts {
		opt(c)
	}
	if c.provider == nil {
		c.provider = otel.GetTracerProvider()
	}
	c.tracer = c.provider.Tracer(scopeName)
	return c
}

var w3c = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// propagator looks at the global one for each call, since a program may set that after it has dialed.
func (c *config) propagator() propagation.TextMapPropagator {
	if c.chosenPropagator != nil {
		return c.chosenPropagator
	}
	if global := otel.GetTextMapPropagator(); len(global.Fields()) > 0 {
		return global
	}
	return w3c
}
