package console

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
)

const (
	// maxMessageOffset bounds the messages that the leader reads only to skip them.
	maxMessageOffset = 100_000
	// shownFullQueues is how many full queues of endpoints are listed ahead of the others.
	shownFullQueues = 10
)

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
	slices.SortStableFunc(all, fullestFirst)
	shown, err := pageOf(all, q.paging)
	return mailboxList{shown, len(all)}, err
}

// fullestFirst puts the full mailboxes first, and then goes by the share of its limit that each has used.
func fullestFirst(a, b admin.Mailbox) int {
	rank := func(m admin.Mailbox) float64 {
		share := adminapi.MailboxLimits(m.Limits).UsedShare(m.Waiting+m.Parked, m.Bytes)
		if m.Full {
			return 1 + share
		}
		return share
	}
	return cmp.Compare(rank(b), rank(a))
}

type messageQuery struct {
	Name   string `path:"name" doc:"An app for its whole mailbox, or NAME@APP for one endpoint's queue. Write a name that starts with ~ after another."`
	Parked bool   `query:"parked" doc:"List the parked messages, and not the waiting ones."`
	Cursor string `query:"cursor" doc:"That of the page before. Such pages leave out what has arrived since the first."`
	Offset int    `query:"offset" doc:"How many messages to skip, up to 100000."`
}

type mailboxDetail struct {
	Mailbox  admin.Mailbox `json:"mailbox"`
	Banned   bool          `json:"banned,omitempty" doc:"A ban names the app or the endpoint, so it cannot take its messages."`
	Messages []message     `json:"messages"`
	Cursor   string        `json:"cursor,omitempty" doc:"Absent on the last page."`
}

func (c *Console) getMailbox(r *request, q messageQuery) (mailboxDetail, error) {
	if err := checkRange("offset", q.Offset, maxMessageOffset); err != nil {
		return mailboxDetail{}, err
	}
	found, err := peekWholePage(r, admin.MessageQuery{
		Selection: admin.Selection{App: q.Name, Parked: q.Parked}, Cursor: q.Cursor, Skip: q.Offset, Limit: defaultPageSize, MaxPayload: shownPayload,
	})
	if err != nil {
		return mailboxDetail{}, err
	}
	box, err := r.admin.Mailbox(r.ctx, q.Name)
	if err != nil {
		return mailboxDetail{}, err
	}
	banned, err := c.readBannedNames(r)
	_, app := names.SplitAddress(q.Name)
	detail := mailboxDetail{Mailbox: box, Banned: banned[q.Name] || banned[app], Messages: []message{}, Cursor: found.Cursor}
	for _, m := range found.Messages {
		detail.Messages = append(detail.Messages, summarizeMessage(m, r.role))
	}
	return detail, err
}

// peekWholePage reads until it has query.Limit messages. One answer may hold fewer, and a
// next page by offset would miss the rest.
func peekWholePage(r *request, query admin.MessageQuery) (admin.MessagePage, error) {
	var page admin.MessagePage
	for query.Limit > 0 {
		found, err := r.admin.Peek(r.listContext(), query)
		if err != nil {
			return admin.MessagePage{}, err
		}
		page.Messages, page.Cursor = append(page.Messages, found.Messages...), found.Cursor
		if found.Cursor == "" {
			break
		}
		query.Cursor, query.Skip = found.Cursor, 0
		query.Limit -= len(found.Messages)
	}
	return page, nil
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
	Full   []admin.Mailbox `json:"full,omitempty" doc:"On the first page, up to 10 queues that have raised the alert mailbox_full, from any page."`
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
	if err == nil && q.After == "" {
		list.Full, err = c.fullQueues(r, q.Name)
	}
	return list, err
}

// fullQueues describes the first few of an app's endpoints that the leader has found full.
func (c *Console) fullQueues(r *request, app string) (queues []admin.Mailbox, err error) {
	for _, address := range c.fullAddresses() {
		endpoint, owner := names.SplitAddress(address)
		if endpoint == "" || owner != app || len(queues) == shownFullQueues {
			continue
		}
		queue, err := r.admin.Mailbox(r.ctx, address)
		if err != nil {
			return nil, err
		}
		queues = append(queues, queue)
	}
	return queues, nil
}

// fullAddresses returns each app and NAME@APP for which the alert mailbox_full is raised.
func (c *Console) fullAddresses() (addresses []string) {
	raised := c.leaderAlerts.Load()
	if raised == nil {
		return nil
	}
	for _, a := range *raised {
		if a.Kind == adminapi.AlertFull {
			addresses = append(addresses, a.App)
		}
	}
	return addresses
}

type retryOrder struct {
	Name string   `path:"name" json:"-"`
	IDs  []uint64 `json:"ids,omitempty" doc:"The default is all."`
	AsOf string   `json:"as_of,omitempty" doc:"That of the mailbox, to spare the messages that were parked since it was read."`
}

type purgeOrder struct {
	Name  string   `path:"name" json:"-"`
	State string   `json:"state" enum:"parked,waiting"`
	IDs   []uint64 `json:"ids,omitempty" doc:"The default is all."`
	AsOf  string   `json:"as_of,omitempty" doc:"That of the mailbox, to spare the messages that have arrived since it was read."`
}

type swept struct {
	Count int  `json:"count"`
	More  bool `json:"more" doc:"Time ran out. Ask again for the rest."`
}

func (c *Console) retryMessages(r *request, in retryOrder) (swept, error) {
	return applyToMessages(r, r.admin.Retry, admin.Selection{App: in.Name, IDs: in.IDs, AsOf: in.AsOf})
}

func (c *Console) purgeMessages(r *request, in purgeOrder) (swept, error) {
	if in.State != "parked" && in.State != "waiting" {
		return swept{}, badRequest("state must be parked or waiting")
	}
	return applyToMessages(r, r.admin.Purge, admin.Selection{App: in.Name, Parked: in.State == "parked", IDs: in.IDs, AsOf: in.AsOf})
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
