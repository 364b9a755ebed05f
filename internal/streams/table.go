package streams

import (
	"cmp"
	"time"

	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
)

// Limits bound a Table. A zero field has its default.
type Limits struct {
	// Streams bounds the streams that the client has opened, and those that it has
	// accepted from one app. It accepts twice as many from all apps together.
	Streams int
	// InitialWindow is fixed by the protocol, and is set only by tests.
	InitialWindow int
	// MaxWindow bounds what one stream holds in each direction.
	MaxWindow int
	// Budget bounds what all streams hold beyond their initial windows, in each direction.
	Budget int
}

// The defaults of Limits. The largest window carries 120 MB/s over a round trip of 60 ms.
const (
	defaultStreams   = 16384
	defaultMaxWindow = 8 << 20
	defaultBudget    = 64 << 20
)

// ackDelay is how long an acknowledgement waits for a segment to travel with. It is
// well below the silence after which a client asks whether its leader is alive.
const ackDelay = 100 * time.Millisecond

// A Table has the streams of one client, at either end. It must not be copied.
type Table struct {
	limits Limits

	// These are from the last login.
	session    uint64
	acceptance []byte // the answer to an OPEN
	maxPayload int

	// These have the streams that have not ended. A Number is never given out again,
	// even in a later session, since an OPEN that was not yet sent waits for that.
	outgoing   map[uint64]*Stream // by Number
	incoming   map[wire.StreamID]*Stream
	all        list.List[Stream] // both, oldest first
	lastNumber uint64

	// These count against Limits.Streams. A stream counts until it has both ended and
	// been closed, since until then it may hold bytes.
	opened, accepted int
	acceptedFrom     map[uint16]int // by calling app
	// These count against Limits.Budget.
	sendExtra, receiveExtra int

	ready   list.List[Stream] // those with a segment to send, in round-robin order
	delayed list.List[Stream] // those that become ready at ackAt
	ackAt   time.Duration
	// resets has the RESETs to send, as whole frames, and resetting has their streams.
	// With one for each, they are bounded by the streams that the router knows.
	resets    []byte
	resetting map[endID]bool
}

// An endID names one end of a stream.
type endID struct {
	wire.StreamID
	providing bool
}

// Init prepares an empty table.
func (t *Table) Init(l Limits) {
	t.limits = Limits{
		Streams: cmp.Or(l.Streams, defaultStreams), InitialWindow: cmp.Or(l.InitialWindow, wire.InitialWindow),
		MaxWindow: cmp.Or(l.MaxWindow, defaultMaxWindow), Budget: cmp.Or(l.Budget, defaultBudget),
	}
}

// Accepted returns how many streams the client has accepted that have not both ended and
// been closed. One that has ended may have bytes that its handler has yet to act on.
func (t *Table) Accepted() int { return t.accepted }

// Len returns how many streams have not ended.
func (t *Table) Len() int { return t.all.Len() }

// Usage returns how many streams, and how many bytes, count against the limits.
func (t *Table) Usage() (streams, bytes int) {
	return t.opened + t.accepted, t.sendExtra + t.receiveExtra
}

// Attach starts over on a new connection, on which every stream replays (stream rule 3).
// If the login has begun a new session, EndAll must have been called.
func (t *Table) Attach(w *wire.Welcome) {
	t.session, t.acceptance, t.maxPayload = w.Session, wire.Acceptance(w.Session), w.MaxPayload
	t.resets, t.resetting = nil, nil
	t.Replay()
}

// Replay has every stream send again what the other end has not acknowledged.
func (t *Table) Replay() {
	for s := range t.all.All {
		if s.Bound() {
			s.replay()
		}
	}
}

// EndAll ends the streams with an error, because their session is over (stream rule 7).
// A stream that no provider has accepted yet shares the fate of its OPEN instead.
func (t *Table) EndAll(code, message string) {
	for s := range t.all.All {
		if s.Bound() {
			s.end(&wire.Error{Code: code, Message: message})
		}
	}
}

// HasOutput reports whether Output has work to do.
func (t *Table) HasOutput() bool { return t.ready.Len()+len(t.resets) > 0 }

// Output appends segments until dst has limit bytes. The streams take turns.
func (t *Table) Output(dst []byte, limit int) []byte {
	if len(t.resets) > 0 {
		dst = append(dst, t.resets...)
		t.resets = t.resets[:0]
		clear(t.resetting)
	}
	for t.ready.Len() > 0 && len(dst) < limit {
		dst = t.ready.PopFront().appendSegment(dst)
	}
	return dst
}

// NextDeadline returns when Expire is next needed, or deadline.Never.
func (t *Table) NextDeadline() time.Duration {
	if t.delayed.Len() == 0 {
		return deadline.Never
	}
	return t.ackAt
}

// Expire has the acknowledgements sent that have waited long enough.
func (t *Table) Expire(now time.Duration) {
	if now >= t.NextDeadline() {
		t.ready.TakeAll(&t.delayed)
	}
}

// reset tells the other end, and the router, that this end of a stream does not exist.
func (t *Table) reset(id endID) {
	if t.resetting[id] {
		return
	}
	if t.resetting == nil {
		t.resetting = map[endID]bool{}
	}
	t.resetting[id] = true
	t.resets = wire.AppendSegment(t.resets, &wire.Segment{ID: id.StreamID, Op: wire.SegmentReset, FromProvider: id.providing})
}
