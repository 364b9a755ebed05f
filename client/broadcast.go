package client

import (
	"context"
	"iter"
	"slices"
	"sync"
)

// An Answer is one instance's answer to a Broadcast.
type Answer struct {
	// Instance is the number of the instance within its app.
	Instance int
	Payload  []byte
}

// Broadcast calls every instance that an app has when the loop begins, all at
// once, and yields each one's answer or error as it comes. If no call can be
// made it yields one error, with Instance 0. Leaving the loop early cancels the
// calls that are left.
func (c *Client) Broadcast(ctx context.Context, app, service string, payload []byte, opts ...CallOption) iter.Seq2[Answer, error] {
	return func(yield func(Answer, error) bool) {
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
		for _, sn := range instances {
			running.Go(func() {
				answer, err := c.Call(ctx, app, service, payload, append(slices.Clip(opts), Instance(sn))...)
				results <- result{Answer{sn, answer}, err}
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
