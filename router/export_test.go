package router

import (
	"time"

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

// FillAdmission takes all the places for logins that start a session.
func (r *Router) FillAdmission() {
	for range maxStartingSessions {
		_ = r.leadership.Load().accepting.admission.enter(time.Now())
	}
}
