package client

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/session"
)

// An Answer is one instance's or endpoint's answer to a Broadcast.
type Answer struct {
	// Instance is the number of the instance within its app.
	Instance int
	Payload  []byte
	// Endpoint is the name of the endpoint, if the broadcast was to endpoints.
	Endpoint string
}

// Broadcast calls every instance that an app has when the loop begins, all at
// once, and yields each one's answer or error as it comes. If no call can be
// made it yields one error, with Instance 0. Leaving the loop early cancels the
// calls that are left.
//
// To "NAME@APP" it calls every login of that endpoint, and to "*@APP" every endpoint that
// is online and has the service. That is one request however many they are, so the answers
// come together, once all are in or ctx is about to end. Last come errors without
// an Endpoint, which count the endpoints that were not reached in time ([ErrDeadline]) and
// the answers that did not fit in one frame ([ErrTooLarge]). Such a broadcast takes a
// payload of at most 64 KiB, and no [OrderKey].
func (c *Client) Broadcast(ctx context.Context, app, service string, payload []byte, opts ...CallOption) iter.Seq2[Answer, error] {
	return func(yield func(Answer, error) bool) {
		if endpoint, _ := names.SplitAddress(app); endpoint != "" {
			c.broadcastToEndpoints(ctx, Call{App: app, Service: service, Payload: payload}, opts, yield)
			return
		}
		instances, err := c.session().Instances(ctx, app, service)
		if err != nil {
			yield(Answer{}, err)
			return
		}
		type result struct {
			answer Answer
			err    error
		}
		results := make(chan result, len(instances))
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		// Each of the calls has an id and an answer of its own.
		opts := slices.DeleteFunc(slices.Clone(opts), func(o CallOption) bool { return o.kind == optionCallID || o.kind == optionAnswerBuffer })
		for _, sn := range instances {
			running.Go(func() {
				answer, err := c.Call(ctx, app, service, payload, append(slices.Clip(opts), Instance(sn))...)
				results <- result{Answer{Instance: sn, Payload: answer}, err}
			})
		}
		for range instances {
			r := <-results
			if !yield(r.answer, r.err) {
				return
			}
		}
	}
}

func (c *Client) broadcastToEndpoints(ctx context.Context, call Call, opts []CallOption, yield func(Answer, error) bool) {
	var results []session.BroadcastResult
	call.Broadcast, call.results = true, &results
	call.apply(opts)
	if _, err := c.dispatch(ctx, &call); err != nil {
		yield(Answer{}, err)
		return
	}
	for _, r := range results {
		if !yield(Answer{Endpoint: r.Endpoint, Payload: r.Payload}, r.Err) {
			return
		}
	}
}
