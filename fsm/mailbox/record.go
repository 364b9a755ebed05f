package mailbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

var (
	// ErrDamaged is the cause when a command, an export or the storage cannot be read.
	ErrDamaged = errors.New("damaged")
	// ErrNewerFormat is the cause when data was written by a later release.
	ErrNewerFormat = errors.New("written by a newer release of soe; upgrade this node")
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("the mailboxes are %w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// A Message is one post. Its slices point into the record that it was read from.
type Message struct {
	// ID counts the posts to its mailbox, from 1.
	ID uint64
	// Posted is when it was stored, and Since when it joined its present queue.
	// Both are in Unix milliseconds.
	Posted, Since int64
	// Service is the service that it is for, also while it is parked.
	Service int16
	// FromID and From are the id and the name of the app that posted it.
	FromID uint16
	From   []byte
	// Key orders it among the messages with the same key. It may be empty.
	Key []byte
	// Headers is encoded as in a frame.
	Headers []byte
	Payload []byte
	// Failures counts its failed attempts, and Reason says why it was parked.
	// Both are set when it is parked.
	Failures uint8
	Reason   []byte

	// The fields below need fsm.Level1, and all may be empty.

	// Endpoint is the name of the endpoint that it is for, and FromEndpoint that of the
	// one that posted it.
	Endpoint, FromEndpoint []byte
	// Fallback is the queue that it moves to if its Endpoint has not taken it
	// FallbackAfter milliseconds after Since.
	Fallback      QueueID
	FallbackAfter uint32
	// For is set once it has moved there, to the address of that endpoint.
	For []byte
	// Place is set in a parked message that holds back its key, to the number that it had
	// in its queue. It stays set when a retry has restored the message there.
	Place uint64

	// HeldBy is not stored. A scan sets it in a waiting message that is held back, to the
	// ID of the first parked message that holds it.
	HeldBy uint64
}

// storedIn returns the queue that stores the message while it is in the queue with this id.
func (m *Message) storedIn(id QueueID) QueueID {
	if len(m.Endpoint) > 0 {
		return id.Shared()
	}
	return id
}

// FallbackAt returns when a message with a Fallback is due to move, in Unix milliseconds.
func (m *Message) FallbackAt() int64 { return m.Since + int64(m.FallbackAfter) }

// extended reports whether the message's record needs an extension.
func (m *Message) extended() bool {
	return len(m.Endpoint)+len(m.FromEndpoint)+len(m.For) > 0 || m.Place != 0
}

// A record is a message as it is stored. The checksum covers all after it.
//
//	CRC(4) ID(8) Posted(8) Since(8) Service(2) FromId(2) Failures(1)
//	FromLen(1) KeyLen(1) HeadersLen(2) ReasonLen(2) From Key Headers Reason [Extension] Payload
//	Extension = Fallback(4) FallbackAfter(4) EndpointLen(1) FromEndpointLen(1) ForLen(2) Endpoint FromEndpoint For [Place(8)]
//
// The top bit of Service says that there is an extension, and that of ForLen that it has a
// Place. The first release takes an extension for a part of the payload, so its
// `soe backup` can still check every record.
type record []byte

const (
	recordHeaderSize    = 39
	extensionHeaderSize = 12
	flagExtended        = 1 << 15
	flagPlace           = 1 << 15
	placeSize           = 8
	// MaxPayload bounds the payload of a message. It keeps one log entry small
	// enough not to delay heartbeats.
	MaxPayload = 8 << 20
	// MaxReason bounds the text that says why a message was parked.
	MaxReason = 512
	maxRecord = MaxPayload + 128<<10
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Size returns the size of the stored message, which counts against Limits.Bytes.
func (m *Message) Size() int {
	size := recordHeaderSize + len(m.From) + len(m.Key) + len(m.Headers) + len(m.Reason) + len(m.Payload)
	if m.extended() {
		size += extensionHeaderSize + len(m.Endpoint) + len(m.FromEndpoint) + len(m.For)
	}
	if m.Place != 0 {
		size += placeSize
	}
	return size
}

// appendTo appends the message as a record whose checksum is still 0.
func (m *Message) appendTo(b []byte) []byte {
	b = be.AppendUint32(slices.Grow(b, m.Size()), 0)
	b = be.AppendUint64(be.AppendUint64(be.AppendUint64(b, m.ID), uint64(m.Posted)), uint64(m.Since))
	service := uint16(m.Service)
	if m.extended() {
		service |= flagExtended
	}
	b = be.AppendUint16(be.AppendUint16(b, service), m.FromID)
	b = append(b, m.Failures, byte(len(m.From)), byte(len(m.Key)))
	b = be.AppendUint16(be.AppendUint16(b, uint16(len(m.Headers))), uint16(len(m.Reason)))
	for _, part := range [...][]byte{m.From, m.Key, m.Headers, m.Reason} {
		b = append(b, part...)
	}
	if m.extended() {
		b = be.AppendUint32(be.AppendUint32(b, uint32(m.Fallback)), m.FallbackAfter)
		forLen := uint16(len(m.For))
		if m.Place != 0 {
			forLen |= flagPlace
		}
		b = be.AppendUint16(append(b, byte(len(m.Endpoint)), byte(len(m.FromEndpoint))), forLen)
		b = append(append(append(b, m.Endpoint...), m.FromEndpoint...), m.For...)
	}
	if m.Place != 0 {
		b = be.AppendUint64(b, m.Place)
	}
	return append(b, m.Payload...)
}

// record returns the message as a new record with its checksum.
func (m *Message) record() record {
	r := m.appendTo(make([]byte, 0, m.Size()))
	be.PutUint32(r, crc32.Checksum(r[4:], castagnoli))
	return r
}

// parse decodes the record without verifying its checksum. It reports whether
// the lengths in the header fit the record.
func (r record) parse() (m Message, ok bool) {
	if len(r) < recordHeaderSize {
		return m, false
	}
	key := recordHeaderSize + int(r[33])
	headers := key + int(r[34])
	reason := headers + int(be.Uint16(r[35:]))
	payload := reason + int(be.Uint16(r[37:]))
	if payload > len(r) {
		return m, false
	}
	m = Message{
		ID: be.Uint64(r[4:]), Posted: int64(be.Uint64(r[12:])), Since: int64(be.Uint64(r[20:])),
		Service: int16(be.Uint16(r[28:]) &^ flagExtended), FromID: be.Uint16(r[30:]), Failures: r[32],
		From: r[recordHeaderSize:key], Key: r[key:headers], Headers: r[headers:reason], Reason: r[reason:payload], Payload: r[payload:],
	}
	if r.extended() {
		ok = m.cutExtension()
		return m, ok
	}
	return m, true
}

// extended reports whether a record, whose header must be whole, has an extension.
func (r record) extended() bool { return be.Uint16(r[28:])&flagExtended != 0 }

// cutExtension takes the extension off the front of the payload, and reports whether it was whole.
func (m *Message) cutExtension() bool {
	x := m.Payload
	if len(x) < extensionHeaderSize {
		return false
	}
	from := extensionHeaderSize + int(x[8])
	address := from + int(x[9])
	place := address + int(be.Uint16(x[10:])&^flagPlace)
	payload := place
	if be.Uint16(x[10:])&flagPlace != 0 {
		payload += placeSize
	}
	if payload > len(x) {
		return false
	}
	if payload > place {
		m.Place = be.Uint64(x[place:])
	}
	m.Fallback, m.FallbackAfter = QueueID(be.Uint32(x)), be.Uint32(x[4:])
	m.Endpoint, m.FromEndpoint, m.For, m.Payload = x[extensionHeaderSize:from], x[from:address], x[address:place], x[payload:]
	return m.extended()
}

// verify decodes the record and verifies its checksum.
func (r record) verify() (Message, error) {
	m, ok := r.parse()
	if !ok || be.Uint32(r) != crc32.Checksum(r[4:], castagnoli) {
		return m, damaged("a message does not match its checksum")
	}
	return m, nil
}

// digest is the record's share of its queue's Sum.
func (r record) digest(seq uint64) uint64 { return mix(seq, uint64(be.Uint32(r))) }

// mix hashes two numbers as SplitMix64 does.
func mix(a, b uint64) uint64 {
	x := a*0x9e3779b97f4a7c15 + b
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
