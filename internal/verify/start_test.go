package verify_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/soetest"
)

func TestTheLoadsClientsLogInAllAtOnce(t *testing.T) {
	cluster := soetest.NewNode(t)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()

	// No dial gets through until more are waiting than one client ever has.
	const providers = 20
	var waiting atomic.Int64
	gate := make(chan struct{})
	open := sync.OnceFunc(func() { close(gate) })
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		if waiting.Add(1) >= providers {
			open()
		}
		select {
		case <-gate:
			return new(net.Dialer).DialContext(ctx, network, address)
		case <-ctx.Done():
			waiting.Add(-1)
			return nil, ctx.Err()
		}
	}
	load, err := verify.Start(ctx, cluster.Admin(), admin.Config{Seeds: cluster.Seeds(), Dialer: dial}, verify.Options{Callers: 1, Providers: providers})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := load.Stop(ctx); err != nil {
		t.Fatal(err)
	}
}
