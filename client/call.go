package client

import (
	"context"

	"github.com/soe-router/soe/internal/session"
)

// Call calls a service of an app, and waits for the answer. It keeps no
// reference to payload once it has returned. If ctx ends first, the handler's
// context is cancelled too. At a deadline, Call first asks the router whether the call can have
// run, and so returns a round trip late, or 250 ms at most.
//
// Here and in every other method, app may be an endpoint's address, "NAME@APP". A call to
// one that is offline fails at once with [ErrOffline], unless it has [Wait].
func (c *Client) Call(ctx context.Context, app, service string, payload []byte, opts ...CallOption) ([]byte, error) {
	call := Call{App: app, Service: service, Payload: payload}
	call.apply(opts)
	return c.dispatch(ctx, &call)
}

// dispatch passes a call through the middleware, if there is any.
func (c *Client) dispatch(ctx context.Context, call *Call) ([]byte, error) {
	if c.invoker == nil {
		return c.invoke(ctx, call)
	}
	// Only the copy escapes to the heap, so a client without middleware allocates no Call.
	escaping := *call
	return c.invoker(ctx, &escaping)
}

// invoke is the Invoker beneath all middleware.
func (c *Client) invoke(ctx context.Context, call *Call) ([]byte, error) {
	out := session.Call{
		App: call.App, Service: call.Service, Payload: call.Payload, Headers: call.Headers,
		OrderKey: call.OrderKey, Instance: call.Instance, Select: call.Select, Wait: call.Wait,
		OneWay: call.OneWay, Durable: call.Durable, Batch: call.batch, LargeBody: call.largeBody,
		Fallback: session.Fallback(call.Fallback), Broadcast: call.results != nil, AnswerBuffer: call.answerBuffer,
	}
	answer, err := c.send(ctx, call, &out)
	call.id = out.ID
	if call.idTo != nil {
		*call.idTo = out.ID.String()
	}
	return answer, err
}

// send passes out, which was made of call, to the session's method for its kind.
func (c *Client) send(ctx context.Context, call *Call, out *session.Call) ([]byte, error) {
	if call.results != nil {
		var err error
		*call.results, err = c.session().Broadcast(ctx, out)
		return nil, err
	}
	if o := call.opening; o != nil && o.offer {
		answer, err := o.invokeWithOffer(ctx, c, out)
		call.Stream = o.stream != nil
		return answer, err
	}
	if call.opening != nil {
		return nil, call.opening.open(ctx, c, out)
	}
	return c.session().Invoke(ctx, out)
}
