package socket

import (
	"bytes"
	"fmt"
	"time"
)

const (
	// framingRoom is set aside for what a layer adds. One that adds more still
	// works, at the cost of an allocation.
	framingRoom = 32
	// maxSharedChunk is the largest chunk that is started for many messages to share.
	maxSharedChunk = 256 << 10
	// maxWrites is how often one flush writes on behalf of senders that came
	// while it wrote, before it leaves the rest to the link.
	maxWrites = 4
)

// Send encodes msg and copies it to the connection's output, which is written
// when b is flushed. It makes no system call, unless b is nil: then it flushes
// at once.
//
// If the waiting output and msg together pass Config.MaxOutput, Send queues
// nothing and returns ErrSlow, and the connection stays open. After Close it
// returns ErrClosed.
func (c *Conn) Send(b *Batch, msg []byte) error {
	err := c.send(b, msg)
	if b == nil && err == nil {
		c.flush()
	}
	return err
}

func (c *Conn) send(b *Batch, msg []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Load() {
		return ErrClosed
	}
	// Checked before encoding, so a layer with state never sees a refused message.
	if int(c.outBytes.Load())+len(msg) > c.server.cfg.MaxOutput {
		return ErrSlow
	}
	if err := c.enqueue(msg); err != nil {
		return err
	}
	if b != nil && c.listed != b {
		c.listed = b
		b.conns = append(b.conns, c)
	}
	return nil
}

// enqueue passes msg down the stack into queued. The caller holds mu.
func (c *Conn) enqueue(msg []byte) error {
	if !c.started {
		c.early = append(c.early, bytes.Clone(msg))
		c.outBytes.Add(int64(len(msg)))
		return nil
	}
	return c.encode(len(c.layers)-1, msg)
}

// encode passes msg through the given layer and those below it.
func (c *Conn) encode(layer int, msg []byte) error {
	need := len(msg) + framingRoom
	if layer > 0 {
		scratch := newChunk(need)
		defer scratch.free()
		out, err := c.layers[layer].Encode(scratch.buf, msg)
		if err != nil {
			return err
		}
		scratch.buf = out
		return c.encode(layer-1, out)
	}

	k := c.queued.tail
	if k == nil {
		k = newChunk(need)
	} else if k.room() < need {
		k = newChunk(max(need, min(4*cap(k.buf), maxSharedChunk)))
	}
	before := len(k.buf)
	if layer < 0 {
		k.buf = append(k.buf, msg...)
	} else {
		out, err := c.layers[0].Encode(k.buf, msg)
		if err != nil {
			return err
		}
		k.buf = out
	}
	if before == 0 && len(k.buf) > 0 {
		c.queued.push(k)
	}
	c.outBytes.Add(int64(len(k.buf) - before))
	return nil
}

// flush makes the caller the writer, unless there is one already.
func (c *Conn) flush() {
	c.mu.Lock()
	c.listed = nil
	mine := !c.writing && !c.queued.empty()
	c.writing = c.writing || mine
	c.mu.Unlock()
	if mine {
		c.writeMu.Lock()
		c.pump()
		c.writeMu.Unlock()
	}
}

// pump writes what the socket takes without waiting, and leaves the rest to
// the link. The caller is the writer, and holds writeMu.
func (c *Conn) pump() {
	for writes := 0; c.refill(); writes++ {
		if writes < maxWrites {
			n, err := c.link.tryWrite(&c.sending)
			if err != nil {
				c.Close(err, nil)
				return
			}
			c.wrote(n)
			if c.sending.empty() {
				continue
			}
		}
		c.watchStall()
		c.link.awaitRoom(true)
		return
	}
	if !c.closing.Load() {
		c.link.awaitRoom(false)
	}
}

// refill moves queued output to sending, and reports whether the caller is
// still the writer. Once the connection is closing, only linger writes.
func (c *Conn) refill() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Load() {
		return false
	}
	c.sending.take(&c.queued)
	c.writing = !c.sending.empty()
	if !c.writing {
		c.stalledAt = time.Time{}
	}
	return c.writing
}

func (c *Conn) wrote(n int) {
	c.sending.drop(n)
	c.outBytes.Add(int64(-n))
}

// takeOutput waits for a write that is under way, and returns all unwritten output.
func (c *Conn) takeOutput() queue {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	rest := c.sending
	rest.take(&c.queued)
	c.sending = queue{}
	return rest
}

// watchStall gives the output another WriteTimeout to make progress in. The
// timer is not moved each time: it checks for itself when it fires.
func (c *Conn) watchStall() {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stalledAt = now
	if c.stall == nil && !c.closing.Load() {
		c.stall = time.AfterFunc(c.server.cfg.WriteTimeout, c.checkStall)
	}
}

func (c *Conn) checkStall() {
	if c.stalled() {
		c.Close(fmt.Errorf("%w: no progress for %v", ErrSlow, c.server.cfg.WriteTimeout), nil)
	}
}

func (c *Conn) stalled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stalledAt.IsZero() || c.closing.Load() {
		c.stall = nil
		return false
	}
	left := c.server.cfg.WriteTimeout - time.Since(c.stalledAt)
	if left > 0 {
		c.stall.Reset(left)
	}
	return left <= 0
}
