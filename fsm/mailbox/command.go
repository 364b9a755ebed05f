package mailbox

import "fmt"

// A command is any number of operations, one after the other:
//
//	Operation = Kind(1) Queue(4) Seq(8) Arg(8) Length(4) Data
//
// In a post, Seq is the session, Arg is Flags(1) Slot(2) MessageId(4) and Data
// is a record. The Data of a change of limits is five numbers of 8 bytes, and then
// an endpoint's name if they are for one; its Seq is Attempts(1) Hold(1). The Data of
// any other operation is a reason.
const opHeaderSize = 25

// A Kind is what an operation does.
type Kind uint8

// The kinds of operation. An operation whose message is gone does nothing.
const (
	kindPost Kind = 1 + iota
	kindLimits
	KindLease      // leases the message; Arg is from LeaseArg
	KindDone       // removes it as delivered
	KindPurge      // removes it
	KindFail       // counts a failure, and renews the lease for Arg milliseconds later
	KindDefer      // renews the lease likewise, without a failure
	KindGiveUp     // counts a failure, and parks it
	KindPark       // parks it
	KindRequeue    // moves it from the parked ones to its service's queue
	kindTotalLimit // sets the limit over all mailboxes to Arg bytes

	// The first release cannot apply kindTotalLimit, or any of these.

	KindRelease  // ends a lease whose attempt was never made
	KindFallBack // moves it to its Fallback, or parks it if that is full or gone
	kindEndpointLimits
	kindEnd
)

// FlagSuspect, in the Arg of KindFail or KindDefer, sets the Suspect of the lease.
const FlagSuspect = 1 << 63

// FlagFailed, in the Arg of KindPark or KindFallBack, counts a failure first. The first release ignores it.
const FlagFailed = 1

// FlagPinned, in the Arg of an operation that parks a holder, sets the Pinned of the leases that this ends.
const FlagPinned = 2

const slotBits = 16

// LeaseArg returns the Arg of a KindLease. The leader must know of every [Unhold] of the
// queue up to the log index knownIndex. The first release reads only the slot.
func LeaseArg(slot uint16, knownIndex uint64) uint64 { return knownIndex<<slotBits | uint64(slot) }

// An Op is an operation on one message.
type Op struct {
	Kind Kind
	// Queue and Seq, the message's number in it, name the message.
	Queue QueueID
	Seq   uint64
	// Arg has the meaning that Kind gives it.
	Arg uint64
	// Reason says why a message is parked. It is cut to MaxReason bytes.
	Reason string
}

// A Post is a message with the call that brought it.
type Post struct {
	// App is the app whose mailbox the post is for.
	App uint16
	// Session, Slot and MessageID identify the call, so that a resend is recognized.
	Session   uint64
	Slot      uint16
	MessageID uint32
	// Retry says that the post may have been applied before.
	Retry bool
	// Chained has the post refused if the session's previous post found a mailbox
	// full, so that it does not overtake that one.
	Chained bool
	// Message has no ID or times yet.
	Message
}

// These are the flags in the Arg of a post.
const (
	flagRetry   = 1 << 48
	flagChained = 1 << 49
)

func appendOpHeader(b []byte, kind Kind, queue QueueID, seq, arg uint64, length int) []byte {
	b = be.AppendUint32(append(b, byte(kind)), uint32(queue))
	return be.AppendUint32(be.AppendUint64(be.AppendUint64(b, seq), arg), uint32(length))
}

// Append adds the operation to a command.
func (o Op) Append(command []byte) []byte {
	reason := o.Reason[:min(len(o.Reason), MaxReason)]
	return append(appendOpHeader(command, o.Kind, o.Queue, o.Seq, o.Arg, len(reason)), reason...)
}

// Append adds the post to a command.
func (p *Post) Append(command []byte) []byte {
	arg := uint64(p.Slot)<<32 | uint64(p.MessageID)
	if p.Retry {
		arg |= flagRetry
	}
	if p.Chained {
		arg |= flagChained
	}
	return p.appendTo(appendOpHeader(command, kindPost, Queue(p.App, p.Service), p.Session, arg, p.Size()))
}

// Append adds a change of an app's limits to a command. A limit of 0 stays as it was.
func (l Limits) Append(command []byte, app uint16) []byte {
	return l.appendTo(appendOpHeader(command, kindLimits, Queue(app, Parked), l.seq(), 0, limitsSize))
}

// AppendEndpoint is Append for one of the app's endpoints, or with the empty name for all
// that have no limit of their own. reset first drops the limits that were set before. It
// does nothing if that would give more than MaxEndpointLimits endpoints their own.
func (l Limits) AppendEndpoint(command []byte, app uint16, name string, reset bool) []byte {
	var arg uint64
	if reset {
		arg = 1
	}
	command = appendOpHeader(command, kindEndpointLimits, Queue(app, Parked), l.seq(), arg, limitsSize+len(name))
	return append(l.appendTo(command), name...)
}

func (l Limits) appendTo(command []byte) []byte {
	for _, n := range [...]int64{l.Messages, l.Bytes, l.Age, l.Timeout, l.Backoff} {
		command = be.AppendUint64(command, uint64(n))
	}
	return command
}

// seq returns the Seq of a change of limits.
func (l Limits) seq() uint64 { return uint64(l.Attempts)<<8 | uint64(l.Hold) }

const limitsSize = 40

// limits decodes a change of limits.
func (op operation) limits() Limits {
	n := func(i int) int64 { return int64(be.Uint64(op.data[8*i:])) }
	return Limits{n(0), n(1), n(2), n(3), n(4), uint8(op.seq >> 8), Hold(op.seq)}
}

// An operation is one decoded part of a command.
type operation struct {
	kind     Kind
	queue    QueueID
	seq, arg uint64
	data     []byte
}

// cutOperation decodes the first operation of a command, and returns the rest.
func cutOperation(command []byte) (op operation, rest []byte, err error) {
	if len(command) < opHeaderSize || uint64(be.Uint32(command[21:])) > uint64(len(command)-opHeaderSize) {
		return op, nil, damaged("a command is cut short")
	}
	end := opHeaderSize + int(be.Uint32(command[21:]))
	op = operation{Kind(command[0]), QueueID(be.Uint32(command[1:])), be.Uint64(command[5:]), be.Uint64(command[13:]), command[opHeaderSize:end]}
	valid := len(op.data) <= MaxReason
	switch op.kind {
	case kindPost:
		m, ok := record(op.data).parse()
		valid = ok && m.Service > 0 && m.Service == op.queue.Service() && len(op.data) <= maxRecord-MaxReason &&
			validName(m.Endpoint) && m.Place == 0 && (m.Fallback == 0 || m.Fallback.Service() > 0)
	case kindLimits:
		valid = len(op.data) == limitsSize
	case kindEndpointLimits:
		valid = len(op.data) >= limitsSize && validName(op.data[limitsSize:])
	}
	if op.kind >= kindEnd {
		return op, nil, fmt.Errorf("a mailbox command has the unknown kind %d: %w", op.kind, ErrNewerFormat)
	}
	if op.kind == 0 || !valid {
		return op, nil, damaged("a command cannot be read")
	}
	return op, command[end:], nil
}

// validate checks that every operation of a command can be decoded.
func validate(command []byte) error {
	for len(command) > 0 {
		_, rest, err := cutOperation(command)
		if err != nil {
			return err
		}
		command = rest
	}
	return nil
}
