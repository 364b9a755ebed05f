package delivery

import (
	"fmt"
	"math"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
)

const (
	// checkInterval, in milliseconds, is how late a message can be parked for its age.
	checkInterval = 1000
	// MaxBulkMessages and MaxBulkBytes bound what one commit parks, retries or purges.
	MaxBulkMessages = 1024
	MaxBulkBytes    = 2 << 20
)

// expiry parks the messages that are past their age, one step at a time for
// all queues together, so that a large backlog does not flood the log.
type expiry struct {
	due []*queue
	// last is the final operation of the step that is being committed.
	last mailbox.Op
}

func (e *expiry) enlist(q *queue) { q.checkAt, e.due = math.MaxInt64, append(e.due, q) }

func (e *expiry) follow(event mailbox.Event) {
	if event.Gone && event.Queue == e.last.Queue && event.Seq == e.last.Seq {
		e.last = mailbox.Op{}
	}
}

func (d *Deliverer) expire() error {
	for e := &d.expiry; len(e.due) > 0 && e.last.Queue == 0; {
		q := pop(&e.due)
		old, more, err := q.findExpired()
		if err != nil {
			return err
		}
		for _, seq := range old {
			if it := q.items[seq]; it != nil {
				if q.withdraw(it); it.state != leased {
					continue // it is running, or about to change
				}
				it.state = committing
			}
			age := time.Duration(q.limits.Age) * time.Millisecond
			q.submit(mailbox.KindPark, seq, 0, fmt.Sprintf("expired: it waited longer than %v", age))
			e.last = d.ops[len(d.ops)-1]
		}
		if q.checkAt = d.now + checkInterval; more && e.last.Queue != 0 {
			e.enlist(q)
		}
	}
	return nil
}

// findExpired also retires a queue that it finds empty.
func (q *queue) findExpired() (old []uint64, more bool, err error) {
	empty, bytes := true, 0
	_, _, err = q.d.state.Scan(q.id, 0, func(seq uint64, m *mailbox.Message) bool {
		if empty = false; q.d.now-m.Since <= q.limits.Age {
			return false
		}
		old, bytes = append(old, seq), bytes+m.Size()
		more = len(old) >= MaxBulkMessages || bytes >= MaxBulkBytes
		return !more
	})
	if empty && err == nil {
		for _, it := range q.items {
			q.cancel(it)
		}
		q.d.ahead -= q.ahead
		delete(q.d.queues, q.id)
	}
	return old, more, err
}
