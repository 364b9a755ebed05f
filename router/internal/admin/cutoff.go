package admin

import (
	"fmt"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
)

const cutoffFormat = "%d.%d.%d.%d"

// A cutoff is what Mailbox.AsOf stands for. It tells the messages that were waiting or parked
// then from those that have arrived since.
type cutoff struct {
	// mailbox is the mailbox's Number, and lastID the id of its newest message.
	mailbox, lastID uint64
	// parkedEnd is the number that the next parked message was to get.
	parkedEnd uint64
	// at is the leader's time, in Unix milliseconds.
	at int64
}

func cutoffOf(box mailbox.Summary) cutoff {
	c := cutoff{mailbox: box.Number, lastID: box.Posted, at: time.Now().UnixMilli()}
	if len(box.Queues) > 0 && box.Queues[0].ID.Service() == mailbox.Parked {
		c.parkedEnd = box.Queues[0].Next
	}
	return c
}

func (c cutoff) String() string {
	return fmt.Sprintf(cutoffFormat, c.mailbox, c.lastID, c.parkedEnd, c.at)
}

// parseCutoff returns nil for an empty text.
func parseCutoff(text string, box mailbox.Summary) (*cutoff, error) {
	if text == "" {
		return nil, nil
	}
	var c cutoff
	if _, err := fmt.Sscanf(text, cutoffFormat, &c.mailbox, &c.lastID, &c.parkedEnd, &c.at); err != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "%s is not the as_of of a mailbox", excerpt.Quote(text))
	}
	if c.mailbox != box.Number {
		c.lastID, c.parkedEnd = 0, 0 // the mailbox has been made since, with all its messages
	}
	return &c, nil
}

// includes reports whether a message was in its present queue at the cutoff.
func (c cutoff) includes(queue mailbox.QueueID, seq uint64, message *mailbox.Message) bool {
	if queue.Service() == mailbox.Parked {
		return seq < c.parkedEnd
	}
	// A retry keeps a message's id and sets its Since, so only the time can tell when it came back.
	// One whose Since is still its Posted has not been retried. Its id alone decides, which holds
	// even if it was posted under a leader whose clock was ahead.
	retried := message.Since != message.Posted
	return message.ID <= c.lastID && (!retried || message.Since <= c.at)
}
