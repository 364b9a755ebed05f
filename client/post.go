package client

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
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
// After an error, [MaybeRan] says whether the message may have been stored.
func (c *Client) Post(ctx context.Context, app, service string, payload []byte, opts ...CallOption) error {
	call := Call{App: app, Service: service, Payload: payload, Durable: true}
	call.apply(opts)
	_, err := c.dispatch(ctx, &call)
	return err
}

// A Message is one post of a batch.
type Message struct {
	App      string
	Service  string
	Payload  []byte
	Headers  map[string]string
	OrderKey string
}

// PostBatch posts messages without waiting for one before it sends the next.
// It returns nil if all were stored, and otherwise each one's result.
//
// An app's messages are stored in the order given. Once one of them fails for a
// reason that may pass, such as [ErrMailboxFull] or the end of ctx, no later one
// is stored without it, so posting the failed ones again keeps the order. A
// message that is itself at fault, as by its size, holds up no other.
func (c *Client) PostBatch(ctx context.Context, messages []Message) []error {
	results := make([]error, len(messages))
	b := &batch{posts: make([]batched, 0, len(messages))}
	for i, m := range messages {
		b.current = i
		_, results[i] = c.dispatch(ctx, &Call{
			App: m.App, Service: m.Service, Payload: m.Payload, Headers: maps.Clone(m.Headers), OrderKey: m.OrderKey,
			Durable: true, OneWay: true, batch: b,
		})
	}
	c.startBatch(ctx, b)
	for _, post := range b.posts {
		if !post.failed {
			c.awaitBatched(ctx, b, post.pending)
		}
	}
	for _, post := range b.posts {
		if post.call.Err != nil {
			results[post.index] = postError(fromWire(post.call.Err))
		}
		post.recycle()
	}
	if !slices.ContainsFunc(results, func(err error) bool { return err != nil }) {
		return nil
	}
	return results
}

// A batch gathers the posts that have passed the middleware.
type batch struct {
	posts   []batched
	current int
}

type batched struct {
	*pending
	index  int
	failed bool // before it was started
}

func (b *batched) fail(err *Error) {
	b.failed, b.call.Err = true, &wire.Error{Code: string(err.Code), Message: err.Message}
}

// startBatch starts all posts in one go, so that no other call of the session
// comes between the links of a chain.
func (c *Client) startBatch(ctx context.Context, b *batch) {
	slices.SortStableFunc(b.posts, func(x, y batched) int { return cmp.Compare(x.target.app, y.target.app) })
	timeout := c.timeout(ctx)
	c.lock()
	defer c.unlock()
	c.calledAt = c.now
	deadline := c.now + timeout
	var stop *Error
	unknown := map[target]*Error{}
	for i := range b.posts {
		post := &b.posts[i]
		err := cmp.Or(stop, unknown[post.target])
		if err == nil {
			var r route
			r, err = c.resolve(ctx, deadline, post.target, true)
			post.call.App, post.call.Service, post.call.Deadline = r.app, r.service, deadline
		}
		if err == nil {
			continue
		}
		post.fail(err)
		if unknown[post.target] = err; !slices.Contains([]Code{ErrNotFound, ErrNotAuthorized, ErrBadRequest, ErrLimit}, err.Code) {
			stop = err
		}
	}
	previous := ""
	for i := range b.posts {
		post := &b.posts[i]
		if c.refusal != nil && !post.failed {
			post.fail(c.refusal)
		}
		if post.failed {
			continue
		}
		if post.target.app == previous {
			post.call.Flags |= wire.FlagChain
		}
		if c.session.Caller.Start(&post.call); post.call.Err == nil {
			previous = post.target.app
		}
	}
}

// awaitBatched waits for one post. The end of ctx gives up all at once, so that
// none is resent without those before it.
func (c *Client) awaitBatched(ctx context.Context, b *batch, p *pending) {
	select {
	case <-p.done:
		return
	default:
	}
	select {
	case <-p.done:
	case <-ctx.Done():
		ended := contextError(ctx)
		c.lock()
		for _, post := range b.posts {
			c.session.Caller.Cancel(&post.call, string(ended.Code), ended.Message)
		}
		c.unlock()
		<-p.done
	}
}

// postError corrects the doubt that hangs over any resent call: a refusal comes
// from the replicated state, which knows of every copy.
func postError(err *Error) *Error {
	if err.Code == ErrMailboxFull {
		err.MaybeRan = false
	}
	return err
}

// A Backlog is the state of an app's mailbox.
type Backlog struct {
	Waiting, Parked, Bytes int64
	// MaxMessages and MaxBytes are the limits, for waiting and parked together.
	MaxMessages, MaxBytes int64
	// Oldest is since when the first waiting message has waited, or zero.
	Oldest time.Time
	// Online says that an instance of the app is connected.
	Online bool
}

// Backlog describes the mailbox of an app that this one may call, or its own.
func (c *Client) Backlog(ctx context.Context, app string) (Backlog, error) {
	if err := (target{app, "*"}).check(); err != nil {
		return Backlog{}, err
	}
	timeout := c.timeout(ctx)
	c.lock()
	defer c.unlock()
	for deadline := c.now + timeout; ; {
		answer, err := c.request(ctx, deadline, adminapi.OpBacklog, adminapi.Name{Name: app})
		if err != nil && err.Code == ErrOutcomeUnknown && c.now < deadline {
			continue // the connection was lost
		} else if err != nil {
			return Backlog{}, err
		}
		var m adminapi.Mailbox
		if err := json.Unmarshal(answer, &m); err != nil {
			return Backlog{}, Errorf(ErrBadAnswer, "decoding the cluster's answer: %w", err)
		}
		return Backlog{
			Waiting: m.Waiting, Parked: m.Parked, Bytes: m.Bytes, Oldest: m.Oldest, Online: m.Online,
			MaxMessages: m.Limits.MaxMessages, MaxBytes: m.Limits.MaxBytes,
		}, nil
	}
}

// A Delivery describes a request that comes from the app's mailbox.
type Delivery struct {
	// ID is unique in the mailbox, and the same at each attempt.
	ID uint64
	// Attempt is 1 at first, and goes up with each that has failed.
	Attempt int
	Posted  time.Time
}

// sender returns the name of the app that made a call, or that posted a message.
func (c *Client) sender(j *job) (string, *Error) {
	t := &j.task
	if t.Header.Flags&wire.FlagDurable == 0 {
		return c.callerName(j)
	}
	var d wire.Delivery
	d, t.Headers = wire.CutDelivery(t.Headers)
	j.request.Delivery = &Delivery{ID: d.ID, Attempt: d.Attempt, Posted: time.UnixMilli(d.Posted)}
	return d.App, nil
}
