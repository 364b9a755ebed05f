package client

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// workers are the goroutines that run handlers. One is woken at a time, and
// wakes the next only if tasks are left when it has taken its own. So quick
// handlers run in a row on one goroutine, and slow ones still all start at
// once. They are used under the lock.
type workers struct {
	idle   []chan struct{} // a stack; closing one retires its worker
	hiring bool            // one has been woken, and has not yet looked for a task
}

// hire reports whether to add a worker, and returns an idle one if there is any.
func (w *workers) hire(runnable bool) (bool, chan struct{}) {
	if !runnable || w.hiring {
		return false, nil
	}
	w.hiring = true
	last := len(w.idle) - 1
	if last < 0 {
		return true, nil
	}
	wake := w.idle[last]
	w.idle = w.idle[:last]
	return true, wake
}

// retire ends the n workers that have been idle longest.
func (w *workers) retire(n int) {
	for _, wake := range w.idle[:n] {
		close(wake)
	}
	w.idle = slices.Delete(w.idle, 0, n)
}

// bind gives the services their ids in a new session. It is called under the lock.
func (c *Client) bind(ids []wire.Service) {
	c.handlers = make(map[int16]*service, len(ids))
	for _, id := range ids {
		if i := slices.IndexFunc(c.services, func(s service) bool { return s.name == id.Name }); i >= 0 {
			c.handlers[id.ID] = &c.services[i]
		}
	}
}

func (c *Client) work() {
	wake := make(chan struct{}, 1)
	for {
		c.lock()
		c.workers.hiring = false
		for t := c.session.Provider.Next(c.now); t != nil; t = c.session.Provider.Next(c.now) {
			j := t.Owner.(*job)
			if handler, err := c.prepare(j); err != nil {
				j.cancel()
				c.session.Provider.Finish(c.now, t, nil, &wire.Error{Code: string(err.Code), Message: err.Message})
			} else {
				c.runJob(j, handler)
			}
		}
		if c.closed {
			c.unlock()
			return
		}
		c.workers.idle = append(c.workers.idle, wake)
		c.unlock()
		if _, ok := <-wake; !ok {
			return
		}
	}
}

// prepare fills in a job's request, or says why it must not start. It is called
// under the lock. The job has its key while it waits for its caller's name.
func (c *Client) prepare(j *job) (Handler, *Error) {
	j.client = c
	t := &j.task
	s := c.handlers[t.Header.Service]
	if s == nil {
		return nil, Errorf(ErrNoService, "this instance has no service with the id %d", t.Header.Service)
	}
	app, err := c.sender(j)
	switch {
	case c.now >= t.Deadline:
		return nil, Errorf(ErrDeadline, "the deadline came before the provider could start the call")
	case t.Interrupted:
		return nil, Errorf(ErrCanceled, "the caller gave the call up before it started")
	case err != nil:
		return nil, err
	}
	j.request = Request{Service: s.name, Payload: t.Payload, App: app, Instance: int(t.Header.FromSn), Delivery: j.request.Delivery, job: j}
	return s.handler, nil
}

// runJob releases the lock while the handler runs.
func (c *Client) runJob(j *job, handler Handler) {
	c.unlock()
	var (
		payload  []byte
		failure  *wire.Error
		returned bool
	)
	defer func() {
		exiting := false
		if !returned {
			cause := recover()
			if exiting = cause == nil; exiting {
				cause = "the handler called runtime.Goexit"
			}
			c.cfg.Logger.Error("SOE handler panicked",
				"app", c.cfg.App, "service", j.request.Service, "panic", cause, "stack", string(debug.Stack()))
			failure = toWire(&Error{Code: ErrPanic, Message: fmt.Sprint(cause)})
		}
		j.cancel()
		c.lock()
		c.session.Provider.Finish(c.now, &j.task, payload, failure)
		if exiting {
			c.unlock()
		}
	}()
	payload, err := handler(j, &j.request)
	if err != nil {
		failure = toWire(err)
	} else if j.request.Delivery != nil {
		payload = nil // no one reads it, and an empty answer is never dropped from memory
	}
	returned = true
}

// SetWindow changes how many calls the instance takes at once, up to 65535.
// Zero pauses it. Once SetWindow has returned nil, the router sends no new call
// beyond the window. If ctx ends first, the change is still made, later.
func (c *Client) SetWindow(ctx context.Context, window int) error {
	if window < 0 || window > wire.MaxWindow {
		return Errorf(ErrBadRequest, "the window, %d, is not between 0 and %d", window, wire.MaxWindow)
	}
	if len(c.services) == 0 {
		return Errorf(ErrBadRequest, "a client without services has no window")
	}
	timeout := c.timeout(ctx)
	c.lock()
	defer c.unlock()
	if c.draining {
		return Errorf(ErrClosed, "the client is shutting down")
	}
	c.window = window
	c.session.Provider.SetWindow(window)
	if err := c.tellWindow(ctx, c.now+timeout); err != nil {
		return err
	}
	return nil
}

// tellWindow sends the current window and waits for the answer, through any
// failover. A login states it too. It is called under the lock.
func (c *Client) tellWindow(ctx context.Context, deadline time.Duration) *Error {
	for {
		if !c.session.Attached() {
			if err := c.awaitChange(ctx, deadline); err != nil {
				return err
			}
			continue
		}
		// WINDOW is not among the requests that the router limits.
		q := c.ask(wire.OpWindow, wire.Window{Window: c.window})
		if err := c.await(ctx, deadline, q.done); err != nil {
			return err
		}
		if !q.dropped {
			return q.err
		}
	}
}
