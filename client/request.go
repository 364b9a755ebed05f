package client

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/calls"
)

// A Request is an incoming call. A handler may keep it, and its payload.
type Request struct {
	Service string
	Payload []byte
	// App is the calling app, as the router has verified it.
	App string
	// Instance is the caller's number within its app, or 0 if it provides nothing.
	Instance int
	// Delivery is nil unless the request is a message from the app's mailbox.
	// App is then the app that posted it.
	Delivery *Delivery

	job *job // nil in a Request that a test has made
}

type requestKey struct{}

// RequestFrom returns the request that a handler's context belongs to, or nil.
func RequestFrom(ctx context.Context) *Request {
	req, _ := ctx.Value(requestKey{}).(*Request)
	return req
}

// OrderKey returns the call's key, or "".
func (r *Request) OrderKey() string {
	if r.job == nil {
		return ""
	}
	return string(r.job.task.Key)
}

// Header returns a header's value, or "". Names are case-sensitive.
func (r *Request) Header(name string) string {
	if r.job != nil {
		for n, value := range r.job.task.Headers.All() {
			if string(n) == name {
				return string(value)
			}
		}
	}
	return ""
}

// Headers yields each header's name and value.
func (r *Request) Headers() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		if r.job == nil {
			return
		}
		for name, value := range r.job.task.Headers.All() {
			if !yield(string(name), string(value)) {
				return
			}
		}
	}
}

func (r *Request) codec() Codec {
	if r.job == nil {
		return jsonCodec{}
	}
	return r.job.client.cfg.Codec
}

// A job is an incoming call in one allocation: its task, its Request and its
// context. Most handlers never wait on their context, so it has no channel and
// no timer until one does.
type job struct {
	task    calls.Task
	request Request
	client  *Client // set when it starts

	mu        sync.Mutex
	cancelled bool
	deadline  time.Time
	full      context.Context
	stop      context.CancelFunc
}

func newJob() *calls.Task {
	j := &job{}
	j.task.Owner = j
	return &j.task
}

// deadlineSlack is how near its deadline a call's CANCEL is taken to mean the
// deadline, which the caller and the router reach just before the handler does.
const deadlineSlack = 10 * time.Millisecond

func interruptJob(t *calls.Task) {
	if j := t.Owner.(*job); j.left() > deadlineSlack {
		j.cancel()
	}
}

func (j *job) left() time.Duration { return j.task.Deadline - time.Since(j.client.start) }

func (j *job) cancel() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cancelled = true
	if j.stop != nil {
		j.stop()
	}
}

// wallDeadline and inflate are called under j.mu.
func (j *job) wallDeadline() time.Time {
	if j.deadline.IsZero() {
		j.deadline = time.Now().Add(j.left())
	}
	return j.deadline
}

func (j *job) inflate() context.Context {
	if j.full == nil {
		j.full, j.stop = context.WithDeadline(context.Background(), j.wallDeadline())
		if j.cancelled {
			j.stop()
		}
	}
	return j.full
}

func (j *job) Deadline() (time.Time, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.wallDeadline(), true
}

func (j *job) Done() <-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.inflate().Done()
}

func (j *job) Err() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.full == nil && !j.cancelled && j.left() > 0 {
		return nil
	}
	return j.inflate().Err()
}

// Value passes other keys on, which lets package context attach a derived
// context to the full one without a goroutine.
func (j *job) Value(key any) any {
	if key == (requestKey{}) {
		return &j.request
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.full == nil {
		return nil
	}
	return j.full.Value(key)
}
