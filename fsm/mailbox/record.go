package mailbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

var (
	// ErrDamaged is the cause when a command, a stream or the file cannot be read.
	ErrDamaged = errors.New("damaged")
	// ErrNewerFormat is the cause when data was written by a later release.
	ErrNewerFormat = errors.New("written by a newer release of soe; upgrade this node")
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("the mailboxes are %w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// A Message is one post. Its slices point into the record that it was read from.
type Message struct {
	ID uint64
	// Posted and Since, when it joined its present queue, are in Unix milliseconds.
	Posted, Since int64
	Service       int16
	FromID        uint16
	// Failures and Reason are set while it is parked.
	Failures                            uint8
	From, Key, Headers, Reason, Payload []byte
}

// A record is a message as it is stored. The checksum covers all after it.
//
//	CRC(4) ID(8) Posted(8) Since(8) Service(2) FromId(2) Failures(1)
//	FromLen(1) KeyLen(1) HeadersLen(2) ReasonLen(2) From Key Headers Reason Payload
type record []byte

const (
	recordHead = 39
	// MaxPayload keeps one log entry small enough not to delay heartbeats.
	MaxPayload = 8 << 20
	// MaxReason bounds the text that says why a message was parked.
	MaxReason = 512
	maxRecord = MaxPayload + 128<<10
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Size returns the bytes that the message counts for.
func (m *Message) Size() int {
	return recordHead + len(m.From) + len(m.Key) + len(m.Headers) + len(m.Reason) + len(m.Payload)
}

// appendTo leaves the checksum 0.
func (m *Message) appendTo(b []byte) []byte {
	b = be.AppendUint32(slices.Grow(b, m.Size()), 0)
	b = be.AppendUint64(be.AppendUint64(be.AppendUint64(b, m.ID), uint64(m.Posted)), uint64(m.Since))
	b = be.AppendUint16(be.AppendUint16(b, uint16(m.Service)), m.FromID)
	b = append(b, m.Failures, byte(len(m.From)), byte(len(m.Key)))
	b = be.AppendUint16(be.AppendUint16(b, uint16(len(m.Headers))), uint16(len(m.Reason)))
	for _, part := range [...][]byte{m.From, m.Key, m.Headers, m.Reason, m.Payload} {
		b = append(b, part...)
	}
	return b
}

func (m *Message) record() record {
	r := m.appendTo(make([]byte, 0, m.Size()))
	be.PutUint32(r, crc32.Checksum(r[4:], castagnoli))
	return r
}

// message reports whether the record's lengths fit it.
func (r record) message() (m Message, ok bool) {
	if len(r) < recordHead {
		return m, false
	}
	key := recordHead + int(r[33])
	headers := key + int(r[34])
	reason := headers + int(be.Uint16(r[35:]))
	payload := reason + int(be.Uint16(r[37:]))
	if payload > len(r) {
		return m, false
	}
	return Message{
		ID: be.Uint64(r[4:]), Posted: int64(be.Uint64(r[12:])), Since: int64(be.Uint64(r[20:])),
		Service: int16(be.Uint16(r[28:])), FromID: be.Uint16(r[30:]), Failures: r[32],
		From: r[recordHead:key], Key: r[key:headers], Headers: r[headers:reason], Reason: r[reason:payload], Payload: r[payload:],
	}, true
}

// checked is message for a record whose every byte matters.
func (r record) checked() (Message, error) {
	m, ok := r.message()
	if !ok || be.Uint32(r) != crc32.Checksum(r[4:], castagnoli) {
		return m, damaged("a message does not match its checksum")
	}
	return m, nil
}

// mark is the record's share of its queue's Sum. It mixes as SplitMix64 does.
func (r record) mark(seq uint64) uint64 {
	x := seq*0x9e3779b97f4a7c15 + uint64(be.Uint32(r))
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
