package admin

import (
	"cmp"
	"context"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
)

// A Conditional changes an app only while it has a certain version. Otherwise its
// methods change nothing and fail with [client.ErrConflict]. So a change cannot undo
// another admin's, and is safe to repeat when its outcome is unknown.
//
//	app, err := c.App(ctx, "shop")
//	...
//	change := admin.App{Name: "shop", MayCall: append(app.MayCall, "stock")}
//	_, err = c.IfVersion(app.Version).UpdateApp(ctx, change)
type Conditional struct {
	client    *Client
	condition adminapi.Condition
}

// IfVersion takes the Version of an [App] or of its [Mailbox]. With 0, nothing is checked.
func (c *Client) IfVersion(version uint64) Conditional {
	return Conditional{c, adminapi.Condition{IfVersion: version}}
}

// UpdateApp is [Client.UpdateApp] under the condition.
func (c Conditional) UpdateApp(ctx context.Context, app App) (App, error) {
	return write[App](ctx, c.client, adminapi.OpPutApp, c.update(app))
}

// RotateKey is [Client.RotateKey] under the condition.
func (c Conditional) RotateKey(ctx context.Context, name string, overlap time.Duration) (app App, key string, err error) {
	change := App{Name: name}
	if overlap > 0 {
		change.PreviousUntil = time.Now().Add(overlap)
	}
	return c.client.putNewKey(ctx, c.update(change))
}

// ReplaceKey is for the overlap after a rotation whose key has been lost. It gives the app
// a new key in place of that one. The previous key, which the app's programs still use,
// works for overlap from now. If that has stopped working, the error is [client.ErrConflict].
func (c Conditional) ReplaceKey(ctx context.Context, name string, overlap time.Duration) (app App, key string, err error) {
	present, err := c.client.App(ctx, name)
	if err != nil {
		return App{}, "", err
	}
	if !present.PreviousUntil.After(time.Now()) {
		return App{}, "", client.Errorf(client.ErrConflict, "app %q has no previous key that still works", name)
	}
	// The previous key must not come back if another admin revokes it after this read.
	c.condition.IfVersion = cmp.Or(c.condition.IfVersion, present.Version)
	change := App{Name: name}
	if overlap > 0 {
		change.PreviousKey, change.PreviousUntil = present.PreviousKey, time.Now().Add(overlap)
	}
	return c.client.putNewKey(ctx, c.update(change))
}

// RemoveApp is [Client.RemoveApp] under the condition.
func (c Conditional) RemoveApp(ctx context.Context, name string) error {
	_, err := write[struct{}](ctx, c.client, adminapi.OpDeleteApp, adminapi.DeleteApp{Name: name, Condition: c.condition})
	return err
}

// SetMailboxLimits is [Client.SetMailboxLimits] under the condition.
func (c Conditional) SetMailboxLimits(ctx context.Context, app string, limits MailboxLimits) (Mailbox, error) {
	put := adminapi.PutMailboxLimits{App: app, MailboxLimits: adminapi.MailboxLimits(limits), Condition: c.condition}
	return write[Mailbox](ctx, c.client, adminapi.OpMailboxLimits, put)
}

// ResetMailboxLimits is [Client.ResetMailboxLimits] under the condition.
func (c Conditional) ResetMailboxLimits(ctx context.Context, address string) (Mailbox, error) {
	return c.ReplaceMailboxLimits(ctx, address, MailboxLimits{})
}

// ReplaceMailboxLimits is ResetMailboxLimits and SetMailboxLimits in one change.
func (c Conditional) ReplaceMailboxLimits(ctx context.Context, address string, limits MailboxLimits) (Mailbox, error) {
	put := adminapi.PutMailboxLimits{App: address, Reset: true, MailboxLimits: adminapi.MailboxLimits(limits), Condition: c.condition}
	return write[Mailbox](ctx, c.client, adminapi.OpMailboxLimits, put)
}

func (c Conditional) update(app App) adminapi.PutApp {
	return adminapi.PutApp{App: internalApp(app), UpdateOnly: true, Condition: c.condition}
}
