package router

import (
	"crypto/rand"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/admin"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/liveness"
	"github.com/soe-router/soe/router/internal/scheduler"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

// A clientSocket is a *socket.Conn, or a *trunk.Channel that stands for one at an edge.
type clientSocket interface {
	Send(b *socket.Batch, f []byte) error
	Close(reason error, last []byte)
	Backlog() (in, out int)
	LastRead() time.Time
}

// A conn is one client's connection to the leader. It is the socket's Protocol
// and Processor, and the scheduler's Conn.
type conn struct {
	// The fields that every frame needs come first. In a large fleet, each further
	// cache line is a miss.
	sock clientSocket
	// channel is sock if an edge holds the connection, and otherwise nil. The edge
	// then answers the client's heartbeats, and judges its silence.
	channel *trunk.Channel
	// session is nil until the login is answered. route and heartbeats are set just before it.
	session atomic.Pointer[session]
	route   *scheduler.Session // the session's
	batch   batch              // belongs to the goroutine that processes the input

	term *term
	// port is set if sock is a socket.
	port *clientPort
	// ticket is the edge's, encoded. The lock of the session table guards it.
	ticket []byte
	// reattached says that it began with a ticket, and not with a login.
	reattached bool
	setPlace   // in term.conns

	from    origin
	onClose func()
	nonce   [wire.NonceSize]byte // what its login must sign
	opened  time.Time
	// The limits are copied here because every frame reads them. congestedAt is
	// the size of output from which the scheduler holds the client's calls back.
	congestedAt int
	// room bounds its frames. A login may raise it, before it sets session.
	room body.Room

	sentLogin bool // belongs to the goroutine that processes the input

	heartbeats liveness.Plan
	// tracker is in use only if channel is nil.
	tracker       liveness.Tracker
	lastHeartbeat atomic.Int64 // Unix nanoseconds

	pendingRequests atomic.Int32 // control requests that are not yet answered
	// transferring keeps the connection open past the end of its term, until its
	// request for a change of leader has been answered.
	transferring atomic.Bool
	// logoutAnswer is set once it has asked to log out, and will be its last frame.
	logoutAnswer atomic.Pointer[wire.Frame]
	backup       admin.Backup
}

// An origin is where a connection comes from: the client's address, and the node
// that holds or relays it, if that is not the leader.
type origin struct {
	address, via string
}

func (t *term) newConn(from origin) *conn {
	limits := &t.router.cfg.Limits
	return &conn{
		term: t, from: from, opened: time.Now(),
		room: body.NewRoom(limits.maxLength(), false), congestedAt: limits.maxOutput() / 2,
		batch: batch{started: t.router.started},
	}
}

// hello gives the connection its nonce, and returns its first frame.
func (t *term) hello(c *conn, l *leadership) wire.Frame {
	r := t.router
	_, _ = rand.Read(c.nonce[:]) // never fails
	return wire.AppendControl(nil, wire.KindNotice, wire.OpHello, 0, wire.Hello{
		Version: wire.Version, Cluster: l.ClusterID, Node: r.cfg.Node, Term: t.number, Nonce: c.nonce[:],
		Leader: r.cfg.Address, Via: c.from.via, Nodes: l.liveAddresses(), Placement: r.placer.load().placement,
		Features: []string{wire.FeatureStreams, wire.FeatureEndpoints, wire.FeatureExpiry, wire.FeatureSteering, wire.FeatureVersions},
	})
}

// serve greets a client and starts reading from it.
func (t *term) serve(client Client, l *leadership) {
	r, c := t.router, t.newConn(origin{client.Address, client.Via})
	c.onClose = client.Closed
	hello := t.hello(c, l)
	served := false
	err := r.sockets.Adopt(client.Conn, func(sock *socket.Conn) ([]socket.Protocol, socket.Processor) {
		c.sock, c.port = sock, &clientPort{Handler: c, sock: sock, pinned: client.Pinned}
		served = t.register(c, hello)
		if !served {
			return nil, nil
		}
		return []socket.Protocol{c.port}, c.port
	})
	if !served {
		r.release(client.Closed)
		r.log.Debug("cannot serve a client", "address", client.Address, "error", err)
	}
}

// register adds a connection to the term and sends it the hello. It reports false
// if the term is over.
func (t *term) register(c *conn, hello wire.Frame) bool {
	t.greetMu.RLock()
	defer t.greetMu.RUnlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.router.liveness.Start(&c.tracker, c, c.opened)
	c.Send(nil, hello)
	t.conns.add(c)
	return true
}

// Decode implements socket.Protocol. Until it has logged in, a client may send
// only small frames.
func (c *conn) Decode(in []byte) ([]byte, int, error) {
	maxLength := wire.MaxLoginLength
	if c.session.Load() != nil {
		maxLength = c.room.Frame
	}
	f, err := wire.Split(in, maxLength)
	if f == nil {
		c.tracker.NoteReceived()
	}
	return f, len(f), err
}

// Encode implements socket.Protocol.
func (c *conn) Encode(dst, frame []byte) ([]byte, error) { return append(dst, frame...), nil }

// Process implements socket.Processor. Every frame from a client starts here. It
// runs on the socket's thread, which other clients share, so it never waits.
func (c *conn) Process(b *socket.Batch, msg []byte) {
	f := wire.Frame(msg)
	h, s := f.Header(), c.session.Load()
	c.batch.frames = b
	switch {
	case s == nil:
		c.processBeforeLogin(b, h, f)
	case h.Kind == wire.KindNotice && h.Service == wire.OpUnsent:
		c.countUnsent(f)
	case h.Kind == wire.KindNotice: // a client has nothing else to announce
	case h.IsControl() && h.Kind == wire.KindRequest:
		c.control(s, h, f)
	case h.IsControl() && h.Service != wire.OpProbe-1: // the router asks nothing but PROBE
	default:
		// A frame of a call, or the answer to a PROBE.
		err := c.route.Handle(&c.batch, c, f)
		if c.channel == nil {
			c.tracker.NoteReceived()
		}
		if err == nil {
			return
		}
		if errors.Is(err, scheduler.ErrSlow) {
			time.AfterFunc(scheduler.SlowLinger, func() { c.goAway(wire.CodeSlow, err.Error()) })
		} else {
			c.Malformed(b, err)
		}
	}
}

// processBeforeLogin takes one LOGIN, and works on it away from the socket's thread.
func (c *conn) processBeforeLogin(b *socket.Batch, h wire.Header, f wire.Frame) {
	if !c.sentLogin && h.Kind == wire.KindNotice && h.Service == wire.OpHello {
		return // it asked a follower for a relay, which had already begun
	}
	if c.sentLogin || h.Kind != wire.KindRequest || h.Service != wire.OpLogin {
		c.Malformed(b, errors.New("the first frame must be LOGIN, and the next must wait for its answer"))
		return
	}
	c.sentLogin = true
	handed := c.handToEdge(b, f)
	if handed {
		return
	}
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

// Closed implements socket.Processor. The session lives on, detached.
func (c *conn) Closed(err error) {
	t, reason := c.term, string(trunk.ReasonFor(err))
	if c.channel == nil {
		c.tracker.Stop()
		t.router.release(c.onClose)
	}
	t.router.closes.add(reason)
	t.router.log.Debug("connection closed", "address", c.from.address, "reason", reason, "error", err)
	c.backup.Close()

	t.conns.remove(c) // first, so that a login that is under way cannot attach afterwards
	if t.ctx.Err() == nil {
		b := t.newBatch()
		t.sessions.detach(b, c, reason)
		b.frames.Flush()
	}
}

// NoteHeartbeat implements trunk.Client.
func (c *conn) NoteHeartbeat(now time.Time) {
	if s := c.session.Load(); s != nil {
		c.lastHeartbeat.Store(now.UnixNano())
		c.term.events.NoteHeartbeat(s.ID)
	}
}

// A closeReason is why a connection has ended, for the statistics and the admins.
type closeReason = trunk.CloseReason

// The reasons for the end of a connection that the router did not close.
const reasonClosed, reasonBroken = string(trunk.ReasonClosed), string(trunk.ReasonBroken)

// Congested implements scheduler.Conn.
func (c *conn) Congested() bool { return c.Unsent() >= c.congestedAt }

// Unsent implements scheduler.Conn.
func (c *conn) Unsent() int {
	if c.channel != nil {
		return c.channel.Unsent()
	}
	_, out := c.sock.Backlog()
	return out
}

// Room implements events.Conn.
func (c *conn) Room() body.Room { return c.room }

// Send queues a frame, which leaves at once if b is nil. If the output is full,
// it closes the connection rather than leave a gap in its frames.
func (c *conn) Send(b *socket.Batch, f wire.Frame) { c.closeIfSlow(c.sock.Send(b, f)) }

// closeIfSlow takes the result of queueing a frame.
func (c *conn) closeIfSlow(err error) {
	if err != nil && errors.Is(err, socket.ErrSlow) {
		c.goAway(wire.CodeSlow, "the client does not read what it is sent")
	}
}

// goAway closes the connection, with a last frame that says why.
func (c *conn) goAway(code, message string) {
	c.sock.Close(closeReason(code), goAwayFrame(code, message))
}

func goAwayFrame(code, message string) wire.Frame {
	return wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, wire.GoAway{Code: code, Message: message})
}
