package admin

import (
	"fmt"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
)

const momentFormat = "%d.%d.%d.%d"

// A moment is what Mailbox.AsOf stands for. It tells the messages that were waiting or parked
// then from those that have arrived since.
type moment struct {
	// mailbox is the mailbox's Number, and lastID the id of its newest message.
	mailbox, lastID uint64
	// parkedEnd is the number that the next parked message was to get.
	parkedEnd uint64
	// at is the leader's time, in Unix milliseconds.
	at int64
}

func momentOf(box mailbox.Summary) moment {
	m := moment{mailbox: box.Number, lastID: box.Posted, at: time.Now().UnixMilli()}
	if len(box.Queues) > 0 && box.Queues[0].ID.Service() == mailbox.Parked {
		m.parkedEnd = box.Queues[0].Next
	}
	return m
}

func (m moment) String() string {
	return fmt.Sprintf(momentFormat, m.mailbox, m.lastID, m.parkedEnd, m.at)
}

// parseMoment returns nil for an empty text.
func parseMoment(text string, box mailbox.Summary) (*moment, error) {
	if text == "" {
		return nil, nil
	}
	var m moment
	if _, err := fmt.Sscanf(text, momentFormat, &m.mailbox, &m.lastID, &m.parkedEnd, &m.at); err != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "%s is not the as_of of a mailbox", excerpt.Quote(text))
	}
	if m.mailbox != box.Number {
		m.lastID, m.parkedEnd = 0, 0 // the mailbox has been made since, with all its messages
	}
	return &m, nil
}

// had reports whether a message was in its present queue at the moment. A message that has
// been retried keeps its id, so only its time can tell.
func (m moment) had(queue mailbox.QueueID, seq uint64, message *mailbox.Message) bool {
	if queue.Service() == mailbox.Parked {
		return seq < m.parkedEnd
	}
	return message.ID <= m.lastID && (message.Since == message.Posted || message.Since <= m.at)
}
