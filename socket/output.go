package socket

import (
	"bytes"
	"fmt"
	"time"
)

// Output passes through two queues. Send appends to Conn.queued. The writer moves
// that to Conn.sending and writes it. There is at most one writer at a time. At
// first it is the goroutine that flushes, which never blocks. If the socket is
// full, the transport takes over as the writer until both queues are empty.

const (
	// framingOverhead is the space reserved for what a layer adds to a message. A
	// layer that adds more still works, at the cost of an allocation.
	framingOverhead = 32
	// maxSharedChunk limits the growth of the chunks that small messages share.
	maxSharedChunk = 256 << 10
	// maxWritesPerFlush limits how long other senders can keep one flush busy. After
	// this many writes it leaves the rest to the transport.
	maxWritesPerFlush = 4
)

// Send encodes msg and copies it to the connection's output, which is written
// when b is flushed. It makes no system call, unless b is nil: then it flushes
// at once.
//
// If the waiting output and msg together exceed Config.MaxOutput, Send queues
// nothing and returns ErrSlow, and the connection stays open. After Close it
// returns ErrClosed.
func (c *Conn) Send(b *Batch, msg []byte) error {
	err := c.send(b, msg)
	if b == nil && err == nil {
		c.flush()
	}
	return err
}

// send queues msg, and adds the connection to b unless b is nil.
func (c *Conn) send(b *Batch, msg []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Load() {
		return ErrClosed
	}
	// The limit is checked before encoding, so that a layer with state never sees
	// a refused message.
	if int(c.outBytes.Load())+len(msg) > c.server.cfg.MaxOutput {
		return ErrSlow
	}
	if err := c.enqueue(msg); err != nil {
		return err
	}
	if b != nil && c.batch != b {
		c.batch = b
		b.conns = append(b.conns, c)
	}
	return nil
}

// enqueue encodes msg into c.queued, or keeps a copy if the layers are not known
// yet. The caller holds mu.
func (c *Conn) enqueue(msg []byte) error {
	if !c.accepted {
		c.unencoded = append(c.unencoded, bytes.Clone(msg))
		c.outBytes.Add(int64(len(msg)))
		return nil
	}
	return c.encode(len(c.layers)-1, msg)
}

// encode passes msg through the given layer and those below it, and appends the
// result to c.queued. layer is -1 if the connection has no layers.
func (c *Conn) encode(layer int, msg []byte) error {
	need := len(msg) + framingOverhead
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
	} else if k.available() < need {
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
	// Only a new chunk starts empty, and it joins the queue once it holds bytes.
	if before == 0 && len(k.buf) > 0 {
		c.queued.push(k)
	}
	c.outBytes.Add(int64(len(k.buf) - before))
	return nil
}

// flush makes the caller the writer, unless there is one already.
func (c *Conn) flush() {
	c.mu.Lock()
	c.batch = nil
	becomeWriter := !c.writing && !c.queued.empty()
	if becomeWriter {
		c.writing = true
	}
	c.mu.Unlock()
	if becomeWriter {
		c.writeMu.Lock()
		c.writeNonblocking()
		c.writeMu.Unlock()
	}
}

// writeNonblocking writes what the socket takes at once, and leaves the rest to
// the transport. The caller is the writer, and holds writeMu.
func (c *Conn) writeNonblocking() {
	for writes := 0; ; writes++ {
		more := c.takeQueued()
		if !more {
			break
		}
		if writes < maxWritesPerFlush {
			n, err := c.transport.tryWrite(&c.sending)
			if err != nil {
				c.Close(err, nil)
				return
			}
			c.markWritten(n)
			if c.sending.empty() {
				continue
			}
		}
		c.resetWriteTimeout()
		c.transport.setBackgroundWrite(true)
		return
	}
	if !c.closing.Load() {
		c.transport.setBackgroundWrite(false)
	}
}

// takeQueued moves queued output to c.sending, and reports whether there is
// anything to write. If not, the caller is no longer the writer. Once the
// connection is closing, only linger writes. The caller holds writeMu.
func (c *Conn) takeQueued() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Load() {
		return false
	}
	c.sending.moveFrom(&c.queued)
	c.writing = !c.sending.empty()
	if !c.writing {
		c.lastProgress = time.Time{}
	}
	return c.writing
}

// markWritten removes n written bytes from c.sending. The caller holds writeMu.
func (c *Conn) markWritten(n int) {
	c.sending.discard(n)
	c.outBytes.Add(int64(-n))
}

// takeOutput waits for a write that is under way, and returns all unwritten output.
func (c *Conn) takeOutput() queue {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	rest := c.sending
	rest.moveFrom(&c.queued)
	c.sending = queue{}
	return rest
}

// resetWriteTimeout gives the output another WriteTimeout in which to make
// progress. It does not move a running timer, which sets itself again when it
// fires early.
func (c *Conn) resetWriteTimeout() {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastProgress = now
	if c.writeTimer == nil && !c.closing.Load() {
		c.writeTimer = time.AfterFunc(c.server.cfg.WriteTimeout, c.checkWriteTimeout)
	}
}

// checkWriteTimeout runs when writeTimer fires. It closes the connection if the
// writer has waited for all of WriteTimeout.
func (c *Conn) checkWriteTimeout() {
	timeout := c.server.cfg.WriteTimeout
	expired := false

	c.mu.Lock()
	switch remaining := timeout - time.Since(c.lastProgress); {
	case c.lastProgress.IsZero() || c.closing.Load():
		c.writeTimer = nil
	case remaining > 0:
		c.writeTimer.Reset(remaining)
	default:
		expired = true
	}
	c.mu.Unlock()

	if expired {
		c.Close(fmt.Errorf("%w: no progress for %v", ErrSlow, timeout), nil)
	}
}
