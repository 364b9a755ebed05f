package edge

import (
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/liveness"
	"github.com/soe-router/soe/router/internal/reattach"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

var (
	errNoTicket = errors.New("the trunk to the leader has ended")
	errNoLeader = errors.New("this node reaches no leader")
)

// A client is one connection. It is the socket's Protocol and Processor, the liveness.Conn
// of its tracker, and the reattach.Link of its session.
type client struct {
	link    *link
	id      uint32 // of its channel, on every trunk
	sock    *socket.Conn
	onClose func()
	tracker liveness.Tracker
	// maxLength bounds its frames, and is 0 until it has logged in. app is set just before.
	maxLength atomic.Int32
	app       uint16

	// mu guards the fields below. It is held while frames are queued in either direction.
	mu sync.Mutex
	// batch is that of whoever holds mu, and may be nil.
	batch *socket.Batch
	// trunk is the one on which it has a channel, or nil.
	trunk *leaderTrunk
	// login is set from the leader's KindLoggedIn until the client has been sent its answer.
	login    *trunk.Login
	session  reattach.Client
	plan     liveness.Plan
	pacing   wire.Pacing // the last that it was told
	ticket   []byte
	endpoint string
	// presented says that the leader has yet to answer its ticket.
	presented bool
	// closed says that the connection has ended, or that the edge has given the client up.
	closed bool
	// reportAt is from when a heartbeat of its goes on the trunk's list again.
	reportAt time.Duration

	// These are for flow.go.
	uncredited, addedToFull int
	pausedUntil             chan struct{}
}

// lock takes mu for work whose frames go into b, and returns the time.
func (c *client) lock(b *socket.Batch) (now time.Duration) {
	c.mu.Lock()
	c.batch = b
	return b.Now().Sub(c.link.edge.started)
}

func (c *client) loggedIn() bool { return c.maxLength.Load() != 0 }

// Decode implements socket.Protocol. Until it has logged in, a client may send only small frames.
func (c *client) Decode(in []byte) ([]byte, int, error) {
	f, err := wire.Split(in, max(int(c.maxLength.Load()), wire.MaxLoginLength))
	if f == nil {
		c.tracker.NoteReceived()
	}
	return f, len(f), err
}

// Encode implements socket.Protocol.
func (c *client) Encode(dst, frame []byte) ([]byte, error) { return append(dst, frame...), nil }

// Process implements socket.Processor.
func (c *client) Process(b *socket.Batch, msg []byte) {
	f := wire.Frame(msg)
	h := f.Header()
	now := c.lock(b)
	defer c.mu.Unlock()
	switch {
	case !c.loggedIn() && c.trunk == nil: // it is being closed
	case !c.loggedIn():
		c.ToLeader(f)
	case c.overfills(len(f)):
		c.goAway(wire.CodeSlow, "this node cannot pass calls on to the leader as fast as they come")
	case h.Service == wire.OpHeartbeat && h.Kind == wire.KindRequest:
		c.answerHeartbeat(now, h.MessageID)
		if c.trunk != nil && now >= c.reportAt {
			c.reportAt = now + trunk.PingInterval
			c.trunk.noteHeartbeat(c.id)
		}
	default:
		c.dropOnError(c.session.FromClient(now, f, c))
		if !h.IsControl() {
			c.tracker.NoteReceived()
		}
	}
	c.pauseIfFull(len(f))
}

// answerHeartbeat speaks for the leader, also while there is none. The caller holds mu.
func (c *client) answerHeartbeat(now time.Duration, id uint32) {
	epoch, err := c.session.Heartbeat(now, c)
	c.dropOnError(err)
	if c.trunk != nil {
		c.pacing = c.plan.Pacing(c.trunk.state.Load().Crowd)
	}
	c.tracker.NotePacing(c.pacing)
	c.send(wire.AppendControl(nil, wire.KindResponse, wire.OpHeartbeat-1, id, wire.HeartbeatReply{Epoch: epoch, Pacing: c.pacing}))
}

// Malformed implements socket.MalformedProcessor.
func (c *client) Malformed(_ *socket.Batch, err error) { c.goAway(wire.CodeProtocol, err.Error()) }

// Closed implements socket.Processor. Its KindClose also answers one from the leader.
func (c *client) Closed(err error) {
	c.tracker.Stop()
	c.link.remove(c)
	c.mu.Lock()
	if c.trunk != nil {
		c.trunk.Send(nil, trunk.KindClose, c.id, []byte(trunk.ReasonFor(err)))
	}
	if c.endpoint != "" {
		c.link.edge.endpoints.Add(-1)
	}
	c.session.Close()
	c.trunk, c.closed = nil, true
	c.mu.Unlock()
	c.onClose()
}

// receive takes a message of the client's channel. An error ends the trunk.
func (c *client) receive(b *socket.Batch, t *leaderTrunk, m trunk.Message) error {
	now := c.lock(b)
	defer c.mu.Unlock()
	if c.trunk != t {
		return nil
	}
	switch m.Kind {
	case trunk.KindFrame:
		return c.takeFrame(now, m)
	case trunk.KindLoggedIn:
		return json.Unmarshal(m.Body, &c.login)
	case trunk.KindTicket:
		c.ticket = slices.Clone(m.Body)
	case trunk.KindReattached:
		c.presented = false
		c.link.edge.reattached.Add(1)
		c.dropOnError(c.session.Attach(now, c))
	case trunk.KindClose:
		if c.presented {
			c.link.edge.dropped.Add(1)
		}
		c.sock.Close(nil, m.Body)
	}
	return nil
}

// takeFrame passes on a frame from the leader. The caller holds mu.
func (c *client) takeFrame(now time.Duration, m trunk.Message) error {
	f, err := m.Frame()
	if err != nil {
		return err
	}
	c.addUncredited(len(f))
	switch {
	case c.login != nil:
		return c.welcome(f)
	case c.loggedIn():
		c.dropOnError(c.session.FromLeader(now, f, c))
	default:
		c.send(f)
	}
	return nil
}

// welcome passes on the answer to the login. Only from then on can the edge stand in for the client.
func (c *client) welcome(f wire.Frame) error {
	var told wire.HeartbeatReply // a wire.Welcome has the same fields
	if err := f.Decode(&told); err != nil {
		return err
	}
	e, login := c.link.edge, c.login
	c.session = reattach.NewClient(reattach.Config{Bytes: login.Bytes, Notices: login.Notices, Epoch: told.Epoch, Budget: &e.budget})
	c.login, c.app, c.plan, c.pacing, c.ticket, c.endpoint = nil, login.App, login.Heartbeats, told.Pacing, login.Ticket, login.Endpoint
	if c.endpoint != "" {
		e.endpoints.Add(1)
	}
	c.maxLength.Store(int32(login.MaxLength))
	c.tracker.LoggedIn(c.plan, c.batch.Now())
	c.tracker.NotePacing(c.pacing)
	c.send(f)
	return nil
}

// detach takes the end of the trunk.
func (c *client) detach() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trunk == nil {
		return
	}
	c.trunk, c.uncredited = nil, 0
	c.dropOnError(c.session.Detach())
	if len(c.ticket) == 0 {
		c.dropOnError(errNoTicket)
	}
}

// isUrgent reports whether the client is an instance, or may have calls or streams.
func (c *client) isUrgent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.plan.Instance || c.session.HasWork() || c.session.HadStreams()
}

// present asks the leader of a new trunk to attach the session.
func (c *client) present(b *socket.Batch, t *leaderTrunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.trunk, c.presented = t, true
		t.Send(b, trunk.KindReattach, c.id, c.ticket)
	}
}

// hasLaterTrunk reports whether the client has gone on to another trunk than the one that
// was last seen, which may be nil. The caller holds mu.
func (c *client) hasLaterTrunk(seen *leaderTrunk) bool { return c.trunk != nil && c.trunk != seen }

// sayNoLeader sends the GOAWAY that leaves the connection open. After the notice of a later
// trunk, nothing would end the search that it starts.
func (c *client) sayNoLeader(b *socket.Batch, seen *leaderTrunk, f wire.Frame) {
	c.lock(b)
	defer c.mu.Unlock()
	if !c.hasLaterTrunk(seen) {
		c.session.NoteSearching()
		c.send(f)
	}
}

// idleEndpoint returns the client's address if it is an endpoint with nothing in flight.
func (c *client) idleEndpoint() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.session.HasWork() || c.session.HadStreams() {
		return ""
	}
	return c.endpoint
}

// send queues a frame. If the output is full, it closes the connection rather than leave
// a gap in its frames. The caller holds mu.
func (c *client) send(f wire.Frame) {
	if err := c.sock.Send(c.batch, f); err != nil && errors.Is(err, socket.ErrSlow) {
		c.goAway(wire.CodeSlow, "the client does not read what it is sent")
	}
}

// goAway closes the connection, with a last frame that says why.
func (c *client) goAway(code, message string) {
	c.sock.Close(trunk.CloseReason(code), goAwayFrame(code, message))
}

// dropOnError has the client resume by itself after an error, which says why the edge cannot
// stand in for it. The caller holds mu.
func (c *client) dropOnError(err error) {
	if err == nil || c.closed {
		return
	}
	c.closed = true
	if errors.Is(err, wire.ErrMalformed) {
		c.Malformed(nil, err)
		return
	}
	c.link.edge.dropped.Add(1)
	c.goAway(wire.CodeMoved, err.Error())
}

// abandon sends the client to look for a leader elsewhere, unless it has one by now.
func (c *client) abandon(seen *leaderTrunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hasLaterTrunk(seen) {
		c.dropOnError(errNoLeader)
	}
}

// ToClient implements reattach.Link.
func (c *client) ToClient(f wire.Frame) {
	c.send(f)
	if h := f.Header(); !h.IsControl() || h.Service == wire.OpProbe {
		c.tracker.NoteSent()
	}
}

// ToLeader implements reattach.Link.
func (c *client) ToLeader(f wire.Frame) { c.trunk.Send(c.batch, trunk.KindFrame, c.id, f) }

// Leader implements reattach.Link.
func (c *client) Leader() *wire.LeaderChange { return &c.trunk.state.Load().LeaderChange }

// LastRead implements liveness.Conn. A client is not silent while the edge leaves it unread.
func (c *client) LastRead() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isPaused() {
		return time.Now()
	}
	return c.sock.LastRead()
}

// HasWork implements liveness.Conn. The edge cannot tell whether a stream is open. That matters
// only during a pause, in which the client's heartbeats are unread and it needs signs of life.
func (c *client) HasWork() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.session.HasWork() || c.isPaused()
}

// OwesAnswer implements liveness.Conn.
func (c *client) OwesAnswer() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.session.OwesAnswer()
}

// KeepAlive implements liveness.Conn.
func (c *client) KeepAlive() {
	now := c.lock(nil)
	defer c.mu.Unlock()
	if !c.closed {
		c.answerHeartbeat(now, 0)
	}
}

// Silent implements liveness.Conn.
func (c *client) Silent(message string) { c.goAway(wire.CodeSilent, message) }
