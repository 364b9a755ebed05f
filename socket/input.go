package socket

import (
	"errors"
	"fmt"
	"io"
)

const (
	// maxRead is the most that one connection is read for before others have their turn.
	maxRead = 256 << 10
	// maxCarry is the longest incomplete message that is copied to the front of
	// the reader's buffer. A longer one is completed in a buffer of its own.
	maxCarry = 32 << 10
)

// receive processes data, which has just been read, and keeps an incomplete
// message at its end. The caller holds inMu.
func (c *Conn) receive(b *Batch, data []byte) {
	if c.partial == nil {
		c.keep(c.process(b, data))
		return
	}
	c.growPartial(len(data))
	c.partial.buf = append(c.partial.buf, data...)
	c.processPartial(b)
}

// readOnce is receive for a read that does not wait, and so can go straight to
// where the message is put together. It uses shared only until it returns, and
// reports the bytes read. The caller holds inMu.
func (c *Conn) readOnce(b *Batch, shared []byte, from io.Reader) (int, error) {
	if k := c.partial; k != nil && len(k.buf) > maxCarry {
		c.growPartial(maxCarry)
		k = c.partial
		n, err := from.Read(k.buf[len(k.buf):min(cap(k.buf), len(k.buf)+maxRead)])
		if n > 0 {
			k.buf = k.buf[:len(k.buf)+n]
			c.markRead(b)
			c.processPartial(b)
		}
		return n, err
	}

	carried := int(c.inBytes.Load())
	n, err := from.Read(shared[carried:])
	if n > 0 {
		if carried > 0 {
			copy(shared, c.partial.buf)
			c.dropPartial()
		}
		c.markRead(b)
		c.keep(c.process(b, shared[:carried+n]))
	}
	return n, err
}

func (c *Conn) markRead(b *Batch) {
	c.lastRead.Store(int64(b.Now().Sub(c.server.born)))
}

// growPartial makes room for n more bytes. The buffer follows the bytes that
// have come, never a length that the peer declared.
func (c *Conn) growPartial(n int) {
	old := c.partial
	if old.room() >= n {
		return
	}
	c.partial = newChunk(len(old.buf) + max(n, len(old.buf)/2))
	c.partial.buf = append(c.partial.buf, old.buf...)
	old.free()
}

func (c *Conn) processPartial(b *Batch) {
	k := c.partial
	rest := c.process(b, k.buf)
	if len(rest) == len(k.buf) {
		c.inBytes.Store(int64(len(rest)))
		return
	}
	c.partial = nil
	c.inBytes.Store(0)
	c.keep(rest)
	k.free()
}

func (c *Conn) keep(rest []byte) {
	if len(rest) == 0 {
		return
	}
	c.partial = newChunk(len(rest))
	c.partial.buf = append(c.partial.buf, rest...)
	c.inBytes.Store(int64(len(rest)))
}

func (c *Conn) dropPartial() {
	if c.partial != nil {
		c.partial.free()
		c.partial = nil
		c.inBytes.Store(0)
	}
}

// process hands each whole message in data to the Processor, and returns the rest.
func (c *Conn) process(b *Batch, data []byte) []byte {
	defer c.recoverPanic()
	for len(data) > 0 && !c.closing.Load() {
		msg, n, err := c.decode(data)
		if err != nil {
			if p, ok := c.processor.(MalformedProcessor); ok {
				p.Malformed(b, err)
			}
			c.Close(err, nil)
			break
		}
		if n == 0 {
			return data
		}
		// The capacity is cut so that an append cannot overwrite the next message.
		c.processor.Process(b, msg[:len(msg):len(msg)])
		data = data[n:]
	}
	return nil
}

func (c *Conn) decode(data []byte) (msg []byte, n int, err error) {
	limit := c.server.cfg.MaxInput
	if len(c.layers) == 0 {
		n = min(len(data), limit)
		return data[:n], n, nil
	}
	// What lies beyond data may be another connection's, so no layer can reach it.
	msg, n, err = c.layers[0].Decode(data[:len(data):len(data)])
	switch {
	case err != nil:
		return nil, 0, err
	case n > limit, n == 0 && len(data) >= limit:
		return nil, 0, fmt.Errorf("%w: over %d bytes", ErrTooLarge, limit)
	case n == 0:
		return nil, 0, nil
	}
	for _, layer := range c.layers[1:] {
		if msg, _, err = layer.Decode(msg[:len(msg):len(msg)]); err != nil {
			return nil, 0, err
		}
	}
	return msg, n, nil
}

// endInput closes the connection after a read has failed.
func (c *Conn) endInput(err error) {
	if errors.Is(err, io.EOF) && c.inBytes.Load() > 0 {
		err = io.ErrUnexpectedEOF
	}
	c.Close(err, nil)
}
