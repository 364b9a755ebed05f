package router_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/soetest"
)

// replaceApp removes the app that the provider has logged in as, and adds one with its id.
func replaceApp(t *testing.T, c *soetest.Cluster, provider *peer, name string) client.Config {
	t.Helper()
	cfg := client.Config{Seeds: c.Seeds(), App: name, Key: wire.NewKey()}
	if err := c.Admin().RemoveApp(t.Context(), provider.login.App); err != nil {
		t.Fatal(err)
	}
	if _, err := c.Admin().PutApps(t.Context(), admin.App{Name: name, ID: provider.AppID, PublicKey: admin.PublicKey(cfg.Key)}); err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestCachedIDsGoOnWorkingWhenAnAppIsAddedAgain(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	old, caller := logIn(t, c.AddApp("billing"), "charge", "refund"), logIn(t, c.AddApp("shop", "billing"))
	provider := logIn(t, replaceApp(t, c, old, "billing"), "refund", "charge")
	caller.write(caller.request(old, 0, nil))
	if h, _ := provider.readCall(wire.KindRequest); h.Service != provider.Services[1].ID {
		t.Errorf("a call to charge has the id %d, and the services are %v", h.Service, provider.Services)
	}
}

func TestCachedIDsNeverReachTheNextHolderOfAnAppID(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	shop, leader := c.AddApp("shop", "*"), c.Leader()
	old, caller := logIn(t, at(c.AddApp("billing"), leader), "charge"), logIn(t, at(shop, leader))
	mail := replaceApp(t, c, old, "mail")
	c.Stop(leader)
	leader = c.Leader()
	var provider *peer
	eventually(t, "the next holder has logged in", func() bool {
		provider = greet(t, mail.Seeds[leader])
		return provider.tryLogIn(mail.Key, loginOf("mail", "send")) == nil
	})
	caller, err := caller.resume(at(shop, leader))
	if err != nil {
		t.Fatal(err)
	}
	for _, flags := range []wire.Flags{wire.FlagRetry, wire.FlagRetry | wire.FlagDurable, 0, wire.FlagWait, wire.FlagDurable} {
		request := wire.Frame(caller.request(old, 0, nil))
		h := request.Header()
		h.Flags = flags
		request.SetHeader(h)
		caller.write(request)
		wantCode(t, caller.readFailure(), wire.CodeNoService)
	}
	provider.sync()
}

func TestMistakenServiceNamesAreFreedAndKeepNoProviderOut(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	billing, shop := c.AddApp("billing"), c.AddApp("shop", "billing")
	caller, poster := logIn(t, shop), c.Dial("poster", nil)
	var mistakes []string
	for i := range fsm.MaxServices {
		mistakes = append(mistakes, fmt.Sprintf("billing/typo%04d", i))
	}
	var before, after wire.Routes
	caller.mustAsk(wire.OpReload, wire.Reload{Services: mistakes}, &before)
	billing.Services = echoMux()
	provider, err := client.Dial(t.Context(), billing)
	if err != nil {
		t.Fatal(err)
	}
	defer provider.Close()

	// The newest names are freed, so these three would be too if they were not in use.
	newest := before.Apps[0].Services[fsm.MaxServices-4:]
	unused, parked, waiting, called := newest[0], newest[1], newest[2], newest[3]
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	setAge := func(ms int64) error {
		_, err := c.Admin().SetMailboxLimits(ctx, "billing", admin.MailboxLimits{MaxAgeMS: ms})
		return err
	}
	if err := errors.Join(setAge(1), poster.Post(ctx, "billing", parked.Name, nil)); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the message is parked", func() bool {
		box, _ := c.Admin().Mailbox(ctx, "billing")
		return box.Parked == 1
	})
	if err := errors.Join(setAge(3_600_000), poster.Post(ctx, "billing", waiting.Name, nil)); err != nil {
		t.Fatal(err)
	}
	waitFor := func(service wire.Service, slot uint16) {
		caller.lastID++
		h := wire.Header{ToID: before.Apps[0].ID, Service: service.ID, Kind: wire.KindRequest, Flags: wire.FlagWait, MessageID: caller.lastID}
		caller.write(wire.AppendCall(nil, h, &wire.Envelope{Stamp: wire.Stamp{Slot: slot, Timeout: 60_000}}))
	}
	waitFor(called, 0)

	if err := poster.Post(ctx, "billing", "new", nil); err != nil {
		t.Fatal(err)
	}
	caller.mustAsk(wire.OpReload, wire.Reload{Apps: []string{"billing"}}, &after)
	for _, service := range newest {
		if kept := slices.Contains(after.Apps[0].Services, service); kept != (service != unused) {
			t.Errorf("%s was kept: %v", service.Name, kept)
		}
	}
	waitFor(unused, 1)
	wantCode(t, caller.readFailure(), wire.CodeNoService)
}

func TestTheOldestServiceNamesStayWhenNoOtherCanBeFreed(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	c.AddApp("billing")
	caller := logIn(t, c.AddApp("shop", "billing"))
	var routes wire.Routes
	caller.mustAsk(wire.OpReload, wire.Reload{Services: []string{"billing/charge"}}, &routes)
	var mistakes []string
	for i := range fsm.MaxServices - 1 {
		mistakes = append(mistakes, fmt.Sprint("billing/typo", i))
	}
	caller.mustAsk(wire.OpReload, wire.Reload{Services: mistakes}, &routes)
	for slot, service := range routes.Apps[0].Services[1:] {
		caller.lastID++
		h := wire.Header{ToID: routes.Apps[0].ID, Service: service.ID, Kind: wire.KindRequest, Flags: wire.FlagDurable, MessageID: caller.lastID}
		caller.write(wire.AppendCall(nil, h, &wire.Envelope{Stamp: wire.Stamp{Slot: uint16(slot), Timeout: 60_000}}))
	}
	for range mistakes {
		caller.readCall(wire.KindResponse)
	}

	// The code would be overloaded if the leader were waiting to free charge.
	wantCode(t, caller.ask(wire.OpReload, wire.Reload{Services: []string{"billing/more"}}, nil), wire.CodeLimit)
}
