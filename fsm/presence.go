package fsm

import (
	"cmp"
	"iter"
	"slices"
	"time"
)

// The latest changes of presence are replicated, so that a watcher can go on from its
// last revision at any leader.

type revisionKey struct {
	app      uint16
	revision uint64
}

func (k revisionKey) compare(other revisionKey) int {
	return cmp.Or(cmp.Compare(k.app, other.app), cmp.Compare(k.revision, other.revision))
}

// PresenceRevision returns the revision of the app's last change of presence, or 0.
func (s *Snapshot) PresenceRevision(app uint16) uint64 { return s.endpoints.totals.get(app).revision }

// PresenceChanges yields the app's changes that follow the revision after, in order. It
// reports false if the state no longer has them all, or the app never had that revision.
func (s *Snapshot) PresenceChanges(app uint16, after uint64) (changes iter.Seq[*PresenceChange], complete bool) {
	totals := s.endpoints.totals.get(app)
	amongKept := after <= totals.revision && totals.revision-after <= uint64(totals.changes)
	// An app's revision is 0 until its first change, which gets RevisionFloor+1.
	fromTheStart := after == 0 && totals.changes < maxPresenceChanges
	complete = amongKept || fromTheStart
	return s.endpoints.changes.between(revisionKey{app, after + 1}, revisionKey{app: app + 1}), complete
}

// changePresence records that the endpoint, which is not yet stored, has just come
// online or gone offline.
func (t *transaction) changePresence(e *Endpoint, at time.Time) {
	e.Since, e.Revision = at.UTC(), cmp.Or(t.PresenceRevision(e.AppID), t.counters.RevisionFloor)+1
	t.addPresenceChange(&PresenceChange{AppID: e.AppID, Revision: e.Revision, Name: e.Name, Online: e.Online(), At: e.Since})
}

// addPresenceChange appends a change, and drops the app's oldest if it then has too many.
func (s *Snapshot) addPresenceChange(c *PresenceChange) {
	totals := s.endpoints.totals.get(c.AppID)
	totals.revision = c.Revision
	s.endpoints.changes.put(revisionKey{c.AppID, c.Revision}, c)
	s.sum.toggle(c)
	if totals.changes < maxPresenceChanges {
		totals.changes++
	} else {
		s.dropPresenceChange(s.endpoints.changes.first(revisionKey{app: c.AppID}))
	}
	s.endpoints.totals.put(c.AppID, totals)
}

func (s *Snapshot) dropPresenceChange(c *PresenceChange) {
	s.endpoints.changes.delete(revisionKey{c.AppID, c.Revision})
	s.sum.toggle(c)
}

// forgetPresenceChanges is for an app that is removed. Later apps start above its
// revisions and leave a gap, so that its watchers are told to list again.
func (t *transaction) forgetPresenceChanges(app uint16) {
	if last := t.PresenceRevision(app); last > 0 {
		t.counters.RevisionFloor = max(t.counters.RevisionFloor, last+1)
	}
	changes, _ := t.PresenceChanges(app, 0)
	for _, c := range slices.Collect(changes) {
		t.dropPresenceChange(c)
	}
}
