package admin

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/delivery"
)

// peek answers with a page of messages. The first is always included, with its
// payload cut to what fits the frame.
func (r *request) peek(q adminapi.MessageQuery) (any, error) {
	size, err := pageSize(q.Limit)
	if err := cmp.Or(err, body.CheckRange("max_payload", q.MaxPayload, 0, r.MaxPayloadLimit), body.CheckRange("skip", q.Skip, 0, math.MaxInt32)); err != nil {
		return nil, err
	}
	selected, err := r.selectMessages(q.Selection, q.Cursor)
	if err != nil {
		return nil, err
	}
	page, room := adminapi.MessagePage{Messages: []adminapi.Message{}}, r.client.Room.Page
	state := r.Leader.State()
	var places []place
	page.Cursor, err = selected.step(func(queue mailbox.QueueID, seq uint64, m *mailbox.Message) bool {
		if page.Skipped < q.Skip {
			page.Skipped++
			return true
		}
		// JSON takes up to six bytes for one of text, and four for three of a payload.
		text := 6*(m.Size()-len(m.Payload)) + 512
		if m.Fallback != 0 {
			text += names.MaxApp + names.MaxService + 128
		}
		shown := min(len(m.Payload), cmp.Or(q.MaxPayload, len(m.Payload)))
		if len(page.Messages) == size || len(page.Messages) > 0 && text+shown/3*4 > room {
			return false
		}
		shown = min(shown, max(r.client.Room.Frame-1024-text, 0)/4*3)
		room -= text + shown/3*4
		page.Messages = append(page.Messages, describeMessage(state, selected.app, queue, m, shown))
		places = append(places, place{queue, seq})
		return true
	})
	if !q.Parked {
		r.addAttempts(page.Messages, places)
	}
	return page, err
}

// A place is where a message is stored.
type place struct {
	queue mailbox.QueueID
	seq   uint64
}

// addAttempts fills in the failed, the running and the next attempts of waiting messages.
// Those are known to their leases and to the scheduler, and not to the messages themselves.
func (r *request) addAttempts(messages []adminapi.Message, places []place) {
	var leases map[uint64]mailbox.Lease // those of the last message's queue and endpoint
	for i, at := range places {
		switch endpoint := messages[i].Endpoint; {
		case i > 0 && places[i-1].queue == at.queue && messages[i-1].Endpoint == endpoint:
		case endpoint == "":
			leases = r.Mail.Leases(at.queue)
		default:
			leases = r.Mail.EndpointLeases(at.queue.App(), endpoint)
		}
		m, lease := &messages[i], leases[at.seq]
		m.Failures = int(lease.Failures)
		if _, leased := leases[at.seq]; leased && !lease.Released {
			m.Running = r.Scheduler.IsRunning(at.queue.App(), delivery.AttemptID(at.queue, lease))
		}
		if due := time.UnixMilli(lease.Due); due.After(time.Now()) && !m.Running {
			m.NextAttempt = due.UTC()
		}
	}
}

// describeMessage copies a message, with the first shown bytes of its payload.
func describeMessage(state *fsm.Snapshot, app *fsm.App, queue mailbox.QueueID, m *mailbox.Message, shown int) adminapi.Message {
	out := adminapi.Message{
		ID: m.ID, Service: serviceName(app, m.Service), From: string(m.From), Posted: time.UnixMilli(m.Posted).UTC(),
		Key: string(m.Key), Size: len(m.Payload), Payload: bytes.Clone(m.Payload[:shown]),
		Endpoint: string(m.Endpoint), FromEndpoint: string(m.FromEndpoint), For: string(m.For), HeldBy: m.HeldBy,
	}
	if target := state.AppByID(m.Fallback.App()); m.Fallback != 0 && target != nil {
		out.Fallback = target.Name + "/" + serviceName(target, m.Fallback.Service())
	}
	if queue.Service() == mailbox.Parked {
		out.Parked, out.Failures, out.Reason = time.UnixMilli(m.Since).UTC(), int(m.Failures), string(m.Reason)
		out.HoldsKey = m.Place != 0
	} else if m.Fallback != 0 {
		out.FallbackAt = time.UnixMilli(m.FallbackAt()).UTC()
	}
	for name, value := range wire.Headers(m.Headers).All() {
		if out.Headers == nil {
			out.Headers = map[string]string{}
		}
		out.Headers[string(name)] = string(value)
	}
	return out
}

// retry moves parked messages back to their queues.
func (r *request) retry(q adminapi.BulkStep) (any, error) {
	q.Parked = true
	return r.bulkStep(q, mailbox.KindRequeue, "mailbox.retry")
}

// purge removes messages.
func (r *request) purge(q adminapi.BulkStep) (any, error) {
	return r.bulkStep(q, mailbox.KindPurge, "mailbox.purge")
}

// A retry or a purge gets one audit entry, in the first step that finds a message. The leader
// keeps nothing between steps, so until then the cursor ends in unauditedSuffix.
const unauditedSuffix = "-none"

// bulkStep applies an operation to as many of the selected messages as one commit should take.
func (r *request) bulkStep(q adminapi.BulkStep, kind mailbox.Kind, action string) (any, error) {
	from, hasSuffix := strings.CutSuffix(q.Cursor, unauditedSuffix)
	audited := q.Cursor != "" && !hasSuffix
	selected, err := r.selectMessages(q.Selection, from)
	if err != nil {
		return nil, err
	}
	most := selected.upperBound()
	ops, next, err := nextOps(selected, kind)
	if err != nil {
		return nil, err
	}
	if !audited && len(ops) > 0 {
		// The entry comes first, so that no message is changed without one. So it has
		// the exact count only if this step is the last.
		count, isLastStep := most, next == ""
		if isLastStep {
			count = int64(len(ops))
		}
		if err := r.audit(action, selected.String(), r.describeSelection(q.Selection, count, isLastStep)); err != nil {
			return nil, err
		}
		audited = true
	}
	if !audited && next != "" {
		next += unauditedSuffix
	}
	count, err := r.Leader.CommitOps(ops)
	return adminapi.BulkResult{Count: count, Cursor: next}, err
}

// nextOps takes one step of a selection. It returns an operation for each message that it
// has found, and the cursor of the next step.
func nextOps(selected *selection, kind mailbox.Kind) (ops []mailbox.Op, next string, err error) {
	copied := 0 // the bytes that requeueing will write again
	next, err = selected.step(func(queue mailbox.QueueID, seq uint64, m *mailbox.Message) bool {
		if len(ops) == delivery.MaxBulkMessages || copied >= delivery.MaxBulkBytes {
			return false
		}
		ops = append(ops, mailbox.Op{Kind: kind, Queue: queue, Seq: seq})
		if kind == mailbox.KindRequeue {
			copied += m.Size()
		}
		return true
	})
	return ops, next, err
}

// describeSelection puts a selection into words for the audit record. From Level1 on that has
// the count of its messages, which is exact or else an upper bound.
func (r *request) describeSelection(s adminapi.Selection, count int64, exact bool) string {
	noun := "waiting message"
	if s.Parked {
		noun = "parked message"
	}
	text := plural.Count(count, noun)
	switch {
	case r.Leader.State().Level() < fsm.Level1:
		text = noun + "s"
	case !exact:
		text = "up to " + text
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
