package fsm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/plural"
)

// addSession enters a session into every table that finds it.
func (s *Snapshot) addSession(session *Session) {
	s.sessionsByID.put(session.ID, session)
	s.sessionsByToken.put(session.tokenKey(), session)
	if session.Sn != 0 {
		s.instances.put(keyOfInstance(session.AppID, session.Sn), session)
	}
	s.countSession(session, 1)
	s.sum.toggle(session)
}

// removeSession undoes addSession.
func (s *Snapshot) removeSession(session *Session) {
	s.sessionsByID.delete(session.ID)
	s.sessionsByToken.delete(session.tokenKey())
	if session.Sn != 0 {
		s.instances.delete(keyOfInstance(session.AppID, session.Sn))
	}
	s.countSession(session, -1)
	s.sum.toggle(session)
}

// countSession adds delta to the count of the app's sessions and, for an endpoint's
// session, to that of each service that it offers.
func (s *Snapshot) countSession(session *Session, delta int) {
	count := s.sessionCounts.get(session.AppID)
	*count.like(session) += delta
	s.sessionCounts.put(session.AppID, count)
	if session.Endpoint == "" {
		return
	}
	for _, offer := range session.Services {
		key := keyOfOffer(session.AppID, offer.ID)
		if count := s.endpointOffers.get(key) + delta; count > 0 {
			s.endpointOffers.put(key, count)
		} else {
			s.endpointOffers.delete(key)
		}
	}
}

// login starts a session. A token that has one already gets that session, so a
// login whose answer was lost can be repeated.
func (t *transaction) login(c *Login) error {
	session := c.Session
	app := t.AppByID(session.AppID)
	if app == nil {
		return refuse(CodeNotFound, "there is no app with id %d", session.AppID)
	}
	if known := t.SessionByToken(app.ID, session.Endpoint, session.Token); known != nil {
		t.result.Session = known
		return nil
	}
	if err := session.check(); err != nil {
		return err
	}
	if err := t.checkEndpoint(app, &session); err != nil {
		return err
	}
	if t.Level() < Level1 && (len(session.Labels) > 0 || session.Standby || session.SlowStart != 0) {
		return refuse(CodeUnavailable, "labels, standby and slow start work once every node of the cluster has been upgraded")
	}
	if t.sessionsByID.get(session.ID) != nil {
		return refuse(CodeUnavailable, "session id %d is taken; try again", session.ID)
	}
	evicted, err := t.chooseSn(app, &session, c.Evict)
	if err != nil {
		return err
	}
	replaced := t.ReplacedBy(&session)
	if evicted == nil && len(replaced) == 0 {
		if err := t.checkSessionRoom(app, &session, c.MaxSessions); err != nil {
			return err
		}
	}
	updated, err := withServices(app, session.Services)
	if err != nil {
		return err
	}
	if err := t.checkProviderRoom(app, updated, session.Services, evicted); err != nil {
		return err
	}

	if evicted != nil {
		t.endSession(evicted, ReasonExpired)
		updated = updated.withDeparture(t.counters.Epoch)
	}
	if updated != app {
		t.changeApp(updated)
	}
	t.addSession(&session)
	t.joinEndpoint(&session) // first, so that the endpoint stays online
	for _, older := range replaced {
		t.endSession(older, ReasonReplaced)
	}
	t.change.Started, t.result.Session = append(t.change.Started, &session), &session
	return nil
}

// checkSessionRoom refuses one more session of its kind, if the app has limit of them.
func (s *Snapshot) checkSessionRoom(app *App, session *Session, limit int) error {
	count := s.sessionCounts.get(app.ID)
	switch {
	case limit <= 0 || *count.like(session) < limit:
		return nil
	case session.Endpoint != "":
		return refuse(CodeLimit, "app %q has reached its limit of %s of endpoints", app.Name, plural.Count(limit, "session"))
	}
	return refuse(CodeLimit, "app %q has reached its limit of %s", app.Name, plural.Count(limit, "session"))
}

func (s *Session) check() error {
	if s.ID == 0 || s.Token == "" {
		return refuse(CodeBadRequest, "a session needs an id and a token")
	}
	return cmp.Or(
		checkLength("the session's token", s.Token, MaxLabel),
		checkLength("the session's name", s.Name, MaxLabel),
		checkLength("the session's sdk", s.SDK, MaxLabel),
		checkLength("the session's address", s.Address, MaxLabel),
		badRequest(names.CheckLabels(s.Labels)),
	)
}

// chooseSn sets the session's Sn, and returns the session that must end for it.
func (t *transaction) chooseSn(app *App, s *Session, evict uint64) (evicted *Session, err error) {
	if len(s.Services) == 0 || s.Endpoint != "" {
		s.Sn = 0
		return nil, nil
	}
	if s.Sn != 0 {
		holder := t.Instance(app.ID, s.Sn)
		if holder != nil && holder.ID != evict {
			return nil, refuse(CodeConflict, "instance %d of app %q is in use by session %d", s.Sn, app.Name, holder.ID)
		}
		return holder, nil
	}
	for sn := 1; sn <= maxInstances; sn++ {
		if t.Instance(app.ID, uint8(sn)) == nil {
			s.Sn = uint8(sn)
			return nil, nil
		}
	}
	return nil, refuse(CodeLimit, "app %q has reached the limit of %d instances with services", app.Name, maxInstances)
}

// endSessions ends those that still exist, and records a departure in each app
// that has lost an instance.
func (t *transaction) endSessions(c *EndSessions) error {
	known := slices.Contains([]string{ReasonLogout, ReasonExpired, ReasonKicked, ReasonBanned, ReasonRevoked}, c.Reason) ||
		c.Reason == ReasonKeyExpired && t.Level() >= Level1
	if !known {
		return refuse(CodeBadRequest, "%s is no reason to end a session", excerpt.Quote(c.Reason))
	}
	departures := map[uint16]uint32{} // the epoch of the last, by app id
	for _, id := range c.IDs {
		session := t.sessionsByID.get(id)
		if session == nil {
			continue
		}
		t.endSession(session, c.Reason)
		if session.Sn != 0 {
			departures[session.AppID] = t.counters.Epoch
		}
	}
	for _, id := range slices.Sorted(maps.Keys(departures)) {
		t.changeApp(t.AppByID(id).withDeparture(departures[id]))
	}
	t.result.Ended = len(t.change.Ended)
	if c.Reason == ReasonKicked {
		t.recordKicks()
	}
	return nil
}

// leave ends a drained session, and records its departure for the unconfirmed
// callers.
func (t *transaction) leave(c *Leave) {
	session := t.sessionsByID.get(c.ID)
	if session == nil {
		return
	}
	before := t.Endpoint(session.AppID, session.Endpoint)
	t.endSession(session, ReasonLogout)
	t.change.Ended[len(t.change.Ended)-1].Drained, t.result.Ended = true, 1

	if session.Endpoint != "" {
		t.limitEndpointDeparture(session, before, c)
		return
	}
	app := *t.AppByID(session.AppID)
	unconfirmed, fits := t.withUnconfirmed(app.Unconfirmed, c.Unconfirmed, t.counters.Epoch)
	if !fits {
		t.changeApp(app.withDeparture(t.counters.Epoch))
		return
	}
	app.LastDeparture, app.Unconfirmed = max(app.LastDeparture, c.Before), unconfirmed
	t.changeApp(&app)
}

// withUnconfirmed returns a copy of old in which the callers have the epoch, without
// the sessions that have ended. It reports whether that is within MaxUnconfirmed.
func (t *transaction) withUnconfirmed(old map[uint64]uint32, callers []uint64, epoch uint32) (unconfirmed map[uint64]uint32, fits bool) {
	unconfirmed = map[uint64]uint32{}
	maps.Copy(unconfirmed, old)
	for _, id := range callers {
		unconfirmed[id] = epoch
	}
	maps.DeleteFunc(unconfirmed, func(id uint64, _ uint32) bool { return t.sessionsByID.get(id) == nil })
	fits = max(len(callers), len(unconfirmed)) <= MaxUnconfirmed
	if len(unconfirmed) == 0 {
		unconfirmed = nil
	}
	return unconfirmed, fits
}

// recordKicks writes the audit entries for the sessions that have just ended.
func (t *transaction) recordKicks() {
	var changes []auditedChange
	for _, ending := range t.change.Ended {
		app := names.JoinAddress(ending.Session.Endpoint, t.AppByID(ending.Session.AppID).Name)
		changes = append(changes, auditedChange{action: "session.kick", target: app, detail: fmt.Sprintf("session %d", ending.Session.ID)})
	}
	t.recordChanges("session.kick", "sessions", changes)
}

// endSession removes a session. If it was an instance, a new epoch begins, which the
// caller must record in the app with withDeparture.
func (t *transaction) endSession(s *Session, reason string) {
	t.removeSession(s)
	if s.Sn != 0 {
		t.advanceEpoch()
	}
	t.leaveEndpoint(s)
	t.change.Ended = append(t.change.Ended, Ending{Session: s, Reason: reason})
}

func (t *transaction) advanceEpoch() {
	t.counters.Epoch++
	t.counters.EpochDue = false
}

// withDeparture returns a copy of the app that has lost an instance in the epoch.
// A leader compares that with the epoch of a resent call, to tell whether an
// instance that is gone may have run it (departures count, failover rule 5).
func (app *App) withDeparture(epoch uint32) *App {
	changed := *app
	changed.LastDeparture, changed.Unconfirmed = epoch, nil
	return &changed
}
