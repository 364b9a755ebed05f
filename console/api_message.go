package console

import (
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// shownPayload is how many bytes of each payload a list of messages holds.
const shownPayload = 1024

type message struct {
	ID           uint64    `json:"id"`
	Service      string    `json:"service"`
	From         string    `json:"from"`
	FromEndpoint string    `json:"from_endpoint,omitempty"`
	Endpoint     string    `json:"endpoint,omitempty" doc:"The endpoint that it is for."`
	Fallback     string    `json:"fallback,omitempty" doc:"APP/SERVICE, which gets it if its endpoint has not taken it by fallback_at."`
	FallbackAt   time.Time `json:"fallback_at,omitzero"`
	For          string    `json:"for,omitempty" doc:"In a message that has come to its fallback, the NAME@APP that did not take it."`
	Posted       time.Time `json:"posted"`
	Parked       time.Time `json:"parked,omitzero" doc:"Absent while it waits."`
	Failures     int       `json:"failures"`
	Running      bool      `json:"running,omitempty" doc:"A handler has it now."`
	NextAttempt  time.Time `json:"next_attempt,omitzero" doc:"When its wait after a failed attempt ends."`
	Size         int       `json:"size"`
	HoldsKey     bool      `json:"holds_key,omitempty" doc:"It is parked, and holds back the later messages with its key."`
	HeldBy       uint64    `json:"held_by,omitempty" doc:"The id of the parked message that holds it back."`
	Key          string    `json:"key,omitempty" doc:"This and what follows need the admin key."`
	Reason       string    `json:"reason,omitempty" doc:"Why it was parked."`
	Text         string    `json:"text,omitempty" doc:"The first 1024 bytes of the payload, as text."`
}

// summarizeMessage returns what a list shows of a message to somebody with the role.
func summarizeMessage(m admin.Message, shownTo role) message {
	shown := message{
		ID: m.ID, Service: m.Service, From: m.From, Posted: m.Posted, Parked: m.Parked, Size: m.Size,
		FromEndpoint: m.FromEndpoint, Endpoint: m.Endpoint, Fallback: m.Fallback, FallbackAt: m.FallbackAt, For: m.For,
		Failures: m.Failures, Running: m.Running, NextAttempt: m.NextAttempt, HoldsKey: m.HoldsKey, HeldBy: m.HeldBy,
	}
	if shownTo == roleAdmin { // a viewer must not see the users' data
		start := m.Payload[:min(len(m.Payload), shownPayload)]
		shown.Key, shown.Reason, shown.Text = m.Key, m.Reason, strings.ToValidUTF8(string(start), "\uFFFD")
	}
	return shown
}

type messageID struct {
	Name   string `path:"name" doc:"An app, or NAME@APP."`
	ID     uint64 `path:"id"`
	Parked bool   `query:"parked" doc:"Look among the parked messages first, which is quicker if it is one."`
	Brief  bool   `query:"brief" doc:"Leave out the payload."`
}

type messageDetail struct {
	message
	Headers map[string]string `json:"headers,omitempty"`
	Payload []byte            `json:"payload,omitempty" doc:"All of it that fits one answer of the leader. size is its whole length."`
}

// getMessage has the leader scan the mailbox, since there is no index of ids, and retrying and
// parking put them out of order. The scans share the deadline of one read.
func (c *Console) getMessage(r *request, q messageID) (messageDetail, error) {
	withPayload := r.role == roleAdmin && !q.Brief
	query := admin.MessageQuery{Selection: admin.Selection{App: q.Name, IDs: []uint64{q.ID}}}
	if !withPayload {
		query.MaxPayload = shownPayload
	}
	// The third look finds a message that was parked or retried between the first two.
	for _, parked := range []bool{q.Parked, !q.Parked, q.Parked} {
		query.Parked = parked
		found, err := r.admin.Peek(r.ctx, query)
		if err != nil && r.ctx.Err() != nil {
			return messageDetail{}, client.Errorf(client.ErrUnavailable, "the search for message %d was given up after %v; it may still be there", q.ID, readTimeout)
		}
		if err != nil {
			return messageDetail{}, err
		}
		if len(found.Messages) == 0 {
			continue
		}
		m := found.Messages[0]
		detail := messageDetail{message: summarizeMessage(m, r.role)}
		if r.role == roleAdmin {
			detail.Headers = m.Headers
		}
		if withPayload {
			detail.Payload = m.Payload
		}
		return detail, nil
	}
	return messageDetail{}, client.Errorf(client.ErrNotFound, "message %d is not there; it may have been delivered or deleted", q.ID)
}
