package wire

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"
)

// An Envelope is the body of a call's request, answer or cancellation.
//
//	Caller(8) Slot(2) Epoch(4) Timeout(4) KeyLen(1) HeadersLen(2) Key Headers [NameLen(1) Name] Payload
type Envelope struct {
	Stamp
	Key     []byte // the order key
	Headers Headers
	// Endpoint is the Name, which only a frame with FlagNamed has. A caller names the
	// endpoint that it calls, and the router tells a provider which one is calling.
	Endpoint []byte
	Payload  []byte
}

// A Stamp is the part of an envelope that has a fixed size, so the router can
// change it in place.
type Stamp struct {
	// Caller is the id of the calling session, which the router fills in.
	Caller uint64
	// Slot is one of the caller's places for a call in flight. A provider needs to
	// remember only the last call of each slot.
	Slot uint16
	// Epoch is the highest that the caller had seen when it first sent the call.
	// It tells a new leader whether an instance that has left may have run it.
	Epoch uint32
	// Timeout is the time left until the deadline, in milliseconds.
	Timeout uint32
}

const (
	stampSize    = 18
	envelopeSize = stampSize + 3

	// MaxKey and MaxHeaders bound an envelope's key and its encoded headers.
	MaxKey     = math.MaxUint8
	MaxHeaders = math.MaxUint16
	// MaxTimeout is the furthest that a call's deadline can lie ahead.
	MaxTimeout = time.Hour
)

// Millis turns the time left until a deadline into a Timeout. It rounds up, so
// that the receiver's deadline is never before the sender's.
func Millis(left time.Duration) uint32 {
	left = min(max(left, 1), MaxTimeout)
	return uint32((left + time.Millisecond - 1) / time.Millisecond)
}

// Envelope parses the frame's body. The result points into the frame.
func (f Frame) Envelope() (Envelope, error) {
	b := f.Body()
	if len(b) < envelopeSize {
		return Envelope{}, malformed("its body has %d bytes, and an envelope needs %d", len(b), envelopeSize)
	}
	keyEnd := envelopeSize + int(b[stampSize])
	headersEnd := keyEnd + int(binary.BigEndian.Uint16(b[stampSize+1:]))
	if headersEnd > len(b) {
		return Envelope{}, malformed("its envelope's key and headers do not fit in it")
	}
	e := Envelope{
		Stamp:   f.Stamp(),
		Key:     b[envelopeSize:keyEnd:keyEnd],
		Headers: b[keyEnd:headersEnd:headersEnd],
		Payload: b[headersEnd:len(b):len(b)],
	}
	for rest := e.Headers; len(rest) > 0; {
		_, _, next, ok := rest.cut()
		if !ok {
			return Envelope{}, malformed("a header does not fit in its envelope's headers")
		}
		rest = next
	}
	if Flags(f[12])&FlagNamed != 0 {
		rest := e.Payload
		if len(rest) == 0 || rest[0] == 0 || int(rest[0]) >= len(rest) {
			return Envelope{}, malformed("its endpoint's name is empty or does not fit in it")
		}
		nameEnd := 1 + int(rest[0])
		e.Endpoint, e.Payload = rest[1:nameEnd:nameEnd], rest[nameEnd:]
	}
	return e, nil
}

// Stamp returns the stamp of a frame whose envelope is known to be valid.
func (f Frame) Stamp() Stamp {
	b := f[bodyOffset : bodyOffset+stampSize]
	return Stamp{
		Caller:  binary.BigEndian.Uint64(b),
		Slot:    binary.BigEndian.Uint16(b[8:]),
		Epoch:   binary.BigEndian.Uint32(b[10:]),
		Timeout: binary.BigEndian.Uint32(b[14:]),
	}
}

// SetStamp overwrites the stamp of a frame whose envelope is known to be valid.
func (f Frame) SetStamp(s Stamp) { s.put(f[bodyOffset : bodyOffset+stampSize]) }

func (s Stamp) put(b []byte) {
	binary.BigEndian.PutUint64(b, s.Caller)
	binary.BigEndian.PutUint16(b[8:], s.Slot)
	binary.BigEndian.PutUint32(b[10:], s.Epoch)
	binary.BigEndian.PutUint32(b[14:], s.Timeout)
}

// FrameSize returns the size of a frame that carries e.
func (e *Envelope) FrameSize() int { return lengthSize + MinLength + e.size() }

func (e *Envelope) size() int {
	size := envelopeSize + len(e.Key) + len(e.Headers) + len(e.Payload)
	if len(e.Endpoint) > 0 {
		size += 1 + len(e.Endpoint)
	}
	return size
}

// AppendCall appends a frame that carries e, whose key and headers must be
// within MaxKey and MaxHeaders, and whose endpoint within 255 bytes. It sets or
// clears FlagNamed to match.
func AppendCall(dst []byte, h Header, e *Envelope) []byte {
	h.Flags &^= FlagNamed
	if len(e.Endpoint) > 0 {
		h.Flags |= FlagNamed
	}
	var fixed [envelopeSize]byte
	e.put(fixed[:])
	fixed[stampSize] = byte(len(e.Key))
	binary.BigEndian.PutUint16(fixed[stampSize+1:], uint16(len(e.Headers)))

	dst = appendHeader(slices.Grow(dst, e.FrameSize()), h, e.size())
	dst = append(dst, fixed[:]...)
	dst = append(dst, e.Key...)
	dst = append(dst, e.Headers...)
	if len(e.Endpoint) > 0 {
		dst = append(append(dst, byte(len(e.Endpoint))), e.Endpoint...)
	}
	dst = append(dst, e.Payload...)
	return append(dst, limiter...)
}

// Headers are a call's encoded headers: n times NameLen(1) Name ValueLen(2) Value.
type Headers []byte

// Add appends a header. It fails if the name or the headers would be too long.
func (h Headers) Add(name, value string) (Headers, error) {
	if len(name) > math.MaxUint8 {
		return h, fmt.Errorf("a header's name has %d bytes; the limit is %d", len(name), math.MaxUint8)
	}
	if size := len(h) + 3 + len(name) + len(value); size > MaxHeaders {
		return h, fmt.Errorf("the headers take %d bytes; the limit is %d", size, MaxHeaders)
	}
	h = append(append(h, byte(len(name))), name...)
	return append(binary.BigEndian.AppendUint16(h, uint16(len(value))), value...), nil
}

// All yields each name and value, in order.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := h; len(rest) > 0; {
			name, value, next, ok := rest.cut()
			if !ok || !yield(name, value) {
				return
			}
			rest = next
		}
	}
}

// cut splits the first header off h, which must not be empty. ok is false if it does not fit.
func (h Headers) cut() (name, value []byte, rest Headers, ok bool) {
	nameEnd := 1 + int(h[0])
	if nameEnd+2 > len(h) {
		return nil, nil, nil, false
	}
	end := nameEnd + 2 + int(binary.BigEndian.Uint16(h[nameEnd:]))
	if end > len(h) {
		return nil, nil, nil, false
	}
	return h[1:nameEnd], h[nameEnd+2 : end], h[end:], true
}
