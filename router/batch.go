package router

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/delivery"
	"github.com/soe-router/soe/router/internal/scheduler"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

// A batch implements scheduler.Batch. It gives the scheduler the time, and
// gathers what that sends, so that each socket is written to once.
type batch struct {
	frames  *socket.Batch
	started time.Time // the zero of the clock
}

// newBatch is for work that no socket started. The caller flushes its frames.
func (t *term) newBatch() *batch { return &batch{frames: new(socket.Batch), started: t.router.started} }

// Now implements scheduler.Batch.
func (b *batch) Now() time.Duration { return b.frames.Now().Sub(b.started) }

// Send implements scheduler.Batch. The answer to a message from a mailbox goes to
// the deliverer, which stands in for its caller.
func (b *batch) Send(to scheduler.Conn, f wire.Frame) {
	c, ok := to.(*conn)
	if !ok {
		to.(*delivery.Deliverer).Receive(f)
		return
	}
	c.Send(b.frames, f)
	if c.channel == nil {
		c.tracker.NoteSent()
	}
}

// SendAll is Send to many connections, with one copy of the frame on each trunk.
func (b *batch) SendAll(conns []scheduler.Conn, f wire.Frame) {
	fanOut := trunk.FanOut{Batch: b.frames, Frame: f}
	for _, to := range conns {
		if c, ok := to.(*conn); ok && c.channel != nil {
			c.closeIfSlow(fanOut.Add(c.channel))
		} else {
			b.Send(to, f)
		}
	}
	fanOut.Send()
}
