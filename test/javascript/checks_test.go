//go:build linux

package javascript

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// The checks are in client/js/test/peer. This side provides what they call.
func TestTheClientKeepsItsGuarantees(t *testing.T) {
	inEachRuntime(t, func(t *testing.T, start runtime) {
		c, seeds := startCluster(t, 1)
		cluster, cfg := c.Admin(), c.AddApp("go", "*")
		var self atomic.Pointer[client.Client]
		var apps atomic.Int32
		cfg.Services = client.NewMux()
		cfg.Services.Handle("echo", echo)
		cfg.Services.Handle("refuse", func(context.Context, *client.Request) ([]byte, error) {
			return nil, client.Errorf("out_of_stock", "none left")
		})
		cfg.Services.Handle("add-app", client.Func(func(ctx context.Context, mayCall []string) (map[string]string, error) {
			app, key, err := cluster.AddApp(ctx, fmt.Sprint("app", apps.Add(1)), append(mayCall, "go")...)
			return map[string]string{"app": app.Name, "key": key}, err
		}))
		cfg.Services.Handle("error-of", client.Func(func(ctx context.Context, in struct{ App, Service string }) (*client.Error, error) {
			_, err := self.Load().Call(ctx, in.App, in.Service, nil)
			failure, _ := errors.AsType[*client.Error](err)
			return failure, nil
		}))
		cfg.Services.Handle("logged", client.Func(func(ctx context.Context, id string) (string, error) {
			page, err := cluster.Calls(ctx, admin.CallFilter{ID: id}, 0)
			if len(page.Calls) != 1 {
				return "", err
			}
			return page.Calls[0].Kind + " " + page.Calls[0].Outcome, nil
		}))
		cfg.Services.Handle("kick", client.Func(func(ctx context.Context, session uint64) (any, error) {
			return nil, cluster.Kick(ctx, session)
		}))
		cfg.Services.Handle("ban", client.Func(func(ctx context.Context, app string) (any, error) {
			return cluster.AddBans(ctx, admin.Ban{App: app})
		}))
		handleStreamChecks(cfg.Services, &self)
		handleLargeChecks(cfg.Services, &self)
		handleEndpointChecks(cfg.Services, c.Seeds())
		self.Store(c.Login(cfg))

		startPeer(t, c, seeds, start)
		checks := callPeer[[]string](t, self.Load(), "checks", nil)
		if len(checks) == 0 {
			t.Fatal("the peer has no checks")
		}
		for _, name := range checks {
			t.Run(name, func(t *testing.T) { callPeer[any](t, self.Load(), "check", name) })
		}
	})
}
