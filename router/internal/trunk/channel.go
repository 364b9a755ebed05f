package trunk

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/socket"
)

// A Channel is one client's connection at the leader. Its methods are safe from any
// goroutine, and those that a socket.Conn has too behave as they do there.
type Channel struct {
	server *Server
	client Client
	id     uint32
	// unsent counts the bytes of frames for which the edge has returned no credit.
	unsent atomic.Int64
	// lastRead is when its last frame came, in Unix nanoseconds.
	lastRead atomic.Int64
	// reason is set once the channel is closing.
	reason atomic.Pointer[error]
}

// Send queues a frame for the client, or does nothing if it is empty.
func (ch *Channel) Send(b *socket.Batch, f []byte) error {
	err := ch.charge(len(f), len(f))
	if err == nil && len(f) > 0 {
		ch.server.Send(b, KindFrame, ch.id, f)
	}
	return err
}

// charge takes credit for a frame that adds so many bytes to the trunk. Once that is full,
// only small frames for channels without a backlog are taken.
func (ch *Channel) charge(size, added int) error {
	_, out := ch.Backlog()
	switch s := ch.server; {
	case ch.reason.Load() != nil:
		return socket.ErrClosed
	case out+size > s.maxOutput, (out > 0 || added > CreditStep) && int64(s.Backlog()) > s.maxBacklog.Load():
		return socket.ErrSlow
	}
	ch.unsent.Add(int64(size))
	return nil
}

// SendToEdge sends a message about the channel that is for the edge, and not for the client.
func (ch *Channel) SendToEdge(b *socket.Batch, kind Kind, body []byte) {
	ch.server.Send(b, kind, ch.id, body)
}

// Close has the edge send the client its last frame, and close the connection.
func (ch *Channel) Close(reason error, last []byte) {
	first := ch.reason.CompareAndSwap(nil, &reason)
	if first {
		ch.SendToEdge(nil, KindClose, last)
	}
}

// Backlog returns as out the bytes that wait for the client, in the trunk and at the
// edge. It leaves out as many as the edge need not report.
func (ch *Channel) Backlog() (in, out int) { return 0, max(int(ch.unsent.Load())-CreditStep, 0) }

// Unsent is the out of Backlog. But while the trunk itself is behind, it says that any
// channel with a backlog is half full, so that the scheduler holds its traffic back.
func (ch *Channel) Unsent() int {
	_, out := ch.Backlog()
	if s := ch.server; out > 0 && int64(s.Backlog()) > s.maxBacklog.Load()/4 {
		return max(out, s.maxOutput/2)
	}
	return out
}

// LastRead returns when the client's last frame came. That leaves out its heartbeats, so
// only the edge can judge its silence.
func (ch *Channel) LastRead() time.Time { return time.Unix(0, ch.lastRead.Load()) }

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
	if err := ch.charge(len(o.Frame), 0); err != nil {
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
		count := binary.BigEndian.AppendUint32(nil, uint32(len(channels)/4))
		s.send(o.Batch, KindFanOut, 0, append(count, channels...), o.Frame)
	}
	clear(o.channels)
}
