package wire

import (
	"encoding/binary"
	"slices"
)

const (
	// InitialWindow is how many bytes each end of a stream may send before the
	// other has granted more.
	InitialWindow = 64 << 10
	// MaxSegment bounds the data of one segment, and the first bytes in an OPEN.
	MaxSegment = 32 << 10
	// maxOffset keeps offsets exact in JavaScript, and their sums from overflowing.
	maxOffset = 1<<53 - 1
)

// A StreamID names one stream across connections and leaders. It has all that a
// router needs to check and deliver a segment, so a new leader needs no other record.
type StreamID struct {
	// Caller and Provider are the sessions at its two ends, which may be the same.
	Caller, Provider uint64
	// Number is chosen by the caller, which never uses it again.
	Number uint64
	// Service is the service of the provider's app that was opened.
	Service int16
}

// A SegmentOp says what a segment does.
type SegmentOp uint8

// The operations of a segment.
const (
	// SegmentData carries bytes, or only the sender's Received and Limit.
	SegmentData SegmentOp = 1 + iota
	// SegmentClose follows the sender's last byte, and says that it reads no more.
	// Its data is an Error, or empty.
	SegmentClose
	// SegmentReset says that the stream no longer exists. Its data is an Error, or empty.
	SegmentReset
	// SegmentReplay comes only from the router. It says that segments which the
	// receiver has sent may be lost.
	SegmentReplay
)

// A Segment is the body of a frame of KindStream.
//
//	Op(1) Flags(1) Caller(8) Provider(8) Number(8) Offset(8) Received(8) Limit(8) Data
type Segment struct {
	ID StreamID
	Op SegmentOp
	// FromProvider says which end sends it, or which end the router speaks for.
	FromProvider bool
	// Fin says that the sender's bytes end with this segment's.
	Fin bool
	// Ask asks for an acknowledgement without delay.
	Ask bool
	// Offset is how many of the sender's bytes come before this segment.
	Offset int64
	// Received is how many bytes the sender has had, and Limit how many it takes in all.
	Received, Limit int64
	Data            []byte
}

const segmentSize = 50

// The bits of a segment's Flags. An Opening has only flagFin.
const (
	flagFromProvider = 1 << iota
	flagFin
	flagAsk
)

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

// Segment parses the body of a frame of KindStream. The result points into the frame.
func (f Frame) Segment() (Segment, error) {
	b := f.Body()
	if len(b) < segmentSize || len(b) > segmentSize+MaxSegment {
		return Segment{}, malformed("its body has %d bytes, and a segment has from %d to %d", len(b), segmentSize, segmentSize+MaxSegment)
	}
	op, flags := SegmentOp(b[0]), b[1]
	if op < SegmentData || op > SegmentReplay || flags&^(flagFromProvider|flagFin|flagAsk) != 0 {
		return Segment{}, malformed("its segment's op, %d, or its flags, %#x, are unknown", op, flags)
	}
	field := func(i int) uint64 { return binary.BigEndian.Uint64(b[2+8*i:]) }
	offset, received, limit := field(3), field(4), field(5)
	if max(offset, received, limit) > maxOffset {
		return Segment{}, malformed("an offset in its segment is not below 2^53")
	}
	return Segment{
		ID: StreamID{Caller: field(0), Provider: field(1), Number: field(2), Service: f.Header().Service},
		Op: op, FromProvider: flags&flagFromProvider != 0, Fin: flags&flagFin != 0, Ask: flags&flagAsk != 0,
		Offset: int64(offset), Received: int64(received), Limit: int64(limit),
		Data: b[segmentSize:len(b):len(b)],
	}, nil
}

// AppendSegment appends a frame that carries s. Its data is s.Data and then the
// pieces in more, which together must be within MaxSegment.
func AppendSegment(dst []byte, s *Segment, more ...[]byte) []byte {
	size := segmentSize + len(s.Data)
	for _, piece := range more {
		size += len(piece)
	}
	dst = appendHeader(slices.Grow(dst, lengthSize+MinLength+size), Header{Service: s.ID.Service, Kind: KindStream}, size)
	dst = append(dst, byte(s.Op), flagIf(s.FromProvider, flagFromProvider)|flagIf(s.Fin, flagFin)|flagIf(s.Ask, flagAsk))
	for _, field := range [...]uint64{s.ID.Caller, s.ID.Provider, s.ID.Number, uint64(s.Offset), uint64(s.Received), uint64(s.Limit)} {
		dst = binary.BigEndian.AppendUint64(dst, field)
	}
	dst = append(dst, s.Data...)
	for _, piece := range more {
		dst = append(dst, piece...)
	}
	return append(dst, limiter...)
}

// An Opening is the payload of an OPEN.
//
//	Number(8) Flags(1) Data
type Opening struct {
	Number uint64
	// Data is the caller's first bytes, and Fin says that they are all.
	Data []byte
	Fin  bool
}

// OpeningSize is the size of an Opening without data.
const OpeningSize = 9

// Bytes returns the opening as it crosses the wire.
func (o Opening) Bytes() []byte {
	b := binary.BigEndian.AppendUint64(make([]byte, 0, OpeningSize+len(o.Data)), o.Number)
	return append(append(b, flagIf(o.Fin, flagFin)), o.Data...)
}

// ParseOpening parses the payload of an OPEN. The result points into it.
func ParseOpening(b []byte) (Opening, error) {
	if len(b) < OpeningSize || len(b) > OpeningSize+MaxSegment {
		return Opening{}, malformed("its payload has %d bytes, and an OPEN has from %d to %d", len(b), OpeningSize, OpeningSize+MaxSegment)
	}
	flags := b[OpeningSize-1]
	if flags&^flagFin != 0 {
		return Opening{}, malformed("the flags of its OPEN, %#x, are unknown", flags)
	}
	return Opening{Number: binary.BigEndian.Uint64(b), Fin: flags != 0, Data: b[OpeningSize:]}, nil
}

// Acceptance returns the payload of the RESPONSE with which a session accepts an OPEN.
func Acceptance(provider uint64) []byte { return binary.BigEndian.AppendUint64(nil, provider) }

// ParseAcceptance returns the session in the RESPONSE to an OPEN, or 0 if it names none.
func ParseAcceptance(b []byte) (provider uint64) {
	if len(b) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(b)
}
