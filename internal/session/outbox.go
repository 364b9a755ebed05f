package session

import (
	"context"
	"fmt"
	"slices"

	"github.com/soe-router/soe/internal/calls"
)

// maxOutboxBytes is the high-water mark for large messages.
const maxOutboxBytes = 32 << 20

// An outbox accounts for the one-way messages that have no answer yet. The
// messages themselves are in the call tables. The session's lock guards it.
type outbox struct {
	count, bytes int
	lastSequence uint64 // the newest message's number
	room         signal // a message has finished, or new ones are refused
	flushes      []*flush

	// These cover the messages that have failed since the last report.
	failed      int
	firstErr    *codedError
	firstTarget destination
}

// A flush is a call of Flush that is waiting.
type flush struct {
	upTo uint64 // the number of the last message that it waits for
	left int    // how many of those have no answer
	done signal
}

// hasRoom reports whether p fits. An empty outbox takes a message of any size.
func (o *outbox) hasRoom(p *pendingCall, highWater int) bool {
	return o.count < highWater && (o.count == 0 || o.bytes+len(p.payloadCopy) <= maxOutboxBytes)
}

func (o *outbox) add(p *pendingCall) {
	o.count++
	o.bytes += len(p.payloadCopy)
	o.lastSequence++
	p.sequence = o.lastSequence
}

// finish records a message's outcome, and wakes those who wait for it.
func (o *outbox) finish(p *pendingCall) {
	o.count--
	o.bytes -= len(p.payloadCopy)
	o.room.fire()
	if p.call.Err != nil {
		o.failed++
		if o.failed == 1 {
			o.firstErr, o.firstTarget = p.failure(), p.to
		}
	}
	for _, f := range o.flushes {
		if p.sequence <= f.upTo {
			f.left--
			if f.left == 0 {
				f.done.fire()
			}
		}
	}
}

// Undelivered reports one-way messages that were not delivered. It has the
// fields of client.SendError.
type Undelivered struct {
	Failed, Pending int
	Err             error
}

// Flush waits until the messages queued so far have been answered. It returns
// nil unless ctx ends first, or a message has failed since the last report.
func (s *Session) Flush(ctx context.Context) *Undelivered {
	s.lock()
	defer s.unlock()
	o := &s.outbox
	f := &flush{upTo: o.lastSequence, left: o.count}
	var ended *codedError
	if f.left > 0 {
		o.flushes = append(o.flushes, f)
		ended = s.await(ctx, calls.Never, f.done.next())
		o.flushes = slices.DeleteFunc(o.flushes, func(other *flush) bool { return other == f })
	}
	return s.reportUndelivered(f.left, ended)
}

// reportUndelivered returns the failures since the last report, along with the
// messages that were still pending when the wait ended, or nil if there are neither.
func (s *Session) reportUndelivered(pending int, ended *codedError) *Undelivered {
	o := &s.outbox
	if o.failed == 0 && pending == 0 {
		return nil
	}
	report := &Undelivered{Failed: o.failed, Pending: pending}
	if o.failed > 0 {
		report.Err = fmt.Errorf("%s: %w", o.firstTarget, s.export(o.firstErr))
	} else {
		ended.MaybeRan = true
		report.Err = s.export(ended)
	}
	o.failed, o.firstErr = 0, nil
	return report
}
