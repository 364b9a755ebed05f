//go:build linux

package faults

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// bystanders are the clients outside a crowd, for whom the cluster must go on working.
type bystanders struct {
	// These are the longest durations since the last lap.
	slowestAdmin, slowestCall atomic.Int64
}

// startBystanders starts an admin who logs in anew twice a second, and a caller with a
// provider of its own. They run until the test ends, and an error of theirs fails it.
func startBystanders(t rig.T, cluster *rig.Cluster) *bystanders {
	t.Helper()
	cfg := cluster.AddApp("bystander", "bystander")
	caller := cluster.Login(cfg)
	cfg.Services = client.NewMux()
	cfg.Services.Handle("ping", func(context.Context, *client.Request) ([]byte, error) { return nil, nil })
	cluster.Login(cfg)

	ctx, stop := context.WithCancel(context.Background())
	var loops sync.WaitGroup
	t.Cleanup(func() {
		stop()
		loops.Wait()
	})
	repeat := func(who string, pause time.Duration, slowest *atomic.Int64, f func(context.Context) error) {
		for ctx.Err() == nil {
			start := time.Now()
			attempt, cancel := context.WithTimeout(ctx, rig.Timeout)
			err := f(attempt)
			cancel()
			if err != nil && ctx.Err() == nil {
				t.Errorf("%s outside the crowd failed: %v", who, err)
			}
			slowest.Store(max(slowest.Load(), int64(time.Since(start))))
			time.Sleep(pause)
		}
	}
	b := &bystanders{}
	loops.Go(func() {
		repeat("a caller", 10*time.Millisecond, &b.slowestCall, func(ctx context.Context) error {
			_, err := caller.Call(ctx, cfg.App, "ping", nil)
			return err
		})
	})
	loops.Go(func() {
		repeat("an admin", 500*time.Millisecond, &b.slowestAdmin, func(ctx context.Context) error {
			conn, err := admin.Dial(ctx, cluster.AdminConfig())
			if err != nil {
				return err
			}
			defer conn.Conn().Close()
			_, err = conn.Status(ctx)
			return err
		})
	})
	return b
}

// lap returns the longest login of the admin and the longest call since the last lap.
func (b *bystanders) lap() (slowestAdmin, slowestCall time.Duration) {
	return time.Duration(b.slowestAdmin.Swap(0)), time.Duration(b.slowestCall.Swap(0))
}
