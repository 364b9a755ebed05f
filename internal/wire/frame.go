// Package wire is the SOE protocol as bytes: frames, call envelopes and the
// JSON bodies of control frames. docs/protocol.md is its specification.
//
// Everything on a connection is a [Frame], and the ServiceId in its [Header]
// says which sort it is:
//
//   - A call's request, answer or cancellation has the id of a service, or of a
//     router's error. Its body is an [Envelope].
//   - A control frame is between a client and the router, and has an id from -1
//     to -100. Its body is JSON, except for a PROBE. The admin requests among
//     them, and the events, are in package adminapi.
//   - A frame of a stream has the id of a service, and the kind [KindStream]. Its
//     body is a [Segment]. The call that opens a stream has the kind [KindOpen].
//
// Parsing copies nothing: results point into the bytes that were parsed.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Version is the protocol version that this package speaks.
const Version = 1

// A Frame is one whole frame as it crosses the wire. Integers are big-endian.
//
//	Length(4) FromId(2) FromSn(1) ToId(2) ToSn(1) ServiceId(2) Type(1) MessageId(4) Body Limiter(2)
type Frame []byte

const (
	lengthSize = 4
	bodyOffset = lengthSize + 13
	limiter    = "\r\n" // ends every frame, to catch a wrong Length

	// MinLength is the Length of a frame with an empty body.
	MinLength = bodyOffset - lengthSize + len(limiter)
	// MaxLoginLength bounds Length until the login has been answered.
	MaxLoginLength = 64 << 10
	// MaxOverhead is by how much Length may exceed the largest payload after the login.
	MaxOverhead = 128 << 10
	// LargeLength is what Length may always reach with FeatureLargeFrames. It holds
	// the largest change to the replicated state, and the largest record.
	LargeLength = 16<<20 + MaxOverhead
)

// A Kind is the low three bits of a frame's Type.
type Kind uint8

const kindMask = 0x07

// The kinds of frame.
const (
	KindRequest Kind = 1 + iota
	KindResponse
	KindError
	KindCancel
	KindNotice
	// These two are only for connections on which both sides have FeatureStreams.
	KindOpen // a request that opens a stream
	KindStream
)

// Flags are the other five bits of a frame's Type.
type Flags uint8

// The flags of a request.
const (
	// FlagNamed says that the envelope has an Endpoint. It needs FeatureEndpoints.
	FlagNamed   Flags = 0x08
	FlagRetry   Flags = 0x10 // it may have been sent before
	FlagWait    Flags = 0x20 // it waits for a provider if there is none
	FlagDurable Flags = 0x40 // it goes through the target's mailbox
	// FlagChain has a post refused if the session's previous post found its
	// mailbox full, so that it cannot overtake that one.
	FlagChain Flags = 0x80
)

// A Header is the fixed fields of a frame.
type Header struct {
	// FromID and FromSn are the sender's app and its instance number.
	FromID uint16
	FromSn uint8
	// ToID and ToSn are the receiver's. A ToSn of 0 in a request lets the router choose.
	ToID uint16
	ToSn uint8
	// Service is the id of a service, a control request, an event or a router's error.
	Service int16
	Kind    Kind
	Flags   Flags
	// MessageID is chosen by the sender of a request, and repeated in its answer.
	MessageID uint32
}

// IsControl reports whether the frame is between a client and the router.
func (h Header) IsControl() bool { return h.Service < 0 && h.Service >= lastControl }

// Reply returns the header of an answer to h.
func (h Header) Reply(kind Kind) Header {
	return Header{
		FromID: h.ToID, FromSn: h.ToSn, ToID: h.FromID, ToSn: h.FromSn,
		Service: h.Service, Kind: kind, MessageID: h.MessageID,
	}
}

// ErrMalformed is wrapped by every error for bytes that break the protocol.
var ErrMalformed = errors.New("malformed frame")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// Split returns the frame at the start of in, or nil if more bytes are needed.
// A bad Length is an error as soon as its four bytes are there.
func Split(in []byte, maxLength int) (Frame, error) {
	if len(in) < lengthSize {
		return nil, nil
	}
	length := int64(binary.BigEndian.Uint32(in))
	if length < int64(MinLength) || length > int64(maxLength) {
		return nil, malformed("its length, %d, is not between %d and %d", length, MinLength, maxLength)
	}
	size := lengthSize + int(length)
	if len(in) < size {
		return nil, nil
	}
	f := Frame(in[:size:size])
	if string(f[size-len(limiter):]) != limiter {
		return nil, malformed("it does not end in 0D 0A")
	}
	kind, named := Kind(f[12]&kindMask), Flags(f[12])&FlagNamed != 0
	if kind == 0 || named && kind != KindRequest && kind != KindOpen {
		return nil, malformed("its kind, %d, is unknown", f[12]&(kindMask|byte(FlagNamed)))
	}
	return f, nil
}

// Header returns the frame's fixed fields.
func (f Frame) Header() Header {
	_ = f[bodyOffset-1] // one bounds check serves all the fields
	return Header{
		FromID:    binary.BigEndian.Uint16(f[4:]),
		FromSn:    f[6],
		ToID:      binary.BigEndian.Uint16(f[7:]),
		ToSn:      f[9],
		Service:   int16(binary.BigEndian.Uint16(f[10:])),
		Kind:      Kind(f[12] & kindMask),
		Flags:     Flags(f[12] &^ kindMask),
		MessageID: binary.BigEndian.Uint32(f[13:]),
	}
}

// SetHeader overwrites the frame's fixed fields.
func (f Frame) SetHeader(h Header) {
	_ = f[bodyOffset-1] // one bounds check serves all the fields
	binary.BigEndian.PutUint16(f[4:], h.FromID)
	f[6] = h.FromSn
	binary.BigEndian.PutUint16(f[7:], h.ToID)
	f[9] = h.ToSn
	binary.BigEndian.PutUint16(f[10:], uint16(h.Service))
	f[12] = byte(h.Kind) | byte(h.Flags)
	binary.BigEndian.PutUint32(f[13:], h.MessageID)
}

// Body returns the bytes between the header and the limiter.
func (f Frame) Body() []byte { return f[bodyOffset : len(f)-len(limiter)] }

// AppendFrame appends a frame with the given body.
func AppendFrame(dst []byte, h Header, body []byte) []byte {
	dst = appendHeader(dst, h, len(body))
	dst = append(dst, body...)
	return append(dst, limiter...)
}

func appendHeader(dst []byte, h Header, bodySize int) []byte {
	var head [bodyOffset]byte
	binary.BigEndian.PutUint32(head[:], uint32(MinLength+bodySize))
	Frame(head[:]).SetHeader(h)
	return append(dst, head[:]...)
}
