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
	// A report is marked stale after staleAfter, and forgotten after forgetAfter.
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
	limiter *rate.Limiter // of its reports
}

func (e *entry) stale(now time.Time) bool { return now.Sub(e.Reported) > staleAfter }

// Put stores a report, or removes the sender's if it is stopping. Its error is a
// *wire.Error.
func (r *Reports) Put(d adminapi.Dispatcher) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d.Stopping {
		delete(r.bySession, d.Session)
		return nil
	}
	e := r.bySession[d.Session]
	if e == nil {
		if err := r.makeRoom(d); err != nil {
			return err
		}
		if r.bySession == nil {
			r.bySession = map[uint64]*entry{}
		}
		e = &entry{limiter: rate.NewLimiter(rate.Every(adminapi.ReportInterval/2), 4)}
		r.bySession[d.Session] = e
	}
	allowed := e.limiter.AllowN(d.Reported, 1)
	if !allowed {
		return wire.Errorf(wire.CodeOverloaded, "a dispatcher may report twice a second")
	}
	e.Dispatcher = d
	return nil
}

// makeRoom evicts the oldest report if a new dispatcher would pass a limit. It
// fails if that report is not stale.
func (r *Reports) makeRoom(d adminapi.Dispatcher) error {
	candidates := slices.Collect(maps.Values(r.bySession))
	sameApp := slices.DeleteFunc(slices.Clone(candidates), func(e *entry) bool { return e.App != d.App })
	if len(sameApp) >= maxAppReports {
		candidates = sameApp
	} else if len(candidates) < maxReports {
		return nil
	}
	oldest := slices.MinFunc(candidates, func(a, b *entry) int { return a.Reported.Compare(b.Reported) })
	if !oldest.stale(d.Reported) {
		return wire.Errorf(wire.CodeLimit, "the leader keeps the reports of %d dispatchers, and of %d per app", maxReports, maxAppReports)
	}
	delete(r.bySession, oldest.Session)
	return nil
}

// List returns copies of the reports, in order of app and name. It forgets a
// stale dispatcher after a day, or once that has been started again.
func (r *Reports) List(now time.Time) []adminapi.Dispatcher {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A dispatcher that is started again has a new session, but the same identity.
	type identity struct{ app, name, source string }
	latest := map[identity]time.Time{}
	for _, e := range r.bySession {
		if id := (identity{e.App, e.Name, e.Source}); e.Reported.After(latest[id]) {
			latest[id] = e.Reported
		}
	}
	list := []adminapi.Dispatcher{}
	for session, e := range r.bySession {
		d := e.Dispatcher
		d.Stale, d.Feeds = e.stale(now), append([]adminapi.Feed{}, d.Feeds...)
		restarted := latest[identity{d.App, d.Name, d.Source}].After(d.Reported)
		if d.Stale && (restarted || now.Sub(d.Reported) > forgetAfter) {
			delete(r.bySession, session)
		} else {
			list = append(list, d)
		}
	}
	slices.SortFunc(list, func(a, b adminapi.Dispatcher) int {
		return cmp.Or(cmp.Compare(a.App, b.App), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Source, b.Source), cmp.Compare(a.Session, b.Session))
	})
	return list
}
