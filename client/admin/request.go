package admin

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wait"
)

const (
	retryDelay = 50 * time.Millisecond
	// pageSize is how many entries of a list are asked for at once. The leader gives
	// fewer if they are large.
	pageSize = 5000
)

// read makes a request that changes nothing, and so repeats it across a failover.
func read[T any](ctx context.Context, c *Client, op int16, body any) (T, error) {
	answer, err := c.request(ctx, op, body, interrupted)
	if inDoubt(err) {
		err = client.Errorf(client.ErrUnavailable, "the leader was lost, and no other answered in time")
	}
	return decode[T](answer, err)
}

// write makes a request that changes something. It repeats it only while the
// change is known not to have been made.
func write[T any](ctx context.Context, c *Client, op int16, body any) (T, error) {
	answer, err := c.request(ctx, op, body, notMade)
	return decode[T](answer, outcomeOf(err))
}

// notMade reports whether a change failed in a way that makes it safe to repeat.
func notMade(err error) bool { return errors.Is(err, client.ErrUnavailable) && !client.MaybeRan(err) }

// outcomeOf turns the error of a change that may have been made into one that says so.
func outcomeOf(err error) error {
	if e, ok := errors.AsType[*client.Error](err); ok && (e.MaybeRan || inDoubt(e)) {
		return outcomeUnknown(e.Message)
	}
	return err
}

// request sends a request, and repeats it while it fails with a retryable error.
func (c *Client) request(ctx context.Context, op int16, body any, retryable func(error) bool) ([]byte, error) {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	for {
		answer, err := c.session.Request(ctx, op, body)
		if err == nil || !retryable(err) || !pause(ctx) {
			return answer, err
		}
	}
}

// withTimeout gives ctx the client's timeout, unless it has a deadline.
func (c *Client) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.timeout)
}

// pause waits before the next try, and reports whether ctx still allows one.
func pause(ctx context.Context) bool { return wait.Sleep(ctx, retryDelay) && ctx.Err() == nil }

// inDoubt reports whether the request may or may not have been carried out.
func inDoubt(err error) bool { return errors.Is(err, client.ErrOutcomeUnknown) }

// interrupted reports whether a failover caused err, rather than the request itself.
func interrupted(err error) bool { return inDoubt(err) || errors.Is(err, client.ErrUnavailable) }

func outcomeUnknown(why string) error {
	e := client.Errorf(client.ErrOutcomeUnknown, "the change may or may not have been made: %s", why)
	e.MaybeRan = true
	return e
}

// decode parses an answer, unless there was an error. An empty one is the zero value.
func decode[T any](answer []byte, err error) (T, error) {
	var v T
	if err != nil || len(answer) == 0 {
		return v, err
	}
	if err := json.Unmarshal(answer, &v); err != nil {
		return v, client.Errorf(client.ErrBadAnswer, "decoding the cluster's answer: %w", err)
	}
	return v, nil
}

// convert applies f to each element of a list.
func convert[From, To any](list []From, f func(From) To) []To {
	var converted []To
	for _, element := range list {
		converted = append(converted, f(element))
	}
	return converted
}
