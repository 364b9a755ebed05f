package admin

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/delivery"
)

// peek answers with a page of messages. The first is always included, with its
// payload cut to what fits the frame.
func (r *request) peek(q adminapi.MessageQuery) (any, error) {
	size, err := pageSize(q.Limit)
	if err := cmp.Or(err, body.CheckRange("max_payload", q.MaxPayload, 0, r.MaxPayloadLimit)); err != nil {
		return nil, err
	}
	selected, err := r.selectMessages(q.Selection, q.Cursor)
	if err != nil {
		return nil, err
	}
	page, room := adminapi.MessagePage{Messages: []adminapi.Message{}}, r.client.Room.Page
	page.Cursor, err = selected.step(func(queue mailbox.QueueID, _ uint64, m *mailbox.Message) bool {
		// JSON takes up to six bytes for one of text, and four for three of a payload.
		text := 6*(m.Size()-len(m.Payload)) + 512
		shown := min(len(m.Payload), cmp.Or(q.MaxPayload, len(m.Payload)))
		if len(page.Messages) == size || len(page.Messages) > 0 && text+shown/3*4 > room {
			return false
		}
		shown = min(shown, max(r.client.Room.Frame-1024-text, 0)/4*3)
		room -= text + shown/3*4
		page.Messages = append(page.Messages, describeMessage(selected.app, queue, m, shown))
		return true
	})
	if !q.Parked {
		r.addFailures(page.Messages, selected.app)
	}
	return page, err
}

// addFailures fills in the failed attempts of waiting messages, which are counted
// in their leases and not in the messages themselves.
func (r *request) addFailures(messages []adminapi.Message, app *fsm.App) {
	failures := map[uint64]int{} // by message id
	for _, q := range r.Mail.Describe(app.ID).Queues {
		var seqs []uint64
		leases := r.Mail.Leases(q.ID)
		for seq, lease := range leases {
			if lease.Failures > 0 {
				seqs = append(seqs, seq)
			}
		}
		_ = r.Mail.Read(q.ID, seqs, func(i int, m *mailbox.Message) bool {
			failures[m.ID] = int(leases[seqs[i]].Failures)
			return true
		})
	}
	for i := range messages {
		messages[i].Failures = failures[messages[i].ID]
	}
}

// describeMessage copies a message, with the first shown bytes of its payload.
func describeMessage(app *fsm.App, queue mailbox.QueueID, m *mailbox.Message, shown int) adminapi.Message {
	out := adminapi.Message{
		ID: m.ID, Service: serviceName(app, m.Service), From: string(m.From), Posted: time.UnixMilli(m.Posted).UTC(),
		Key: string(m.Key), Size: len(m.Payload), Payload: bytes.Clone(m.Payload[:shown]),
	}
	if queue.Service() == mailbox.Parked {
		out.Parked, out.Failures, out.Reason = time.UnixMilli(m.Since).UTC(), int(m.Failures), string(m.Reason)
	}
	for name, value := range wire.Headers(m.Headers).All() {
		if out.Headers == nil {
			out.Headers = map[string]string{}
		}
		out.Headers[string(name)] = string(value)
	}
	return out
}

// retry moves parked messages back to the end of their queues.
func (r *request) retry(q adminapi.BulkStep) (any, error) {
	q.Parked = true
	return r.bulkStep(q, mailbox.KindRequeue, "mailbox.retry")
}

// purge removes messages.
func (r *request) purge(q adminapi.BulkStep) (any, error) {
	return r.bulkStep(q, mailbox.KindPurge, "mailbox.purge")
}

// bulkStep applies an operation to as many of the selected messages as one commit
// should take. Only the first step gets an audit entry.
func (r *request) bulkStep(q adminapi.BulkStep, kind mailbox.Kind, action string) (any, error) {
	selected, err := r.selectMessages(q.Selection, q.Cursor)
	if err != nil {
		return nil, err
	}
	if q.Cursor == "" {
		if err := r.audit(action, selected.app.Name, describeSelection(q.Selection)); err != nil {
			return nil, err
		}
	}
	var ops []mailbox.Op
	copied := 0 // the bytes that requeueing will write again
	next, err := selected.step(func(queue mailbox.QueueID, seq uint64, m *mailbox.Message) bool {
		if len(ops) == delivery.MaxBulkMessages || copied >= delivery.MaxBulkBytes {
			return false
		}
		ops = append(ops, mailbox.Op{Kind: kind, Queue: queue, Seq: seq})
		if kind == mailbox.KindRequeue {
			copied += m.Size()
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	count, err := r.Leader.CommitOps(ops)
	return adminapi.BulkResult{Count: count, Cursor: next}, err
}

// describeSelection puts a selection into words for the audit record.
func describeSelection(s adminapi.Selection) string {
	text := "waiting messages"
	if s.Parked {
		text = "parked messages"
	}
	if s.Service != "" {
		text += " of " + s.Service
	}
	if n := len(s.IDs); n > 10 {
		text += fmt.Sprintf(" with %d ids", n)
	} else if n > 0 {
		text += fmt.Sprintf(" with ids %v", s.IDs)
	}
	return text
}
