package client

import (
	"encoding/binary"
	"io"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// An inbox cuts a stream into frames. Its buffer follows the traffic, so that a
// busy client reads much at once and an idle one holds little.
type inbox struct {
	buf    []byte // what was read
	taken  int
	busyAt time.Duration // when the buffer's size was last of use
}

const (
	smallRead   = 512
	largeRead   = 256 << 10
	shrinkAfter = 2 * time.Second
)

// next returns a frame that is valid until the next fill, or nil.
func (in *inbox) next(maxLength int) (wire.Frame, error) {
	f, err := wire.Split(in.buf[in.taken:], maxLength)
	in.taken += len(f)
	return f, err
}

// fill reads once, after next has returned nil and so has checked the length of
// any frame that has begun.
func (in *inbox) fill(r io.Reader, now time.Duration) error {
	rest, size := in.buf[in.taken:], cap(in.buf)
	if len(in.buf) > size/4 {
		in.busyAt = now
	}
	switch {
	case len(in.buf) == size && size < largeRead:
		size = min(max(4*size, smallRead), largeRead)
	case now-in.busyAt > shrinkAfter:
		size = smallRead
	}
	if len(rest) >= 4 {
		size = max(size, 4+int(binary.BigEndian.Uint32(rest)))
	}
	if size != cap(in.buf) {
		in.buf = append(make([]byte, 0, size), rest...)
	} else if in.taken > 0 {
		in.buf = append(in.buf[:0], rest...)
	}
	in.taken = 0

	n, err := r.Read(in.buf[len(in.buf):size])
	in.buf = in.buf[:len(in.buf)+n]
	if n > 0 {
		return nil // an error comes again
	}
	return err
}
