package admin

import (
	"slices"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
)

// addressesPerFeed is how many of an app's instances a dispatcher's feed names.
const addressesPerFeed = 4

// putReport checks the size before it decodes, since any app may send a report.
func (r *request) putReport() (any, error) {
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

// getDispatchers adds to each feed the connected instances of the app that it posts to.
func (r *request) getDispatchers() (any, error) {
	list, state := r.reports.List(time.Now()), r.Leader.State()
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
	return adminapi.DispatcherList{Dispatchers: body.Fit(list, r.MaxLength), Total: len(list)}, nil
}
