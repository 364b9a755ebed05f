package client

import (
	"context"
	"iter"
	"time"

	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/internal/wire"
)

// A Request is an incoming call. A handler may keep it, and unless its service has
// [BorrowPayload], its payload.
type Request struct {
	// Service is the name under which the handler was added to its Mux.
	Service string
	Payload []byte
	// App is the calling app, as the router has verified it.
	App string
	// Endpoint is the verified name of the caller, if that is one of App's endpoints.
	Endpoint string
	// Instance is the caller's number within its app, or 0 if it is no instance.
	Instance int
	// Delivery is nil unless the request is a message from the app's mailbox.
	// App and Endpoint then say who posted it.
	Delivery *Delivery
	// Stream is true if the request opens a stream, as a call with a large body does. It
	// then has no payload.
	Stream bool

	job *job // nil in a Request that a test has made
}

type requestKey struct{}

// RequestFrom returns the request that a handler's context belongs to, or nil.
func RequestFrom(ctx context.Context) *Request {
	req, _ := ctx.Value(requestKey{}).(*Request)
	return req
}

// Caller returns the caller's address: App, or "NAME@APP" for an endpoint.
func (r *Request) Caller() string { return names.JoinAddress(r.Endpoint, r.App) }

// CallID returns the call's id, which its caller and the call log know too. It is the same
// each time that the call is resent. Each attempt to deliver a message has its own.
func (r *Request) CallID() string {
	if r.job == nil {
		return ""
	}
	return r.job.CallID().String()
}

// OrderKey returns the call's key, or "".
func (r *Request) OrderKey() string {
	if r.job == nil {
		return ""
	}
	return string(r.job.OrderKey())
}

// Header returns a header's value, or "". Names are case-sensitive.
func (r *Request) Header(name string) string {
	if r.job != nil {
		for n, value := range r.job.Headers().All() {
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
		for name, value := range r.job.Headers().All() {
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
	return r.job.client.codecOrJSON()
}

// A job is an incoming call in one allocation: the session's state for it, its
// Request, and its handler's context.
type job struct {
	session.Job
	request Request
	client  *Client
	large   *largeContext // nil unless the service takes large calls
}

func (c *Client) newJob() *session.Job {
	j := &job{client: c}
	j.Owner = j
	return &j.Job
}

// Value adds the Request to the context, for RequestFrom.
func (j *job) Value(key any) any {
	if key == (requestKey{}) {
		return &j.request
	}
	return j.Job.Value(key)
}

// handle fills in a call's Request and runs the service's handler.
func (s service) handle(incoming *session.Job, from session.Sender) ([]byte, *wire.Error) {
	j := incoming.Owner.(*job)
	j.request = Request{Service: s.name, Payload: j.Payload(), App: from.App, Endpoint: from.Endpoint, Instance: from.Instance, job: j}
	if d := from.Delivery; from.FromMailbox {
		j.request.Delivery = &Delivery{ID: d.ID, Attempt: d.Attempt, Posted: time.UnixMilli(d.Posted), For: d.For}
	}
	if j.Opens() {
		j.request.Stream, j.request.Payload = true, nil
	}
	payload, err := s.run(j)
	if err == nil && j.Large() {
		payload, err = j.answerLarge(payload)
	}
	if err != nil {
		return payload, toWire(err)
	}
	return payload, nil
}

// run runs the handler that the service has for the job's kind.
func (s service) run(j *job) ([]byte, error) {
	switch {
	case j.Opens() && !j.Large():
		return s.open(j, &j.request)
	case s.handler == nil:
		return nil, Errorf(ErrUnsupported, "the service %q takes streams, and no messages", s.name)
	case s.takesLarge:
		return j.runLarge(s.handler)
	}
	return s.handler(j, &j.request)
}
