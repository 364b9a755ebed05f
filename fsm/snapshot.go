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
	instances       table[instanceKey, *Session] // the sessions that have an instance number
	sessionCounts   table[uint16, sessionCount]  // by app id
	endpointOffers  table[offerKey, int]         // how many sessions of endpoints offer each service

	endpoints endpointTables

	bans  []Ban        // in order of target
	audit []AuditEntry // oldest first
	// sum covers every app, removed app, session, endpoint, presence change, ban and audit entry.
	sum digest
}

// counters are the scalars of the state. Their JSON is part of the snapshot format.
type counters struct {
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
	// Epoch goes up whenever an instance's session ends, and by AdvanceEpoch.
	Epoch uint32 `json:"epoch"`
	// EpochDue says that an endpoint's departure is recorded under the next epoch.
	EpochDue bool `json:"epoch_due,omitempty"`
	// RevisionFloor is above the revisions of all removed apps. An app's first follows it.
	RevisionFloor uint64 `json:"revision_floor,omitempty"`
	// LastAppID is where the search for a free app id last stopped.
	LastAppID uint16 `json:"last_app_id"`
	Level     Level  `json:"level,omitempty"`
	// LastVersion is the newest Version that any app was given.
	LastVersion uint64 `json:"last_version,omitempty"`
}

// A tokenKey puts the sessions of an app next to each other, and among those the
// sessions of each name.
type tokenKey struct {
	app             uint16
	endpoint, token string
}

func (s *Session) tokenKey() tokenKey { return tokenKey{s.AppID, s.Endpoint, s.Token} }

func (k tokenKey) compare(other tokenKey) int {
	if k.app != other.app {
		return cmp.Compare(k.app, other.app)
	}
	if order := strings.Compare(k.endpoint, other.endpoint); order != 0 {
		return order
	}
	return strings.Compare(k.token, other.token)
}

// A sessionCount counts an app's sessions without and with an endpoint's name.
type sessionCount struct {
	plain, named int
}

// like returns the count that the session belongs to.
func (c *sessionCount) like(s *Session) *int {
	if s.Endpoint == "" {
		return &c.plain
	}
	return &c.named
}

// An instanceKey is an app's id followed by an Sn, so that an app's instances
// are next to each other in the table.
type instanceKey uint32

func keyOfInstance(app uint16, sn uint8) instanceKey { return instanceKey(app)<<8 | instanceKey(sn) }

// An offerKey is an app's id followed by a service's.
type offerKey uint32

func keyOfOffer(app uint16, service int16) offerKey { return offerKey(app)<<16 | offerKey(service) }

func newSnapshot() *Snapshot {
	return &Snapshot{
		appsByName:      newTable[string, *App](strings.Compare),
		appsByID:        newTable[uint16, *App](cmp.Compare),
		removedApps:     newTable[uint16, *removedApp](cmp.Compare),
		sessionsByID:    newTable[uint64, *Session](cmp.Compare),
		sessionsByToken: newTable[tokenKey, *Session](tokenKey.compare),
		instances:       newTable[instanceKey, *Session](cmp.Compare),
		sessionCounts:   newTable[uint16, sessionCount](cmp.Compare),
		endpointOffers:  newTable[offerKey, int](cmp.Compare),
		endpoints:       newEndpointTables(),
	}
}

// clone returns a copy that may be changed until it is published.
func (s *Snapshot) clone() *Snapshot {
	c := *s
	c.appsByName, c.appsByID, c.removedApps = s.appsByName.clone(), s.appsByID.clone(), s.removedApps.clone()
	c.sessionsByID, c.sessionsByToken = s.sessionsByID.clone(), s.sessionsByToken.clone()
	c.instances, c.sessionCounts = s.instances.clone(), s.sessionCounts.clone()
	c.endpointOffers, c.endpoints = s.endpointOffers.clone(), s.endpoints.clone()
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

// SessionByToken returns the app's session with the Endpoint, which may be empty, and the Token.
func (s *Snapshot) SessionByToken(app uint16, endpoint, token string) *Session {
	return s.sessionsByToken.get(tokenKey{app, endpoint, token})
}

// AppSessions yields the app's sessions, in order of Endpoint and then of Token.
func (s *Snapshot) AppSessions(app uint16) iter.Seq[*Session] {
	return s.sessionsByToken.between(tokenKey{app: app}, tokenKey{app: app + 1})
}

// NamedSessions yields the app's sessions with the Endpoint, those that are CallOnly too.
func (s *Snapshot) NamedSessions(app uint16, endpoint string) iter.Seq[*Session] {
	return s.sessionsByToken.between(tokenKey{app: app, endpoint: endpoint}, tokenKey{app: app, endpoint: endpoint + "\x00"})
}

// Session returns the session with the id.
func (s *Snapshot) Session(id uint64) *Session { return s.sessionsByID.get(id) }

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

// Audit returns up to 1000 admin changes, oldest first. A full record drops the oldest
// of its most frequent action, or at Level0 the oldest of all.
func (s *Snapshot) Audit() []AuditEntry { return slices.Clone(s.audit) }
