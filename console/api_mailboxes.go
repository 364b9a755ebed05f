package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
)

// shownPayload is how many bytes of each payload a list of messages holds.
const shownPayload = 1024

type mailboxQuery struct {
	Search string `query:"search" doc:"Text to find in the app's name."`
	paging
}

type mailboxList struct {
	Mailboxes []admin.Mailbox `json:"mailboxes"`
	Total     int             `json:"total" doc:"How many match."`
}

func (c *Console) listMailboxes(r *request, q mailboxQuery) (mailboxList, error) {
	all, err := r.admin.Mailboxes(r.listContext())
	if err != nil {
		return mailboxList{}, err
	}
	all = slices.DeleteFunc(all, func(m admin.Mailbox) bool { return !containsFold(m.App, q.Search) })
	slices.SortStableFunc(all, func(a, b admin.Mailbox) int { return cmp.Compare(b.Waiting+b.Parked, a.Waiting+a.Parked) })
	shown, err := pageOf(all, q.paging)
	return mailboxList{shown, len(all)}, err
}

type messageQuery struct {
	Name   string `path:"name" doc:"An app for its whole mailbox, or NAME@APP for one endpoint's queue. Write a name that starts with ~ after another."`
	Parked bool   `query:"parked" doc:"List the parked messages, and not the waiting ones."`
	Cursor string `query:"cursor" doc:"That of the page before."`
}

type mailboxDetail struct {
	Mailbox  admin.Mailbox `json:"mailbox"`
	Messages []message     `json:"messages"`
	Cursor   string        `json:"cursor,omitempty" doc:"Absent on the last page."`
}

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
	Failures     int       `json:"failures"`
	Size         int       `json:"size"`
	HoldsKey     bool      `json:"holds_key,omitempty" doc:"It is parked, and holds back the later messages with its key."`
	HeldBy       uint64    `json:"held_by,omitempty" doc:"The id of the parked message that holds it back."`
	Key          string    `json:"key,omitempty" doc:"This and what follows need the admin key."`
	Reason       string    `json:"reason,omitempty" doc:"Why it was parked."`
	Text         string    `json:"text,omitempty" doc:"The first 1024 bytes of the payload, as text."`
}

func (c *Console) getMailbox(r *request, q messageQuery) (mailboxDetail, error) {
	box, err := r.admin.Mailbox(r.ctx, q.Name)
	if err != nil {
		return mailboxDetail{}, err
	}
	found, err := r.admin.Peek(r.ctx, admin.MessageQuery{
		Selection: admin.Selection{App: q.Name, Parked: q.Parked}, Cursor: q.Cursor, Limit: defaultPageSize, MaxPayload: shownPayload,
	})
	detail := mailboxDetail{box, []message{}, found.Cursor}
	for _, m := range found.Messages {
		shown := message{
			ID: m.ID, Service: m.Service, From: m.From, Posted: m.Posted, Failures: m.Failures, Size: m.Size,
			FromEndpoint: m.FromEndpoint, Endpoint: m.Endpoint, Fallback: m.Fallback, FallbackAt: m.FallbackAt, For: m.For,
			HoldsKey: m.HoldsKey, HeldBy: m.HeldBy,
		}
		if r.role == roleAdmin { // a viewer must not see the users' data
			shown.Key, shown.Reason, shown.Text = m.Key, m.Reason, strings.ToValidUTF8(string(m.Payload), "\uFFFD")
		}
		detail.Messages = append(detail.Messages, shown)
	}
	return detail, err
}

type mailboxChange struct {
	Name string `path:"name" json:"-"`
	condition
	admin.MailboxLimits
}

func (c *Console) updateMailbox(r *request, in mailboxChange) (admin.Mailbox, error) {
	return r.admin.IfVersion(in.IfVersion).SetMailboxLimits(r.ctx, in.Name, in.MailboxLimits)
}

type endpointQueueQuery struct {
	Name  string `path:"name" doc:"An app."`
	After string `query:"after" doc:"That of the page before."`
	Limit int    `query:"limit" doc:"How many to give: 50 by default, and at most 1000."`
}

type endpointQueueList struct {
	Queues []admin.Mailbox `json:"queues" doc:"In order of name."`
	After  string          `json:"after,omitempty" doc:"Absent on the last page."`
}

func (c *Console) listEndpointQueues(r *request, q endpointQueueQuery) (endpointQueueList, error) {
	size, err := pageSize(q.Limit)
	if err != nil {
		return endpointQueueList{}, err
	}
	queues, more, err := r.admin.EndpointMailboxes(r.ctx, q.Name, q.After, size)
	list := endpointQueueList{Queues: orEmpty(queues)}
	if more && len(queues) > 0 {
		list.After, _ = names.SplitAddress(queues[len(queues)-1].App)
	}
	return list, err
}

type retryOrder struct {
	Name string   `path:"name" json:"-"`
	IDs  []uint64 `json:"ids,omitempty" doc:"The default is all."`
}

type purgeOrder struct {
	Name  string   `path:"name" json:"-"`
	State string   `json:"state" enum:"parked,waiting"`
	IDs   []uint64 `json:"ids,omitempty" doc:"The default is all."`
}

type swept struct {
	Count int  `json:"count"`
	More  bool `json:"more" doc:"Time ran out. Ask again for the rest."`
}

func (c *Console) retryMessages(r *request, in retryOrder) (swept, error) {
	return applyToMessages(r, r.admin.Retry, admin.Selection{App: in.Name, IDs: in.IDs})
}

func (c *Console) purgeMessages(r *request, in purgeOrder) (swept, error) {
	if in.State != "parked" && in.State != "waiting" {
		return swept{}, badRequest("state must be parked or waiting")
	}
	return applyToMessages(r, r.admin.Purge, admin.Selection{App: in.Name, Parked: in.State == "parked", IDs: in.IDs})
}

// applyToMessages runs a retry or a purge, which works through the messages in
// batches. If time runs out after some progress, that is a success with More set.
func applyToMessages(r *request, run func(context.Context, admin.Selection, func(int)) (int, error), which admin.Selection) (swept, error) {
	count, err := run(r.ctx, which, nil)
	if count > 0 && r.ctx.Err() != nil && (errors.Is(err, client.ErrOutcomeUnknown) || errors.Is(err, client.ErrDeadline)) {
		return swept{count, true}, nil
	}
	return swept{Count: count}, err
}
