// Package fsm is the state that a cluster replicates: apps and their services,
// bans, login sessions, a record of admin changes, and the mailboxes.
//
// It is deterministic. It has no clock, network or randomness, so nodes that
// apply the same commands hold the same state. A command is checked in full
// before it changes anything.
package fsm

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/soe-router/soe/fsm/mailbox"
)

// A State is safe for concurrent use.
type State struct {
	mu sync.Mutex
	tables
	watchers []*watcher
	mail     *mailbox.State
}

type watcher struct{ notify func(Change) }

// counters are the scalars of the state.
type counters struct {
	Index     uint64 `json:"index"`
	Term      uint64 `json:"term"`
	Epoch     uint32 `json:"epoch"`
	LastAppID uint16 `json:"last_app_id"`
}

// tables is everything that a snapshot replaces.
type tables struct {
	counters
	apps     map[string]*appEntry
	appsByID map[uint16]*appEntry
	sessions map[uint64]*Session
	bans     []Ban
	audit    []AuditEntry
	// sum covers every app, session, ban and audit entry.
	sum digest
}

// An appEntry is an app with the indexes of its sessions.
type appEntry struct {
	*App
	byToken map[string]*Session
	bySn    map[uint8]*Session
}

func newTables() tables {
	return tables{
		apps:     map[string]*appEntry{},
		appsByID: map[uint16]*appEntry{},
		sessions: map[uint64]*Session{},
	}
}

// New returns the state of a new cluster, which holds only the console.
func New() *State {
	s := &State{tables: newTables(), mail: mailbox.New()}
	s.Epoch, s.LastAppID = 1, ConsoleID
	s.setApp(&App{Name: ConsoleName, ID: ConsoleID, MayCall: []string{"*"}, LastDeparture: s.Epoch})
	return s
}

// Apply runs the encoded command of the log entry with this index and term.
// A refusal is an *Error, and is the same on every node. Any other error means
// that this node cannot read the command, and must apply no later one.
func (s *State) Apply(index, term uint64, data []byte) (Result, error) {
	c, err := decode(data)
	if err == nil && c.Mail != nil {
		err = s.mail.AwaitRoom()
	}
	if err != nil {
		return Result{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Index = index
	if c.Term != 0 && (c.Term != term || c.Begin == nil && c.Term != s.Term) {
		return Result{}, refuse(CodeUnavailable, "the leader changed; try again")
	}
	if c.Mail != nil {
		out, err := s.mail.Apply(index, c.At.UnixMilli(), c.Mail, registry{&s.tables})
		return Result{Mail: out}, err
	}
	t := step{tables: &s.tables, command: &c}
	if err := t.run(term); err != nil {
		return Result{}, err
	}
	ch := &t.change
	s.forget(ch)
	if c.Begin != nil || ch.BansChanged || len(ch.Apps)+len(ch.Ended)+len(ch.RemovedApps)+len(ch.Started) > 0 {
		s.publish(*ch)
	}
	return t.result, nil
}

// A step is one command being applied, with what it has done so far.
type step struct {
	*tables
	command *Command
	change  Change
	result  Result
}

func (t *step) run(term uint64) error {
	switch c := t.command; {
	case c.Begin != nil:
		t.Term = term
	case c.PutApps != nil:
		return t.putApps(c.PutApps)
	case c.DeleteApp != nil:
		return t.deleteApp(c.DeleteApp.Name)
	case c.NameServices != nil:
		return t.nameServices(c.NameServices)
	case c.PutBans != nil:
		return t.putBans(c.PutBans)
	case c.Login != nil:
		return t.login(c.Login)
	case c.EndSessions != nil:
		return t.endSessions(c.EndSessions)
	case c.Note != nil:
		t.record(c.Note.Action, c.Note.Target, c.Note.Detail)
	default:
		return refuse(CodeBadRequest, "the command is empty")
	}
	return nil
}

func (s *State) publish(c Change) {
	c.Term, c.Epoch = s.Term, s.Epoch
	for _, w := range s.watchers {
		w.notify(c)
	}
}

// Watch calls notify at once with the whole state as one Change, and then from
// Apply, before it returns, with every later one. After a Restore, the Change
// has only Term and Epoch. Once stop has returned, notify is not called again.
// Neither stop nor any method of the State may be called from notify.
func (s *State) Watch(notify func(Change)) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	notify(Change{
		Term: s.Term, Epoch: s.Epoch,
		Apps:    sortApps(s.appList()),
		Started: sortSessions(slices.Collect(maps.Values(s.sessions))),
		Bans:    s.bans, BansChanged: true,
	})
	w := &watcher{notify}
	s.watchers = append(s.watchers, w)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watchers = slices.DeleteFunc(s.watchers, func(other *watcher) bool { return other == w })
	}
}

// Counts is the size of a state.
type Counts struct {
	Apps     int // without the console
	Sessions int
	Bans     int
}

// Counts returns the size of the state.
func (s *State) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Counts{Apps: len(s.apps) - 1, Sessions: len(s.sessions), Bans: len(s.bans)}
}

func (t *tables) appList() []*App {
	apps := make([]*App, 0, len(t.apps))
	for _, e := range t.apps {
		apps = append(apps, e.App)
	}
	return apps
}

func sortApps(apps []*App) []*App {
	slices.SortFunc(apps, func(a, b *App) int { return cmp.Compare(a.ID, b.ID) })
	return apps
}

func sortSessions(sessions []*Session) []*Session {
	slices.SortFunc(sessions, func(a, b *Session) int { return cmp.Compare(a.ID, b.ID) })
	return sessions
}
