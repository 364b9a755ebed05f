package delivery

import (
	"fmt"
	"math"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/list"
)

const (
	// expiryInterval, in milliseconds, is how late a message can be parked for its age.
	expiryInterval = 1000
	// MaxBulkMessages bounds how many messages are parked, retried or purged in one step.
	MaxBulkMessages = 1024
	// MaxBulkBytes bounds the bytes that such a step copies between queues.
	MaxBulkBytes = 2 << 20
	// outageMargin, in milliseconds, is how long providers remember a message beyond its handler's timeout.
	outageMargin = 60_000
)

// ageLimitInDoubt returns the age limit of a message that an earlier leader may have delivered.
// Until then its provider can still say so. Were it parked, a retry would run it again, and with
// a held key the later messages too.
func ageLimitInDoubt(limits mailbox.Limits) int64 { return limits.Age + limits.Timeout + outageMargin }

// expiry is the state of parking the messages for apps that are too old. All queues
// together have one step in flight, so that a large backlog does not flood the log.
type expiry struct {
	due list.List[queue] // the queues to check
	bulkStep
}

// A bulkStep is a run of operations, each of which takes a message out of its queue.
type bulkStep struct {
	// last is the final operation of the step in flight, or zero if there is none.
	last mailbox.Op
}

// add has a queue checked. Until then, its ticks do not add it again.
func (e *expiry) add(q *queue) {
	q.nextExpiry = math.MaxInt64
	e.due.PushBack(&q.expiryNode, q)
}

func (s *bulkStep) inFlight() bool { return s.last.Queue != 0 }

// applyEvent notices when the step in flight has been committed.
func (s *bulkStep) applyEvent(event mailbox.Event) {
	if event.Gone && event.Queue == s.last.Queue && event.Seq == s.last.Seq {
		s.last = mailbox.Op{}
	}
}

// expire checks the queues that are due, until one has messages to park. It
// also forgets the queues that it finds empty.
func (d *Deliverer) expire() error {
	e := &d.expiry
	for e.due.Len() > 0 && !e.inFlight() {
		q := e.due.PopFront()
		expired, more, empty, err := q.findExpired()
		if err != nil {
			return err
		}
		if empty {
			d.removeQueue(q)
			continue
		}
		for _, seq := range expired {
			q.parkExpired(seq)
		}
		q.nextExpiry = d.now + expiryInterval
		if more && e.inFlight() {
			e.add(q)
		}
	}
	return nil
}

// findExpired returns the numbers of one step's worth of messages that are too
// old, whether more may follow, and whether the queue has no message at all.
func (q *queue) findExpired() (expired []uint64, more, empty bool, err error) {
	if err := q.readEarlierLeases(); err != nil {
		return nil, false, false, err
	}
	empty = true
	bytes := 0
	_, _, err = q.d.state.Scan(q.id, 0, func(seq uint64, m *mailbox.Message) bool {
		empty = false
		if q.d.now-m.Since <= q.limits.Age {
			return false
		}
		if q.inDoubt(seq) && q.d.now-m.Since <= ageLimitInDoubt(q.limits) {
			return true
		}
		expired = append(expired, seq)
		bytes += m.Size()
		more = len(expired) >= MaxBulkMessages || bytes >= MaxBulkBytes
		return !more
	})
	return expired, more, empty, err
}

// readEarlierLeases fills earlierLeases, unless the queue knows its leases already.
func (q *queue) readEarlierLeases() error {
	if q.leases != nil || q.earlierLeases != nil {
		return nil
	}
	q.earlierLeases = map[uint64]bool{}
	_, err := q.d.state.ReadLeased(q.id, "", func(seq uint64, _ mailbox.Lease, _ *mailbox.Message) { q.earlierLeases[seq] = true })
	return err
}

// inDoubt reports whether an earlier leader may have delivered the message.
func (q *queue) inDoubt(seq uint64) bool {
	l := q.leases[seq]
	return q.earlierLeases[seq] || l != nil && l.inherited
}

// parkExpired parks a message, unless it is running or another operation on it
// awaits its commit.
func (q *queue) parkExpired(seq uint64) {
	if l := q.leases[seq]; l != nil {
		q.withdraw(l)
		if l.state != leased {
			return
		}
		l.state = committing
	}
	q.submit(mailbox.KindPark, seq, 0, expiredReason(q.limits.Age))
	q.d.expiry.last = q.d.ops[len(q.d.ops)-1]
}

// expiredReason says why a message is parked that is over an age limit, in milliseconds.
func expiredReason(age int64) string {
	return fmt.Sprintf("expired: it waited longer than %v", time.Duration(age)*time.Millisecond)
}

// removeQueue forgets a queue that has no stored message, and ends the leases that it still has.
func (d *Deliverer) removeQueue(q *queue) {
	for _, l := range q.leases {
		q.cancel(l)
	}
	q.budget.scanned -= q.scanned
	q.removed = true
	delete(d.queues, q.id)
}
