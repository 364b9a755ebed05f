package router

import (
	"bytes"
	"slices"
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

// Banned returns an error if a ban shuts out the app, which may be "NAME@APP", or the
// address ("host:port"). Its text tells the client why. Any node can tell, from the bans
// that it has applied.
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
