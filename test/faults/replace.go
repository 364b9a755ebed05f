//go:build linux

package faults

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// replaceApp removes an app whose ids a caller has cached, and kills the leader.
// The app comes back with its id and its services in another order. Then another
// app takes the id. No call may reach a service that it did not name.
func replaceApp(in *Injector) {
	c, ctx := in.cluster, rig.Context(in.t)
	name := "billing-" + rand.Text()
	cfg, caller := c.AddApp(name), c.Login(c.AddApp("shop-"+rand.Text(), "*"))
	original, err := c.Admin().App(ctx, name)
	rig.Must(in.t, err)
	provide := func(services ...string) *client.Client {
		cfg.Services = client.NewMux()
		for _, service := range services {
			answer := []byte(cfg.App + "/" + service)
			cfg.Services.Handle(service, func(context.Context, *client.Request) ([]byte, error) { return answer, nil })
		}
		return c.Login(cfg)
	}
	addAgain := func() {
		_, err := c.Admin().PutApps(ctx, admin.App{Name: cfg.App, ID: original.ID, PublicKey: admin.PublicKey(cfg.Key)})
		rig.Must(in.t, err)
	}
	remove := func(provider *client.Client) {
		rig.Must(in.t, errors.Join(c.Admin().RemoveApp(ctx, cfg.App), provider.Close()))
	}
	mustCharge := func() {
		if answer, err := caller.Call(ctx, name, "charge", nil); err != nil || string(answer) != name+"/charge" {
			in.t.Errorf("replace-app: a call to charge gave %q, %v", answer, err)
		}
	}

	provider := provide("charge")
	mustCharge()
	remove(provider)
	in.replaceLeader((*rig.Node).Kill)
	c.StartAll()
	addAgain()
	provider = provide("cancel", "charge")
	mustCharge()

	remove(provider)
	cfg.App = "mail-" + rand.Text()
	addAgain()
	provider = provide("archive", "send")
	if answer, err := caller.Call(ctx, name, "charge", nil); err == nil || client.MaybeRan(err) {
		in.t.Errorf("replace-app: a call to the removed app gave %q, %v", answer, err)
	}
	rig.Must(in.t, caller.Close())
	remove(provider)
}
