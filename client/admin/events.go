package admin

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/soe-router/soe/internal/adminapi"
)

// An Event is a notice from the leader. Exactly one field is set.
type Event struct {
	// Session reports a login, a reload or the end of a session.
	Session *SessionEvent
	// Statistic has the leader's counters, and comes each second.
	Statistic *Statistic
	// Heartbeats lists the sessions that were heard from since the previous list.
	Heartbeats *Heartbeats
	// Alert says that an app has fallen behind, or has caught up again.
	Alert *Alert
}

// parseEvent decodes a notice. It returns false for one that it does not know,
// which a newer cluster may send.
func parseEvent(id int16, body []byte) (Event, bool) {
	var event Event
	var field any
	switch id {
	case adminapi.EventRegister:
		field = &event.Session
	case adminapi.EventStatistic:
		field = &event.Statistic
	case adminapi.EventHeartbeat:
		field = &event.Heartbeats
	case adminapi.EventAlert:
		field = &event.Alert
	default:
		return event, false
	}
	err := json.Unmarshal(body, field)
	return event, err == nil && event != Event{}
}

// Audit returns the cluster's record of its latest admin changes, oldest first.
func (c *Client) Audit(ctx context.Context) ([]AuditEntry, error) {
	type page struct {
		Entries []AuditEntry
		Cursor  string
	}
	entries := []AuditEntry{}
	for query := (adminapi.Continuation{}); ; {
		older, err := read[page](ctx, c, adminapi.OpGetAudit, query)
		if err != nil {
			return nil, err
		}
		entries = slices.Insert(entries, 0, older.Entries...)
		if older.Cursor == "" {
			return entries, nil
		}
		query.Cursor = older.Cursor
	}
}
