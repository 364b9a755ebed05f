package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

// A conn is a link from its LOGIN_REQ on. The client's lock guards its fields,
// apart from the inbox, which is the reader's, and quick, which is the writer's.
type conn struct {
	*link
	life  context.Context // the client's
	quick quickWriter

	welcomed   bool
	window     int // as stated in the login
	maxPayload int
	err        error // why it was dropped
	successor  *link // what it was dropped for

	control   []byte // frames to write
	lastID    uint32
	questions map[uint32]*question
	lookups   map[lookup]*question
	writing   bool // a goroutine has the right to write
	crowded   bool // the last read brought several frames

	watch
}

func newConn(life context.Context, l *link) *conn {
	cn := &conn{link: l, life: life}
	cn.quick.init(l.stream)
	cn.watch = watch{rtt: l.rtt, beatAt: calls.Never, pingAt: calls.Never, searchAt: calls.Never, closeAt: calls.Never}
	return cn
}

// send queues a control request, and returns its MessageId.
func (cn *conn) send(op int16, body any) uint32 {
	cn.lastID++
	cn.control = wire.AppendControl(cn.control, wire.KindRequest, op, cn.lastID, body)
	return cn.lastID
}

// drop ends a connection: no later frame from it is taken, and none is given to
// it. It is called under the lock.
func (c *Client) drop(cn *conn, why error) {
	if cn.err != nil {
		return
	}
	cn.err = why
	cn.close()
	cn.endSearch()
	c.conn = nil
	c.session.Detach()
	c.book.note(cn.address, why)
	for _, q := range cn.questions {
		q.err = Errorf(ErrOutcomeUnknown, "the connection ended before the answer came: %v", why)
		q.err.MaybeRan, q.dropped = true, true
		close(q.done)
	}
	if c.status.State != Refused {
		c.setState(Reconnecting, why)
	}
}

// read takes frames until the connection is dropped.
func (c *Client) read(cn *conn) {
	c.lock()
	for cn.err == nil {
		if err := c.receive(cn); err != nil {
			c.drop(cn, Errorf(wire.CodeProtocol, "from %s: %w", cn.address, err))
		}
		if cn.err != nil {
			break
		}
		now := c.now
		c.unlock()
		err := cn.in.fill(cn.stream, now)
		c.lock()
		switch {
		case errors.Is(err, io.EOF):
			c.drop(cn, errHungUp)
		case err != nil:
			c.drop(cn, err)
		case cn.err == nil:
			c.heard(cn)
		}
	}
	c.unlock()
}

// receive takes all the whole frames in the inbox, before any handler starts,
// so a call whose CANCEL came with it never runs.
func (c *Client) receive(cn *conn) error {
	for n := 0; cn.err == nil; n++ {
		f, err := cn.in.next(cn.maxPayload + wire.MaxOverhead)
		if f == nil {
			cn.crowded = n > 1
			if c.session.Caller.Len()+c.session.Provider.Len() > 0 {
				cn.expect(c.now)
			}
			return err
		}
		if err := c.session.Receive(c.now, f); err != nil {
			return err
		}
		if h := f.Header(); h.IsControl() || h.Kind == wire.KindNotice {
			if err := c.receiveControl(cn, h, f); err != nil {
				return fmt.Errorf("control frame %d: %w", h.Service, err)
			}
		}
	}
	return nil
}

func (c *Client) receiveControl(cn *conn, h wire.Header, f wire.Frame) error {
	switch {
	case h.Service == wire.OpGoAway:
		var away wire.GoAway
		if err := f.Decode(&away); err != nil {
			return err
		}
		if away.Code != wire.CodeNoLeader {
			c.dismissed(&Error{Code: Code(away.Code), Message: away.Message})
			return nil
		}
		c.noLeader(away.Members)
		cn.leaderless = true
		c.startSearch(cn)
	case h.Kind == wire.KindNotice:
		if hook := c.hooks.OnEvent; hook != nil && h.Service > 0 && len(c.notices) < maxNotices {
			body := bytes.Clone(f.Body())
			c.notify(func() { hook(h.Service, body) })
		}
	case h.Kind == wire.KindRequest:
		if h.Service != wire.OpProbe {
			cn.control = wire.AppendControl(cn.control, wire.KindError, h.Service-1, h.MessageID,
				wire.Errorf(wire.CodeUnsupported, "this client does not know request %d", h.Service))
		}
	case h.Service == wire.OpLogin-1 && !cn.welcomed:
		return c.welcome(cn, f)
	case h.Service == wire.OpLogout-1:
		c.drop(cn, ErrClosed)
	case h.Service == wire.OpHeartbeat-1:
		cn.pulse(c.now, h.MessageID)
	default:
		return c.settle(cn, h, f)
	}
	return nil
}
