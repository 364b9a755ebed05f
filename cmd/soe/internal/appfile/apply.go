package appfile

import (
	"bytes"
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
	current, err := cluster.Apps(ctx)
	if err != nil {
		return nil, err
	}
	byName := make(map[string]admin.App, len(current))
	for _, app := range current {
		byName[app.Name] = app.App
	}
	changes := make([]Change, len(apps))
	for i, app := range apps {
		old, exists := byName[app.Name]
		changes[i] = Change{Name: app.Name, ID: old.ID, Change: "unchanged"}
		if !exists {
			changes[i].Change = created
		} else if differs(old, app) {
			changes[i].Change = "updated"
		}
	}
	return changes, nil
}

// differs reports whether any field that app sets has another value in old.
func differs(old, app admin.App) bool {
	set := func(entries []string) []string { return slices.Compact(slices.Sorted(slices.Values(entries))) }
	return app.ID != 0 && app.ID != old.ID ||
		app.PublicKey != nil && !bytes.Equal(app.PublicKey, old.PublicKey) ||
		app.PreviousKey != nil && !bytes.Equal(app.PreviousKey, old.PreviousKey) ||
		!app.PreviousUntil.IsZero() && !app.PreviousUntil.Equal(old.PreviousUntil) ||
		app.MayCall != nil && !slices.Equal(set(app.MayCall), set(old.MayCall))
}

// Apply creates and updates apps, all or none. If the outcome is unknown, it
// returns the changes with the error, so that their keys are not lost.
func Apply(ctx context.Context, cluster *admin.Client, apps []admin.App) ([]Change, error) {
	changes, err := Plan(ctx, cluster, apps)
	if err != nil || len(apps) == 0 {
		return changes, err
	}
	apps = slices.Clone(apps)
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
