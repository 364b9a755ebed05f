package admin

import (
	"context"
	"strings"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
)

// Mailbox describes one app's mailbox. With NAME@APP it describes that endpoint's part
// of it, and with *@APP the part of all endpoints.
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

// EndpointMailboxes describes those of an app's endpoints that have messages or limits of
// their own, whether or not they ever logged in. It returns one page of at most limit, or
// of the leader's choice if that is 0, in order of name and from after that name on.
func (c *Client) EndpointMailboxes(ctx context.Context, app, after string, limit int) (page []Mailbox, more bool, err error) {
	if err := names.CheckApp(app); err != nil {
		return nil, false, client.Errorf(client.ErrBadRequest, "%w", err)
	}
	query := adminapi.MailboxQuery{Endpoints: app, PageQuery: adminapi.PageQuery{After: after, Limit: limit}}
	answer, err := read[mailboxPage](ctx, c, adminapi.OpGetMailboxes, query)
	if len(answer.Mailboxes) > 0 && !strings.HasSuffix(answer.Mailboxes[0].App, "@"+app) {
		return nil, false, nil // a leader of the first release has no endpoints, and lists the apps
	}
	return answer.Mailboxes, answer.More, err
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

// SetMailboxLimits changes those of an app's limits that are not zero. With NAME@APP
// it changes one endpoint's, and with *@APP those of each that has none of its own.
func (c *Client) SetMailboxLimits(ctx context.Context, app string, limits MailboxLimits) (Mailbox, error) {
	return c.IfVersion(0).SetMailboxLimits(ctx, app, limits)
}

// ResetMailboxLimits drops the limits that were set for NAME@APP or *@APP.
func (c *Client) ResetMailboxLimits(ctx context.Context, address string) (Mailbox, error) {
	return c.IfVersion(0).ResetMailboxLimits(ctx, address)
}

// Peek returns the next messages that match, oldest first within a service, and
// leaves them where they are. The page is empty only at the end.
func (c *Client) Peek(ctx context.Context, query MessageQuery) (MessagePage, error) {
	for skip := query.Skip; ; {
		page, err := read[MessagePage](ctx, c, adminapi.OpPeek, query)
		query.Skip -= page.Skipped
		// A leader of the first release ignores Skip, and sends those messages too.
		unwanted := min(max(query.Skip, 0), len(page.Messages))
		query.Skip -= unwanted
		page.Messages, page.Skipped = page.Messages[unwanted:], skip-query.Skip
		if err != nil || len(page.Messages) > 0 || page.Cursor == "" {
			return page, err
		}
		query.Cursor = page.Cursor
	}
}

// Retry puts parked messages back in their queues, with all their attempts: at the end,
// or at its old place for one that holds its key.
//
// It works in steps, each of which has the client's Timeout unless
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
