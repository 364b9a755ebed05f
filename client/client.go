package client

import (
	"context"
	"iter"
)

// A Client is one session with a cluster. It is safe for concurrent use.
type Client struct{ cfg Config }

var errPending = Errorf(ErrUnsupported, "the client cannot connect yet")

// Dial logs in, trying until ctx ends. Wrong credentials fail at once.
func Dial(ctx context.Context, cfg Config) (*Client, error) { return nil, errPending }

// Call calls a service and waits for its answer.
func (c *Client) Call(ctx context.Context, app, service string, payload []byte, opts ...CallOption) ([]byte, error) {
	return nil, errPending
}

// Send queues a one-way message. It blocks at the high-water mark.
func (c *Client) Send(ctx context.Context, app, service string, payload []byte, opts ...CallOption) error {
	return errPending
}

// Flush waits for the messages sent so far, and returns a *SendError if any failed.
func (c *Client) Flush(ctx context.Context) error { return errPending }

// A SendError reports the messages that failed since the last Flush.
type SendError struct {
	// Failed counts them, and Pending those still unanswered when the context ended.
	Failed, Pending int
	// Err is the first failure, or the context's.
	Err error
}

func (e *SendError) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e *SendError) Unwrap() error { return e.Err }

// An Answer is one instance's answer to a Broadcast.
type Answer struct {
	Instance int
	Payload  []byte
}

// Broadcast calls every instance of an app and yields the answers as they come.
func (c *Client) Broadcast(ctx context.Context, app, service string, payload []byte, opts ...CallOption) iter.Seq2[Answer, error] {
	return func(yield func(Answer, error) bool) { yield(Answer{}, errPending) }
}

// SetWindow changes how many calls the instance takes at once.
func (c *Client) SetWindow(ctx context.Context, window int) error { return errPending }

// Status returns the state of the connection.
func (c *Client) Status() Status { return Status{} }

// Shutdown takes no new calls, finishes those that run, lingers for messages and logs out.
func (c *Client) Shutdown(ctx context.Context) error { return errPending }

// Close ends the session at once.
func (c *Client) Close() error { return errPending }

// A Request is an incoming call.
type Request struct {
	Service string
	Payload []byte
	// App is the calling app, as the router verified it. Instance is its number, or 0.
	App      string
	Instance int
}

// RequestFrom returns the request that a handler's context belongs to, or nil.
func RequestFrom(ctx context.Context) *Request { return nil }

// OrderKey returns the call's key, or "".
func (r *Request) OrderKey() string { return "" }

// Header returns a header's value, or "".
func (r *Request) Header(name string) string { return "" }

// Headers yields every header.
func (r *Request) Headers() iter.Seq2[string, string] { return func(func(string, string) bool) {} }

func (r *Request) codec() Codec { return jsonCodec{} }
