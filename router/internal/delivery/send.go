package delivery

import (
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/wire"
)

// sendBytes is about how much one send reads while it holds the state's lock.
const sendBytes = 256 << 10

// schedule has a message sent, now or after its backoff, if its lease is
// committed and it is the first of its key. It commits an eviction instead, if one is due.
func (q *queue) schedule(l *lease) {
	switch {
	case l.state == leased && l.eviction != nil:
		l.state = committing
		q.d.ops = append(q.d.ops, *l.eviction)
	case l.state != leased || l.key.leases.Front() != l:
	case l.Due > q.d.now:
		q.delayed.Set(&l.timer, l, sinceEpoch(l.Due))
	case l.Suspect:
		q.suspects = append(q.suspects, l)
		q.markDirty()
	default:
		q.ready = append(q.ready, l)
		q.markDirty()
	}
}

// sinceEpoch converts Unix milliseconds to a time for the heap, without overflow.
func sinceEpoch(ms int64) time.Duration {
	return time.Duration(min(ms, deadline.Never.Milliseconds())) * time.Millisecond
}

// send first reads the ready messages and then hands them to the scheduler,
// because the scheduler's locks must not be taken under the state's.
func (q *queue) send() error {
	q.ready = slices.DeleteFunc(q.ready, func(l *lease) bool { return l.state != leased })
	if !q.maySend() || q.blockedByExclusive() {
		return nil
	}
	read, err := q.readReady()
	if err != nil {
		return err
	}
	if q.maySend() {
		q.markDirty()
	}
	q.deliver(read)
	return nil
}

// maySend reports whether a message is ready, and has room as far as its size is known.
func (q *queue) maySend() bool { return len(q.ready) > 0 && q.hasRoom(q.ready[0].size) }

// deliver hands the scheduler the requests in d.frames, which were read for these leases.
func (q *queue) deliver(read []*lease) {
	d := q.d
	frames := d.frames
	for _, l := range read {
		switch l.state {
		case sent:
			q.consumer.Deliver(d.batch, frames[:l.bytes], l.Suspect)
			frames = frames[l.bytes:]
		case leased:
			q.release(l) // the message was not found: it was purged, or its app was removed
		}
	}
	if cap(d.frames) > 4*sendBytes {
		d.frames = nil
	}
}

// readReady takes as many leases from q.ready as there is room for, and builds
// their requests in d.frames.
func (q *queue) readReady() ([]*lease, error) {
	seqs := make([]uint64, len(q.ready))
	for i, l := range q.ready {
		seqs[i] = l.seq
	}
	n := len(seqs)
	q.d.frames = q.d.frames[:0]
	err := q.d.state.Read(q.stored, seqs, func(i int, m *mailbox.Message) bool {
		l := q.ready[i]
		l.size = m.Size()
		if !q.hasRoom(l.size) {
			n = i
			return false
		}
		q.appendRequest(l, m)
		if q.hasRoom(0) && len(q.d.frames) < sendBytes {
			return true
		}
		n = i + 1
		return false
	})
	read := q.ready[:n]
	q.ready = q.ready[n:]
	return read, err
}

// appendRequest adds the request that delivers a message to d.frames, and counts
// it as sent. It parks a message that is over this leader's limit instead.
func (q *queue) appendRequest(l *lease, m *mailbox.Message) {
	d := q.d
	if len(m.Payload) > d.maxPayload {
		l.state = committing
		q.submit(mailbox.KindPark, l.seq, q.parkFlags(l), fmt.Sprintf("%s: the payload has %d bytes; the leader's limit is %d", wire.CodeTooLarge, len(m.Payload), d.maxPayload))
		return
	}
	h := wire.Header{
		FromID: m.FromID, ToID: q.id.App(), Service: q.id.Service(),
		Kind: wire.KindRequest, Flags: wire.FlagDurable | wire.FlagWait, MessageID: l.MessageID,
	}
	if l.maybeSent {
		h.Flags |= wire.FlagRetry
	}
	info := wire.Delivery{
		ID: m.ID, Attempt: int(l.Failures) + 1, Posted: m.Posted,
		App: string(m.From), Endpoint: string(m.FromEndpoint), For: string(m.For),
	}
	d.headers = append(info.Append(d.headers[:0]), m.Headers...)
	e := wire.Envelope{
		Stamp: wire.Stamp{Caller: q.caller(), Slot: l.Slot, Timeout: uint32(q.limits.Timeout)},
		Key:   m.Key, Headers: d.headers, Payload: m.Payload,
	}
	d.frames = wire.AppendCall(d.frames, h, &e)
	l.state, l.bytes, l.hasFallback = sent, e.FrameSize(), m.Fallback != 0
	q.addBytes(l.bytes)
	if q.forEndpoint() {
		d.endpoints.byAttempt[attemptKey{q.id.App(), l.MessageID}] = q
	}
}

// withdraw takes a message back from the scheduler if it still waits for an
// instance there, and reports whether it did.
func (q *queue) withdraw(l *lease) bool {
	if l.state != sent {
		return false
	}
	withdrawn := q.consumer.Withdraw(q.d.batch, l.Slot, l.MessageID)
	if withdrawn {
		q.releaseBytes(l)
		l.state, l.maybeSent = leased, true
	}
	return withdrawn
}

// withdrawAll takes back the messages that still wait for an instance, to be sent again later.
func (q *queue) withdrawAll() {
	for _, l := range q.bySlot {
		if l == nil {
			continue
		}
		withdrawn := q.withdraw(l)
		if withdrawn {
			q.schedule(l)
		}
	}
}

// releaseBytes notes that the scheduler no longer has the lease's request.
func (q *queue) releaseBytes(l *lease) {
	if q.forEndpoint() && l.bytes > 0 {
		delete(q.d.endpoints.byAttempt, attemptKey{q.id.App(), l.MessageID})
	}
	q.addBytes(-l.bytes)
	l.bytes = 0
	q.endIsolation(l)
}
