package admin

import (
	"context"
	"encoding/json"

	"github.com/soe-router/soe/internal/adminapi"
)

type (
	// A SessionEvent tells of a login, a reload or the end of a session.
	SessionEvent = adminapi.SessionEvent
	// A Statistic has the leader's counters, and comes each second.
	Statistic = adminapi.Statistic
	// Heartbeats lists the sessions that were heard from since the last list.
	Heartbeats = adminapi.Heartbeats
	// An AuditEntry is one admin change.
	AuditEntry = adminapi.AuditEntry
)

// An Event is a notice from the leader. Exactly one field is set.
type Event struct {
	Session    *SessionEvent
	Statistic  *Statistic
	Heartbeats *Heartbeats
	Alert      *Alert
}

// parseEvent passes over what it does not know, which a newer cluster may send.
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
	answer, err := read[adminapi.Audit](ctx, c, adminapi.OpGetAudit, nil)
	if err != nil {
		return nil, err
	}
	return append([]AuditEntry{}, answer.Entries...), nil
}
