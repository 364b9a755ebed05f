//go:build linux

package e2e

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// The steps are those of docs/security.md.
func TestEveryKeyIsRotatedWithoutDowntime(t *testing.T) {
	c := rig.Start(t, 3)
	p := newEchoPair(t, c)
	oldAdmin, oldCluster, newAdmin, newCluster := c.AdminKey, c.ClusterKey, admin.NewKey(), admin.NewKey()
	ctx, stop := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	defer calling.Wait()
	defer stop()
	calling.Go(func() {
		for ctx.Err() == nil {
			if _, err := p.consumer.Call(ctx, "echo", "echo", nil); err != nil && ctx.Err() == nil {
				t.Errorf("a call failed: %v", err)
			}
			time.Sleep(time.Millisecond)
		}
	})

	_, key, err := c.Admin().RotateKey(rig.Context(t), "echo", time.Hour)
	rig.Must(t, err)
	rollingRestart := func(args ...string) {
		for _, n := range c.Nodes {
			n.Stop()
			n.Args = args
			n.Start()
			n.WaitReady()
		}
	}
	rollingRestart("--admin-key", oldAdmin, "--admin-key-previous", newAdmin, "--cluster-key", newCluster, "--cluster-key-previous", oldCluster)
	c.Login(withEcho(client.Config{Seeds: c.Seeds(), App: "echo", Key: key}))
	rig.Must(t, p.provider.Shutdown(rig.Context(t)))
	withNew := c.DialAdmin(admin.Config{Seeds: c.Seeds(), Key: newAdmin})
	rollingRestart("--admin-key", newAdmin, "--admin-key-previous", oldAdmin, "--cluster-key", newCluster)
	rollingRestart("--admin-key", newAdmin, "--cluster-key", newCluster)

	if _, err := withNew.Apps(rig.Context(t)); err != nil {
		t.Errorf("with the new admin key: %v", err)
	}
	if _, err := admin.Dial(rig.Context(t), admin.Config{Seeds: c.Seeds(), Key: oldAdmin}); !errors.Is(err, client.ErrBadCredentials) {
		t.Errorf("with the old admin key: %v", err)
	}
	p.call()
	for _, n := range c.Nodes {
		for _, secret := range []string{oldAdmin, newAdmin, oldCluster, newCluster, key} {
			if strings.Contains(n.Stderr.String(), secret) {
				t.Errorf("a key is in the log of %s", n.Name)
			}
		}
	}
}
