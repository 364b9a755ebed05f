package client

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// A login can wait for a commit, or behind thousands of others. A resume
	// that calls depend on is given up in time to try again within its grace.
	loginTimeout  = 10 * time.Second
	resumeTimeout = 3 * time.Second
	// refusedPause is the most that a banned or revoked client waits between logins.
	refusedPause = 3 * time.Second
)

// run keeps the client logged in until ctx ends. It is also the reader, and so
// the only goroutine that an idle client has.
func (c *Client) run(ctx context.Context) {
	defer close(c.done)
	defer c.timer.Stop()
	var (
		next     *link
		suspect  bool
		failures int
	)
	for {
		var err error
		if next == nil {
			next, err = c.findLeader(ctx, false, suspect)
		}
		if refusal, ok := errors.AsType[*Error](err); ok {
			c.lock()
			c.dismissed(refusal)
			c.unlock()
		} else if err != nil {
			return
		} else if cn := c.login(ctx, next); cn != nil {
			c.read(cn)
			// Nothing changes a connection once it has been dropped.
			next, err = cn.successor, cn.err
			suspect = errors.Is(err, errSilent) || errors.Is(err, Code(wire.CodeMoved))
			if cn.welcomed && !errors.Is(err, Code(wire.CodeProtocol)) {
				failures = 0
			}
		} else {
			next = nil
		}
		if next != nil {
			continue
		}
		select {
		case <-time.After(pause(err, failures)):
			failures++
		case <-ctx.Done():
			return
		}
	}
}

// pause returns how long to wait after a connection has ended with err. The
// first reconnect has no pause, and later ones are spread out.
func pause(err error, failures int) time.Duration {
	switch {
	case errors.Is(err, ErrBanned), errors.Is(err, ErrRevoked):
		return jitter(refusedPause)
	case errors.Is(err, ErrLimit), errors.Is(err, ErrOverloaded):
		return jitter(min(100*ms<<min(failures, 8), refusedPause))
	case failures == 0:
		return 0
	}
	return jitter(min(5*ms<<min(failures, 8), maxRetry))
}

// login makes l the client's connection and sends LOGIN_REQ. It returns nil if l cannot be used.
func (c *Client) login(ctx context.Context, l *link) *conn {
	req := wire.Login{
		Version:     wire.Version,
		App:         c.cfg.App,
		Signature:   wire.Sign(c.key, c.cfg.App, l.hello.Nonce),
		Sn:          c.cfg.Sn,
		Name:        c.cfg.Name,
		SDK:         "go",
		HeartbeatMS: int(c.cfg.Heartbeat.Milliseconds()),
		GraceMS:     int(c.cfg.Grace.Milliseconds()),
		Events:      c.hooks.OnEvent != nil,
	}
	for _, s := range c.services {
		req.Services = append(req.Services, wire.Offer{Name: s.name, Idempotent: s.idempotent})
	}

	c.lock()
	defer c.unlock()
	var ok bool
	if req.Token, req.Resume, ok = c.session.Login(&l.hello); !ok || c.closed {
		l.close()
		return nil
	}
	if len(req.Services) > 0 {
		req.Window = &c.window
	}
	c.book.use(l)
	cn := newConn(ctx, l)
	cn.heard, cn.silence, cn.searchAt = c.now, loginTimeout, c.now+2*c.pace().hedge+3*l.rtt
	if req.Resume && c.urgent() {
		cn.silence = max(resumeTimeout, 3*c.cfg.Heartbeat)
	}
	cn.window = c.window
	cn.send(wire.OpLogin, &req)
	c.conn = cn
	if size := len(cn.control); size > wire.MaxLoginLength {
		c.dismissed(Errorf(ErrBadRequest, "the login, with its %d services, takes %d bytes; the limit is %d",
			len(req.Services), size, wire.MaxLoginLength))
	}
	return cn
}

// welcome takes the answer to LOGIN_REQ. It is called under the lock.
func (c *Client) welcome(cn *conn, f wire.Frame) error {
	if f.Header().Kind == wire.KindError {
		var refusal wire.Error
		if err := f.Decode(&refusal); err != nil {
			return err
		}
		c.dismissed(&Error{Code: Code(refusal.Code), Message: refusal.Message})
		return nil
	}
	var w wire.Welcome
	if err := f.Decode(&w); err != nil {
		return err
	}
	if w.Session == 0 || w.Slots <= 0 || w.MaxPayload <= 0 || w.HeartbeatMS < 0 {
		return errors.New("the answer to the login lacks a session or its limits")
	}
	if c.session.Attach(c.now, &w) {
		c.resumedAt = c.now
	} else {
		c.routes, c.callers = map[target]route{}, map[uint16]callerName{}
		c.bind(w.Services)
	}
	cn.welcomed, cn.maxPayload = true, w.MaxPayload
	cn.interval = cmp.Or(time.Duration(w.HeartbeatMS)*ms, time.Second)
	// Clients that resume together should not send their heartbeats together.
	cn.silence, cn.beatAt = 3*cn.interval, c.now+jitter(cn.interval)
	if len(c.services) > 0 && cn.window != c.window {
		cn.send(wire.OpWindow, wire.Window{Window: c.window})
	}
	if c.status.State == Refused && !c.sealed {
		c.refusal = nil
	}
	c.members = nil
	c.status = Status{
		Address: cn.address, Leader: cn.hello.Node, Term: cn.hello.Term, Via: cn.hello.Via,
		Session: w.Session, Instance: int(w.Sn),
	}
	c.setState(Connected, nil)
	return nil
}

// dismissed takes a failed login, or a GOAWAY other than no_leader. It is
// called under the lock.
func (c *Client) dismissed(why *Error) {
	first := c.status.Session == 0
	if why.Code == ErrBadCredentials && !first {
		why.Code = ErrRevoked // the key has worked before
	}
	refused := c.session.HandleRejection(string(why.Code), why.Message) == calls.Refused
	hopeless := why.Code == ErrBadRequest || why.Code == ErrUnsupported || why.Code == ErrConflict
	if refused || first && hopeless {
		if !c.sealed {
			c.refusal = why
		}
		c.setState(Refused, why)
		c.outbox.room.fire()
	}
	if c.conn != nil {
		c.drop(c.conn, why)
	}
}

// noLeader takes a node's view of a cluster without a leader. It is called under the lock.
func (c *Client) noLeader(members []wire.Member) {
	c.members = members
	if hook := c.hooks.OnNoLeader; hook != nil && len(c.notices) < maxNotices {
		c.notify(func() { hook(members) })
	}
}
