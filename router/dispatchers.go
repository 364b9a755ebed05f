package router

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

const (
	reportStale   = 5 * adminapi.ReportInterval
	reportKept    = 24 * time.Hour
	maxReports    = 512
	maxAppReports = 64
	// feedAddresses is how many of an app's instances a feed names.
	feedAddresses = 4
)

// dispatchers holds each dispatcher's last report. It is soft state: it ends
// with the term, and those that live report to the next leader within a second.
type dispatchers struct {
	mu        sync.Mutex
	bySession map[uint64]*reporter
}

type reporter struct {
	adminapi.Dispatcher
	pace *rate.Limiter
}

func (r *reporter) stale(now time.Time) bool { return now.Sub(r.Reported) > reportStale }

func (r *request) report() (any, error) {
	if size := len(r.frame.Body()); size > adminapi.MaxReportSize {
		return nil, wire.Errorf(wire.CodeTooLarge, "the report has %d bytes; the limit is %d", size, adminapi.MaxReportSize)
	}
	d := adminapi.Dispatcher{App: r.session.app, Session: r.session.ID, Address: r.conn.from.address, Reported: time.Now()}
	if err := decode(r.frame, &d.Report); err != nil {
		return nil, err
	}
	if err := inRange("the number of feeds", len(d.Feeds), 0, adminapi.MaxReportApps); err != nil {
		return nil, err
	}
	d.Feeds = slices.Clone(d.Feeds) // without the room that decoding left
	return nil, r.dispatchers.put(d)
}

func (all *dispatchers) put(d adminapi.Dispatcher) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	known := all.bySession[d.Session]
	switch {
	case d.Stopping:
		delete(all.bySession, d.Session)
		return nil
	case known == nil:
		if !all.makeRoom(d) {
			return wire.Errorf(wire.CodeLimit, "the leader keeps the reports of %d dispatchers, and of %d per app", maxReports, maxAppReports)
		}
		if all.bySession == nil {
			all.bySession = map[uint64]*reporter{}
		}
		known = &reporter{pace: rate.NewLimiter(rate.Every(adminapi.ReportInterval/2), 4)}
		all.bySession[d.Session] = known
	}
	if !known.pace.AllowN(d.Reported, 1) {
		return wire.Errorf(wire.CodeOverloaded, "a dispatcher may report twice a second")
	}
	known.Dispatcher = d
	return nil
}

// makeRoom gives a new dispatcher the place of the stalest, if it must.
func (all *dispatchers) makeRoom(d adminapi.Dispatcher) bool {
	rivals := slices.Collect(maps.Values(all.bySession))
	own := slices.DeleteFunc(slices.Clone(rivals), func(r *reporter) bool { return r.App != d.App })
	if len(own) >= maxAppReports {
		rivals = own
	} else if len(rivals) < maxReports {
		return true
	}
	oldest := slices.MinFunc(rivals, func(a, b *reporter) int { return a.Reported.Compare(b.Reported) })
	if oldest.stale(d.Reported) {
		delete(all.bySession, oldest.Session)
	}
	return oldest.stale(d.Reported)
}

// list forgets a stale dispatcher after a day, or once it has been started again.
func (all *dispatchers) list(now time.Time) []adminapi.Dispatcher {
	all.mu.Lock()
	defer all.mu.Unlock()
	type identity struct{ app, name, source string }
	latest := map[identity]time.Time{}
	for _, r := range all.bySession {
		if id := (identity{r.App, r.Name, r.Source}); r.Reported.After(latest[id]) {
			latest[id] = r.Reported
		}
	}
	list := []adminapi.Dispatcher{}
	for session, r := range all.bySession {
		d := r.Dispatcher
		d.Stale, d.Feeds = r.stale(now), append([]adminapi.Feed{}, d.Feeds...)
		if d.Stale && (now.Sub(d.Reported) > reportKept || latest[identity{d.App, d.Name, d.Source}].After(d.Reported)) {
			delete(all.bySession, session)
		} else {
			list = append(list, d)
		}
	}
	slices.SortFunc(list, func(a, b adminapi.Dispatcher) int {
		return cmp.Or(cmp.Compare(a.App, b.App), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Source, b.Source), cmp.Compare(a.Session, b.Session))
	})
	return list
}

func (r *request) getDispatchers() (any, error) {
	list := r.dispatchers.list(time.Now())
	addresses := map[string][]string{}
	for _, d := range list {
		for i := range d.Feeds {
			feed := &d.Feeds[i]
			all, known := addresses[feed.App]
			if !known {
				all = r.instanceAddresses(feed.App)
				addresses[feed.App] = all
			}
			feed.Instances, feed.Addresses = len(all), all[:min(len(all), feedAddresses)]
		}
	}
	return adminapi.DispatcherList{Dispatchers: list[:fit(list, r.conn.maxLength)], Total: len(list)}, nil
}

func (t *term) instanceAddresses(name string) (addresses []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.apps[name]; a != nil {
		for _, sn := range slices.Sorted(maps.Keys(a.bySn)) {
			if s := a.bySn[sn]; s.conn != nil {
				addresses = append(addresses, s.from.address)
			}
		}
	}
	return addresses
}
