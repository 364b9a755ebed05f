package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/dispatchers"
)

// addressesPerFeed is how many of an app's instances a dispatcher's feed names.
const addressesPerFeed = 4

// putReport checks the size before it decodes, since any app may send a report.
func (r *request) putReport() (any, error) {
	if r.client.EndpointKey {
		// A few endpoints could otherwise push out the reports of their app's dispatchers.
		return nil, wire.Errorf(wire.CodeNotAuthorized, "a dispatcher needs its app's own key to report to the console")
	}
	if size := len(r.frame.Body()); size > adminapi.MaxReportSize {
		return nil, wire.Errorf(wire.CodeTooLarge, "the report has %d bytes; the limit is %d", size, adminapi.MaxReportSize)
	}
	d := adminapi.Dispatcher{App: r.client.App, Session: r.client.Session.ID, Address: r.client.Address, Reported: time.Now()}
	if err := body.Decode(r.frame, &d.Report); err != nil {
		return nil, err
	}
	if err := body.CheckRange("the number of feeds", len(d.Feeds), 0, adminapi.MaxReportApps); err != nil {
		return nil, err
	}
	d.Feeds = slices.Clone(d.Feeds) // drops the spare capacity that decoding left
	return nil, r.reports.Put(d)
}

// dispatcherCursorFormat has the session of the last dispatcher on a page, and the
// position after it, which serves if that dispatcher has gone since.
const dispatcherCursorFormat = "%d-%d"

// getDispatchers answers with the dispatchers after the cursor that fit.
func (r *request) getDispatchers(q adminapi.DispatcherQuery) (any, error) {
	all, start := r.reports.List(time.Now()), 0
	if !q.Stopped {
		// A client of the first release takes any dispatcher that is not stale to be running.
		all = slices.DeleteFunc(all, func(d adminapi.Dispatcher) bool { return d.Stopping })
	}
	if q.Cursor != "" {
		var session uint64
		var position uint16
		if _, err := fmt.Sscanf(q.Cursor, dispatcherCursorFormat, &session, &position); err != nil {
			return nil, errBadCursor(q.Cursor)
		}
		start = 1 + slices.IndexFunc(all, func(d adminapi.Dispatcher) bool { return d.Session == session })
		if start == 0 {
			start = min(max(int(position)-1, 0), len(all))
		}
	}
	var page adminapi.Dispatchers
	r.RunListing(func() {
		r.assess(all[start:])
		r.addInstances(all[start:])
		page.Dispatchers, page.Total = body.Fit(all[start:], r.client.Room.Page), len(all)
	})
	if end := start + len(page.Dispatchers); end < len(all) {
		page.Cursor = fmt.Sprintf(dispatcherCursorFormat, all[end-1].Session, end)
	}
	return page, nil
}

// DispatcherWarnings returns the text of an alert for each app whose dispatchers are in trouble.
func (s *Server) DispatcherWarnings() map[string]string {
	all := s.reports.List(time.Now())
	s.assess(all)
	return dispatchers.Warnings(all)
}

// assess judges each dispatcher by the state of the apps that it posts to.
func (s *Server) assess(list []adminapi.Dispatcher) {
	state := s.Leader.State()
	targets := map[string]dispatchers.Target{} // by app, since many feeds can share one
	lookUp := func(name string) dispatchers.Target {
		if app := state.App(name); app != nil && !targets[name].Exists {
			targets[name] = dispatchers.Target{Exists: true, Parked: s.Mail.Describe(app.ID).Parked}
		}
		return targets[name]
	}
	for i := range list {
		dispatchers.Assess(&list[i], lookUp)
	}
}

// addInstances adds to each feed the connected instances of the app that it posts to.
func (r *request) addInstances(list []adminapi.Dispatcher) {
	state := r.Leader.State()
	addresses := map[string][]string{} // by app, since many feeds can share one
	for _, d := range list {
		for i := range d.Feeds {
			feed := &d.Feeds[i]
			all, known := addresses[feed.App]
			if app := state.App(feed.App); app != nil && !known {
				all = r.Leader.InstanceAddresses(app.ID)
				addresses[feed.App] = all
			}
			feed.Instances, feed.Addresses = len(all), all[:min(len(all), addressesPerFeed)]
		}
	}
}
