package fsm

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
)

// setApp adds an app, or replaces the one with its name and id.
func (s *Snapshot) setApp(app *App) {
	if old := s.App(app.Name); old != nil {
		s.sum.toggle(old)
	}
	s.appsByName.put(app.Name, app)
	s.appsByID.put(app.ID, app)
	s.sum.toggle(app)
}

// removeApp removes an app that has no session left.
func (s *Snapshot) removeApp(app *App) {
	s.appsByName.delete(app.Name)
	s.appsByID.delete(app.ID)
	s.sessionCounts.delete(app.ID)
	s.sum.toggle(app)
}

// changeApp stores an app and tells the subscribers.
func (t *transaction) changeApp(app *App) {
	t.setApp(app)
	t.change.Apps = append(t.change.Apps, app)
}

// putApps checks every spec before it stores the first. An app that a spec would
// leave as it is gets no audit entry.
func (t *transaction) putApps(c *PutApps) error {
	apps := make([]*App, len(c.Apps))
	listed, claimed := map[string]bool{}, map[uint16]string{}
	for i, spec := range c.Apps {
		app, err := t.planApp(c, spec)
		if err != nil {
			return err
		}
		if listed[app.Name] {
			return refuse(CodeBadRequest, "app %q is listed twice", app.Name)
		}
		if other := claimed[app.ID]; other != "" && app.ID != 0 {
			return refuse(CodeConflict, "apps %q and %q both ask for id %d", other, app.Name, app.ID)
		}
		apps[i], listed[app.Name], claimed[app.ID] = app, true, app.Name
	}
	if err := t.assignAppIDs(apps, claimed); err != nil {
		return err
	}

	var changes []auditedChange
	for i, app := range apps {
		action, details := "app.add", []string{fmt.Sprintf("id %d, may call %v", app.ID, app.MayCall)}
		if old := t.App(app.Name); old != nil {
			action, details = "app.update", append(describeUpdate(old, app, t.Level()), describeRules(old.Split, app.Split, c.Apps[i])...)
			if len(details) == 0 {
				apps[i] = old
				continue
			}
		} else {
			details = append(details, describeRules(nil, app.Split, c.Apps[i])...)
			t.inheritIDs(app)
			if t.Level() >= Level1 {
				app.Added = t.command.At.UTC()
			}
		}
		t.advanceVersion(app)
		t.changeApp(app)
		t.planMailbox(app.ID, c.Apps[i])
		changes = append(changes, auditedChange{action: action, target: app.Name, detail: strings.Join(details, ", ")})
	}
	t.recordApps(changes, len(apps))
	t.result.Apps = apps
	return nil
}

// planApp returns the app as the spec would leave it, with id 0 if it needs one.
func (t *transaction) planApp(c *PutApps, spec AppSpec) (*App, error) {
	if err := cmp.Or(spec.check(), spec.checkRules(t.Level())); err != nil {
		return nil, err
	}
	if spec.IfVersion != 0 {
		if err := t.CheckVersion(spec.Name, spec.IfVersion); err != nil {
			return nil, err
		}
	}
	app := App{Name: spec.Name, ID: spec.ID, LastDeparture: t.counters.Epoch}
	switch old := t.App(spec.Name); {
	case old != nil && c.CreateOnly:
		return nil, refuse(CodeConflict, "app %q already exists", spec.Name)
	case old != nil && spec.ID != 0 && spec.ID != old.ID:
		return nil, refuse(CodeConflict, "app %q has id %d, which cannot be changed to %d", spec.Name, old.ID, spec.ID)
	case old != nil:
		app = *old
	case c.UpdateOnly:
		return nil, noSuchApp(spec.Name)
	case len(spec.PublicKey) == 0:
		return nil, refuse(CodeBadRequest, "app %q is new and needs a public_key", spec.Name)
	case t.AppByID(spec.ID) != nil:
		return nil, refuse(CodeConflict, "app %q cannot have id %d, which belongs to %q", spec.Name, spec.ID, t.AppByID(spec.ID).Name)
	}

	if len(spec.PublicKey) > 0 && !bytes.Equal(spec.PublicKey, app.PublicKey) {
		app.PreviousKey, app.PreviousUntil, app.PublicKey = app.PublicKey, time.Time{}, spec.PublicKey
	}
	if len(spec.PreviousKey) > 0 {
		app.PreviousKey = spec.PreviousKey
	}
	if !spec.PreviousUntil.IsZero() {
		app.PreviousUntil = spec.PreviousUntil.UTC()
	}
	if app.PreviousKey == nil || app.PreviousUntil.IsZero() {
		app.PreviousKey, app.PreviousUntil = nil, time.Time{}
	}
	if spec.MayCall != nil {
		app.MayCall = distinct(spec.MayCall)
	}
	if spec.Split != nil {
		app.Split = spec.Split
		if spec.Split.Label == "" {
			app.Split = nil
		}
	}
	return &app, nil
}

// check refuses what is wrong with the spec whatever the state holds.
func (spec AppSpec) check() error {
	if err := badRequest(names.CheckApp(spec.Name)); err != nil {
		return err
	}
	bad := func(format string, args ...any) error {
		return refuse(CodeBadRequest, "app %q: %s", spec.Name, fmt.Sprintf(format, args...))
	}
	switch {
	case spec.Name == names.ConsoleApp:
		return bad("it is built in and cannot be changed; its key is the nodes' --admin-key")
	case spec.ID > maxAppID:
		return bad("id %d is above %d", spec.ID, maxAppID)
	case len(spec.PublicKey) != 0 && len(spec.PublicKey) != ed25519.PublicKeySize:
		return bad("public_key has %d bytes, and an Ed25519 public key has 32", len(spec.PublicKey))
	case len(spec.PreviousKey) != 0 && len(spec.PreviousKey) != ed25519.PublicKeySize:
		return bad("previous_key has %d bytes, and an Ed25519 public key has 32", len(spec.PreviousKey))
	case len(spec.PreviousKey) != 0 && spec.PreviousUntil.IsZero():
		return bad("previous_key needs previous_until")
	case len(spec.MayCall) > maxMayCall:
		return refuse(CodeLimit, "app %q: may_call has %d entries; the limit is %d", spec.Name, len(spec.MayCall), maxMayCall)
	}
	if err := checkTime("previous_until", spec.PreviousUntil); err != nil {
		return bad("%v", err)
	}
	for _, entry := range spec.MayCall {
		if err := badRequest(names.CheckMayCall(entry)); err != nil {
			return bad("%v", err)
		}
	}
	return nil
}

// assignAppIDs gives a free id to each app that has none. Ids are given out in
// rotation, so that a removed app's is not soon reused.
func (t *transaction) assignAppIDs(apps []*App, claimed map[uint16]string) error {
	id, untried := t.counters.LastAppID, maxAppID
	for _, app := range apps {
		for ; app.ID == 0; untried-- {
			if untried == 0 {
				return refuse(CodeLimit, "no id is left for app %q: the registry holds at most %d apps", app.Name, maxAppID)
			}
			id = id%maxAppID + 1
			if t.AppByID(id) == nil && claimed[id] == "" {
				app.ID = id
			}
		}
	}
	t.counters.LastAppID = id
	return nil
}

// describeUpdate names what an admin changed of the keys and the permissions, without any key.
func describeUpdate(old, app *App, level Level) (parts []string) {
	if !bytes.Equal(old.PublicKey, app.PublicKey) {
		parts = append(parts, "new key")
	}
	switch {
	case bytes.Equal(old.PreviousKey, app.PreviousKey) && old.PreviousUntil.Equal(app.PreviousUntil):
	case app.PreviousKey == nil:
		parts = append(parts, "no previous key")
	default:
		parts = append(parts, "previous key works until "+app.PreviousUntil.Format(time.RFC3339))
	}
	if !slices.Equal(old.MayCall, app.MayCall) {
		text := fmt.Sprintf("may call %v", app.MayCall)
		if level >= Level1 {
			text += formerly(fmt.Sprint(old.MayCall))
		}
		parts = append(parts, text)
	}
	return parts
}

// deleteApp ends the app's sessions, in order of id, and then removes it.
func (t *transaction) deleteApp(c *DeleteApp) error {
	name := c.Name
	if name == names.ConsoleApp {
		return refuse(CodeBadRequest, "app %q is built in and cannot be removed", name)
	}
	if err := t.CheckVersion(name, c.IfVersion); err != nil {
		return err
	}
	app := t.App(name)
	for _, session := range slices.SortedFunc(t.AppSessions(app.ID), func(a, b *Session) int { return cmp.Compare(a.ID, b.ID) }) {
		t.endSession(session, ReasonRevoked)
	}
	app = t.forgetEndpoints(app.ID)
	t.removeApp(app)
	t.rememberRemoved(app)
	t.change.RemovedApps = []*App{app}
	t.result.Ended = len(t.change.Ended)
	detail := ""
	if t.Level() >= Level1 && c.Waiting+c.Parked > 0 {
		detail = fmt.Sprintf("its messages were deleted: %d waiting, %d parked", c.Waiting, c.Parked)
	}
	t.recordAudit("app.remove", name, detail)
	return nil
}

func noSuchApp(name string) error {
	return refuse(CodeNotFound, "there is no app %s", excerpt.Quote(name))
}

// distinct returns the texts without repeats, in their order.
func distinct(texts []string) (out []string) {
	seen := make(map[string]bool, len(texts))
	for _, text := range texts {
		if !seen[text] {
			seen[text], out = true, append(out, text)
		}
	}
	return out
}
