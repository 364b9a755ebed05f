package socket

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// Lines is a first layer whose messages are lines. It reads LF and CRLF, and
// writes LF.
type Lines struct {
	// Max is the longest line that is read, without its end. The default is 64 KiB.
	Max int
}

// Decode implements Protocol.
func (l Lines) Decode(in []byte) ([]byte, int, error) {
	line, _, whole := bytes.Cut(in, []byte("\n"))
	n := len(line) + 1
	line = bytes.TrimSuffix(line, []byte("\r"))
	if limit := cmp.Or(l.Max, 64<<10); len(line) > limit {
		return nil, 0, fmt.Errorf("%w: a line may have %d bytes", ErrTooLarge, limit)
	}
	if !whole {
		return nil, 0, nil
	}
	return line, n, nil
}

// Encode implements Protocol. It refuses a message that would read as two.
func (Lines) Encode(dst, msg []byte) ([]byte, error) {
	if bytes.IndexByte(msg, '\n') >= 0 {
		return dst, errors.New("socket: a line cannot contain a line feed")
	}
	return append(append(dst, msg...), '\n'), nil
}

// LengthPrefix is a first layer that puts the length before each message, in
// four bytes, big-endian.
type LengthPrefix struct {
	// Max is the longest message that is read. The default is 4 MiB.
	Max int
}

// Decode implements Protocol.
func (l LengthPrefix) Decode(in []byte) ([]byte, int, error) {
	if len(in) < 4 {
		return nil, 0, nil
	}
	size := binary.BigEndian.Uint32(in)
	if limit := cmp.Or(l.Max, 4<<20); int64(size) > int64(limit) {
		return nil, 0, fmt.Errorf("%w: %d bytes declared, %d allowed", ErrTooLarge, size, limit)
	}
	if len(in)-4 < int(size) {
		return nil, 0, nil
	}
	n := 4 + int(size)
	return in[4:n], n, nil
}

// Encode implements Protocol.
func (LengthPrefix) Encode(dst, msg []byte) ([]byte, error) {
	if int64(len(msg)) > math.MaxUint32 {
		return dst, fmt.Errorf("%w: the length %d does not fit in four bytes", ErrTooLarge, len(msg))
	}
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(msg))), msg...), nil
}

// Base64 is a later layer that carries each message as standard, padded
// base64. On top of Lines, it lets a text protocol carry any bytes.
type Base64 struct{}

// Decode implements Protocol. It decodes in place.
func (Base64) Decode(in []byte) ([]byte, int, error) {
	// encoding/base64 does not promise to work in place, so a copy is decoded.
	text := newChunk(len(in))
	defer text.free()
	n, err := base64.StdEncoding.Decode(in, append(text.buf, in...))
	if err != nil {
		return nil, 0, fmt.Errorf("socket: %w", err)
	}
	return in[:n], len(in), nil
}

// Encode implements Protocol.
func (Base64) Encode(dst, msg []byte) ([]byte, error) {
	return base64.StdEncoding.AppendEncode(dst, msg), nil
}
