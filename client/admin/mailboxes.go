package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

// Mailbox describes one app's mailbox.
func (c *Client) Mailbox(ctx context.Context, app string) (Mailbox, error) {
	return read[Mailbox](ctx, c, adminapi.OpBacklog, adminapi.Name{Name: app})
}

// mailboxPage is adminapi.MailboxPage with this package's records.
type mailboxPage struct {
	Mailboxes []Mailbox
	Alerts    []Alert
	Cursor    string
	More      bool
}

// Mailboxes returns the mailboxes that were ever used or configured, in order of name.
func (c *Client) Mailboxes(ctx context.Context) ([]Mailbox, error) {
	all := []Mailbox{}
	query := adminapi.PageQuery{Limit: pageSize}
	for {
		page, err := read[mailboxPage](ctx, c, adminapi.OpGetMailboxes, query)
		if err != nil {
			return nil, err
		}
		all = append(all, page.Mailboxes...)
		if !page.More || len(page.Mailboxes) == 0 {
			return all, nil
		}
		query.After = all[len(all)-1].App
	}
}

// Alerts returns the alerts that are raised.
func (c *Client) Alerts(ctx context.Context) ([]Alert, error) {
	alerts := []Alert{}
	for query := (adminapi.MailboxQuery{PageQuery: adminapi.PageQuery{Limit: 1}}); ; {
		page, err := read[mailboxPage](ctx, c, adminapi.OpGetMailboxes, query)
		alerts = append(alerts, page.Alerts...)
		if err != nil || page.Cursor == "" {
			return alerts, err
		}
		query.Cursor = page.Cursor
	}
}

// SetMailboxLimits changes those of an app's limits that are not zero.
func (c *Client) SetMailboxLimits(ctx context.Context, app string, limits MailboxLimits) (Mailbox, error) {
	put := adminapi.PutMailboxLimits{App: app, MailboxLimits: adminapi.MailboxLimits(limits)}
	return write[Mailbox](ctx, c, adminapi.OpMailboxLimits, put)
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
	return c.inSteps(ctx, adminapi.OpRetry, which, progress)
}

// Purge deletes messages, in steps as Retry does. It spares those that are
// posted once it has begun.
func (c *Client) Purge(ctx context.Context, which Selection, progress func(count int)) (int, error) {
	return c.inSteps(ctx, adminapi.OpPurge, which, progress)
}

// inSteps repeats a retry or a purge until the leader has no further cursor.
func (c *Client) inSteps(ctx context.Context, op int16, which Selection, progress func(int)) (int, error) {
	step := adminapi.BulkStep{Selection: adminapi.Selection(which)}
	count := 0
	for {
		result, err := write[adminapi.BulkResult](ctx, c, op, step)
		count += result.Count
		if err != nil || result.Cursor == "" {
			return count, err
		}
		step.Cursor = result.Cursor
		if progress != nil {
			progress(count)
		}
	}
}
