package delivery

import (
	"fmt"
	"slices"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/wire"
)

// offer lists an item for sending, if it is its turn.
func (q *queue) offer(it *item) {
	switch {
	case it.state != leased || it.line.items[0] != it:
	case it.Due > q.d.now:
		q.delayed = append(q.delayed, it)
	default:
		q.ready = append(q.ready, it)
		q.touch()
	}
}

func (q *queue) hasRoom() bool {
	return q.bytes < queueBytes && (q.d.bytes < totalBytes || q.bytes == 0)
}

// send reads the ready messages in one go, and then hands them to the core,
// whose locks must not be taken under the state's.
func (q *queue) send() error {
	d := q.d
	q.ready = slices.DeleteFunc(q.ready, func(it *item) bool { return it.state != leased })
	if len(q.ready) == 0 || !q.hasRoom() {
		return nil
	}
	seqs := make([]uint64, len(q.ready))
	for i, it := range q.ready {
		seqs[i] = it.seq
	}
	const stepBytes = 256 << 10
	reached := len(seqs)
	d.frames = d.frames[:0]
	err := d.state.Read(q.id, seqs, func(i int, m *mailbox.Message) bool {
		if q.frame(q.ready[i], m); q.hasRoom() && len(d.frames) < stepBytes {
			return true
		}
		reached = i + 1
		return false
	})
	if err != nil {
		return err
	}
	batch, frames := q.ready[:reached], d.frames
	if q.ready = q.ready[reached:]; len(q.ready) > 0 && q.hasRoom() {
		q.touch()
	}
	for _, it := range batch {
		switch it.state {
		case sent:
			q.courier.Deliver(d.turn, frames[:it.bytes])
			frames = frames[it.bytes:]
		case leased:
			q.drop(it) // it was purged, or its app was removed
		}
	}
	if cap(d.frames) > 4*stepBytes {
		d.frames = nil
	}
	return nil
}

// frame appends the request that delivers an item.
func (q *queue) frame(it *item, m *mailbox.Message) {
	d := q.d
	if len(m.Payload) > d.maxPayload {
		it.state = committing
		q.submit(mailbox.KindPark, it.seq, 0, fmt.Sprintf("%s: the payload has %d bytes; the leader's limit is %d", wire.CodeTooLarge, len(m.Payload), d.maxPayload))
		return
	}
	h := wire.Header{
		FromID: m.FromID, ToID: q.id.App(), Service: q.id.Service(),
		Kind: wire.KindRequest, Flags: wire.FlagDurable | wire.FlagWait, MessageID: it.MessageID,
	}
	if it.doubt {
		h.Flags |= wire.FlagRetry
	}
	about := wire.Delivery{ID: m.ID, Attempt: int(it.Failures) + 1, Posted: m.Posted, App: string(m.From)}
	d.headers = append(about.Append(d.headers[:0]), m.Headers...)
	e := wire.Envelope{
		Stamp: wire.Stamp{Caller: uint64(q.id), Slot: it.Slot, Timeout: uint32(q.limits.Timeout)},
		Key:   m.Key, Headers: d.headers, Payload: m.Payload,
	}
	d.frames = wire.AppendCall(d.frames, h, &e)
	it.state, it.bytes = sent, e.FrameSize()
	q.bytes += it.bytes
	d.bytes += it.bytes
}
