package appfile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// A Change is what applying a file does to one app.
type Change struct {
	Name string `json:"name"`
	ID   uint16 `json:"id,omitempty"`
	// Change is "created", "updated" or "unchanged".
	Change string `json:"change"`
	// Key is set if the app was created without a public key.
	Key string `json:"key,omitempty"`
}

const created = "created"

// Plan returns what Apply would do, in the order of apps.
func Plan(ctx context.Context, cluster *admin.Client, apps []admin.App) ([]Change, error) {
	return plan(ctx, cluster, slices.Clone(apps))
}

// plan also takes out of apps the settings that they have already. The cluster would record
// those of a mailbox as a change, and refuses all of them during an upgrade.
func plan(ctx context.Context, cluster *admin.Client, apps []admin.App) ([]Change, error) {
	byName, err := readApps(ctx, cluster, slices.ContainsFunc(apps, func(app admin.App) bool { return app.Mailbox != nil }))
	if err != nil {
		return nil, err
	}
	changes := make([]Change, len(apps))
	for i := range apps {
		app := &apps[i]
		old, exists := byName[app.Name]
		dropUnchangedSettings(old, app)
		changes[i] = Change{Name: app.Name, ID: old.ID, Change: "unchanged"}
		if !exists {
			changes[i].Change = created
		} else if differs(old, *app) {
			changes[i].Change = "updated"
		}
	}
	return changes, nil
}

// readApps returns the cluster's apps by name. With mailboxes, the Mailbox of each app that
// has used one has all its limits, and not only those that differ from the defaults.
func readApps(ctx context.Context, cluster *admin.Client, mailboxes bool) (map[string]admin.App, error) {
	apps, err := cluster.Apps(ctx)
	byName := make(map[string]admin.App, len(apps))
	for _, app := range apps {
		byName[app.Name] = app.App
	}
	if err != nil || !mailboxes {
		return byName, err
	}
	all, err := cluster.Mailboxes(ctx)
	for _, m := range all {
		if app, exists := byName[m.App]; exists {
			m.Limits.HoldKey = cmp.Or(m.Limits.HoldKey, new(false))
			app.Mailbox = &m.Limits
			byName[m.App] = app
		}
	}
	return byName, err
}

func dropUnchangedSettings(old admin.App, app *admin.App) {
	if app.Split != nil && *app.Split == *cmp.Or(old.Split, &admin.Split{}) {
		app.Split = nil
	}
	if !limitsDiffer(old.Mailbox, app.Mailbox) {
		app.Mailbox = nil
	}
	if !limitsDiffer(old.EndpointMailbox, app.EndpointMailbox) {
		app.EndpointMailbox = nil
	}
}

// differs reports whether any field that app sets has another value in old. It must come
// after dropUnchangedSettings.
func differs(old, app admin.App) bool {
	set := func(entries []string) []string { return slices.Compact(slices.Sorted(slices.Values(entries))) }
	return app.Split != nil || app.Mailbox != nil || app.EndpointMailbox != nil ||
		app.ID != 0 && app.ID != old.ID ||
		app.PublicKey != nil && !bytes.Equal(app.PublicKey, old.PublicKey) ||
		app.PreviousKey != nil && !bytes.Equal(app.PreviousKey, old.PreviousKey) ||
		!app.PreviousUntil.IsZero() && !app.PreviousUntil.Equal(old.PreviousUntil) ||
		app.MayCall != nil && !slices.Equal(set(app.MayCall), set(old.MayCall))
}

// Apply creates and updates apps, all or none. If the outcome is unknown, it
// returns the changes with the error, so that their keys are not lost.
func Apply(ctx context.Context, cluster *admin.Client, apps []admin.App) ([]Change, error) {
	apps = slices.Clone(apps)
	changes, err := plan(ctx, cluster, apps)
	if err != nil || len(apps) == 0 {
		return changes, err
	}
	for i := range apps {
		if changes[i].Change == created && apps[i].PublicKey == nil {
			changes[i].Key = admin.NewKey()
			apps[i].PublicKey = admin.PublicKey(changes[i].Key)
		}
	}
	stored, err := cluster.PutApps(ctx, apps...)
	if errors.Is(err, client.ErrOutcomeUnknown) {
		// PutApps is idempotent, so a second attempt is safe and settles the outcome.
		unknown := err
		stored, err = cluster.PutApps(ctx, apps...)
		if err != nil {
			return changes, unknown
		}
	}
	if err != nil {
		return nil, err
	}
	for i := range min(len(stored), len(changes)) {
		changes[i].ID = stored[i].ID
	}
	return changes, nil
}
