package router

import (
	"bytes"
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/google/btree"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/router/internal/banlist"
)

// An enforcer knows which sessions must next be checked against keys and bans. It finds
// them through indexes, so the work grows with the sessions concerned and not with all.
type enforcer struct {
	// running is held for a whole check, so that an admin's change is not answered
	// while another goroutine is still enforcing it.
	running sync.Mutex

	mu      sync.Mutex // guards the fields below
	bansDue bool
	// keysDue has the apps whose sessions must be checked against their keys, by id,
	// each with the time from which that is due.
	keysDue map[uint16]time.Time
}

// note records what a change may have shut out. before is nil for the first change of a term.
func (e *enforcer) note(before *fsm.Snapshot, change *fsm.Change) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.bansDue = e.bansDue || change.BansChanged
	for _, app := range change.Apps {
		var old *fsm.App
		if before != nil {
			old = before.AppByID(app.ID)
		}
		if old != nil && !sameKeys(old, app) {
			e.checkKeysAt(app.ID, time.Time{})
		} else if old == nil && app.PreviousKey != nil {
			e.checkKeysAt(app.ID, app.PreviousUntil) // no session has shown its key yet
		}
	}
}

func sameKeys(x, y *fsm.App) bool {
	return bytes.Equal(x.PublicKey, y.PublicKey) && bytes.Equal(x.PreviousKey, y.PreviousKey) && x.PreviousUntil.Equal(y.PreviousUntil)
}

// checkKeysAt has the app's sessions checked at the given time, unless that is due
// sooner. The caller holds e.mu.
func (e *enforcer) checkKeysAt(app uint16, at time.Time) {
	if e.keysDue == nil {
		e.keysDue = map[uint16]time.Time{}
	}
	if due, ok := e.keysDue[app]; !ok || at.Before(due) {
		e.keysDue[app] = at
	}
}

// takeDue returns what must be checked now. An app whose previous key still works is
// due again when that stops.
func (e *enforcer) takeDue(state func() *appliedState, now time.Time) (bans bool, apps []uint16) {
	e.mu.Lock()
	defer e.mu.Unlock()
	bans, e.bansDue = e.bansDue, false
	for id, due := range e.keysDue {
		if now.Before(due) {
			continue
		}
		apps = append(apps, id)
		if app := state().AppByID(id); app != nil && app.PreviousUntil.After(now) {
			e.keysDue[id] = app.PreviousUntil
		} else {
			delete(e.keysDue, id)
		}
	}
	return bans, apps
}

// retry makes what takeDue has returned due again.
func (e *enforcer) retry(bans bool, apps []uint16) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.bansDue = e.bansDue || bans
	for _, id := range apps {
		e.checkKeysAt(id, time.Time{})
	}
}

// enforceAccess ends the sessions that are banned, or whose key no longer works.
func (t *term) enforceAccess() {
	e, now := &t.enforcer, time.Now()
	e.running.Lock()
	defer e.running.Unlock()
	bans, apps := e.takeDue(t.state, now)
	// This also waits for an attach that may have accepted a key which has expired since.
	expired := t.sessions.markExpiredKeys(now)
	var banned []uint64
	if bans {
		banned = t.bannedSessions()
	}
	err := t.endSessions(banned, fsm.ReasonBanned)
	if err == nil {
		err = t.endSessions(t.revokedSessions(apps), fsm.ReasonRevoked)
	}
	if err == nil {
		err = t.endSessions(expired, fsm.ReasonKeyExpired)
	}
	if err != nil {
		e.retry(bans, apps) // at the next sweep
	}
	t.announceRotations(apps)
}

// announceRotations is conn.announceRotation for all the connections of the apps.
func (t *term) announceRotations(apps []uint16) {
	b := t.newBatch()
	defer b.frames.Flush()
	for _, app := range apps {
		for s := range t.sessions.of(t.state().AppSessions(app)) {
			// One that is attaching right now announces it by itself.
			if c := s.attachment.Load().conn; c != nil && c.session.Load() != nil {
				c.announceRotation(b)
			}
		}
	}
}

// bannedSessions finds the sessions under each ban, while logins and changes go on.
func (t *term) bannedSessions() []uint64 {
	banned := map[uint64]bool{}
	state := t.state()
	for _, ban := range state.Bans() {
		if !banlist.InForce(&ban, time.Now()) {
			continue
		}
		for s := range t.sessionsUnder(state.Snapshot, ban) {
			// The state is read after the attachment. An older one could condemn a login
			// that came after the end of a ban. Until a session has resumed in this term,
			// its present address is not known, and its login will be checked.
			a, address := s.attachment.Load(), ""
			if a.key != nil {
				address = a.from.address
			}
			if t.state().bans.Match(s.client(), address, time.Now()) != nil {
				banned[s.ID] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(banned))
}

// sessionsUnder yields the sessions that a ban names.
func (t *term) sessionsUnder(state *fsm.Snapshot, ban fsm.Ban) iter.Seq[*session] {
	endpoint, name := names.SplitAddress(ban.App)
	switch app := state.App(name); {
	case app == nil:
		return slices.Values(t.sessions.inRange(ban.CIDR))
	case endpoint == "":
		return t.sessions.of(state.AppSessions(app.ID))
	default:
		return t.sessions.of(state.NamedSessions(app.ID, endpoint))
	}
}

// revokedSessions finds those of the apps' sessions whose key no longer works.
func (t *term) revokedSessions(apps []uint16) (revoked []uint64) {
	for _, app := range apps {
		for s := range t.sessions.of(t.state().AppSessions(app)) {
			// An older state than the attachment could condemn a login that came after a new key.
			if key := s.attachment.Load().key; key != nil && !t.state().keyWorks(s.app, key.AppKey, time.Now()) {
				revoked = append(revoked, s.ID)
			}
		}
	}
	return revoked
}

// An accessIndex finds the sessions that have logged in or resumed in this term, by
// what can shut them out. The lock of the session table guards it.
type accessIndex struct {
	byIP *btree.BTreeG[sessionAtIP]
	// byExpiry has those with an endpoint's key, by the time since 1970 at which it expires.
	byExpiry deadline.Heap[session]
}

type sessionAtIP struct {
	ip      netip.Addr
	id      uint64
	session *session
}

func newAccessIndex() accessIndex {
	return accessIndex{byIP: btree.NewG(32, func(x, y sessionAtIP) bool {
		return cmp.Or(x.ip.Compare(y.ip), cmp.Compare(x.id, y.id)) < 0
	})}
}

func sinceUnixEpoch(t time.Time) time.Duration { return t.Sub(time.Unix(0, 0)) }

// add enters a session whose attachment has a key.
func (x *accessIndex) add(s *session, a *attachment) {
	x.byIP.ReplaceOrInsert(sessionAtIP{banlist.IP(a.from.address), s.ID, s})
	if a.key.isEndpointKey() {
		x.byExpiry.Set(&s.keyExpiry, s, sinceUnixEpoch(a.key.expiry()))
	}
}

// remove takes a session out, if it is there. Its attachment must still have the address that add saw.
func (x *accessIndex) remove(s *session) {
	if a := s.attachment.Load(); a.key != nil {
		x.byIP.Delete(sessionAtIP{ip: banlist.IP(a.from.address), id: s.ID})
		x.byExpiry.Remove(&s.keyExpiry)
	}
}

// setAttachment gives a session an attachment with a new key or address. The caller holds t.mu.
func (t *sessionTable) setAttachment(s *session, a *attachment) {
	t.access.remove(s)
	s.attachment.Store(a)
	t.access.add(s, a)
}

// inRange returns the sessions whose last connection came from the range, which is masked or zero.
func (t *sessionTable) inRange(prefix netip.Prefix) (sessions []*session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.access.byIP.AscendGreaterOrEqual(sessionAtIP{ip: prefix.Addr()}, func(entry sessionAtIP) bool {
		if !prefix.Contains(entry.ip) {
			return false
		}
		sessions = append(sessions, entry.session)
		return true
	})
	return sessions
}

// markExpiredKeys returns the sessions whose endpoint's key has expired, and does so again
// at each later sweep until they have ended. From now on they can get no new key, since
// their end may be committed at any moment.
func (t *sessionTable) markExpiredKeys(now time.Time) (ids []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	heap, at := &t.access.byExpiry, sinceUnixEpoch(now)
	for s := heap.Due(at); s != nil; s = heap.Due(at) {
		heap.Set(&s.keyExpiry, s, at+1)
		s.keyExpired = true
		ids = append(ids, s.ID)
	}
	return ids
}
