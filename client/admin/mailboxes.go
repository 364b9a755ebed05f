package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

type (
	// A Mailbox describes the messages that were posted to one app.
	Mailbox = adminapi.Mailbox
	// MailboxLimits are the settings of a mailbox.
	MailboxLimits = adminapi.MailboxLimits
	// A ServiceBacklog counts the messages that wait for one service.
	ServiceBacklog = adminapi.ServiceBacklog
	// A Selection picks waiting or parked messages of one app.
	Selection = adminapi.Selection
	// A MessageQuery is a Selection with a place to start and a limit.
	MessageQuery = adminapi.MessageQuery
	// A MessagePage is part of the answer to a MessageQuery.
	MessagePage = adminapi.MessagePage
	// A Message is one that is in a mailbox.
	Message = adminapi.Message
	// An Alert says that an app does not keep up, or does again.
	Alert = adminapi.Alert
)

// Mailbox describes one app's mailbox.
func (c *Client) Mailbox(ctx context.Context, app string) (Mailbox, error) {
	return read[Mailbox](ctx, c, adminapi.OpBacklog, adminapi.Name{Name: app})
}

// Mailboxes returns those that were ever used or set up, in order of name.
func (c *Client) Mailboxes(ctx context.Context) ([]Mailbox, error) {
	all := []Mailbox{}
	for query := (adminapi.PageQuery{Limit: pageSize}); ; query.After = all[len(all)-1].App {
		page, err := read[adminapi.MailboxPage](ctx, c, adminapi.OpGetMailboxes, query)
		if err != nil {
			return nil, err
		}
		if all = append(all, page.Mailboxes...); !page.More || len(page.Mailboxes) == 0 {
			return all, nil
		}
	}
}

// Alerts returns the alerts that are raised.
func (c *Client) Alerts(ctx context.Context) ([]Alert, error) {
	page, err := read[adminapi.MailboxPage](ctx, c, adminapi.OpGetMailboxes, adminapi.PageQuery{Limit: 1})
	return append([]Alert{}, page.Alerts...), err
}

// SetMailboxLimits changes those of an app's limits that are not zero.
func (c *Client) SetMailboxLimits(ctx context.Context, app string, limits MailboxLimits) (Mailbox, error) {
	return write[Mailbox](ctx, c, adminapi.OpMailboxLimits, adminapi.PutMailboxLimits{App: app, MailboxLimits: limits})
}

// Peek returns the next messages that match, oldest first within a service, and
// leaves them where they are. The page is empty only at the end.
func (c *Client) Peek(ctx context.Context, query MessageQuery) (MessagePage, error) {
	for {
		page, err := read[MessagePage](ctx, c, adminapi.OpPeek, query)
		if err != nil || len(page.Messages) > 0 || page.Cursor == "" {
			return page, err
		}
		query.Cursor = page.Cursor
	}
}

// Retry puts parked messages at the end of their queues, with three new
// attempts. It works in steps, each of which has the client's Timeout unless
// ctx has a deadline. It tells progress, which may be nil, the count so far,
// and returns that count after an error too.
func (c *Client) Retry(ctx context.Context, which Selection, progress func(count int)) (int, error) {
	which.Parked = true
	return c.sweep(ctx, adminapi.OpRetry, which, progress)
}

// Purge deletes messages, in steps as Retry does. It spares those that are
// posted once it has begun.
func (c *Client) Purge(ctx context.Context, which Selection, progress func(count int)) (int, error) {
	return c.sweep(ctx, adminapi.OpPurge, which, progress)
}

func (c *Client) sweep(ctx context.Context, op int16, which Selection, progress func(int)) (count int, err error) {
	for step := (adminapi.BulkStep{Selection: which}); ; {
		swept, err := write[adminapi.BulkResult](ctx, c, op, step)
		if count += swept.Count; err != nil || swept.Cursor == "" {
			return count, err
		}
		if step.Cursor = swept.Cursor; progress != nil {
			progress(count)
		}
	}
}
