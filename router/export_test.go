package router

import (
	"time"
	"weak"

	"github.com/soe-router/soe/fsm"
)

// ListSessions scans the sessions as an admin's listing does, and calls visit in
// the middle of the scan, once for each.
func (r *Router) ListSessions(visit func()) {
	server := r.leadership.Load().accepting.admin
	server.RunListing(func() {
		for range server.Leader.Sessions(func(*fsm.Session) bool { return true }) {
			visit()
		}
	})
}

// SweepKeysAt does what a sweep at that time does before it commits.
func (r *Router) SweepKeysAt(at time.Time) (expired []uint64) {
	return r.leadership.Load().accepting.sessions.markExpiredKeys(at)
}

// FillAdmission takes all the places for logins that start a session.
func (r *Router) FillAdmission() {
	for range maxStartingSessions {
		_ = r.leadership.Load().accepting.admission.enter(time.Now())
	}
}

// Links returns how many trunks an edge keeps open.
func Links() int { return linkCount() }

// WatchTerm returns a function that reports whether the present term has been collected.
func (r *Router) WatchTerm() (isFreed func() bool) {
	t := weak.Make(r.leadership.Load().accepting)
	return func() bool { return t.Value() == nil }
}
