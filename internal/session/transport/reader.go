package transport

import (
	"encoding/binary"
	"io"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A frameReader cuts a stream into frames. Its buffer follows the traffic, so that a
// busy client reads much at once and an idle one holds little.
type frameReader struct {
	buf    []byte        // the bytes that were read
	taken  int           // how many of them next has returned
	busyAt time.Duration // when the buffer was last over a quarter full
}

// The buffer grows from smallRead to largeRead while reads fill it, and beyond
// that only to hold one frame. It shrinks once it has been mostly empty for shrinkAfter.
const (
	smallRead   = 512
	largeRead   = 256 << 10
	shrinkAfter = 2 * time.Second
)

// next returns a frame that is valid until the next fill, or nil.
func (fr *frameReader) next(maxLength int) (wire.Frame, error) {
	f, err := wire.Split(fr.buf[fr.taken:], maxLength)
	fr.taken += len(f)
	return f, err
}

// fill reads once, after next has returned nil and so has checked the length of
// any frame that has begun.
func (fr *frameReader) fill(r io.Reader, now time.Duration) error {
	rest, size := fr.buf[fr.taken:], cap(fr.buf)
	if len(fr.buf) > size/4 {
		fr.busyAt = now
	}
	switch {
	case len(fr.buf) == size && size < largeRead:
		size = min(max(4*size, smallRead), largeRead)
	case now-fr.busyAt > shrinkAfter:
		size = smallRead
	}
	if len(rest) >= 4 { // the Length of a frame that has begun
		size = max(size, 4+int(binary.BigEndian.Uint32(rest)))
	}
	if size != cap(fr.buf) {
		fr.buf = append(make([]byte, 0, size), rest...)
	} else if fr.taken > 0 {
		fr.buf = append(fr.buf[:0], rest...)
	}
	fr.taken = 0

	n, err := r.Read(fr.buf[len(fr.buf):size])
	fr.buf = fr.buf[:len(fr.buf)+n]
	if n > 0 {
		return nil // the next read reports the error again
	}
	return err
}
