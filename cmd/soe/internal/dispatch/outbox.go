package dispatch

import (
	"errors"
	"slices"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wait"
)

// retrySpacing spreads the retries when many addresses refuse posts, as all of an app's
// endpoints do once its mailbox is full. Together they then make about 1,000 a second.
const retrySpacing = time.Millisecond

// An outbox has the posts that are not yet in a mailbox, in one queue for each address.
// A queue whose first post is refused waits by itself, and keeps its order.
type outbox struct {
	queues    []*postQueue // none is empty
	byAddress map[string]*postQueue
	bytes     int // of all the posts
}

// A postQueue has the posts for one app or endpoint, oldest first.
type postQueue struct {
	posts []pendingPost
	// window is the most posts that the next attempt sends, or 0 for all. A refusal makes it
	// 1, and it doubles while posts succeed, because even a refused post costs the cluster a commit.
	window  int
	retry   retry
	refusal error // the temporary error of the last attempt, or nil
}

// A pendingPost is a message that is not yet in its mailbox.
type pendingPost struct {
	client.Message
	record *record
	// retriedNotFound is set after the first not_found. That error is retried once,
	// because the client may have cached the ID of an app that was removed and added
	// again.
	retriedNotFound bool
}

// storedSize returns a little more than the bytes that the post takes in a mailbox.
func (p *pendingPost) storedSize() int {
	const overhead = 128
	n := overhead + len(p.Payload) + len(p.OrderKey)
	for name, value := range p.Headers {
		n += 3 + len(name) + len(value)
	}
	return n
}

// A retry says when something that has failed may be tried again. The zero value is due.
type retry struct {
	at      time.Time
	backoff wait.Backoff
}

func (r *retry) due(now time.Time) bool { return !now.Before(r.at) }

// postpone notes a failure. The next attempt is due after the backoff, or after atLeast.
func (r *retry) postpone(now time.Time, atLeast time.Duration) {
	r.backoff.Min, r.backoff.Max = minBackoff, maxBackoff
	r.at = now.Add(max(r.backoff.Next(), atLeast))
}

func (o *outbox) add(p pendingPost) {
	q := o.byAddress[p.App]
	if q == nil {
		if o.byAddress == nil {
			o.byAddress = map[string]*postQueue{}
		}
		q = new(postQueue)
		o.queues, o.byAddress[p.App] = append(o.queues, q), q
	}
	q.posts, o.bytes = append(q.posts, p), o.bytes+p.storedSize()
}

// next returns the posts that the queue's next attempt sends.
func (q *postQueue) next() []pendingPost {
	if q.window == 0 {
		return q.posts
	}
	return q.posts[:min(q.window, len(q.posts))]
}

// An outcomeFunc is told how an attempt at a post has ended.
type outcomeFunc func(p pendingPost, err error, now time.Time)

// attempt sends the next posts of every queue that is due, as one batch. send works as
// client.PostBatch does. A post leaves the outbox unless its error is temporary.
func (o *outbox) attempt(send func([]client.Message) []error, outcome outcomeFunc) {
	var due []*postQueue
	var messages []client.Message
	now := time.Now()
	for _, q := range o.queues {
		if q.retry.due(now) {
			due = append(due, q)
			for _, p := range q.next() {
				messages = append(messages, p.Message)
			}
		}
	}
	if len(messages) == 0 {
		return
	}
	results := send(messages)
	if results == nil {
		results = make([]error, len(messages))
	}
	now = time.Now()
	for _, q := range due {
		n := len(q.next())
		o.settle(q, results[:n], now, outcome)
		results = results[n:]
	}
	o.queues = slices.DeleteFunc(o.queues, func(q *postQueue) bool { return len(q.posts) == 0 })
	for _, q := range due {
		if q.refusal != nil {
			q.retry.postpone(now, time.Duration(len(o.queues))*retrySpacing)
		}
	}
}

// settle applies the results of a queue's first posts. Once a post has failed temporarily,
// the client stores no later one for that address, so retrying the remainder keeps their order.
func (o *outbox) settle(q *postQueue, results []error, now time.Time, outcome outcomeFunc) {
	address := q.posts[0].App
	var remaining []pendingPost
	q.refusal = nil
	for i, err := range results {
		p := q.posts[i]
		switch {
		case errors.Is(err, client.ErrNotFound) && !p.retriedNotFound:
			p.retriedNotFound = true
			remaining = append(remaining, p)
			continue
		case err == nil || isPermanent(err):
			o.bytes -= p.storedSize()
			q.retry = retry{}
		default:
			q.refusal, remaining = err, append(remaining, p)
		}
		outcome(p, err, now)
	}
	left := len(results) - len(remaining)
	clear(q.posts[:left])
	q.posts = q.posts[left:]
	copy(q.posts, remaining)

	switch {
	case len(q.posts) == 0:
		delete(o.byAddress, address)
	case q.refusal != nil:
		q.window = 1
	default:
		q.window = min(2*q.window, len(q.posts))
	}
}

// idleTime returns how long it is until a queue is due, and at most maxBackoff.
func (o *outbox) idleTime() time.Duration {
	idle, now := maxBackoff, time.Now()
	for _, q := range o.queues {
		idle = min(idle, q.retry.at.Sub(now))
	}
	return idle
}

// anyRefused reports whether the last attempt of any queue met a temporary error.
func (o *outbox) anyRefused() bool {
	return slices.ContainsFunc(o.queues, func(q *postQueue) bool { return q.refusal != nil })
}

// onlyFullMailboxes reports whether every queue that was refused met a full mailbox.
func (o *outbox) onlyFullMailboxes() bool {
	return !slices.ContainsFunc(o.queues, func(q *postQueue) bool {
		return q.refusal != nil && !errors.Is(q.refusal, client.ErrMailboxFull)
	})
}

// countByApp counts the posts for each app, with those for its endpoints.
func (o *outbox) countByApp() map[string]int {
	counts := map[string]int{}
	for address, q := range o.byAddress {
		counts[appOf(address)] += len(q.posts)
	}
	return counts
}
