package router

import (
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/delivery"
	"github.com/soe-router/soe/router/internal/scheduler"
	"github.com/soe-router/soe/socket"
)

// A conn is one client's connection to the leader. It is the socket's protocol
// layer and its processor, and the routing core's link.
type conn struct {
	term   *term
	sock   *socket.Conn
	from   origin
	closed func()
	nonce  [wire.NonceSize]byte
	opened time.Time
	// The limits are copied here because every frame reads them.
	maxLength, congestion int

	// These belong to the goroutine that processes the input.
	turn      turn
	sentLogin bool

	session       atomic.Pointer[session] // nil until the login is answered
	lastHeartbeat atomic.Int64            // Unix nanoseconds
	work          atomic.Int32            // control requests being worked on
	// handingOver keeps the connection open until its request for a change of
	// leader has been answered.
	handingOver atomic.Bool
	backup      backup

	// These are guarded by the term's lock.
	welcomed     time.Time
	reassured    time.Time // when it was last sent a heartbeat's answer unasked
	logoutAnswer wire.Frame
}

// A closeReason is why the router closed a connection: a GOAWAY code, or the
// code of a failed login.
type closeReason string

func (r closeReason) Error() string { return string(r) }

// serve greets a client and starts reading from it.
func (t *term) serve(client Client, s *state) {
	r, from := t.router, origin{client.Address, client.Via}
	c := &conn{
		term: t, from: from, closed: client.Closed, opened: time.Now(), turn: turn{started: r.started},
		maxLength: r.cfg.Limits.maxLength(), congestion: r.cfg.Limits.maxOutput() / 2,
	}
	_, _ = rand.Read(c.nonce[:]) // never fails
	hello := wire.AppendControl(nil, wire.KindNotice, wire.OpHello, 0, wire.Hello{
		Version: wire.Version, Cluster: s.ClusterID, Node: r.cfg.Node, Term: t.number, Nonce: c.nonce[:],
		Leader: r.cfg.Address, Via: from.via, Nodes: s.addresses(),
	})
	served := false
	err := r.sockets.Adopt(client.Conn, func(sock *socket.Conn) ([]socket.Protocol, socket.Processor) {
		c.sock = sock
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.ctx.Err() != nil {
			return nil, nil
		}
		t.conns[c], served = struct{}{}, true
		c.send(nil, hello)
		return []socket.Protocol{c}, c
	})
	if !served {
		r.release(client.Closed)
		r.log.Debug("cannot serve a client", "address", from.address, "error", err)
	}
}

// Decode implements socket.Protocol.
func (c *conn) Decode(in []byte) ([]byte, int, error) {
	maxLength := c.maxLength
	if c.session.Load() == nil {
		maxLength = wire.MaxLoginLength
	}
	f, err := wire.Split(in, maxLength)
	return f, len(f), err
}

// Encode implements socket.Protocol.
func (c *conn) Encode(dst, frame []byte) ([]byte, error) { return append(dst, frame...), nil }

// Process implements socket.Processor.
func (c *conn) Process(b *socket.Batch, msg []byte) {
	f := wire.Frame(msg)
	h, s := f.Header(), c.session.Load()
	c.turn.batch = b
	switch {
	case s == nil:
		c.beforeLogin(b, h, f)
	case h.Kind == wire.KindNotice: // a client has nothing to announce
	case h.IsControl() && (h.Kind == wire.KindRequest || h.Service != wire.OpProbe-1):
		if h.Kind == wire.KindRequest {
			c.control(s, h, f)
		}
	default:
		if err := s.route.Handle(&c.turn, c, f); errors.Is(err, scheduler.ErrSlow) {
			time.AfterFunc(scheduler.SlowLinger, func() { c.goAway(wire.CodeSlow, err.Error()) })
		} else if err != nil {
			c.Malformed(b, err)
		}
	}
}

func (c *conn) beforeLogin(b *socket.Batch, h wire.Header, f wire.Frame) {
	if !c.sentLogin && h.Kind == wire.KindNotice && h.Service == wire.OpHello {
		return // it was meant for a follower, which had already begun to relay
	}
	if c.sentLogin || h.Kind != wire.KindRequest || h.Service != wire.OpLogin {
		c.Malformed(b, errors.New("the first frame must be LOGIN, and the next must wait for its answer"))
		return
	}
	c.sentLogin = true
	f = slices.Clone(f)
	c.term.router.spawn(func() { c.login(f) })
}

// Malformed implements socket.MalformedProcessor.
func (c *conn) Malformed(_ *socket.Batch, err error) {
	if s := c.session.Load(); s != nil {
		s.route.CountInvalid()
	}
	c.goAway(wire.CodeProtocol, err.Error())
}

// Closed implements socket.Processor.
func (c *conn) Closed(err error) {
	t, reason := c.term, reasonFor(err)
	t.router.release(c.closed)
	t.router.closes.add(reason)
	t.router.log.Debug("connection closed", "address", c.from.address, "reason", reason, "error", err)
	c.backup.close()

	turn := t.newTurn()
	defer turn.batch.Flush()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.conns, c)
	delete(t.watchers, c)
	s := c.session.Load()
	if s == nil || t.ctx.Err() != nil {
		return
	}
	now := turn.batch.Now()
	t.recordClosed(s, c, reason, now)
	if s.conn == c {
		s.lastHeartbeat = s.heartbeatSeen()
		s.conn, s.expires = nil, now.Add(s.Grace)
		s.route.Detach(turn, c)
	}
}

func reasonFor(err error) string {
	var reason closeReason
	switch {
	case errors.As(err, &reason):
		return string(reason)
	case errors.Is(err, socket.ErrSlow):
		return wire.CodeSlow
	case errors.Is(err, wire.ErrMalformed), errors.Is(err, socket.ErrTooLarge):
		return wire.CodeProtocol
	case errors.Is(err, io.EOF):
		return "closed"
	}
	return "broken"
}

// Congested implements scheduler.Conn.
func (c *conn) Congested() bool {
	_, out := c.sock.Backlog()
	return out >= c.congestion
}

// send closes the connection rather than leave a gap in its frames.
func (c *conn) send(b *socket.Batch, f wire.Frame) {
	if err := c.sock.Send(b, f); err != nil && errors.Is(err, socket.ErrSlow) {
		c.goAway(wire.CodeSlow, "the client does not read what it is sent")
	}
}

func (c *conn) goAway(code, message string) {
	c.sock.Close(closeReason(code), goAwayFrame(code, message))
}

func goAwayFrame(code, message string) wire.Frame {
	return wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, wire.GoAway{Code: code, Message: message})
}

// A turn lets the routing core send into a socket batch.
type turn struct {
	batch   *socket.Batch
	started time.Time
}

// newTurn is for work that no socket started. The caller flushes its batch.
func (t *term) newTurn() *turn { return &turn{batch: new(socket.Batch), started: t.router.started} }

func (t *turn) Now() time.Duration { return t.batch.Now().Sub(t.started) }

func (t *turn) Send(to scheduler.Conn, f wire.Frame) {
	if c, ok := to.(*conn); ok {
		c.send(t.batch, f)
	} else {
		to.(*delivery.Deliverer).Receive(f)
	}
}
