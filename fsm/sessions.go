package fsm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/plural"
)

// addSession enters a session into every table that finds it.
func (s *Snapshot) addSession(session *Session) {
	s.sessionsByID.put(session.ID, session)
	s.sessionsByToken.put(tokenKey{session.AppID, session.Token}, session)
	if session.Sn != 0 {
		s.instances.put(keyOfInstance(session.AppID, session.Sn), session)
	}
	s.sessionCounts.put(session.AppID, s.sessionCounts.get(session.AppID)+1)
	s.sum.toggle(session)
}

// removeSession undoes addSession.
func (s *Snapshot) removeSession(session *Session) {
	s.sessionsByID.delete(session.ID)
	s.sessionsByToken.delete(tokenKey{session.AppID, session.Token})
	if session.Sn != 0 {
		s.instances.delete(keyOfInstance(session.AppID, session.Sn))
	}
	s.sessionCounts.put(session.AppID, s.sessionCounts.get(session.AppID)-1)
	s.sum.toggle(session)
}

// login starts a session. A token that has one already gets that session, so a
// login whose answer was lost can be repeated.
func (t *transaction) login(c *Login) error {
	session := c.Session
	app := t.AppByID(session.AppID)
	if app == nil {
		return refuse(CodeNotFound, "there is no app with id %d", session.AppID)
	}
	if known := t.SessionByToken(app.ID, session.Token); known != nil {
		t.result.Session = known
		return nil
	}
	if err := session.check(); err != nil {
		return err
	}
	if t.sessionsByID.get(session.ID) != nil {
		return refuse(CodeUnavailable, "session id %d is taken; try again", session.ID)
	}
	evicted, err := t.chooseSn(app, &session, c.Evict)
	if err != nil {
		return err
	}
	if evicted == nil && c.MaxSessions > 0 && t.sessionCounts.get(app.ID) >= c.MaxSessions {
		return refuse(CodeLimit, "app %q has reached its limit of %s", app.Name, plural.Count(c.MaxSessions, "session"))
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
		updated = t.withDeparture(updated)
	}
	if updated != app {
		t.changeApp(updated)
	}
	t.addSession(&session)
	t.change.Started, t.result.Session = []*Session{&session}, &session
	return nil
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
	)
}

// chooseSn sets the session's Sn, and returns the session that must end for it.
func (t *transaction) chooseSn(app *App, s *Session, evict uint64) (evicted *Session, err error) {
	if len(s.Services) == 0 {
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
	if !slices.Contains([]string{ReasonLogout, ReasonExpired, ReasonKicked, ReasonBanned, ReasonRevoked}, c.Reason) {
		return refuse(CodeBadRequest, "%s is no reason to end a session", excerpt.Quote(c.Reason))
	}
	departures := map[uint16]*App{}
	for _, id := range c.IDs {
		session := t.sessionsByID.get(id)
		if session == nil {
			continue
		}
		t.endSession(session, c.Reason)
		if session.Sn != 0 {
			departures[session.AppID] = t.withDeparture(t.AppByID(session.AppID))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(departures)) {
		t.changeApp(departures[id])
	}
	t.result.Ended = len(t.change.Ended)
	if c.Reason == ReasonKicked {
		t.recordKicks()
	}
	return nil
}

// leave ends a drained session, and records its departure for the unconfirmed
// callers. It drops the entries of the sessions that have ended.
func (t *transaction) leave(c *Leave) {
	session := t.sessionsByID.get(c.ID)
	if session == nil {
		return
	}
	t.endSession(session, ReasonLogout)
	t.change.Ended[0].Drained, t.result.Ended = true, 1

	app := *t.AppByID(session.AppID)
	unconfirmed := map[uint64]uint32{}
	maps.Copy(unconfirmed, app.Unconfirmed)
	for _, id := range c.Unconfirmed {
		unconfirmed[id] = t.counters.Epoch
	}
	maps.DeleteFunc(unconfirmed, func(id uint64, _ uint32) bool { return t.sessionsByID.get(id) == nil })
	if max(len(c.Unconfirmed), len(unconfirmed)) > MaxUnconfirmed {
		t.changeApp(t.withDeparture(&app))
		return
	}
	app.Unconfirmed = nil
	if len(unconfirmed) > 0 {
		app.Unconfirmed = unconfirmed
	}
	t.changeApp(&app)
}

// recordKicks writes the audit entries for the sessions that have just ended.
func (t *transaction) recordKicks() {
	for _, ending := range t.change.Ended {
		app := t.AppByID(ending.Session.AppID).Name
		if n := len(t.change.Ended); n > maxAuditPerCommand {
			t.recordAudit("session.kick", app, fmt.Sprintf("%d sessions", n))
			return
		}
		t.recordAudit("session.kick", app, fmt.Sprintf("session %d", ending.Session.ID))
	}
}

// endSession removes a session. If it had services, a new epoch begins, which the
// caller must record in the app with withDeparture.
func (t *transaction) endSession(s *Session, reason string) {
	t.removeSession(s)
	if s.Sn != 0 {
		t.counters.Epoch++
	}
	t.change.Ended = append(t.change.Ended, Ending{Session: s, Reason: reason})
}

// withDeparture returns a copy of the app that has lost an instance in this epoch.
// A leader compares that with the epoch of a resent call, to tell whether an
// instance that is gone may have run it (departures count, failover rule 5).
func (t *transaction) withDeparture(app *App) *App {
	changed := *app
	changed.LastDeparture, changed.Unconfirmed = t.counters.Epoch, nil
	return &changed
}
