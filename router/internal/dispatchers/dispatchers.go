// Package dispatchers keeps the last report of each dispatcher, for the console.
//
// Reports are not replicated. They are lost when the leader changes, and the
// dispatchers that are alive report to the next one within a second.
package dispatchers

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
	// A report is marked stale after staleAfter, unless it is the dispatcher's last. Either
	// kind is forgotten after forgetAfter.
	staleAfter  = 5 * adminapi.ReportInterval
	forgetAfter = 24 * time.Hour
	// Any app may report, so the reports are bounded in all and for each app.
	maxReports    = 512
	maxAppReports = 64
)

// Reports holds the reports of one term. The zero value is ready to use.
type Reports struct {
	mu        sync.Mutex // guards bySession and its entries
	bySession map[uint64]*entry
}

type entry struct {
	adminapi.Dispatcher
	limiter     *rate.Limiter // of its reports
	firstReport time.Time
	// replacedOne says that it has taken the place of a stale dispatcher.
	replacedOne bool
}

func (e *entry) stale(now time.Time) bool { return !e.Stopping && now.Sub(e.Reported) > staleAfter }

// ended reports whether the dispatcher has stopped or is stale.
func (e *entry) ended(now time.Time) bool { return e.Stopping || e.stale(now) }

// Put stores a report. Its error is a *wire.Error.
func (r *Reports) Put(d adminapi.Dispatcher) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.bySession[d.Session]
	if d.Stopping && d.Started.IsZero() {
		// The last report of a dispatcher of the first release has no counts.
		if e != nil {
			e.Stopping, e.Reported = true, d.Reported
		}
		return nil
	}
	if e == nil {
		if err := r.makeRoom(d); err != nil {
			return err
		}
		if r.bySession == nil {
			r.bySession = map[uint64]*entry{}
		}
		e = &entry{limiter: rate.NewLimiter(rate.Every(adminapi.ReportInterval/2), 4), firstReport: d.Reported}
		r.bySession[d.Session] = e
	}
	allowed := e.limiter.AllowN(d.Reported, 1)
	if isLast := d.Stopping && !e.Stopping; !allowed && !isLast {
		return wire.Errorf(wire.CodeOverloaded, "a dispatcher may report twice a second")
	}
	e.Dispatcher = d
	return nil
}

// makeRoom evicts the oldest report of a dispatcher that has ended, if a new one would pass
// a limit. It fails if there is none.
func (r *Reports) makeRoom(d adminapi.Dispatcher) error {
	candidates := slices.Collect(maps.Values(r.bySession))
	sameApp := slices.DeleteFunc(slices.Clone(candidates), func(e *entry) bool { return e.App != d.App })
	if len(sameApp) >= maxAppReports {
		candidates = sameApp
	} else if len(candidates) < maxReports {
		return nil
	}
	candidates = slices.DeleteFunc(candidates, func(e *entry) bool { return !e.ended(d.Reported) })
	if len(candidates) == 0 {
		return wire.Errorf(wire.CodeLimit, "the leader keeps the reports of %d dispatchers, and of %d per app", maxReports, maxAppReports)
	}
	delete(r.bySession, slices.MinFunc(candidates, byLastReport).Session)
	return nil
}

func byLastReport(a, b *entry) int { return a.Reported.Compare(b.Reported) }

// forgetEnded forgets a dispatcher that has ended after a day, or once it has been started again.
//
// One that is started again has a new session, but the same app, name and source. So may others
// that run beside it. A successor is therefore one that first reported after the last report of
// the old one, and it stands in for only one that is stale.
func (r *Reports) forgetEnded(now time.Time) {
	type identity struct{ app, name, source string }
	peers := map[identity][]*entry{} // oldest first
	for _, e := range slices.SortedFunc(maps.Values(r.bySession), func(a, b *entry) int { return a.firstReport.Compare(b.firstReport) }) {
		id := identity{e.App, e.Name, e.Source}
		peers[id] = append(peers[id], e)
	}
	for _, e := range slices.SortedFunc(maps.Values(r.bySession), byLastReport) {
		if !e.ended(now) {
			continue
		}
		same := peers[identity{e.App, e.Name, e.Source}]
		successor := slices.IndexFunc(same, func(next *entry) bool {
			return next.firstReport.After(e.Reported) && (e.Stopping || !next.replacedOne)
		})
		if successor >= 0 && !e.Stopping {
			same[successor].replacedOne = true
		}
		if successor >= 0 || now.Sub(e.Reported) > forgetAfter {
			delete(r.bySession, e.Session)
		}
	}
}

// List returns copies of the reports, in order of app and name.
func (r *Reports) List(now time.Time) []adminapi.Dispatcher {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetEnded(now)
	list := []adminapi.Dispatcher{}
	for _, e := range r.bySession {
		d := e.Dispatcher
		d.Stale, d.Feeds = e.stale(now), append([]adminapi.Feed{}, d.Feeds...)
		list = append(list, d)
	}
	slices.SortFunc(list, func(a, b adminapi.Dispatcher) int {
		return cmp.Or(cmp.Compare(a.App, b.App), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Source, b.Source), cmp.Compare(a.Session, b.Session))
	})
	return list
}
