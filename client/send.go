package client

import (
	"context"
	"fmt"

	"github.com/soe-router/soe/internal/session"
)

// Send queues a one-way message, with a copy of payload. A message is a call
// whose answer the client awaits in the background, so it has the same
// guarantees, and [Client.Flush] reports the ones that fail.
//
// Send blocks at the high-water mark, and while it first looks up a name. The
// deadline of ctx is also the message's, but cancelling ctx once Send has
// returned does not withdraw it. Messages are sent in the order queued; give
// them an [OrderKey] to have them run in that order.
func (c *Client) Send(ctx context.Context, app, service string, payload []byte, opts ...CallOption) error {
	call := Call{App: app, Service: service, Payload: payload, OneWay: true}
	call.apply(opts)
	_, err := c.dispatch(ctx, &call)
	return err
}

// Flush waits until the messages queued so far have been answered. It returns a
// [*SendError] if ctx ends first, or if any message has failed since the last Flush.
func (c *Client) Flush(ctx context.Context) error { return sendError(c.session().Flush(ctx)) }

// A SendError reports messages that were queued and not delivered.
type SendError struct {
	// Failed counts the messages that have failed, and Pending those that had
	// no answer yet when the wait for them ended.
	Failed, Pending int
	// Err is the first failure, or else why the wait ended.
	Err error
}

// Error gives both counts and the cause.
func (e *SendError) Error() string {
	return fmt.Sprintf("messages not delivered: %d failed, %d unanswered: %v", e.Failed, e.Pending, e.Err)
}

// Unwrap returns Err.
func (e *SendError) Unwrap() error { return e.Err }

// sendError returns a report as a *SendError, or a nil error if there is none.
func sendError(report *session.Undelivered) error {
	if report == nil {
		return nil
	}
	return (*SendError)(report)
}
