package client

import (
	"context"
	"maps"
	"time"

	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/internal/wire"
)

// ErrMailboxFull refuses a post to a mailbox that is at its limit of messages
// or bytes. The message was not stored.
const ErrMailboxFull Code = wire.CodeMailboxFull

// Post puts a message in an app's mailbox, and returns once a quorum of nodes
// has it on disk. The app must exist, but need not be online. The cluster then
// delivers the message at least once, and those with one [OrderKey] in the
// order stored. A failover stores it once.
//
// An endpoint, "NAME@APP", has a queue of its own, even if it has never logged in.
//
// After an error, [MaybeRan] says whether the message may have been stored.
func (c *Client) Post(ctx context.Context, app, service string, payload []byte, opts ...CallOption) error {
	call := Call{App: app, Service: service, Payload: payload, Durable: true}
	call.apply(opts)
	_, err := c.dispatch(ctx, &call)
	return err
}

// A Message is one post of a batch.
type Message struct {
	// App and Service name where it goes.
	App     string
	Service string
	Payload []byte
	Headers map[string]string
	// OrderKey works as the option [OrderKey] does.
	OrderKey string
	// Select has the labels that the option [Select] would give.
	Select map[string]string
	// Fallback works as the option [Fallback] does.
	Fallback FallbackTarget
}

// PostBatch posts messages without waiting for one before it sends the next.
// It returns nil if all were stored, and otherwise each one's result.
//
// Messages to one address are stored in the order given. Once one of them fails for a
// reason that may pass, such as [ErrMailboxFull] or the end of ctx, no later one
// is stored without it, so posting the failed ones again keeps the order. A
// message that is itself at fault, as by its size, holds up no other.
func (c *Client) PostBatch(ctx context.Context, messages []Message) []error {
	return c.session().PostBatch(ctx, len(messages), func(i int, batch *session.Batch) error {
		m := &messages[i]
		_, err := c.dispatch(ctx, &Call{
			App: m.App, Service: m.Service, Payload: m.Payload, Headers: maps.Clone(m.Headers), OrderKey: m.OrderKey,
			Select: maps.Clone(m.Select), Fallback: m.Fallback, Durable: true, OneWay: true, batch: batch,
		})
		return err
	})
}

// A Backlog is the state of an app's mailbox.
type Backlog struct {
	// Waiting counts the messages still to be delivered, and Parked those that
	// failed or waited too long. Bytes is the size of both together.
	Waiting, Parked, Bytes int64
	// MaxMessages and MaxBytes are the limits, for waiting and parked together.
	MaxMessages, MaxBytes int64
	// Oldest is when the oldest waiting message began to wait, or zero.
	Oldest time.Time
	// Online says that an instance of the app is connected.
	Online bool
}

// Backlog describes the mailbox of an app that this one may call, or its own.
// For "NAME@APP", it describes that endpoint's queue.
func (c *Client) Backlog(ctx context.Context, app string) (Backlog, error) {
	m, err := c.session().Backlog(ctx, app)
	return Backlog{
		Waiting: m.Waiting, Parked: m.Parked, Bytes: m.Bytes, Oldest: m.Oldest, Online: m.Online,
		MaxMessages: m.Limits.MaxMessages, MaxBytes: m.Limits.MaxBytes,
	}, err
}

// A Delivery describes a request that comes from the app's mailbox.
type Delivery struct {
	// ID is unique in the mailbox, and the same at each attempt.
	ID uint64
	// Attempt is 1 at first, and goes up with each that has failed.
	Attempt int
	// Posted is when the cluster stored the message.
	Posted time.Time
	// For is set if the message has come to its [Fallback]. It is the address, "NAME@APP",
	// of the endpoint that did not take it.
	For string
}
