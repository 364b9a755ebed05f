package client

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"github.com/soe-router/soe/internal/control"
	"github.com/soe-router/soe/internal/wire"
)

func init() {
	control.Request = func(ctx context.Context, client any, op int16, body any) ([]byte, error) {
		if body != nil {
			raw, err := json.Marshal(body)
			if err != nil {
				return nil, Errorf(ErrBadRequest, "encoding the request: %w", err)
			}
			body = json.RawMessage(raw)
		}
		c := client.(*Client)
		timeout := c.timeout(ctx)
		c.lock()
		defer c.unlock()
		answer, err := c.request(ctx, c.now+timeout, op, body)
		if err != nil {
			return nil, err
		}
		return answer, nil
	}
	control.Members = func(client any) []wire.Member {
		c := client.(*Client)
		c.lock()
		defer c.unlock()
		return c.members
	}
}

// A question is a control request that awaits its answer.
type question struct {
	lookup  lookup // if it is a RELOAD that others may share
	session uint64
	done    chan struct{}
	answer  []byte
	err     *Error
	dropped bool // err is the end of its connection
}

// maxQuestions stays under the 16 that a router takes from one connection.
const maxQuestions = 12

// request sends a control request and waits for its answer. Like all that
// follows in this file, it is called under the lock.
func (c *Client) request(ctx context.Context, deadline time.Duration, op int16, body any) ([]byte, *Error) {
	for !c.mayAsk() {
		if err := c.awaitChange(ctx, deadline); err != nil {
			return nil, err
		}
	}
	if raw, ok := body.(json.RawMessage); ok && len(raw) > c.conn.maxPayload {
		return nil, Errorf(ErrTooLarge, "the request has %d bytes; the cluster's limit is %d", len(raw), c.conn.maxPayload)
	}
	q := c.ask(op, body)
	if err := c.await(ctx, deadline, q.done); err != nil {
		err.MaybeRan = true
		return nil, err
	}
	return q.answer, q.err
}

func (c *Client) mayAsk() bool { return c.session.Attached() && len(c.conn.questions) < maxQuestions }

// awaitChange waits until mayAsk is worth trying again, unless the client is closed or refused.
func (c *Client) awaitChange(ctx context.Context, deadline time.Duration) *Error {
	c.calledAt = c.now // a request that waits is as urgent as a call
	if c.closed || c.status.State == Refused {
		return c.refused()
	}
	err := c.await(ctx, deadline, c.changed.next())
	if err != nil && c.status.State == Reconnecting {
		err.Message += " while reconnecting: " + c.status.Err.Error()
	}
	return err
}

// refused returns a copy of the refusal, since its receiver may change it.
func (c *Client) refused() *Error {
	err := *c.refusal
	return &err
}

func (c *Client) ask(op int16, body any) *question {
	cn := c.conn
	if cn.questions == nil {
		cn.questions, cn.lookups = map[uint32]*question{}, map[lookup]*question{}
	}
	q := &question{session: c.status.Session, done: make(chan struct{})}
	cn.questions[cn.send(op, body)] = q
	return q
}

// settle takes the answer to a question.
func (c *Client) settle(cn *conn, h wire.Header, f wire.Frame) error {
	q := cn.questions[h.MessageID]
	if q == nil {
		return nil
	}
	if h.Kind == wire.KindError {
		var failure wire.Error
		if err := f.Decode(&failure); err != nil {
			return err
		}
		q.err = fromWire(&failure)
	} else {
		q.answer = bytes.Clone(f.Body())
	}
	delete(cn.questions, h.MessageID)
	delete(cn.lookups, q.lookup)
	close(q.done)
	c.changed.fire()
	return nil
}
