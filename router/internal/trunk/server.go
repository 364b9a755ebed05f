package trunk

import (
	"encoding/binary"
	"encoding/json"
	"net"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/socket"
)

// A Leader makes the client of each new channel. Its methods run on the trunk's
// goroutine, before any frame of the channel is taken. They may send on it or close it.
type Leader interface {
	// Open takes a new connection.
	Open(b *socket.Batch, ch *Channel, opening Opening) Client
	// Reattach takes a connection that has logged in, with a ticket that it must not keep.
	Reattach(b *socket.Batch, ch *Channel, ticket []byte) Client
}

// A Client takes the frames of one channel, as it would those of a socket.
type Client interface {
	socket.MalformedProcessor
	// NoteHeartbeat says that the edge has answered a heartbeat of the client's.
	NoteHeartbeat(now time.Time)
}

// A Server is the leader's end of one trunk.
type Server struct {
	*Conn
	leader Leader
	// maxOutput is a channel's credit: the most that may be on its way to one client.
	maxOutput int
	// channels belongs to the trunk's goroutine. A channel leaves it only when the
	// edge has closed it, or has answered the leader's close.
	channels map[uint32]*Channel
	open     atomic.Int64 // the size of channels
	active   atomic.Uint32
	err      error // why the trunk ended; set before done is closed
	done     chan struct{}
}

// overfullFactor times maxOutput in a trunk's own output closes the channels that fill it.
const overfullFactor = 4

// Serve starts the leader's end of a trunk on nc, which it owns from then on.
func (h *Host) Serve(nc net.Conn, leader Leader, maxOutput int) (*Server, error) {
	s := &Server{leader: leader, maxOutput: maxOutput, channels: map[uint32]*Channel{}, done: make(chan struct{})}
	_, err := h.Adopt(nc, func(c *Conn) Handler {
		s.Conn = c
		return s
	})
	return s, err
}

// Done is closed once the trunk has ended, and the clients of its channels have been told.
func (s *Server) Done() <-chan struct{} { return s.done }

// Err says why the trunk ended, once Done is closed.
func (s *Server) Err() error { return s.err }

// Channels returns the number of open channels.
func (s *Server) Channels() int { return int(s.open.Load()) }

// Active returns how many active clients the edge last reported on this trunk.
func (s *Server) Active() int { return int(s.active.Load()) }

// Receive implements Handler.
func (s *Server) Receive(b *socket.Batch, m Message) error {
	ch := s.channels[m.Channel]
	switch {
	case m.Kind == KindHeard:
		s.active.Store(m.Channel)
		for id := range Channels(m.Body).All {
			if heard := s.channels[id]; heard != nil {
				heard.client.NoteHeartbeat(b.Now())
			}
		}
	case m.Kind == KindOpen || m.Kind == KindReattach:
		return s.start(b, m)
	case ch == nil:
	case m.Kind == KindFrame && ch.reason.Load() == nil:
		f, err := m.Frame()
		if err != nil {
			return err
		}
		s.process(b, ch, f)
	case m.Kind == KindCredit && len(m.Body) >= 4:
		ch.unsent.Add(-int64(binary.BigEndian.Uint32(m.Body)))
	case m.Kind == KindClose:
		reason := CloseReason(m.Body)
		if reason == wire.CodeProtocol && ch.reason.Load() == nil {
			ch.client.Malformed(b, reason)
		}
		s.end(ch, reason)
	}
	return nil
}

// process confines a panic to the channel. If it ended the trunk, the edge would send
// the same frame over the next.
func (s *Server) process(b *socket.Batch, ch *Channel, f wire.Frame) {
	defer func() {
		if v := recover(); v != nil {
			s.host.log.Error("panic while serving a connection", "panic", v, "stack", string(debug.Stack()))
			ch.Close(socket.ErrPanic, nil)
		}
	}()
	ch.client.Process(b, f)
}

// start adds the channel of a KindOpen or a KindReattach.
func (s *Server) start(b *socket.Batch, m Message) error {
	if s.channels[m.Channel] != nil {
		return errMalformed
	}
	ch := &Channel{server: s, id: m.Channel}
	if m.Kind == KindReattach {
		ch.client = s.leader.Reattach(b, ch, m.Body)
	} else {
		var opening Opening
		if err := json.Unmarshal(m.Body, &opening); err != nil {
			return err
		}
		ch.client = s.leader.Open(b, ch, opening)
	}
	s.channels[ch.id] = ch
	s.open.Add(1)
	return nil
}

// end removes a channel. Its client gets the reason, unless the leader has closed it for another.
func (s *Server) end(ch *Channel, reason error) {
	delete(s.channels, ch.id)
	s.open.Add(-1)
	ch.reason.CompareAndSwap(nil, &reason)
	ch.client.Closed(*ch.reason.Load())
}

// Closed implements Handler.
func (s *Server) Closed(err error) {
	defer close(s.done)
	s.err = err
	for _, ch := range s.channels {
		s.end(ch, ReasonTrunkLost)
	}
}

// A Channel is one client's connection at the leader. Its methods are safe from any
// goroutine, and those that a socket.Conn has too behave as they do there.
type Channel struct {
	server *Server
	client Client
	id     uint32
	// unsent counts the bytes of frames for which the edge has returned no credit.
	unsent atomic.Int64
	// reason is set once the channel is closing.
	reason atomic.Pointer[error]
}

// Send queues a frame for the client, or does nothing if it is empty.
func (ch *Channel) Send(b *socket.Batch, f []byte) error {
	err := ch.charge(len(f))
	if err == nil && len(f) > 0 {
		ch.server.Send(b, KindFrame, ch.id, f)
	}
	return err
}

// charge takes credit for a frame.
func (ch *Channel) charge(size int) error {
	_, out := ch.Backlog()
	switch s := ch.server; {
	case ch.reason.Load() != nil:
		return socket.ErrClosed
	case out+size > s.maxOutput, out > 0 && s.Backlog() > overfullFactor*s.maxOutput:
		return socket.ErrSlow
	}
	ch.unsent.Add(int64(size))
	return nil
}

// Tell sends the edge a message about the channel that is not a frame.
func (ch *Channel) Tell(b *socket.Batch, kind Kind, body []byte) {
	ch.server.Send(b, kind, ch.id, body)
}

// Close has the edge send the client its last frame, and close the connection.
func (ch *Channel) Close(reason error, last []byte) {
	first := ch.reason.CompareAndSwap(nil, &reason)
	if first {
		ch.Tell(nil, KindClose, last)
	}
}

// Backlog returns as out the bytes that wait for the client, in the trunk and at the
// edge. It leaves out as many as the edge need not report.
func (ch *Channel) Backlog() (in, out int) { return 0, max(int(ch.unsent.Load())-CreditStep, 0) }

// Unsent is the out of Backlog. But while the trunk itself is behind, it says that any
// channel with a backlog is half full, so that the scheduler holds its traffic back.
func (ch *Channel) Unsent() int {
	_, out := ch.Backlog()
	if s := ch.server; out > 0 && s.Backlog() > s.maxOutput {
		return max(out, s.maxOutput/2)
	}
	return out
}

// LastRead returns when the trunk was last heard from. Only the edge can judge the client's silence.
func (ch *Channel) LastRead() time.Time { return ch.server.sock.LastRead() }

// Orphaned reports whether the channel has ended with its trunk, which its client may not know.
func (ch *Channel) Orphaned() bool {
	reason := ch.reason.Load()
	return reason != nil && ReasonFor(*reason) == ReasonTrunkLost
}

// maxFanOut bounds the channels of one KindFanOut.
const maxFanOut = 1 << 20

// A FanOut sends one frame to many channels, with one copy on each trunk.
type FanOut struct {
	Batch *socket.Batch
	Frame wire.Frame

	channels map[*Server]Channels
}

// Add makes ch a receiver. Its errors are those of Channel.Send.
func (o *FanOut) Add(ch *Channel) error {
	if err := ch.charge(len(o.Frame)); err != nil {
		return err
	}
	if o.channels == nil {
		o.channels = map[*Server]Channels{}
	}
	o.channels[ch.server] = o.channels[ch.server].Add(ch.id)
	if len(o.channels[ch.server]) == 4*maxFanOut {
		o.Send()
	}
	return nil
}

// Send queues the frame for the receivers that were added since the last call.
func (o *FanOut) Send() {
	for s, channels := range o.channels {
		s.send(o.Batch, KindFanOut, uint32(len(channels)/4), channels, o.Frame)
	}
	clear(o.channels)
}
