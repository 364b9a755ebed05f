package socket

import (
	"errors"
	"fmt"
	"io"
)

const (
	// maxRead is the most bytes that are read from one connection before the others
	// get their turn.
	maxRead = 256 << 10
	// maxCopiedPartial is the longest incomplete message that is copied to the front
	// of the shared read buffer. A longer one is completed in its own buffer.
	maxCopiedPartial = 32 << 10
)

// receive processes data, which has just been read, and keeps an incomplete
// message at its end. The caller holds readMu.
func (c *Conn) receive(b *Batch, data []byte) {
	if c.partial == nil {
		c.savePartial(c.process(b, data))
		return
	}
	c.growPartial(len(data))
	c.partial.buf = append(c.partial.buf, data...)
	c.processPartial(b)
}

// readOnce reads from a non-blocking socket once, processes the input and
// returns the number of bytes read. Unlike receive, it reads straight to the
// place where the message is assembled: behind a long partial message, or else
// into shared, which it uses only until it returns. The caller holds readMu.
func (c *Conn) readOnce(b *Batch, shared []byte, from io.Reader) (int, error) {
	if k := c.partial; k != nil && len(k.buf) > maxCopiedPartial {
		c.growPartial(maxCopiedPartial)
		k = c.partial
		n, err := from.Read(k.buf[len(k.buf):min(cap(k.buf), len(k.buf)+maxRead)])
		if n > 0 {
			k.buf = k.buf[:len(k.buf)+n]
			c.markRead(b)
			c.processPartial(b)
		}
		return n, err
	}

	partialLen := int(c.inBytes.Load())
	n, err := from.Read(shared[partialLen:])
	if n > 0 {
		if partialLen > 0 {
			copy(shared, c.partial.buf)
			c.dropPartial()
		}
		c.markRead(b)
		c.savePartial(c.process(b, shared[:partialLen+n]))
	}
	return n, err
}

// markRead records that input has just arrived.
func (c *Conn) markRead(b *Batch) {
	c.lastRead.Store(int64(b.Now().Sub(c.server.startTime)))
}

// growPartial makes room for n more bytes. The buffer grows with the bytes that
// have arrived, so a peer cannot claim memory by declaring a large length.
func (c *Conn) growPartial(n int) {
	old := c.partial
	if old.available() >= n {
		return
	}
	c.partial = newChunk(len(old.buf) + max(n, len(old.buf)/2))
	c.partial.buf = append(c.partial.buf, old.buf...)
	old.free()
}

// processPartial processes the messages that are now complete in c.partial. If
// there are none, it leaves the buffer in place, so that a long message is not
// copied after every read.
func (c *Conn) processPartial(b *Batch) {
	k := c.partial
	rest := c.process(b, k.buf)
	if len(rest) == len(k.buf) {
		c.inBytes.Store(int64(len(rest)))
		return
	}
	c.partial = nil
	c.inBytes.Store(0)
	c.savePartial(rest)
	k.free()
}

// savePartial copies rest, the start of an incomplete message, to c.partial,
// which must be nil.
func (c *Conn) savePartial(rest []byte) {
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

// decode passes the first message of data up through the layers. n is the number
// of bytes that it took from data, or 0 if the message is incomplete.
func (c *Conn) decode(data []byte) (msg []byte, n int, err error) {
	limit := c.server.cfg.MaxInput
	if len(c.layers) == 0 {
		n = min(len(data), limit)
		return data[:n], n, nil
	}
	// The capacity is cut because the bytes beyond data may be another connection's.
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
		msg, _, err = layer.Decode(msg[:len(msg):len(msg)])
		if err != nil {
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
