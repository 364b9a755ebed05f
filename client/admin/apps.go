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

// NewKey returns a random key for an app or a cluster.
func NewKey() string { return wire.NewKey() }

// PublicKey returns what the registry holds for a key.
func PublicKey(key string) []byte { return wire.PublicKey(key) }

// AddApp registers an app that may call what mayCall lists: "billing",
// "billing/invoice.*", "shop-*" or "*". The key is made here and the cluster never sees
// it, so it cannot be asked for again. An existing name is [client.ErrConflict].
//
// A failover is waited out. If ctx ends first, the error is
// [client.ErrOutcomeUnknown] and the key is returned with it.
func (c *Client) AddApp(ctx context.Context, name string, mayCall ...string) (app App, key string, err error) {
	return c.putNewKey(ctx, adminapi.PutApp{App: adminapi.App{Name: name, MayCall: mayCall}, CreateOnly: true})
}

// RotateKey gives an app a new key. The old one works for overlap longer, and any
// before that stops at once; see [Conditional.ReplaceKey]. A failover is handled as in [Client.AddApp].
func (c *Client) RotateKey(ctx context.Context, name string, overlap time.Duration) (app App, key string, err error) {
	return c.IfVersion(0).RotateKey(ctx, name, overlap)
}

// putNewKey creates or updates an app with a new key. It settles an unknown
// outcome by reading the app back: nobody else has the new key, so finding it
// there proves that the change was made.
func (c *Client) putNewKey(ctx context.Context, put adminapi.PutApp) (App, string, error) {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	key := NewKey()
	put.PublicKey = PublicKey(key)
	var unknown error // from the last attempt whose outcome is unknown
	for {
		app, err := write[App](ctx, c, adminapi.OpPutApp, put)
		switch {
		case err == nil:
			return app, key, nil
		case inDoubt(err):
			unknown = err
		case unknown == nil:
			return App{}, "", err
		}
		// Once an attempt is in doubt, even a conflict may be with that attempt.
		found, readErr := c.App(ctx, put.Name)
		switch {
		case readErr == nil && bytes.Equal(found.PublicKey, put.PublicKey):
			return found.App, key, nil
		case readErr != nil && !errors.Is(readErr, client.ErrNotFound):
			return App{Name: put.Name, PublicKey: put.PublicKey, PreviousUntil: put.PreviousUntil, MayCall: put.MayCall}, key, unknown
		case !inDoubt(err):
			return App{}, "", err
		}
	}
}

// UpdateApp changes an app that exists, and returns it as it now is.
func (c *Client) UpdateApp(ctx context.Context, app App) (App, error) {
	return c.IfVersion(0).UpdateApp(ctx, app)
}

// PutApps creates or updates apps by name, all or none, and returns them as they
// now are. A new app needs a PublicKey. If the apps take over 16 MiB, the result leaves
// out their MayCall.
func (c *Client) PutApps(ctx context.Context, apps ...App) ([]App, error) {
	put := adminapi.PutApps{Apps: convert(apps, internalApp)}
	answer, err := write[struct{ Apps []App }](ctx, c, adminapi.OpPutApps, put)
	return answer.Apps, err
}

func internalApp(a App) adminapi.App {
	return adminapi.App{
		Name: a.Name, ID: a.ID, PublicKey: a.PublicKey, PreviousKey: a.PreviousKey, PreviousUntil: a.PreviousUntil,
		MayCall: a.MayCall, Split: (*adminapi.Split)(a.Split),
		Mailbox: (*adminapi.MailboxLimits)(a.Mailbox), EndpointMailbox: (*adminapi.MailboxLimits)(a.EndpointMailbox),
	}
}

// RemoveApp removes an app, ends its sessions and deletes the messages in its mailbox.
func (c *Client) RemoveApp(ctx context.Context, name string) error {
	return c.IfVersion(0).RemoveApp(ctx, name)
}

// App returns one app, with its services, instances and callers.
func (c *Client) App(ctx context.Context, name string) (AppStatus, error) {
	return read[AppStatus](ctx, c, adminapi.OpGetApp, adminapi.Name{Name: name})
}

// appPage is adminapi.AppPage with this package's records.
type appPage struct {
	Apps []AppStatus
	More bool
}

// Apps returns all apps in order of name, without their services, instances and callers.
func (c *Client) Apps(ctx context.Context) ([]AppStatus, error) { return c.listApps(ctx, false) }

// AppsInBrief is [Client.Apps] with only the first four entries of each MayCall, which
// is much less to read if those lists are long. MoreMayCall counts the rest.
func (c *Client) AppsInBrief(ctx context.Context) ([]AppStatus, error) { return c.listApps(ctx, true) }

func (c *Client) listApps(ctx context.Context, brief bool) ([]AppStatus, error) {
	apps := []AppStatus{}
	query := adminapi.AppQuery{PageQuery: adminapi.PageQuery{Limit: pageSize}, Brief: brief}
	for {
		page, err := read[appPage](ctx, c, adminapi.OpGetApps, query)
		if err != nil {
			return nil, err
		}
		apps = append(apps, page.Apps...)
		if !page.More || len(page.Apps) == 0 {
			return apps, nil
		}
		query.After = apps[len(apps)-1].Name
	}
}
