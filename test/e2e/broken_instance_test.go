//go:build linux

package e2e

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// An instance that fails at once looks the least loaded. The leader is killed halfway, since
// the next one has to find the broken instance anew.
func TestABrokenInstanceAmongThreeFailsFewCalls(t *testing.T) {
	t.Parallel()
	const callers, callsPerLeader = 16, 5000
	c := rig.Start(t, 3)
	billing, shop := c.AddApp("billing"), c.Login(c.AddApp("shop", "billing"))
	for _, broken := range []bool{true, false, false} {
		mux := client.NewMux()
		mux.Handle("charge", func(context.Context, *client.Request) ([]byte, error) {
			if broken {
				return nil, errors.New("the database is gone")
			}
			time.Sleep(2 * time.Millisecond) // the work of a well instance
			return nil, nil
		})
		billing.Services = mux
		c.Login(billing)
	}

	var failed atomic.Int64
	load := func() {
		var calls atomic.Int64
		var calling sync.WaitGroup
		for range callers {
			calling.Go(func() {
				for calls.Add(1) <= callsPerLeader {
					if _, err := shop.Call(rig.Context(t), "billing", "charge", nil); err != nil {
						failed.Add(1)
					}
				}
			})
		}
		calling.Wait()
	}
	load()
	c.Leader().Kill()
	rig.Eventually(t, func() error {
		if app, err := c.Admin().App(rig.Context(t), "billing"); err != nil || app.Online != 3 {
			return errors.Join(errors.New("the instances have not all resumed"), err)
		}
		return nil
	})
	load()

	t.Logf("%d of %d calls failed", failed.Load(), 2*callsPerLeader)
	if failed.Load() == 0 || failed.Load() > 2*callsPerLeader*2/100 {
		t.Error("some should fail, and at most 2%")
	}
	shown, _ := c.Run(0, "app", "show", "billing")
	mustContain(t, shown, "set aside")
}
