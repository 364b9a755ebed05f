package router

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/delivery"
)

// A walk goes through the messages that an admin has picked, one request at a
// time. Its cursor holds all that must last between them.
type walk struct {
	app     *fsm.App
	service int16 // 0 for any
	ids     map[uint64]bool
	queues  []mailbox.QueueSummary
	cursor
}

type cursor struct {
	queue mailbox.QueueID
	// seq goes up to end, which is where the queue ended when the walk came to it.
	seq, end uint64
	// lastID is the newest message's when the walk began.
	lastID uint64
}

const (
	cursorFormat = "%d-%d-%d-%d"
	maxPickedIDs = 10_000
	// A request looks at walkScans times delivery.MaxBulkMessages at most.
	walkScans = 64
)

func (r *request) newWalk(s adminapi.Selection, from string) (*walk, error) {
	if err := cmp.Or(inRange("the number of ids", len(s.IDs), 0, maxPickedIDs), r.verify()); err != nil {
		return nil, err
	}
	a, err := r.mailboxOwner(s.App)
	if err != nil {
		return nil, err
	}
	summary := r.mail.state.Describe(a.ID)
	w := &walk{app: a, ids: map[uint64]bool{}, cursor: cursor{lastID: summary.Posted}}
	if from != "" {
		if _, err := fmt.Sscanf(from, cursorFormat, &w.queue, &w.seq, &w.end, &w.lastID); err != nil || w.queue.App() != a.ID {
			return nil, wire.Errorf(wire.CodeBadRequest, "%.80q is not a cursor of this mailbox", from)
		}
	}
	if s.Service != "" {
		i := slices.IndexFunc(a.Services, func(known fsm.Service) bool { return known.Name == s.Service })
		if i < 0 {
			return nil, wire.Errorf(wire.CodeNotFound, "app %q has no service %.128q", a.Name, s.Service)
		}
		w.service = a.Services[i].ID
	}
	for _, id := range s.IDs {
		w.ids[id] = true
	}
	w.queues = slices.DeleteFunc(summary.Queues, func(q mailbox.QueueSummary) bool {
		parked := q.ID.Service() == mailbox.Parked
		return q.ID < w.queue || parked != s.Parked || !parked && w.service != 0 && q.ID.Service() != w.service
	})
	return w, nil
}

// step passes on messages until take refuses one, with which the next step
// begins. It returns that step's cursor, or "" at the end.
func (w *walk) step(state *mailbox.State, take func(mailbox.QueueID, uint64, *mailbox.Message) bool) (string, error) {
	for scans, full := 0, false; len(w.queues) > 0; scans++ {
		if q := w.queues[0]; q.ID != w.queue {
			w.queue, w.seq, w.end = q.ID, 0, q.Next
		}
		if full || scans == walkScans {
			return fmt.Sprintf(cursorFormat, w.queue, w.seq, w.end, w.lastID), nil
		}
		seen := 0
		_, more, err := state.Scan(w.queue, w.seq, func(seq uint64, m *mailbox.Message) bool {
			picked := m.ID <= w.lastID && (w.service == 0 || m.Service == w.service) && (len(w.ids) == 0 || w.ids[m.ID])
			if w.seq = seq; seq >= w.end {
				return false
			}
			if full = picked && !take(w.queue, seq, m); !full {
				w.seq++
			}
			seen++
			return !full && seen < delivery.MaxBulkMessages
		})
		if err != nil {
			return "", wire.Errorf(wire.CodeUnavailable, "%v", err)
		}
		if !more || w.seq >= w.end {
			w.queues = w.queues[1:]
		}
	}
	return "", nil
}

func (r *request) peek(q adminapi.MessageQuery) (any, error) {
	size, err := pageSize(q.Limit)
	if err = cmp.Or(err, inRange("max_payload", q.MaxPayload, 0, maxPayloadLimit)); err != nil {
		return nil, err
	}
	w, err := r.newWalk(q.Selection, q.Cursor)
	if err != nil {
		return nil, err
	}
	// JSON takes up to six bytes for one of text, and four for three of a payload.
	page, room := adminapi.MessagePage{Messages: []adminapi.Message{}}, r.conn.maxLength-1024
	page.Cursor, err = w.step(r.mail.state, func(id mailbox.QueueID, _ uint64, m *mailbox.Message) bool {
		text := 6*(m.Size()-len(m.Payload)) + 512
		shown := min(len(m.Payload), cmp.Or(q.MaxPayload, len(m.Payload)))
		if len(page.Messages) == size || len(page.Messages) > 0 && text+shown/3*4 > room {
			return false
		}
		shown = min(shown, max(room-text, 0)/4*3)
		room -= text + shown/3*4
		page.Messages = append(page.Messages, wireMessage(w.app, id, m, shown))
		return true
	})
	if !q.Parked {
		r.addFailures(page.Messages, w.app)
	}
	return page, err
}

// addFailures fills in what only the leases of waiting messages know.
func (r *request) addFailures(messages []adminapi.Message, a *fsm.App) {
	failures := map[uint64]int{}
	for _, q := range r.mail.state.Describe(a.ID).Queues {
		var seqs []uint64
		leases := r.mail.state.Leases(q.ID)
		for seq, lease := range leases {
			if lease.Failures > 0 {
				seqs = append(seqs, seq)
			}
		}
		_ = r.mail.state.Read(q.ID, seqs, func(i int, m *mailbox.Message) bool {
			failures[m.ID] = int(leases[seqs[i]].Failures)
			return true
		})
	}
	for i := range messages {
		messages[i].Failures = failures[messages[i].ID]
	}
}

func wireMessage(a *fsm.App, id mailbox.QueueID, m *mailbox.Message, shown int) adminapi.Message {
	out := adminapi.Message{
		ID: m.ID, Service: serviceName(a, m.Service), From: string(m.From), Posted: time.UnixMilli(m.Posted).UTC(),
		Key: string(m.Key), Size: len(m.Payload), Payload: bytes.Clone(m.Payload[:shown]),
	}
	if id.Service() == mailbox.Parked {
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

func (r *request) retry(q adminapi.BulkStep) (any, error) {
	q.Parked = true
	return r.sweep(q, mailbox.KindRequeue, "mailbox.retry")
}

func (r *request) purge(q adminapi.BulkStep) (any, error) {
	return r.sweep(q, mailbox.KindPurge, "mailbox.purge")
}

func (r *request) sweep(q adminapi.BulkStep, kind mailbox.Kind, action string) (any, error) {
	w, err := r.newWalk(q.Selection, q.Cursor)
	if err != nil {
		return nil, err
	}
	if q.Cursor == "" {
		if _, err := r.change(fsm.Command{Note: &fsm.Note{Action: action, Target: w.app.Name, Detail: describeSelection(q.Selection)}}); err != nil {
			return nil, err
		}
	}
	var ops []mailbox.Op
	var swept adminapi.BulkResult
	copied := 0
	swept.Cursor, err = w.step(r.mail.state, func(id mailbox.QueueID, seq uint64, m *mailbox.Message) bool {
		if len(ops) == delivery.MaxBulkMessages || copied >= delivery.MaxBulkBytes {
			return false
		}
		if ops = append(ops, mailbox.Op{Kind: kind, Queue: id, Seq: seq}); kind == mailbox.KindRequeue {
			copied += m.Size()
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.ctx, commitTimeout)
	defer cancel()
	swept.Count, err = r.mail.writer.Do(ctx, ops)
	return swept, clusterError(err)
}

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
