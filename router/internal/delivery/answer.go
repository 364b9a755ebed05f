package delivery

import (
	"encoding/json"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
)

// Each wait between two attempts is backoffFactor times the one before, up to maxBackoff
// milliseconds. The first two waits are exempt from that limit.
const (
	backoffFactor = 5
	maxBackoff    = 10 * 60_000
)

// An answer is the result of one attempt at a message.
type answer struct {
	queue     mailbox.QueueID
	slot      uint16
	messageID uint32
	failure   *wire.Error // nil after a success
	// died says that the provider was lost while it had the message.
	died bool
}

func parseAnswer(f wire.Frame) answer {
	h := f.Header()
	e, _ := f.Envelope() // the scheduler has checked it
	a := answer{queue: mailbox.QueueID(e.Caller), slot: e.Slot, messageID: h.MessageID}
	if h.Kind == wire.KindError {
		a.failure = parseFailure(e.Payload)
		a.died = h.Service < 0 && a.failure.Code == wire.CodeOutcomeUnknown
		// The router's own too_large is about the handler's answer. The handler
		// has run, and nobody reads the answer to a message, so that is a success.
		if h.Service < 0 && a.failure.Code == wire.CodeTooLarge {
			a.failure = nil
		}
	}
	return a
}

// parseFailure decodes the payload of an ERROR. It runs on a thread that serves
// sockets, so it does not parse a large one.
func parseFailure(payload []byte) *wire.Error {
	if len(payload) <= 64<<10 {
		e := &wire.Error{MaybeRan: true}
		if err := json.Unmarshal(payload, e); err == nil && e.Code != "" {
			return e
		}
	}
	return &wire.Error{Code: "handler_error", Message: excerpt.Shorten(payload, mailbox.MaxReason), MaybeRan: true}
}

// handleAnswer removes a delivered message, and retries or parks a failed one, or lets
// it fall back early. An attempt that never reached a handler does not count as a failure.
func (q *queue) handleAnswer(a answer) {
	if int(a.slot) >= len(q.bySlot) {
		return
	}
	l := q.bySlot[a.slot]
	if l == nil || l.state != sent || l.MessageID != a.messageID {
		return
	}
	if a.failure == nil {
		q.submit(mailbox.KindDone, l.seq, 0, "")
		q.release(l)
		q.awaitRemoval(l.seq)
		return
	}
	alone := q.ranAlone(l)
	q.releaseBytes(l)
	q.markDirty()
	l.state = committing
	if a.failure.MaybeRan {
		l.Suspect = a.died
	}
	switch failures := int(l.Failures) + 1; {
	case l.eviction != nil:
		q.evictAfterAttempt(l, *l.eviction, a.failure.MaybeRan)
	case !a.failure.MaybeRan:
		q.renew(mailbox.KindDefer, l, q.backoff(1))
	case failures < q.limits.AttemptCount():
		q.renew(mailbox.KindFail, l, q.backoff(failures))
	case a.died && !alone: // another message may be to blame
		q.renew(mailbox.KindDefer, l, q.backoff(1))
	case l.hasFallback && !l.mustStay():
		q.evictAfterAttempt(l, mailbox.Op{Kind: mailbox.KindFallBack, Queue: q.stored, Seq: l.seq}, true)
	default:
		q.submit(mailbox.KindGiveUp, l.seq, q.parkFlags(l), excerpt.Shorten(a.failure.Error(), mailbox.MaxReason))
	}
}

// evictAfterAttempt submits an eviction that also counts the attempt, if that has failed. It
// must be one operation: a leader that failed between two would leave a lease behind, which
// the next leader would pin.
func (q *queue) evictAfterAttempt(l *lease, op mailbox.Op, failed bool) {
	if failed {
		op.Arg |= mailbox.FlagFailed
	}
	l.eviction = &op
	q.d.ops = append(q.d.ops, op)
}

// renew submits a lease for the message's next attempt, so many milliseconds later.
func (q *queue) renew(kind mailbox.Kind, l *lease, delay int64) {
	arg := uint64(delay)
	if l.Suspect && q.d.level() >= fsm.Level1 {
		arg |= mailbox.FlagSuspect
	}
	q.submit(kind, l.seq, arg, "")
}

// backoff returns the milliseconds to wait after so many failures.
func (q *queue) backoff(failures int) int64 {
	wait, longest := q.limits.Backoff, max(q.limits.Backoff*backoffFactor, maxBackoff)
	for range failures - 1 {
		wait = min(wait*backoffFactor, longest)
	}
	return wait
}
