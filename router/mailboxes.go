package router

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// backlog needs no quorum, so that a poster can watch a mailbox cheaply.
func (r *request) backlog(q adminapi.Name) (any, error) {
	if q.Name != r.session.app && !r.core.Policy(r.session.AppID).Covers(q.Name) {
		return nil, wire.Errorf(wire.CodeNotAuthorized, "the may_call list of app %q does not cover %.64q", r.session.app, q.Name)
	}
	a, err := r.mailboxOwner(q.Name)
	if err != nil {
		return nil, err
	}
	return r.describeMailbox(a), nil
}

func (t *term) mailboxOwner(name string) (*fsm.App, error) {
	if a := t.record(name); a != nil {
		return a, nil
	}
	return nil, wire.Errorf(wire.CodeNotFound, "there is no app %.64q", name)
}

// mailboxOwners returns the apps that have a mailbox, in order of name.
func (t *term) mailboxOwners() (apps []*fsm.App) {
	for _, id := range t.mail.state.Apps() {
		if a := t.recordByID(id); a != nil {
			apps = append(apps, a)
		}
	}
	slices.SortFunc(apps, byName)
	return apps
}

func (t *term) describeMailbox(a *fsm.App) adminapi.Mailbox {
	s := t.mail.state.Describe(a.ID)
	m := adminapi.Mailbox{
		App: a.Name, Waiting: s.Messages - s.Parked, Parked: s.Parked, Bytes: s.Bytes,
		Online: slices.ContainsFunc(t.core.Inspect(a.ID).Instances, func(in adminapi.InstanceStats) bool { return in.Connected }),
		Posted: s.Posted, Delivered: s.Delivered, Failures: s.Failures, Refused: s.Refused,
		Limits: adminapi.MailboxLimits{
			MaxMessages: s.Limits.Messages, MaxBytes: s.Limits.Bytes,
			MaxAgeMS: s.Limits.Age, TimeoutMS: s.Limits.Timeout, BackoffMS: s.Limits.Backoff,
		},
	}
	for _, q := range s.Queues {
		if q.ID.Service() == mailbox.Parked {
			continue
		}
		m.Services = append(m.Services, adminapi.ServiceBacklog{Name: serviceName(a, q.ID.Service()), Waiting: q.Count})
		_, _, _ = t.mail.state.Scan(q.ID, 0, func(_ uint64, first *mailbox.Message) bool {
			if since := time.UnixMilli(first.Since).UTC(); m.Oldest.IsZero() || since.Before(m.Oldest) {
				m.Oldest = since
			}
			return false
		})
	}
	return m
}

func serviceName(a *fsm.App, id int16) string {
	if i := slices.IndexFunc(a.Services, func(s fsm.Service) bool { return s.ID == id }); i >= 0 {
		return a.Services[i].Name
	}
	return strconv.Itoa(int(id))
}

func (r *request) getMailboxes(q adminapi.PageQuery) (any, error) {
	size, err := pageSize(q.Limit)
	if err = cmp.Or(err, r.verify()); err != nil {
		return nil, err
	}
	apps := slices.DeleteFunc(r.mailboxOwners(), func(a *fsm.App) bool { return a.Name <= q.After })
	page := adminapi.MailboxPage{Mailboxes: []adminapi.Mailbox{}}
	if q.After == "" {
		page.Alerts = r.mail.alerts.raised()
		page.Alerts = page.Alerts[:fit(page.Alerts, r.conn.maxLength/2)]
	}
	r.router.compute(func() {
		for _, a := range apps[:min(size, len(apps))] {
			page.Mailboxes = append(page.Mailboxes, r.describeMailbox(a))
		}
		page.Mailboxes = page.Mailboxes[:fit(page.Mailboxes, r.conn.maxLength/2)]
	})
	page.More = len(page.Mailboxes) < len(apps)
	return page, nil
}

func (r *request) putMailboxLimits(q adminapi.PutMailboxLimits) (any, error) {
	a, err := r.mailboxOwner(q.App)
	if err != nil {
		return nil, err
	}
	const year, hour = 365 * 24 * 3600_000, 3600_000
	var changes []string
	for _, limit := range []struct {
		name       string
		value, max int64
	}{
		{"max_messages", q.MaxMessages, 1 << 40}, {"max_bytes", q.MaxBytes, 1 << 50},
		{"max_age_ms", q.MaxAgeMS, 100 * year}, {"timeout_ms", q.TimeoutMS, hour}, {"backoff_ms", q.BackoffMS, hour},
	} {
		if limit.value < 0 || limit.value > limit.max {
			return nil, wire.Errorf(wire.CodeBadRequest, "%s, %d, is not between 1 and %d", limit.name, limit.value, limit.max)
		} else if limit.value != 0 {
			changes = append(changes, fmt.Sprint(limit.name, " ", limit.value))
		}
	}
	if len(changes) > 0 {
		limits := mailbox.Limits{Messages: q.MaxMessages, Bytes: q.MaxBytes, Age: q.MaxAgeMS, Timeout: q.TimeoutMS, Backoff: q.BackoffMS}
		if _, err := r.commit(fsm.Command{Mail: limits.Append(nil, a.ID)}); err != nil {
			return nil, err
		}
		_, _ = r.change(fsm.Command{Note: &fsm.Note{Action: "mailbox.set", Target: a.Name, Detail: strings.Join(changes, ", ")}})
	}
	return r.describeMailbox(a), nil
}
