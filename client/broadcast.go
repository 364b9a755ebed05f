package client

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/soe-router/soe/internal/wire"
)

// An Answer is one instance's answer to a Broadcast.
type Answer struct {
	Instance int
	Payload  []byte
}

// Broadcast calls every instance that an app has when the loop begins, all at
// once, and yields each one's answer or error as it comes. If no call can be
// made it yields one error, with Instance 0. Leaving the loop early cancels the
// calls that are left.
func (c *Client) Broadcast(ctx context.Context, app, service string, payload []byte, opts ...CallOption) iter.Seq2[Answer, error] {
	return func(yield func(Answer, error) bool) {
		instances, err := c.instances(ctx, target{app, service})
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
			if r := <-results; !yield(r.answer, r.err) {
				return
			}
		}
	}
}

// instances asks the router for the instances of a target's app.
func (c *Client) instances(ctx context.Context, t target) (instances []int, err *Error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	timeout := c.timeout(ctx)
	c.lock()
	defer c.unlock()
	err = c.reload(ctx, c.now+timeout, lookup{target: t}, true, func(routes *wire.Routes) (err *Error) {
		if instances, err = c.learn(routes, t); err == nil && len(instances) == 0 {
			return noInstance(t.app)
		}
		return err
	})
	return instances, err
}
