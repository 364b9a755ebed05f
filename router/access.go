package router

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/banlist"
)

// An appliedState is the replicated state after one change, with all else that
// decides who may log in. It never changes.
type appliedState struct {
	*fsm.Snapshot
	bans      *banlist.List
	adminKeys [][]byte
}

// after returns the state that follows s.
func (s *appliedState) after(change *fsm.Change) *appliedState {
	next := &appliedState{Snapshot: change.State, bans: s.bans, adminKeys: s.adminKeys}
	if change.BansChanged {
		next.bans = banlist.New(change.State.Bans())
	}
	return next
}

// keys returns the public keys that log in as the app now.
func (s *appliedState) keys(name string, now time.Time) [][]byte {
	app := s.App(name)
	switch {
	case app == nil:
		return nil
	case app.ID == fsm.ConsoleID:
		return s.adminKeys
	case app.PreviousKey != nil && now.Before(app.PreviousUntil):
		return [][]byte{app.PublicKey, app.PreviousKey}
	}
	return [][]byte{app.PublicKey}
}

func (s *appliedState) keyWorks(app string, key []byte, now time.Time) bool {
	return slices.ContainsFunc(s.keys(app, now), func(k []byte) bool { return bytes.Equal(k, key) })
}

// Banned returns an error if a ban shuts out the app or the address ("host:port").
// Its text tells the client why. Any node can tell, from the bans that it has applied.
func (r *Router) Banned(app, address string) error {
	bans, list := r.cluster.State().Snapshot().Bans(), r.bans.Load()
	if list == nil || !list.Indexes(bans) {
		list = banlist.New(bans)
		r.bans.Store(list)
	}
	return checkBans(list, app, address, time.Now())
}

func checkBans(list *banlist.List, app, address string, now time.Time) error {
	if ban := list.Match(app, address, now); ban != nil {
		return &wire.Error{Code: wire.CodeBanned, Message: banlist.Message(ban)}
	}
	return nil
}

// An enforcer knows when the sessions must next be checked against keys and bans.
type enforcer struct {
	// due is set after a change that may have shut a session out.
	due atomic.Bool

	// mu guards nextKeyExpiry. It is held for a whole check, so that an admin's
	// change is not answered while another goroutine is still enforcing it.
	mu sync.Mutex
	// nextKeyExpiry is when the first previous key stops working, or zero.
	nextKeyExpiry time.Time
}

// mayRevokeAccess reports whether a change touches the bans or any app's keys.
// before is nil for the first change of a term.
func mayRevokeAccess(before *fsm.Snapshot, change *fsm.Change) bool {
	return before == nil || change.BansChanged || slices.ContainsFunc(change.Apps, func(app *fsm.App) bool {
		old := before.App(app.Name)
		return old == nil || !bytes.Equal(old.PublicKey, app.PublicKey) ||
			!bytes.Equal(old.PreviousKey, app.PreviousKey) || !old.PreviousUntil.Equal(app.PreviousUntil)
	})
}

// enforceAccess ends the sessions that are banned or whose key no longer works.
// It looks at them only if that may have changed since it last did.
func (t *term) enforceAccess() {
	e := &t.enforcer
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	changed := e.due.Swap(false)
	keyExpired := !e.nextKeyExpiry.IsZero() && !now.Before(e.nextKeyExpiry)
	if !changed && !keyExpired {
		return
	}
	e.nextKeyExpiry = nextKeyExpiry(t.state().Snapshot, now)
	t.sessions.awaitAttach() // it may have accepted a key that has expired since
	banned, revoked := t.sessionsWithoutAccess()
	err := t.endSessions(banned, fsm.ReasonBanned)
	if err == nil {
		err = t.endSessions(revoked, fsm.ReasonRevoked)
	}
	if err != nil {
		e.due.Store(true) // the next sweep tries again
	}
}

func nextKeyExpiry(state *fsm.Snapshot, now time.Time) (next time.Time) {
	for app := range state.Apps() {
		if app.PreviousUntil.After(now) && (next.IsZero() || app.PreviousUntil.Before(next)) {
			next = app.PreviousUntil
		}
	}
	return next
}

// sessionsWithoutAccess scans the sessions while logins and changes go on.
func (t *term) sessionsWithoutAccess() (banned, revoked []uint64) {
	for s := range t.sessions.all() {
		// The state and the time are read after the attachment. Older ones could
		// condemn a login that came after a new key, or after the end of a ban.
		a := s.attachment.Load()
		state, now := t.state(), time.Now()
		// Until a session has resumed in this term, its key and its present address
		// are not known. Its login will be checked.
		address := a.from.address
		if a.key == nil {
			address = ""
		}
		if state.bans.Match(s.app, address, now) != nil {
			banned = append(banned, s.ID)
		} else if a.key != nil && !state.keyWorks(s.app, a.key, now) {
			revoked = append(revoked, s.ID)
		}
	}
	return banned, revoked
}
