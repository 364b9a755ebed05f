package client

import (
	"context"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// routerTimeout bounds the steps of a shutdown that wait only for the
	// router. Without them the session ends when its grace does.
	routerTimeout = 2 * time.Second
	logoutTimeout = time.Second
	// resendTime is how long after a resume a provider stays for callers that
	// have yet to ask again for its answers.
	resendTime = time.Second
)

// Shutdown ends the session without failing a call. It stops the router from
// sending calls here, and waits for the handlers, which can still make calls of
// their own. It then refuses new calls and messages, waits for those that are
// under way, and logs out.
//
// If ctx ends first, Shutdown closes the client and returns that error. It
// returns a [*SendError] if any message since the last Flush was not delivered.
func (c *Client) Shutdown(ctx context.Context) error {
	c.lock()
	c.draining = true
	ended := c.drain(ctx)
	c.seal()
	for ended == nil && c.session.Caller.Len() > 0 {
		ended = c.await(ctx, calls.Never, c.answered.next())
	}
	undelivered := c.undelivered(ended)
	c.unlock()
	c.close(ctx)
	switch {
	case undelivered != nil:
		return undelivered
	case ended != nil:
		return ended
	}
	return nil
}

// Close ends the session at once. Handlers are cancelled and not waited for,
// calls to this instance that are under way fail, and its own fail with
// [ErrClosed]. It returns a [*SendError] if any message since the last Flush
// was not delivered.
func (c *Client) Close() error {
	c.lock()
	c.seal()
	undelivered := c.undelivered(c.refused())
	c.unlock()
	c.close(context.Background())
	return undelivered
}

// undelivered reports the messages that closing leaves behind, once. It is called under the lock.
func (c *Client) undelivered(why *Error) error {
	if c.closed {
		return nil
	}
	return c.outbox.report(c.outbox.count, why)
}

// drain returns when the instance has answered every call that it will get. It
// is called under the lock.
func (c *Client) drain(ctx context.Context) *Error {
	provider := &c.session.Provider
	if len(c.services) == 0 {
		return nil
	}
	c.window = 0
	for !c.closed {
		// The answer also shows that the router has taken all that was written before.
		_ = c.tellWindow(ctx, c.now+routerTimeout)
		var err *Error
		records, _ := provider.CacheSize()
		switch {
		case !provider.Idle():
			err = c.await(ctx, calls.Never, c.served.next())
		case records > 0 && c.resumedAt > 0 && c.now < c.resumedAt+resendTime:
			err = c.await(ctx, c.resumedAt+resendTime, c.changed.next())
		default:
			return nil
		}
		if err != nil && ctx.Err() != nil {
			return err
		}
	}
	return nil
}

// noteProgress wakes a shutdown. It is called under the lock.
func (c *Client) noteProgress() {
	if c.session.Provider.Idle() || c.closed {
		c.served.fire()
	}
	if c.session.Caller.Len() == 0 {
		c.answered.fire()
	}
}

// seal refuses new calls from now on. It is called under the lock.
func (c *Client) seal() {
	c.sealed, c.refusal = true, &Error{Code: ErrClosed, Message: "the client is closed"}
	c.outbox.room.fire()
}

// close waits for the logout no longer than ctx lasts. The connection then
// still ends by itself, within logoutTimeout.
func (c *Client) close(ctx context.Context) {
	c.lock()
	if !c.closed {
		c.closed, c.draining = true, true
		c.seal()
		c.session.Caller.FailAll(string(ErrClosed), c.refusal.Message)
		c.session.End()
		c.workers.retire(len(c.workers.idle))
		c.setState(Closed, nil)
		if cn := c.conn; cn != nil && cn.welcomed {
			cn.send(wire.OpLogout, nil)
			cn.closeAt = c.now + logoutTimeout
		} else if cn != nil {
			c.drop(cn, ErrClosed)
		}
		c.stop()
	}
	c.unlock()
	select {
	case <-c.done:
	case <-ctx.Done():
	}
}
