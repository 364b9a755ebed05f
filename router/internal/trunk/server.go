package trunk

import (
	"encoding/binary"
	"encoding/json"
	"net"
	"runtime/debug"
	"sync"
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
	// maxBacklog is the output of the trunk itself from which the channels that add to it are closed.
	maxBacklog atomic.Int64
	// channels belongs to the trunk's goroutine. A channel leaves it only when the
	// edge has closed it, or has answered the leader's close.
	channels map[uint32]*Channel
	open     atomic.Int64 // the size of channels
	load     atomic.Pointer[Load]
	closing  sync.WaitGroup // the calls of Client.Closed that are running
	err      error          // why the trunk ended; set before done is closed
	done     chan struct{}
}

// Serve starts the leader's end of a trunk on nc, which it owns from then on.
func (h *Host) Serve(nc net.Conn, leader Leader, maxOutput, maxBacklog int) (*Server, error) {
	s := &Server{leader: leader, maxOutput: maxOutput, channels: map[uint32]*Channel{}, done: make(chan struct{})}
	s.SetMaxBacklog(maxBacklog)
	s.load.Store(new(Load))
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

// Load returns what the edge last reported on this trunk.
func (s *Server) Load() Load { return *s.load.Load() }

// SetMaxBacklog bounds the trunk's output. From a quarter of that, its channels are held back.
func (s *Server) SetMaxBacklog(bytes int) { s.maxBacklog.Store(int64(bytes)) }

// Receive implements Handler.
func (s *Server) Receive(b *socket.Batch, m Message) error {
	ch := s.channels[m.Channel]
	switch {
	case m.Kind == KindHeard:
		return s.takeHeard(b.Now(), m)
	case m.Kind == KindOpen || m.Kind == KindReattach:
		return s.start(b, m)
	case ch == nil:
	case m.Kind == KindFrame && ch.reason.Load() == nil:
		f, err := m.Frame()
		if err != nil {
			return err
		}
		ch.lastRead.Store(b.Now().UnixNano())
		s.process(b, ch, f)
	case m.Kind == KindCredit && len(m.Body) >= 4:
		ch.unsent.Add(-int64(binary.BigEndian.Uint32(m.Body)))
	case m.Kind == KindClose:
		reason := CloseReason(m.Body)
		if reason == wire.CodeProtocol && ch.reason.Load() == nil {
			ch.client.Malformed(b, reason)
		}
		// As for a socket, Closed may wait for a lock without holding up other clients.
		final := s.remove(ch, reason)
		s.closing.Go(func() { ch.client.Closed(final) })
	}
	return nil
}

func (s *Server) takeHeard(now time.Time, m Message) error {
	load, channels, err := m.Heard()
	s.load.Store(&load)
	for id := range channels.All {
		if ch := s.channels[id]; ch != nil {
			ch.client.NoteHeartbeat(now)
		}
	}
	return err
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

// remove ends a channel. It returns the reason, unless the leader has closed it for another.
func (s *Server) remove(ch *Channel, reason error) error {
	delete(s.channels, ch.id)
	s.open.Add(-1)
	ch.reason.CompareAndSwap(nil, &reason)
	return *ch.reason.Load()
}

// Closed implements Handler.
func (s *Server) Closed(err error) {
	defer close(s.done)
	s.err = err
	for _, ch := range s.channels {
		ch.client.Closed(s.remove(ch, ReasonTrunkLost))
	}
	s.closing.Wait()
}
