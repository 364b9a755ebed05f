package client_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

func TestLabelsAndStandbysHoldThroughAFailover(t *testing.T) {
	t.Parallel()
	cluster, ctx := soetest.NewCluster(t, 3), testContext(t)
	billing, shop := cluster.AddApp("billing"), cluster.AddApp("shop", "billing")
	delivered := make(chan string, 10)
	provide := func(name string, standby bool, labels map[string]string) *client.Client {
		cfg := billing
		cfg.Labels, cfg.Standby, cfg.Grace = labels, standby, time.Minute
		return dial(t, cfg, serving("charge", func(_ context.Context, req *client.Request) ([]byte, error) {
			if req.Delivery != nil {
				delivered <- name
			}
			for header := range req.Headers() {
				return nil, fmt.Errorf("the handler got the header %s", header)
			}
			return []byte(name), nil
		}))
	}
	provide("standby", true, nil)
	near := provide("near", false, map[string]string{"version": "1", "zone": "a"})
	far := provide("far", false, map[string]string{"version": "2", "zone": "b"})
	shop.Labels = map[string]string{"zone": "a"}
	caller := dial(t, shop, nil)
	answerer := func(opts ...client.CallOption) string {
		answer, err := caller.Call(ctx, "billing", "charge", nil, opts...)
		must(t, err)
		return string(answer)
	}
	expect := func(want string, opts ...client.CallOption) {
		t.Helper()
		for range 10 {
			if got := answerer(opts...); got != want {
				t.Fatalf("%s answered, want %s", got, want)
			}
		}
	}

	expect("near")
	cluster.Stop(cluster.Leader())
	expect("far", client.Select("version", "2"))
	eventually(t, "the near instance has resumed", func() bool {
		got := answerer()
		if got == "standby" {
			t.Fatal("the standby answered while the others resumed")
		}
		return got == "near"
	})
	expect("near")

	must(t, caller.Post(ctx, "billing", "charge", nil, client.Select("version", "2"), client.Select("zone", "b")))
	if got := receive(t, delivered); got != "far" {
		t.Errorf("the post went to %s", got)
	}
	if _, err := caller.Call(ctx, "billing", "charge", nil, client.Select("version", "3")); !errors.Is(err, client.ErrNotFound) || client.MaybeRan(err) {
		t.Errorf("a call for a label that no instance has gave %v", err)
	}

	must(t, near.Shutdown(ctx))
	must(t, far.Shutdown(ctx))
	expect("standby")

	for _, opts := range [][]client.CallOption{{client.Select("version", "a b")}, {client.Select("version", "2"), client.Instance(1)}} {
		if _, err := caller.Call(ctx, "billing", "charge", nil, opts...); !errors.Is(err, client.ErrBadRequest) {
			t.Errorf("a call with %v gave %v", opts, err)
		}
	}
}

func TestSteeringThatCouldNeverLogInIsRefusedBeforeADial(t *testing.T) {
	t.Parallel()
	services := serving("charge", echo)
	for name, cfg := range map[string]client.Config{
		"a bad label":             {App: "a", Labels: map[string]string{"version": "1,2"}},
		"a standby that consumes": {App: "a", Standby: true},
		"a standby endpoint":      {App: "ann@a", Standby: true, Services: services},
		"a slow start of 30 ns":   {App: "a", SlowStart: 30, Services: services},
		"a slow start of 2 h":     {App: "a", SlowStart: 2 * time.Hour, Services: services},
	} {
		cfg.Seeds, cfg.Key = []string{blackHole(t)}, "key"
		if _, err := client.Dial(testContext(t), cfg); !errors.Is(err, client.ErrBadRequest) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
