package admin

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
)

// getBacklog describes the client's own mailbox, or one that it may post to. It
// needs no quorum, so that a poster can watch a mailbox cheaply.
func (r *request) getBacklog(q adminapi.Name) (any, error) {
	if q.Name != r.client.App && !r.Scheduler.Policy(r.client.Session.AppID).Covers(q.Name) {
		return nil, wire.Errorf(wire.CodeNotAuthorized, "the may_call list of app %q does not cover %s", r.client.App, excerpt.Quote(q.Name))
	}
	app, err := findApp(r.Leader.State(), q.Name)
	if err != nil {
		return nil, err
	}
	return r.fitMailbox(app), nil
}

// getMailboxes gives half of the page to the mailboxes, and half to the alerts.
func (r *request) getMailboxes(q adminapi.MailboxQuery) (any, error) {
	size, err := pageSize(q.Limit)
	if err != nil {
		return nil, err
	}
	state, err := r.verifiedState()
	if err != nil {
		return nil, err
	}
	apps := slices.DeleteFunc(r.appsWithMailboxes(state), func(app *fsm.App) bool { return app.Name <= q.After })
	page := adminapi.MailboxPage{Mailboxes: []adminapi.Mailbox{}}
	if q.After == "" {
		page.Alerts, page.Cursor = r.alertsAfter(q.Cursor)
	}
	r.RunListing(func() {
		for _, app := range apps[:min(size, len(apps))] {
			page.Mailboxes = append(page.Mailboxes, r.fitMailbox(app))
		}
		page.Mailboxes = body.Fit(page.Mailboxes, r.client.Room.Page/2)
	})
	page.More = len(page.Mailboxes) < len(apps)
	return page, nil
}

// alertsAfter returns the raised alerts after the cursor that fit half a page.
func (r *request) alertsAfter(cursor string) (page []adminapi.Alert, next string) {
	// A space sorts before every character of a name, so the keys are in the alerts' order.
	key := func(a adminapi.Alert) string { return a.App + " " + a.Kind }
	rest := slices.DeleteFunc(r.Alerts.Raised(), func(a adminapi.Alert) bool { return key(a) <= cursor })
	page = body.Fit(rest, r.client.Room.Page/2)
	if len(page) < len(rest) {
		next = key(page[len(page)-1])
	}
	return page, next
}

// fitMailbox describes a mailbox with as many of its services as fit half a frame.
func (r *request) fitMailbox(app *fsm.App) adminapi.Mailbox {
	m := r.describeMailbox(app)
	m.Services = body.Fit(m.Services, r.client.Room.Record()/2)
	return m
}

// putMailboxLimits changes those of the limits that are not 0.
func (r *request) putMailboxLimits(q adminapi.PutMailboxLimits) (any, error) {
	app, err := findApp(r.Leader.State(), q.App)
	if err != nil {
		return nil, err
	}
	const hourMS = 3600_000
	const yearMS = 365 * 24 * hourMS
	var changes []string
	for _, limit := range []struct {
		name       string
		value, max int64
	}{
		{"max_messages", q.MaxMessages, 1 << 40}, {"max_bytes", q.MaxBytes, 1 << 50},
		{"max_age_ms", q.MaxAgeMS, 100 * yearMS}, {"timeout_ms", q.TimeoutMS, hourMS}, {"backoff_ms", q.BackoffMS, hourMS},
	} {
		if limit.value < 0 || limit.value > limit.max {
			return nil, wire.Errorf(wire.CodeBadRequest, "%s, %d, is not between 1 and %d", limit.name, limit.value, limit.max)
		}
		if limit.value != 0 {
			changes = append(changes, fmt.Sprint(limit.name, " ", limit.value))
		}
	}
	if len(changes) > 0 {
		limits := mailbox.Limits{Messages: q.MaxMessages, Bytes: q.MaxBytes, Age: q.MaxAgeMS, Timeout: q.TimeoutMS, Backoff: q.BackoffMS}
		if _, err := r.Leader.Commit(fsm.Command{Mail: limits.Append(nil, app.ID)}); err != nil {
			return nil, err
		}
		_ = r.audit("mailbox.set", app.Name, strings.Join(changes, ", ")) // the limits hold whether or not the record says so
	}
	return r.fitMailbox(app), nil
}

// Mailboxes describes every mailbox, in order of name.
func (s *Server) Mailboxes() (mailboxes []adminapi.Mailbox) {
	for _, app := range s.appsWithMailboxes(s.Leader.State()) {
		mailboxes = append(mailboxes, s.describeMailbox(app))
	}
	return mailboxes
}

// appsWithMailboxes returns the apps whose mailbox was ever used or set up, in
// order of name.
func (s *Server) appsWithMailboxes(state *fsm.Snapshot) (apps []*fsm.App) {
	for _, id := range s.Mail.Apps() {
		if app := state.AppByID(id); app != nil {
			apps = append(apps, app)
		}
	}
	slices.SortFunc(apps, func(a, b *fsm.App) int { return strings.Compare(a.Name, b.Name) })
	return apps
}

// describeMailbox reads only the first message of each queue, for its age.
func (s *Server) describeMailbox(app *fsm.App) adminapi.Mailbox {
	box := s.Mail.Describe(app.ID)
	m := adminapi.Mailbox{
		App: app.Name, Waiting: box.Messages - box.Parked, Parked: box.Parked, Bytes: box.Bytes,
		Online: slices.ContainsFunc(s.Scheduler.Inspect(app.ID).Instances, func(in adminapi.InstanceStats) bool { return in.Connected }),
		Posted: box.Posted, Delivered: box.Delivered, Failures: box.Failures, Refused: box.Refused,
		Limits: adminapi.MailboxLimits{
			MaxMessages: box.Limits.Messages, MaxBytes: box.Limits.Bytes,
			MaxAgeMS: box.Limits.Age, TimeoutMS: box.Limits.Timeout, BackoffMS: box.Limits.Backoff,
		},
	}
	for _, q := range box.Queues {
		if q.ID.Service() == mailbox.Parked {
			continue
		}
		m.Services = append(m.Services, adminapi.ServiceBacklog{Name: serviceName(app, q.ID.Service()), Waiting: q.Count})
		_, _, _ = s.Mail.Scan(q.ID, 0, func(_ uint64, first *mailbox.Message) bool {
			if since := time.UnixMilli(first.Since).UTC(); m.Oldest.IsZero() || since.Before(m.Oldest) {
				m.Oldest = since
			}
			return false
		})
	}
	return m
}

// serviceName falls back on the id for a service that has no name.
func serviceName(app *fsm.App, id int16) string {
	if i := slices.IndexFunc(app.Services, func(s fsm.Service) bool { return s.ID == id }); i >= 0 {
		return app.Services[i].Name
	}
	return strconv.Itoa(int(id))
}
