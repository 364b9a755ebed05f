package client

import (
	"context"
	"fmt"
	"slices"

	"github.com/soe-router/soe/internal/calls"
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
func (c *Client) Flush(ctx context.Context) error {
	c.lock()
	defer c.unlock()
	o := &c.outbox
	f := &flush{upTo: o.last, left: o.count}
	var ended *Error
	if f.left > 0 {
		o.flushes = append(o.flushes, f)
		ended = c.await(ctx, calls.Never, f.done.next())
		o.flushes = slices.DeleteFunc(o.flushes, func(other *flush) bool { return other == f })
	}
	return o.report(f.left, ended)
}

// A SendError reports messages that were queued and not delivered.
type SendError struct {
	// Failed counts the messages that have failed, and Pending those that had
	// no answer yet when the wait for them ended.
	Failed, Pending int
	// Err is the first failure, or else why the wait ended.
	Err error
}

func (e *SendError) Error() string {
	return fmt.Sprintf("messages not delivered: %d failed, %d unanswered: %v", e.Failed, e.Pending, e.Err)
}

// Unwrap returns Err.
func (e *SendError) Unwrap() error { return e.Err }

// maxOutboxBytes is the high-water mark for large messages.
const maxOutboxBytes = 32 << 20

// An outbox counts the messages that have no answer. It is used under the lock.
type outbox struct {
	count, bytes int
	last         uint64 // the newest message's number
	room         signal
	flushes      []*flush

	failed int
	first  error
}

type flush struct {
	upTo uint64
	left int
	done signal
}

// add reports whether there was room for p.
func (o *outbox) add(p *pending, highWater int) bool {
	if o.count >= highWater || o.count > 0 && o.bytes+len(p.copied) > maxOutboxBytes {
		return false
	}
	o.count++
	o.bytes += len(p.copied)
	o.last++
	p.message = o.last
	return true
}

func (o *outbox) settle(p *pending) {
	o.count--
	o.bytes -= len(p.copied)
	o.room.fire()
	if p.call.Err != nil {
		if o.failed++; o.failed == 1 {
			o.first = fmt.Errorf("%s: %w", p.target, fromWire(p.call.Err))
		}
	}
	for _, f := range o.flushes {
		if p.message <= f.upTo {
			if f.left--; f.left == 0 {
				f.done.fire()
			}
		}
	}
}

// report returns the failures since the last report, along with the messages
// still pending because of ended, or nil if there are neither.
func (o *outbox) report(pending int, ended *Error) error {
	if o.failed == 0 && pending == 0 {
		return nil
	}
	err := &SendError{Failed: o.failed, Pending: pending, Err: o.first}
	if o.failed == 0 {
		ended.MaybeRan = true
		err.Err = ended
	}
	o.failed, o.first = 0, nil
	return err
}
