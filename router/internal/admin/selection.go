package admin

import (
	"fmt"
	"slices"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/delivery"
)

const (
	cursorFormat   = "%d-%d-%d-%d"
	maxSelectedIDs = 10_000
	// A scan holds the mailboxes' lock, so it stops after delivery.MaxBulkMessages.
	// One request makes at most maxScans of them.
	maxScans = 64
)

// A selection iterates over the messages that an admin has picked. Each request
// takes one bounded step, and the client brings the cursor back for the next.
type selection struct {
	mail *mailbox.State
	mailboxAddress
	service int16                  // 0 for any
	ids     map[uint64]bool        // empty for any
	queues  []mailbox.QueueSummary // those that are left, the current one first
	asOf    *cutoff                // nil unless later arrivals are left out
	cursor
}

// A cursor is all that must last from one request to the next. Its bounds leave
// out what is posted or requeued meanwhile, so that an iteration always ends.
type cursor struct {
	queue mailbox.QueueID
	// seq is the next message to look at, and end is where the queue ended when
	// the iteration came to it.
	seq, end uint64
	// lastID is the id of the newest message when the iteration began.
	lastID uint64
}

// A visitor takes a message, or refuses it because the request has enough. queue is the one
// that stores the message.
type visitor func(queue mailbox.QueueID, seq uint64, m *mailbox.Message) (taken bool)

// selectMessages starts an iteration, or continues one from a cursor.
func (r *request) selectMessages(q adminapi.Selection, from string) (*selection, error) {
	if err := body.CheckRange("the number of ids", len(q.IDs), 0, maxSelectedIDs); err != nil {
		return nil, err
	}
	state, err := r.verifiedState()
	if err != nil {
		return nil, err
	}
	address, err := findMailbox(state, q.App)
	if err != nil {
		return nil, err
	}
	app, box := address.app, r.summarize(address)
	s := &selection{mail: r.Mail, mailboxAddress: address, ids: map[uint64]bool{}, cursor: cursor{lastID: box.Posted}}
	s.asOf, err = parseCutoff(q.AsOf, box)
	if err != nil {
		return nil, err
	}
	if from != "" {
		_, err := fmt.Sscanf(from, cursorFormat, &s.queue, &s.seq, &s.end, &s.lastID)
		if err != nil || s.queue.App() != app.ID {
			return nil, wire.Errorf(wire.CodeBadRequest, "%s is not a cursor of this mailbox", excerpt.Quote(from))
		}
	}
	if q.Service != "" {
		i := slices.IndexFunc(app.Services, func(known fsm.Service) bool { return known.Name == q.Service })
		if i < 0 {
			return nil, wire.Errorf(wire.CodeNotFound, "app %q has no service %s", app.Name, excerpt.Quote(q.Service))
		}
		s.service = app.Services[i].ID
	}
	for _, id := range q.IDs {
		s.ids[id] = true
	}
	// The parked messages of all services share one queue, and so do those that wait for endpoints.
	s.queues = slices.DeleteFunc(box.Queues, func(queue mailbox.QueueSummary) bool {
		parked := queue.ID.Service() == mailbox.Parked
		otherService := queue.ID != queue.ID.Shared() && s.service != 0 && queue.ID.Service() != s.service
		return queue.ID < s.queue || parked != q.Parked || otherService
	})
	return s, nil
}

// upperBound returns the most messages that the steps still to come can find. It reads none.
func (s *selection) upperBound() (n int64) {
	for _, queue := range s.queues {
		n += queue.Count
	}
	if len(s.ids) > 0 {
		return min(n, int64(len(s.ids)))
	}
	return n
}

func (s *selection) includes(seq uint64, m *mailbox.Message) bool {
	if s.endpoint != "" && len(m.Endpoint) == 0 || s.asOf != nil && !s.asOf.includes(s.queue, seq, m) {
		return false
	}
	return m.ID <= s.lastID && (s.service == 0 || m.Service == s.service) && (len(s.ids) == 0 || s.ids[m.ID])
}

// step visits messages until one is refused, with which the next step begins. It
// returns that step's cursor, or "" at the end.
func (s *selection) step(visit visitor) (string, error) {
	refused, taken := false, 0
	// Once each id has been found, the rest of a long queue need not be read.
	foundAll := func() bool { return len(s.ids) > 0 && taken == len(s.ids) }
	for scans := 0; len(s.queues) > 0 && !foundAll(); scans++ {
		if q := s.queues[0]; q.ID != s.queue {
			s.queue, s.seq, s.end = q.ID, 0, q.Next
		}
		if refused || scans == maxScans {
			return fmt.Sprintf(cursorFormat, s.queue, s.seq, s.end, s.lastID), nil
		}
		seen, stored := 0, s.queue
		if s.single() != "" {
			stored = s.queue.Shared()
		}
		_, more, err := s.mail.ScanEndpoint(s.queue, s.single(), s.seq, func(seq uint64, m *mailbox.Message) bool {
			s.seq = seq
			if seq >= s.end {
				return false
			}
			if s.includes(seq, m) {
				refused = !visit(stored, seq, m)
				if refused {
					return false
				}
				taken++
			}
			s.seq++
			seen++
			return seen < delivery.MaxBulkMessages
		})
		if err != nil {
			return "", wire.Errorf(wire.CodeUnavailable, "%v", err)
		}
		if !more || s.seq >= s.end {
			s.queues = s.queues[1:]
		}
	}
	return "", nil
}
