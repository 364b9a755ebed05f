package fsm

import (
	"cmp"
	"slices"
)

// An admin's change can say what it was made against: an app's version, or the bans
// that it replaces. The state checks that as it applies the change, so nothing can come
// between the two, and every later leader gives the same answer. This needs Level1.

// firstVersion is that of an app which no admin has changed since the state reached Level1.
const firstVersion = 1

// Version returns a number that changes whenever an admin changes the app or the settings
// of its mailbox. An app that is removed and added again does not get an earlier one, but
// restoring a backup takes the count back to that of the backup. It is 0 below Level1.
func (s *Snapshot) Version(app *App) uint64 {
	if s.Level() < Level1 {
		return 0
	}
	return cmp.Or(app.Version, firstVersion)
}

// CheckVersion returns an *Error unless the app exists and has the version. It takes 0 for any version.
func (s *Snapshot) CheckVersion(name string, version uint64) error {
	switch app := s.App(name); {
	case app == nil:
		return noSuchApp(name)
	case version != 0 && version != s.Version(app):
		return refuse(CodeConflict, "app %q has version %d, and the change was made against version %d; nothing was changed", name, s.Version(app), version)
	}
	return nil
}

// advanceVersion gives the next version to an app that is about to be stored.
func (t *transaction) advanceVersion(app *App) {
	if t.Level() >= Level1 {
		t.counters.LastVersion = cmp.Or(t.counters.LastVersion, firstVersion) + 1
		app.Version = t.counters.LastVersion
	}
}

// checkExpectedBans refuses c unless each of its targets has the ban that c expects, or
// none if c expects none. present has the stored bans by target.
func (t *transaction) checkExpectedBans(c *PutBans, present map[string]Ban) error {
	if c.Expect == nil {
		return nil
	}
	expected := map[string]Ban{}
	for _, ban := range c.Expect {
		ban, err := ban.Normalize()
		if err != nil {
			return err
		}
		expected[ban.target()] = ban
	}
	for _, ban := range slices.Concat(c.Add, c.Remove, c.Expect) {
		ban, err := ban.Normalize()
		if err != nil {
			return err
		}
		found := present[ban.target()]
		if found.expired(t.command.At) {
			found = Ban{}
		}
		if found != expected[ban.target()] {
			return refuse(CodeConflict, "the ban of %s has been added, changed or lifted meanwhile; nothing was changed", ban.target())
		}
	}
	return nil
}
