package admin

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

type (
	// An App is an entry of the registry. An update keeps the key and the
	// permissions that it leaves out; an empty, non-nil MayCall clears them.
	App = adminapi.App
	// An AppStatus is an app with what the leader has seen of it.
	AppStatus = adminapi.AppStatus
)

// NewKey returns a random key for an app or a cluster.
func NewKey() string { return wire.NewKey() }

// PublicKey returns what the registry holds for a key.
func PublicKey(key string) []byte { return wire.PublicKey(key) }

// AddApp registers an app that may call what mayCall lists: "billing",
// "billing/invoice.*" or "*". The key is made here and the cluster never sees
// it, so it cannot be asked for again. An existing name is [client.ErrConflict].
//
// A failover is waited out. If ctx ends first, the error is
// [client.ErrOutcomeUnknown] and the key is returned with it.
func (c *Client) AddApp(ctx context.Context, name string, mayCall ...string) (app App, key string, err error) {
	return c.putNewKey(ctx, adminapi.PutApp{App: App{Name: name, MayCall: mayCall}, CreateOnly: true})
}

// RotateKey gives an app a new key. The old one works for overlap longer.
// A failover is handled as in [Client.AddApp].
func (c *Client) RotateKey(ctx context.Context, name string, overlap time.Duration) (app App, key string, err error) {
	put := adminapi.PutApp{App: App{Name: name}, UpdateOnly: true}
	if overlap > 0 {
		put.PreviousUntil = time.Now().Add(overlap)
	}
	return c.putNewKey(ctx, put)
}

// putNewKey settles an unknown outcome by reading the app back. Nobody else has
// the new key, so finding it there proves that the change was made.
func (c *Client) putNewKey(ctx context.Context, put adminapi.PutApp) (App, string, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	key := NewKey()
	put.PublicKey = PublicKey(key)
	var doubt error
	for {
		app, err := write[App](ctx, c, adminapi.OpPutApp, put)
		switch {
		case err == nil:
			return app, key, nil
		case inDoubt(err):
			doubt = err
		case doubt == nil:
			return App{}, "", err
		}
		// After a doubt even a conflict may be with our own first attempt.
		found, readErr := c.App(ctx, put.Name)
		switch {
		case readErr == nil && bytes.Equal(found.PublicKey, put.PublicKey):
			return found.App, key, nil
		case readErr != nil && !errors.Is(readErr, client.ErrNotFound):
			return put.App, key, doubt
		case !inDoubt(err):
			return App{}, "", err
		}
	}
}

// UpdateApp changes an app that exists, and returns it as it now is.
func (c *Client) UpdateApp(ctx context.Context, app App) (App, error) {
	return write[App](ctx, c, adminapi.OpPutApp, adminapi.PutApp{App: app, UpdateOnly: true})
}

// PutApps creates or updates apps by name, all or none, and returns them as they
// now are. A new app needs a PublicKey.
func (c *Client) PutApps(ctx context.Context, apps ...App) ([]App, error) {
	answer, err := write[adminapi.PutApps](ctx, c, adminapi.OpPutApps, adminapi.PutApps{Apps: apps})
	return answer.Apps, err
}

// RemoveApp removes an app and ends its sessions.
func (c *Client) RemoveApp(ctx context.Context, name string) error {
	_, err := write[struct{}](ctx, c, adminapi.OpDeleteApp, adminapi.Name{Name: name})
	return err
}

// App returns one app, with its services, instances and callers.
func (c *Client) App(ctx context.Context, name string) (AppStatus, error) {
	return read[AppStatus](ctx, c, adminapi.OpGetApp, adminapi.Name{Name: name})
}

// Apps returns all apps in order of name, without their services, instances and callers.
func (c *Client) Apps(ctx context.Context) ([]AppStatus, error) {
	apps := []AppStatus{}
	for query := (adminapi.PageQuery{Limit: pageSize}); ; {
		page, err := read[adminapi.AppPage](ctx, c, adminapi.OpGetApps, query)
		if err != nil {
			return nil, err
		}
		if apps = append(apps, page.Apps...); !page.More || len(page.Apps) == 0 {
			return apps, nil
		}
		query.After = apps[len(apps)-1].Name
	}
}
