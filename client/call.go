package client

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

// Call calls a service of an app, and waits for the answer. It keeps no
// reference to payload once it has returned. If ctx ends first, the handler's
// context is cancelled too.
func (c *Client) Call(ctx context.Context, app, service string, payload []byte, opts ...CallOption) ([]byte, error) {
	call := Call{App: app, Service: service, Payload: payload}
	call.apply(opts)
	return c.dispatch(ctx, &call)
}

func (c *Client) dispatch(ctx context.Context, call *Call) ([]byte, error) {
	if c.invoker == nil {
		return c.invoke(ctx, call)
	}
	escaping := *call // so that only a client with middleware allocates it
	return c.invoker(ctx, &escaping)
}

// A pending is a call or a message on its way. They are pooled, with their buffers.
type pending struct {
	call   calls.Call
	target target
	done   chan struct{}
	next   *pending // among those that unlock wakes

	message uint64 // its number in the outbox; 0 for a call
	copied  []byte // a message's payload
}

var pendings = sync.Pool{New: func() any { return &pending{done: make(chan struct{}, 1)} }}

func (p *pending) recycle() {
	p.call = calls.Call{Key: p.call.Key[:0], Headers: p.call.Headers[:0]}
	p.message = 0
	if cap(p.copied) > writeSize {
		p.copied = nil
	}
	pendings.Put(p)
}

func (p *pending) fill(call *Call) *Error {
	p.target = target{call.App, call.Service}
	if err := p.target.check(); err != nil {
		return err
	}
	switch {
	case len(call.OrderKey) > wire.MaxKey:
		return Errorf(ErrBadRequest, "the order key has %d bytes; the limit is %d", len(call.OrderKey), wire.MaxKey)
	case call.Instance < 0 || call.Instance > math.MaxUint8:
		return Errorf(ErrBadRequest, "the instance, %d, is not between 1 and %d", call.Instance, math.MaxUint8)
	}
	out := &p.call
	for name, value := range call.Headers {
		var err error
		if out.Headers, err = out.Headers.Add(name, value); err != nil {
			return Errorf(ErrBadRequest, "%w", err)
		}
	}
	out.Owner, out.Sn, out.Payload = p, uint8(call.Instance), call.Payload
	out.Key = append(out.Key, call.OrderKey...)
	if call.Wait || call.OrderKey != "" {
		out.Flags = wire.FlagWait
	}
	if call.Durable {
		out.Flags = wire.FlagDurable | wire.FlagWait
	}
	if call.OneWay && call.batch == nil {
		p.copied = append(p.copied[:0], call.Payload...)
		out.Payload = p.copied
	}
	return nil
}

// timeout returns how long a call made with ctx may take.
func (c *Client) timeout(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(time.Until(deadline), wire.MaxTimeout)
	}
	return min(c.cfg.Timeout, wire.MaxTimeout)
}

// invoke is the Invoker beneath all middleware.
func (c *Client) invoke(ctx context.Context, call *Call) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	p := pendings.Get().(*pending)
	err := p.fill(call)
	if b := call.batch; err == nil && b != nil {
		b.posts = append(b.posts, batched{pending: p, index: b.current})
	} else if err == nil {
		err = c.queue(ctx, p, call.OneWay)
	}
	if err != nil {
		p.recycle()
		return nil, err
	}
	if call.OneWay {
		return nil, nil
	}
	defer p.recycle()

	var ended *Error
	if done := ctx.Done(); done == nil {
		<-p.done
	} else {
		select {
		case <-p.done:
		case <-done:
			ended = contextError(ctx)
			c.lock()
			c.session.Caller.Cancel(&p.call, string(ended.Code), ended.Message)
			c.unlock()
			<-p.done
		}
	}
	if p.call.Err == nil {
		return p.call.Answer, nil
	}
	if err = fromWire(p.call.Err); call.Durable {
		err = postError(err)
	}
	if ended != nil && ended.Code == err.Code {
		err.cause = ended.cause
	}
	return nil, err
}

// queue resolves a call's names and hands it to the session.
func (c *Client) queue(ctx context.Context, p *pending, oneWay bool) *Error {
	timeout := c.timeout(ctx)
	c.lock()
	defer c.unlock()
	c.calledAt = c.now
	deadline := c.now + timeout
	for {
		if c.refusal != nil {
			return c.refused()
		}
		r, err := c.resolve(ctx, deadline, p.target, p.call.Flags&wire.FlagWait != 0)
		if err != nil {
			return err
		}
		if c.refusal != nil {
			return c.refused()
		}
		if !oneWay || c.outbox.add(p, c.cfg.HighWater) {
			p.call.App, p.call.Service, p.call.Deadline = r.app, r.service, deadline
			c.session.Caller.Start(&p.call)
			return nil
		}
		if err := c.await(ctx, deadline, c.outbox.room.next()); err != nil {
			err.Message += " at the high-water mark"
			return err
		}
	}
}

// collect takes the calls that have finished. It settles the messages among
// them, and returns the rest, linked, to be woken once the lock is free.
func (c *Client) collect() (woken *pending) {
	last := &woken
	for call := c.session.Caller.Finished(); call != nil; call = c.session.Caller.Finished() {
		p := call.Owner.(*pending)
		if call.ByRouter {
			switch Code(call.Err.Code) {
			case ErrNotFound, ErrNoService, ErrNotAuthorized:
				delete(c.routes, p.target) // its ids may be out of date
			}
		}
		if p.message != 0 {
			c.outbox.settle(p)
			p.recycle()
		} else {
			*last, last = p, &p.next
		}
	}
	return woken
}
