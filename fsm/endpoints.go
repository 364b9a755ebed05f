package fsm

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/names"
)

// endpointTables hold the endpoints of all apps, and their latest changes of presence.
type endpointTables struct {
	// Only replaceEndpoint writes to these two.
	byName  table[endpointKey, *Endpoint]
	offline table[revisionKey, *Endpoint] // so that the one longest away is forgotten first

	changes table[revisionKey, *PresenceChange]
	totals  table[uint16, endpointTotals] // by app id; they follow from the other tables
}

type endpointKey struct {
	app  uint16
	name string
}

func (k endpointKey) compare(other endpointKey) int {
	if k.app != other.app {
		return cmp.Compare(k.app, other.app)
	}
	return strings.Compare(k.name, other.name)
}

type endpointTotals struct {
	online, offline int
	changes         int    // that are kept
	revision        uint64 // of the last change
}

func newEndpointTables() endpointTables {
	return endpointTables{
		byName:  newTable[endpointKey, *Endpoint](endpointKey.compare),
		offline: newTable[revisionKey, *Endpoint](revisionKey.compare),
		changes: newTable[revisionKey, *PresenceChange](revisionKey.compare),
		totals:  newTable[uint16, endpointTotals](cmp.Compare),
	}
}

func (e endpointTables) clone() endpointTables {
	return endpointTables{e.byName.clone(), e.offline.clone(), e.changes.clone(), e.totals.clone()}
}

// Online reports whether the endpoint, which may be nil, has a session.
func (e *Endpoint) Online() bool { return e != nil && len(e.Sessions) > 0 }

// Endpoint returns the app's endpoint with the name.
func (s *Snapshot) Endpoint(app uint16, name string) *Endpoint {
	return s.endpoints.byName.get(endpointKey{app, name})
}

// Endpoints yields the app's endpoints in order of name, from the name first on.
func (s *Snapshot) Endpoints(app uint16, first string) iter.Seq[*Endpoint] {
	return s.endpoints.byName.between(endpointKey{app, first}, endpointKey{app: app + 1})
}

// EndpointCounts returns how many of the app's endpoints are online, and how many
// others the state remembers.
func (s *Snapshot) EndpointCounts(app uint16) (online, offline int) {
	totals := s.endpoints.totals.get(app)
	return totals.online, totals.offline
}

// OnlineEndpoints counts the endpoints of all apps that are online.
func (s *Snapshot) OnlineEndpoints() (online int) {
	for totals := range s.endpoints.totals.all() {
		online += totals.online
	}
	return online
}

// EndpointDeparture returns the epoch of the endpoint's last departure that counts for
// the calling session. A resent call with an earlier epoch may have run in a session that
// has ended (failover rules 5 and 11).
func (s *Snapshot) EndpointDeparture(app uint16, name string, caller uint64) uint32 {
	if e := s.Endpoint(app, name); e != nil {
		return max(e.LastDeparture, e.Unconfirmed[caller])
	}
	if record := s.AppByID(app); record != nil {
		return record.ForgottenDeparture
	}
	return 0
}

// EpochDue reports whether the leader should commit an [AdvanceEpoch] soon.
//
// Endpoints leave so often that an epoch for each would use all epochs up. So their
// departures are recorded under the next one, and count for every call until it begins.
func (s *Snapshot) EpochDue() bool { return s.counters.EpochDue }

// ReplacedBy returns the sessions that the login of session would replace.
func (s *Snapshot) ReplacedBy(session *Session) (replaced []*Session) {
	if !session.isOfEndpoint() {
		return nil
	}
	e := s.Endpoint(session.AppID, session.Endpoint)
	if e == nil {
		return nil
	}
	for i, id := range e.Sessions {
		tooMany := len(e.Sessions)-i >= MaxEndpointSessions
		if other := s.Session(id); other != nil && (tooMany || !session.Several || !other.Several) {
			replaced = append(replaced, other)
		}
	}
	return replaced
}

// isOfEndpoint reports whether the session is among the Sessions of an endpoint.
func (s *Session) isOfEndpoint() bool { return s.Endpoint != "" && !s.CallOnly }

func errNoEndpoints() error {
	return refuse(CodeUnavailable, "endpoints work once every node of the cluster has been upgraded")
}

// checkEndpoint checks the fields of a new session that are about its name.
func (t *transaction) checkEndpoint(app *App, s *Session) error {
	switch {
	case s.Endpoint == "" && (s.Several || s.CallOnly):
		return refuse(CodeBadRequest, "several and call_only are for a login with an endpoint's name")
	case s.Endpoint == "":
		return nil
	case t.Level() < Level1:
		return errNoEndpoints()
	case s.CallOnly && len(s.Services) > 0:
		return refuse(CodeBadRequest, "a login with call_only cannot have services")
	}
	address := names.JoinAddress(s.Endpoint, app.Name)
	if s.CallOnly && t.countCallOnly(app.ID, s.Endpoint) >= MaxCallOnlySessions {
		return refuse(CodeLimit, "%s has reached the limit of %d sessions that only make calls", address, MaxCallOnlySessions)
	}
	return badRequest(names.CheckAddress(address))
}

func (s *Snapshot) countCallOnly(app uint16, name string) (count int) {
	for session := range s.NamedSessions(app, name) {
		if session.CallOnly {
			count++
		}
	}
	return count
}

// replaceEndpoint puts one record in the place of another. Either may be nil.
func (s *Snapshot) replaceEndpoint(old, e *Endpoint) {
	app, tables := cmp.Or(old, e).AppID, s.endpoints
	totals := tables.totals.get(app)
	if old != nil {
		if old.Online() {
			totals.online--
		} else {
			totals.offline--
			tables.offline.delete(revisionKey{app, old.Revision})
		}
		s.sum.toggle(old)
	}
	if e == nil {
		tables.byName.delete(endpointKey{app, old.Name})
	} else {
		if e.Online() {
			totals.online++
		} else {
			totals.offline++
			tables.offline.put(revisionKey{app, e.Revision}, e)
		}
		tables.byName.put(endpointKey{app, e.Name}, e)
		s.sum.toggle(e)
	}
	tables.totals.put(app, totals)
}

// joinEndpoint adds a new session to its endpoint, if it has one.
func (t *transaction) joinEndpoint(s *Session) {
	if !s.isOfEndpoint() {
		return
	}
	old := t.Endpoint(s.AppID, s.Endpoint)
	e := Endpoint{AppID: s.AppID, Name: s.Endpoint, LastDeparture: t.AppByID(s.AppID).ForgottenDeparture}
	if old != nil {
		e = *old
	}
	e.Sessions = slices.Concat(e.Sessions, []uint64{s.ID})
	if !old.Online() {
		t.changePresence(&e, t.command.At)
	}
	t.replaceEndpoint(old, &e)
}

// leaveEndpoint takes a session that has ended from its endpoint, if it has one.
func (t *transaction) leaveEndpoint(s *Session) {
	old := t.Endpoint(s.AppID, s.Endpoint)
	if !s.isOfEndpoint() || old == nil {
		return
	}
	e := *old
	e.Sessions = slices.DeleteFunc(slices.Clone(e.Sessions), func(id uint64) bool { return id == s.ID })
	if len(s.Services) > 0 {
		e.LastDeparture, e.Unconfirmed = t.counters.Epoch+1, nil
		t.counters.EpochDue = true
	}
	if !e.Online() {
		e.Sessions = nil
		t.changePresence(&e, t.lastSeen(s))
	}
	t.replaceEndpoint(old, &e)
	if _, offline := t.EndpointCounts(s.AppID); offline > maxOfflineEndpoints {
		t.forget(s.AppID, t.endpoints.offline.first(revisionKey{app: s.AppID}))
	}
}

// lastSeen returns when the client of a session that the command ends was last seen.
func (t *transaction) lastSeen(s *Session) time.Time {
	if c := t.command.EndSessions; c != nil {
		if at, ok := c.LastSeen[s.ID]; ok && checkTime("", at) == nil {
			return at
		}
	}
	return t.command.At
}

// limitEndpointDeparture makes the departure of a drained session, which has just been
// recorded for all callers, count only as the command says. before is its endpoint as it was.
func (t *transaction) limitEndpointDeparture(s *Session, before *Endpoint, c *Leave) {
	old := t.Endpoint(s.AppID, s.Endpoint)
	if before == nil || old == nil || len(s.Services) == 0 {
		return
	}
	if unconfirmed, fits := t.withUnconfirmed(before.Unconfirmed, c.Unconfirmed, old.LastDeparture); fits {
		e := *old
		e.LastDeparture, e.Unconfirmed, e.LastLeave = max(before.LastDeparture, c.Before), unconfirmed, old.LastDeparture
		t.replaceEndpoint(old, &e)
	}
}

// forget drops the records of offline endpoints. Their departures then count for every
// name of the app that has no record.
func (t *transaction) forget(id uint16, endpoints ...*Endpoint) {
	app := *t.AppByID(id)
	before := app.ForgottenDeparture
	for _, e := range endpoints {
		t.replaceEndpoint(e, nil)
		app.ForgottenDeparture = max(app.ForgottenDeparture, e.LastDeparture, e.LastLeave)
	}
	if app.ForgottenDeparture != before {
		t.changeApp(&app)
	}
}

// forgetEndpoints drops all that is known of the endpoints of an app whose sessions
// have ended, and returns the app as it then is.
func (t *transaction) forgetEndpoints(app uint16) *App {
	t.forget(app, slices.Collect(t.Endpoints(app, ""))...)
	t.forgetPresenceChanges(app)
	t.endpoints.totals.delete(app)
	return t.AppByID(app)
}
