package fsm

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

// A Snapshot is the state at one index, without the mailboxes. It never changes,
// and any number of goroutines may read it. A look-up that finds nothing returns nil.
type Snapshot struct {
	counters counters

	// Only setApp and removeApp write to these.
	appsByName table[string, *App]
	appsByID   table[uint16, *App]
	// removedApps has the last holder of each app id that is free again.
	removedApps table[uint16, *removedApp]

	// Only addSession and removeSession write to these.
	sessionsByID    table[uint64, *Session]
	sessionsByToken table[tokenKey, *Session]
	instances       table[instanceKey, *Session] // the sessions with services
	sessionCounts   table[uint16, int]           // by app id

	bans  []Ban        // in order of target
	audit []AuditEntry // oldest first
	// sum covers every app, removed app, session, ban and audit entry.
	sum digest
}

// counters are the scalars of the state. Their JSON is part of the snapshot format.
type counters struct {
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
	// Epoch goes up whenever a session with services ends.
	Epoch uint32 `json:"epoch"`
	// LastAppID is where the search for a free app id last stopped.
	LastAppID uint16 `json:"last_app_id"`
	Level     Level  `json:"level,omitempty"`
}

type tokenKey struct {
	app   uint16
	token string
}

func (k tokenKey) compare(other tokenKey) int {
	return cmp.Or(cmp.Compare(k.app, other.app), strings.Compare(k.token, other.token))
}

// An instanceKey is an app's id followed by an Sn, so that an app's instances
// are next to each other in the table.
type instanceKey uint32

func keyOfInstance(app uint16, sn uint8) instanceKey { return instanceKey(app)<<8 | instanceKey(sn) }

func newSnapshot() *Snapshot {
	return &Snapshot{
		appsByName:      newTable[string, *App](strings.Compare),
		appsByID:        newTable[uint16, *App](cmp.Compare),
		removedApps:     newTable[uint16, *removedApp](cmp.Compare),
		sessionsByID:    newTable[uint64, *Session](cmp.Compare),
		sessionsByToken: newTable[tokenKey, *Session](tokenKey.compare),
		instances:       newTable[instanceKey, *Session](cmp.Compare),
		sessionCounts:   newTable[uint16, int](cmp.Compare),
	}
}

// clone returns a copy that may be changed until it is published.
func (s *Snapshot) clone() *Snapshot {
	c := *s
	c.appsByName, c.appsByID, c.removedApps = s.appsByName.clone(), s.appsByID.clone(), s.removedApps.clone()
	c.sessionsByID, c.sessionsByToken = s.sessionsByID.clone(), s.sessionsByToken.clone()
	c.instances, c.sessionCounts = s.instances.clone(), s.sessionCounts.clone()
	return &c
}

// Index returns the index of the last command applied.
func (s *Snapshot) Index() uint64 { return s.counters.Index }

// Term returns the term of the newest Begin.
func (s *Snapshot) Term() uint64 { return s.counters.Term }

// Counts returns the size of the state.
func (s *Snapshot) Counts() Counts {
	return Counts{Apps: s.appsByID.len() - 1, Sessions: s.sessionsByID.len(), Bans: len(s.bans)}
}

// App returns the app with the name.
func (s *Snapshot) App(name string) *App { return s.appsByName.get(name) }

// AppByID returns the app with the id.
func (s *Snapshot) AppByID(id uint16) *App { return s.appsByID.get(id) }

// Apps yields all apps in order of name, the console among them.
func (s *Snapshot) Apps() iter.Seq[*App] { return s.appsByName.all() }

// SessionByToken returns the app's session whose Token is the given one.
func (s *Snapshot) SessionByToken(app uint16, token string) *Session {
	return s.sessionsByToken.get(tokenKey{app, token})
}

// Sessions yields all sessions in order of id.
func (s *Snapshot) Sessions() iter.Seq[*Session] { return s.sessionsByID.all() }

// Instance returns the app's session with the instance number.
func (s *Snapshot) Instance(app uint16, sn uint8) *Session {
	return s.instances.get(keyOfInstance(app, sn))
}

// Instances yields the app's sessions with services, in order of Sn.
func (s *Snapshot) Instances(app uint16) iter.Seq[*Session] {
	return s.instances.between(keyOfInstance(app, 0), keyOfInstance(app, maxInstances)+1)
}

// Bans returns the ban list, which may still have some that have expired. It is
// the same slice in every snapshot until a PutBans replaces it.
func (s *Snapshot) Bans() []Ban { return s.bans }

// Audit returns the newest 1000 admin changes, oldest first.
func (s *Snapshot) Audit() []AuditEntry { return slices.Clone(s.audit) }
