package otelsoe

import (
	"context"
	"slices"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/soe-router/soe/client"
)

// Handlers returns the middleware for Mux.Use. It runs each handler in a span that is named
// after its service, and is a child of the caller's or the poster's.
//
// For a stream, that span covers only the opening. The stream's handler still gets its
// context, and [Stream] adds a span for as long as that runs.
func Handlers(opts ...Option) client.Middleware {
	c := newConfig(opts)
	return func(next client.Handler) client.Handler {
		return func(ctx context.Context, req *client.Request) (answer []byte, err error) {
			ctx, span := c.startHandler(c.propagator().Extract(ctx, requestCarrier{req}), req)
			err = runInSpan(span, req, func() (err error) {
				answer, err = next(ctx, req)
				return err
			})
			return answer, err
		}
	}
}

// Stream wraps the handler of a stream in a span, "SERVICE stream", that lasts until it
// returns and has its error. The span is a child of the one that [Handlers] gives the opening.
func Stream(handler client.StreamHandler, opts ...Option) client.StreamHandler {
	c := newConfig(opts)
	return func(ctx context.Context, s *client.Stream) error {
		req := s.Request()
		ctx, span := c.tracer.Start(ctx, req.Service+" stream")
		return runInSpan(span, req, func() error { return handler(ctx, s) })
	}
}

func (c *config) startHandler(ctx context.Context, req *client.Request) (context.Context, trace.Span) {
	kind, attrs := trace.SpanKindServer, []attribute.KeyValue{keyCaller.String(req.Caller())}
	if d := req.Delivery; d != nil {
		kind = trace.SpanKindConsumer
		attrs = append(attrs, keyMessageID.String(strconv.FormatUint(d.ID, 10)), keyAttempt.Int(d.Attempt))
		attrs = append(attrs, messagingAttributes("process", req.Service)...)
	} else {
		attrs = append(attrs, rpcAttributes(req.Service, req.Stream)...)
	}
	return c.tracer.Start(ctx, req.Service, trace.WithSpanKind(kind), trace.WithAttributes(attrs...))
}

// runInSpan runs a handler and ends its span, even if it panics. The panic goes on to the client.
func runInSpan(span trace.Span, req *client.Request, handler func() error) (err error) {
	setCallID(span, req.CallID())
	returned := false
	defer func() {
		switch {
		case !returned:
			recordFailure(span, client.Errorf(client.ErrPanic, "the handler panicked"))
		case err == nil:
		case req.Delivery != nil || slices.Contains(handlerFailures, codeOf(err)):
			recordFailure(span, err)
		default:
			span.SetAttributes(keyErrorCode.String(string(codeOf(err))))
		}
		span.End()
	}()
	err = handler()
	returned = true
	return err
}

// handlerFailures are the codes with which a handler has failed. Any other, such as
// bad_request or one of the handler's own, is its answer, as a status of 4xx is in HTTP.
// The last two come from a call that the handler has made. The router cannot tell them from answers.
var handlerFailures = []client.Code{
	client.ErrHandler, client.ErrPanic, client.ErrDeadline, client.ErrOverloaded, client.ErrUnavailable,
	client.ErrOutcomeUnknown, client.ErrReplyLost, client.ErrBadAnswer, client.ErrClosed,
}

// A requestCarrier lets a propagator read a request's headers.
type requestCarrier struct{ req *client.Request }

func (c requestCarrier) Get(name string) string { return c.req.Header(name) }

// Set does nothing, since a request's headers cannot change.
func (requestCarrier) Set(string, string) {}

func (c requestCarrier) Keys() (names []string) {
	for name := range c.req.Headers() {
		names = append(names, name)
	}
	return names
}
