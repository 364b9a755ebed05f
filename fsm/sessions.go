package fsm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

func (t *tables) addSession(s *Session) {
	e := t.appsByID[s.AppID]
	t.sessions[s.ID], e.byToken[s.Token] = s, s
	if s.Sn != 0 {
		e.bySn[s.Sn] = s
	}
	t.sum.toggle(s)
}

func (t *step) login(c *Login) error {
	session := c.Session
	e := t.appsByID[session.AppID]
	if e == nil {
		return refuse(CodeNotFound, "there is no app with id %d", session.AppID)
	}
	if known := e.byToken[session.Token]; known != nil {
		t.result.Session = known
		return nil
	}
	if err := session.check(); err != nil {
		return err
	}
	if t.sessions[session.ID] != nil {
		return refuse(CodeUnavailable, "session id %d is taken; try again", session.ID)
	}
	evicted, err := e.chooseSn(&session, c.Evict)
	if err != nil {
		return err
	}
	if evicted == nil && c.MaxSessions > 0 && len(e.byToken) >= c.MaxSessions {
		return refuse(CodeLimit, "app %q has reached its limit of %d sessions", e.Name, c.MaxSessions)
	}
	app, err := withServices(e.App, session.Services)
	if err != nil {
		return err
	}

	if evicted != nil {
		t.end(evicted, ReasonExpired)
		app = t.departed(app)
	}
	if app != e.App {
		t.changeApp(app)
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
func (e *appEntry) chooseSn(s *Session, evict uint64) (evicted *Session, err error) {
	if len(s.Services) == 0 {
		s.Sn = 0
		return nil, nil
	}
	if s.Sn != 0 {
		holder := e.bySn[s.Sn]
		if holder != nil && holder.ID != evict {
			return nil, refuse(CodeConflict, "instance %d of app %q is in use by session %d", s.Sn, e.Name, holder.ID)
		}
		return holder, nil
	}
	for sn := 1; sn <= MaxInstances; sn++ {
		if e.bySn[uint8(sn)] == nil {
			s.Sn = uint8(sn)
			return nil, nil
		}
	}
	return nil, refuse(CodeLimit, "app %q has reached the limit of %d instances with services", e.Name, MaxInstances)
}

func (t *step) endSessions(c *EndSessions) error {
	if !slices.Contains([]string{ReasonLogout, ReasonExpired, ReasonKicked, ReasonBanned, ReasonRevoked}, c.Reason) {
		return refuse(CodeBadRequest, "%.80q is no reason to end a session", c.Reason)
	}
	departures := map[uint16]*App{}
	for _, id := range c.IDs {
		session := t.sessions[id]
		if session == nil {
			continue
		}
		t.end(session, c.Reason)
		if session.Sn != 0 {
			departures[session.AppID] = t.departed(t.appsByID[session.AppID].App)
		}
	}
	for _, app := range sortApps(slices.Collect(maps.Values(departures))) {
		t.changeApp(app)
	}
	t.result.Ended = len(t.change.Ended)
	if c.Reason == ReasonKicked {
		t.recordKicks()
	}
	return nil
}

func (t *step) recordKicks() {
	for _, ending := range t.change.Ended {
		app := t.appsByID[ending.Session.AppID].Name
		if n := len(t.change.Ended); n > auditOneByOne {
			t.record("session.kick", app, fmt.Sprintf("%d sessions", n))
			return
		}
		t.record("session.kick", app, fmt.Sprintf("session %d", ending.Session.ID))
	}
}

// end removes a session. If it had services, a new epoch begins, which the
// caller must record in the app.
func (t *step) end(s *Session, reason string) {
	e := t.appsByID[s.AppID]
	delete(t.sessions, s.ID)
	delete(e.byToken, s.Token)
	if s.Sn != 0 {
		delete(e.bySn, s.Sn)
		t.Epoch++
	}
	t.sum.toggle(s)
	t.change.Ended = append(t.change.Ended, Ending{Session: s, Reason: reason})
}

func (t *step) departed(app *App) *App {
	changed := *app
	changed.LastDeparture = t.Epoch
	return &changed
}
