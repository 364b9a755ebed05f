package fsm

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/names"
)

func (t *tables) setApp(app *App) {
	e := t.apps[app.Name]
	if e == nil {
		e = &appEntry{byToken: map[string]*Session{}, bySn: map[uint8]*Session{}}
		t.apps[app.Name], t.appsByID[app.ID] = e, e
	} else {
		t.sum.toggle(e.App)
	}
	e.App = app
	t.sum.toggle(app)
}

func (t *step) changeApp(app *App) {
	t.setApp(app)
	t.change.Apps = append(t.change.Apps, app)
}

func (t *step) putApps(c *PutApps) error {
	apps := make([]*App, len(c.Apps))
	names, claimed := map[string]bool{}, map[uint16]string{}
	for i, spec := range c.Apps {
		app, err := t.planApp(c, spec)
		if err != nil {
			return err
		}
		if names[app.Name] {
			return refuse(CodeBadRequest, "app %q is listed twice", app.Name)
		}
		if other := claimed[app.ID]; other != "" && app.ID != 0 {
			return refuse(CodeConflict, "apps %q and %q both ask for id %d", other, app.Name, app.ID)
		}
		apps[i], names[app.Name], claimed[app.ID] = app, true, app.Name
	}
	if err := t.assignAppIDs(apps, claimed); err != nil {
		return err
	}

	oneByOne := len(apps) <= auditOneByOne
	for i, app := range apps {
		action, detail := "app.add", fmt.Sprintf("id %d, may call %v", app.ID, app.MayCall)
		if old := t.apps[app.Name]; old != nil {
			if action, detail = "app.update", describeUpdate(old.App, app); detail == "" {
				apps[i] = old.App
				continue
			}
		}
		t.changeApp(app)
		if oneByOne {
			t.record(action, app.Name, detail)
		}
	}
	if n := len(t.change.Apps); n > 0 && !oneByOne {
		t.record("app.apply", t.change.Apps[0].Name, fmt.Sprintf("%d apps added or updated", n))
	}
	t.result.Apps = apps
	return nil
}

// planApp returns the app as the spec would leave it, with id 0 if it needs one.
func (t *step) planApp(c *PutApps, spec AppSpec) (*App, error) {
	if err := spec.check(); err != nil {
		return nil, err
	}
	app := App{Name: spec.Name, ID: spec.ID, LastDeparture: t.Epoch}
	switch old := t.apps[spec.Name]; {
	case old != nil && c.CreateOnly:
		return nil, refuse(CodeConflict, "app %q already exists", spec.Name)
	case old != nil && spec.ID != 0 && spec.ID != old.ID:
		return nil, refuse(CodeConflict, "app %q has id %d, which cannot be changed to %d", spec.Name, old.ID, spec.ID)
	case old != nil:
		app = *old.App
	case c.UpdateOnly:
		return nil, noSuchApp(spec.Name)
	case len(spec.PublicKey) == 0:
		return nil, refuse(CodeBadRequest, "app %q is new and needs a public_key", spec.Name)
	case t.appsByID[spec.ID] != nil:
		return nil, refuse(CodeConflict, "app %q cannot have id %d, which belongs to %q", spec.Name, spec.ID, t.appsByID[spec.ID].Name)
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
	return &app, nil
}

func (spec AppSpec) check() error {
	if err := badRequest(names.CheckApp(spec.Name)); err != nil {
		return err
	}
	bad := func(format string, args ...any) error {
		return refuse(CodeBadRequest, "app %q: %s", spec.Name, fmt.Sprintf(format, args...))
	}
	switch {
	case spec.Name == ConsoleName:
		return bad("it is built in and cannot be changed; its key is the nodes' --admin-key")
	case spec.ID > MaxAppID:
		return bad("id %d is above %d", spec.ID, MaxAppID)
	case len(spec.PublicKey) != 0 && len(spec.PublicKey) != ed25519.PublicKeySize:
		return bad("public_key has %d bytes, and an Ed25519 public key has 32", len(spec.PublicKey))
	case len(spec.PreviousKey) != 0 && len(spec.PreviousKey) != ed25519.PublicKeySize:
		return bad("previous_key has %d bytes, and an Ed25519 public key has 32", len(spec.PreviousKey))
	case len(spec.PreviousKey) != 0 && spec.PreviousUntil.IsZero():
		return bad("previous_key needs previous_until")
	case len(spec.MayCall) > MaxMayCall:
		return refuse(CodeLimit, "app %q: may_call has %d entries; the limit is %d", spec.Name, len(spec.MayCall), MaxMayCall)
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

// assignAppIDs goes round all ids, so a removed app's is not soon reused.
func (t *step) assignAppIDs(apps []*App, claimed map[uint16]string) error {
	id, untried := t.LastAppID, MaxAppID
	for _, app := range apps {
		for ; app.ID == 0; untried-- {
			if untried == 0 {
				return refuse(CodeLimit, "no id is left for app %q: the registry holds at most %d apps", app.Name, MaxAppID)
			}
			if id = id%MaxAppID + 1; t.appsByID[id] == nil && claimed[id] == "" {
				app.ID = id
			}
		}
	}
	t.LastAppID = id
	return nil
}

// describeUpdate names what an admin changed, without any key. It is empty if
// nothing differs.
func describeUpdate(old, app *App) string {
	var parts []string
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
		parts = append(parts, fmt.Sprintf("may call %v", app.MayCall))
	}
	return strings.Join(parts, ", ")
}

func (t *step) deleteApp(name string) error {
	if name == ConsoleName {
		return refuse(CodeBadRequest, "app %q is built in and cannot be removed", name)
	}
	e := t.apps[name]
	if e == nil {
		return noSuchApp(name)
	}
	for _, session := range sortSessions(slices.Collect(maps.Values(e.byToken))) {
		t.end(session, ReasonRevoked)
	}
	t.sum.toggle(e.App)
	delete(t.apps, name)
	delete(t.appsByID, e.ID)
	t.change.RemovedApps = []*App{e.App}
	t.result.Ended = len(t.change.Ended)
	t.record("app.remove", name, "")
	return nil
}

func noSuchApp(name string) error { return refuse(CodeNotFound, "there is no app %.80q", name) }

func distinct(texts []string) (out []string) {
	seen := make(map[string]bool, len(texts))
	for _, text := range texts {
		if !seen[text] {
			seen[text], out = true, append(out, text)
		}
	}
	return out
}
