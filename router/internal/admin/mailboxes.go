package admin

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/alerts"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/delivery"
)

// A mailboxAddress names an app's whole mailbox, or the part of one or all of its endpoints.
type mailboxAddress struct {
	app      *fsm.App
	endpoint string // empty, a name, or names.AllEndpoints
}

func (a mailboxAddress) String() string { return names.JoinAddress(a.endpoint, a.app.Name) }

// single returns the name of the endpoint, if the address is that of a single one.
func (a mailboxAddress) single() string {
	if a.endpoint == names.AllEndpoints {
		return ""
	}
	return a.endpoint
}

// findMailbox takes APP, NAME@APP or *@APP. The endpoint need never have logged in.
func findMailbox(state *fsm.Snapshot, address string) (mailboxAddress, error) {
	endpoint, name := names.SplitAddress(address)
	if endpoint != "" && endpoint != names.AllEndpoints {
		if err := names.CheckAddress(address); err != nil {
			return mailboxAddress{}, wire.Errorf(wire.CodeBadRequest, "%v", err)
		}
	}
	app, err := findApp(state, name)
	return mailboxAddress{app, endpoint}, err
}

// getBacklog describes the client's own mailbox, or one that it may post to. It
// needs no quorum, so that a poster can watch a mailbox cheaply.
func (r *request) getBacklog(q adminapi.Name) (any, error) {
	if err := r.checkBacklog(q.Name); err != nil {
		return nil, err
	}
	address, err := findMailbox(r.Leader.State(), q.Name)
	if err != nil {
		return nil, err
	}
	box := r.summarize(address)
	m := r.fitSummary(address, box)
	if r.client.App == names.ConsoleApp {
		m.AsOf = cutoffOf(box).String()
	}
	if !r.client.MayList {
		m.EndpointsOnline = 0
	}
	return m, nil
}

// checkBacklog says why the client may not know the backlog of an address. That of an
// endpoint tells whether it is online, so it needs what presence does.
func (r *request) checkBacklog(address string) error {
	c := r.client
	endpoint, app := names.SplitAddress(address)
	switch {
	case app == c.App && (c.MayList || endpoint != "" && endpoint == c.Session.Endpoint):
	case !c.Policy.Covers(app) && c.EndpointKey:
		return wire.Errorf(wire.CodeNotAuthorized, "the may_call lists of app %q and of the endpoint's key do not both cover %s", c.App, excerpt.Quote(app))
	case !c.Policy.Covers(app):
		return wire.Errorf(wire.CodeNotAuthorized, "the may_call list of app %q does not cover %s", c.App, excerpt.Quote(app))
	case endpoint != "" && !c.MayList:
		return wire.Errorf(wire.CodeNotAuthorized, "the endpoint's key does not allow it to ask about other endpoints")
	}
	return nil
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
	if q.Endpoints != "" {
		return r.listEndpointMailboxes(state, q, size)
	}
	apps := slices.DeleteFunc(r.appsWithMailboxes(state), func(app *fsm.App) bool { return app.Name <= q.After })
	page := adminapi.MailboxPage{Mailboxes: []adminapi.Mailbox{}}
	if q.After == "" {
		page.Alerts, page.Cursor = r.alertsAfter(q.Cursor)
	}
	r.RunListing(func() {
		for _, app := range apps[:min(size, len(apps))] {
			page.Mailboxes = append(page.Mailboxes, r.fitMailbox(mailboxAddress{app: app}))
		}
		page.Mailboxes = body.Fit(page.Mailboxes, r.client.Room.Page/2)
	})
	page.More = len(page.Mailboxes) < len(apps)
	return page, nil
}

// listEndpointMailboxes answers with a page of the endpoints that have messages or limits of their own.
func (r *request) listEndpointMailboxes(state *fsm.Snapshot, q adminapi.MailboxQuery, size int) (any, error) {
	app, err := findApp(state, q.Endpoints)
	if err != nil {
		return nil, err
	}
	size = min(size, delivery.MaxBulkMessages) // the search holds the mailboxes' lock
	found, err := r.Mail.EndpointsWithMessages(app.ID, q.After, size+1)
	if err != nil {
		return nil, wire.Errorf(wire.CodeUnavailable, "%v", err)
	}
	for name := range r.Mail.OwnLimits(app.ID) {
		if name > q.After {
			found = append(found, name)
		}
	}
	slices.Sort(found)
	found = slices.Compact(found)
	page := adminapi.MailboxPage{Mailboxes: []adminapi.Mailbox{}}
	r.RunListing(func() {
		for _, name := range found[:min(size, len(found))] {
			page.Mailboxes = append(page.Mailboxes, r.fitMailbox(mailboxAddress{app, name}))
		}
		page.Mailboxes = body.Fit(page.Mailboxes, r.client.Room.Page)
	})
	page.More = len(page.Mailboxes) < len(found)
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
func (r *request) fitMailbox(address mailboxAddress) adminapi.Mailbox {
	return r.fitSummary(address, r.summarize(address))
}

// fitSummary is fitMailbox for a mailbox that has been summarized already.
func (r *request) fitSummary(address mailboxAddress, box mailbox.Summary) adminapi.Mailbox {
	m := r.describeMailbox(address, box)
	m.Services = body.Fit(m.Services, r.client.Room.Record()/2)
	if r.client.App == names.ConsoleApp {
		// The app was read before the limits, so the version is never newer than they are.
		m.Version = r.Leader.State().Version(address.app)
	}
	return m
}

// putMailboxLimits changes those of the limits that are not 0.
func (r *request) putMailboxLimits(q adminapi.PutMailboxLimits) (any, error) {
	address, err := findMailbox(r.Leader.State(), q.App)
	if err != nil {
		return nil, err
	}
	if err := q.Check(); err != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	if err := r.checkLevel(q.NeededFeature()); err != nil {
		return nil, err
	}
	var changes []string
	if q.Reset {
		changes = append(changes, "reset")
	}
	limits := storedLimits(&q.MailboxLimits)
	if limits != (mailbox.Limits{}) {
		changes = append(changes, limits.Describe())
	}
	if len(changes) == 0 {
		return r.fitMailbox(address), r.checkVersion(address.app.Name, q.Condition)
	}
	if err := r.commitLimits(address, limits, q); err != nil {
		return nil, err
	}
	_ = r.audit("mailbox.set", address.String(), strings.Join(changes, ", ")) // the limits hold whether or not the record says so
	// The answer has the app's new version.
	address.app = cmp.Or(r.Leader.State().AppByID(address.app.ID), address.app)
	return r.fitMailbox(address), nil
}

func (r *request) commitLimits(address mailboxAddress, limits mailbox.Limits, q adminapi.PutMailboxLimits) error {
	app := address.app
	var command fsm.Command
	switch {
	case address.endpoint == "" && q.Reset:
		return wire.Errorf(wire.CodeBadRequest, "only the limits of NAME@APP or *@APP can be reset")
	case r.Leader.State().Level() >= fsm.Level1:
		command.PutMailbox = &fsm.PutMailbox{App: app.Name, Endpoint: address.endpoint, Reset: q.Reset, Limits: limits, IfVersion: q.IfVersion}
	case address.endpoint == "":
		command.Mail = limits.Append(nil, app.ID)
	default:
		return wire.Errorf(wire.CodeUnavailable, "endpoints work once every node of the cluster has been upgraded")
	}
	// The state ignores limits for which it has no room, but still advances the app's version.
	// So the room is checked first, and again in case another admin has just taken the last.
	if err := r.checkRoomForLimits(address, limits, "nothing was changed"); err != nil {
		return err
	}
	if _, err := r.Leader.Commit(command); err != nil {
		return err
	}
	return r.checkRoomForLimits(address, limits, "only the app's version has changed")
}

// checkRoomForLimits fails if the address is that of an endpoint which has no limits of its own,
// and no more endpoints can have any. The error tells the admin the outcome.
func (r *request) checkRoomForLimits(address mailboxAddress, limits mailbox.Limits, outcome string) error {
	app, name := address.app, address.single()
	if name == "" || limits == (mailbox.Limits{}) {
		return nil
	}
	own := r.Mail.OwnLimits(app.ID)
	if _, has := own[name]; has || len(own) < mailbox.MaxEndpointLimits {
		return nil
	}
	return wire.Errorf(wire.CodeLimit, "%d endpoints of app %q have limits of their own, which is the most, so %s; reset some, or set those of *@%s",
		len(own), app.Name, outcome, app.Name)
}

// Mailboxes describes every mailbox, in order of name.
func (s *Server) Mailboxes() (mailboxes []adminapi.Mailbox) {
	for _, app := range s.appsWithMailboxes(s.Leader.State()) {
		address := mailboxAddress{app: app}
		mailboxes = append(mailboxes, s.describeMailbox(address, s.summarize(address)))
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

// summarize returns the counts, the limits and the stored queues of an address.
func (s *Server) summarize(address mailboxAddress) mailbox.Summary {
	if name := address.single(); name != "" {
		part, _ := s.Mail.DescribeEndpoint(address.app.ID, name) // damage stops the node
		return part
	}
	box := s.Mail.Describe(address.app.ID)
	if address.endpoint == "" {
		return box
	}
	box.Limits, box.Parked, box.HeldKeys = s.Mail.EndpointLimits(address.app.ID, ""), box.EndpointParked, box.EndpointHeldKeys
	box.Messages, box.Bytes = box.EndpointWaiting()+box.Parked, box.EndpointBytes
	box.Queues = slices.DeleteFunc(box.Queues, func(q mailbox.QueueSummary) bool { return q.ID != q.ID.Shared() })
	return box
}

// describeMailbox reads only the first message of each queue, for its age.
func (s *Server) describeMailbox(address mailboxAddress, box mailbox.Summary) adminapi.Mailbox {
	m := adminapi.Mailbox{
		App: address.String(), Waiting: box.Messages - box.Parked, Parked: box.Parked, Bytes: box.Bytes,
		Online: s.isOnline(address), Endpoints: box.Endpoints, HeldKeys: box.HeldKeys, Limits: limitsInForce(box.Limits),
	}
	// The limits of *@APP are those of each endpoint, and do not bound its sums.
	if address.endpoint != names.AllEndpoints {
		m.Refused = s.Alerts.Refusals(m.App)
		m.Full = m.Refused > 0 || alerts.AtLimit(box)
	}
	if address.endpoint == "" {
		m.Posted, m.Delivered, m.Failures, m.Refused, m.FellBack = box.Posted, box.Delivered, box.Failures, box.Refused, box.FellBack
	}
	if address.single() == "" {
		m.EndpointsOnline, _ = s.Leader.State().EndpointCounts(address.app.ID)
	}
	waiting := map[int16]int64{}
	maps.Copy(waiting, box.EndpointServices)
	for _, q := range box.Queues {
		if q.ID.Service() == mailbox.Parked {
			continue
		}
		if q.ID.Service() != mailbox.Endpoints {
			waiting[q.ID.Service()] += q.Count
		}
		_, _, _ = s.Mail.ScanEndpoint(q.ID, address.single(), 0, func(_ uint64, first *mailbox.Message) bool {
			if since := time.UnixMilli(first.Since).UTC(); m.Oldest.IsZero() || since.Before(m.Oldest) {
				m.Oldest = since
			}
			return false
		})
	}
	for _, id := range slices.Sorted(maps.Keys(waiting)) {
		service := adminapi.ServiceBacklog{Name: serviceName(address.app, id), Waiting: waiting[id], ForEndpoints: box.EndpointServices[id]}
		if service.Waiting > service.ForEndpoints {
			service.Provider = s.Scheduler.ProviderState(address.app.ID, address.single(), id)
		}
		m.Services = append(m.Services, service)
	}
	return m
}

func (s *Server) isOnline(address mailboxAddress) bool {
	switch id := address.app.ID; address.endpoint {
	case "":
		return slices.ContainsFunc(s.Scheduler.Inspect(id).Instances, func(in adminapi.InstanceStats) bool { return in.Connected })
	case names.AllEndpoints:
		online, _ := s.Leader.State().EndpointCounts(id)
		return online > 0
	default:
		return s.Leader.State().Endpoint(id, address.endpoint).Online()
	}
}

// serviceName falls back on the id for a service that has no name.
func serviceName(app *fsm.App, id int16) string {
	if i := slices.IndexFunc(app.Services, func(s fsm.Service) bool { return s.ID == id }); i >= 0 {
		return app.Services[i].Name
	}
	return strconv.Itoa(int(id))
}
