package router_test

import (
	"slices"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/soetest"
)

// at returns cfg with one node as its only seed.
func at(cfg client.Config, node int) client.Config {
	cfg.Seeds = cfg.Seeds[node : node+1]
	return cfg
}

func TestAFollowerPassesClientsOnWithTheirAddresses(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	billing, shop, leader := c.AddApp("billing"), c.AddApp("shop", "billing"), c.Leader()
	provider, caller := logIn(t, at(billing, (leader+1)%3), "charge"), logIn(t, at(shop, (leader+2)%3))
	if h := caller.hello; h.Via == "" || h.Via == h.Node || h.Leader != c.Seeds()[leader] || !slices.Contains(h.Nodes, h.Leader) {
		t.Errorf("got the hello %+v", h)
	}
	caller.write(caller.request(provider, 0, make([]byte, caller.MaxPayload)))
	h, e := provider.readCall(wire.KindRequest)
	provider.answer(h, e, "paid")
	if _, answer := caller.readCall(wire.KindResponse); len(e.Payload) != caller.MaxPayload || string(answer.Payload) != "paid" {
		t.Errorf("%d bytes arrived, and the answer is %q", len(e.Payload), answer.Payload)
	}

	var page adminapi.SessionPage
	console := logIn(t, at(consoleOf(c), leader))
	console.mustAsk(adminapi.OpGetSessions, adminapi.SessionQuery{App: "shop"}, &page)
	if s := page.Sessions[0]; s.Address != caller.conn.LocalAddr().String() || s.Via != caller.hello.Via {
		t.Errorf("the leader sees %+v", s)
	}
	console.mustAsk(adminapi.OpKick, adminapi.Kick{Session: caller.Session}, nil)
	caller.wantGoAway(wire.CodeKicked)
}

func TestALeaderWithoutAQuorumGoesOnRoutingButChangesNothing(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	billing, shop, leader := c.AddApp("billing"), c.AddApp("shop", "billing"), c.Leader()
	provider, caller, console := logIn(t, at(billing, leader), "charge"), logIn(t, at(shop, leader)), logIn(t, at(consoleOf(c), leader))
	c.Stop((leader + 1) % 3)
	c.Stop((leader + 2) % 3)

	for _, p := range []*peer{provider, caller, console} {
		var g wire.GoAway
		p.decode(p.read(), wire.OpGoAway, &g)
		if g.Code != wire.CodeNoLeader || len(g.Members) != 3 {
			t.Fatalf("got %+v", g)
		}
	}
	caller.write(caller.request(provider, 0, nil))
	h, e := provider.readCall(wire.KindRequest)
	provider.answer(h, e, "")
	caller.readCall(wire.KindResponse)
	wantCode(t, console.ask(adminapi.OpDeleteApp, adminapi.Name{Name: "shop"}, nil), wire.CodeUnavailable)
	wantCode(t, console.ask(adminapi.OpGetApps, nil, nil), wire.CodeUnavailable)
	open(t, c.Seeds()[leader]).wantGoAway(wire.CodeNoLeader)

	c.Start((leader + 1) % 3)
	caller.wantGoAway(wire.CodeMoved)
	resumed, err := caller.resume(at(shop, c.Leader()))
	if err != nil || resumed.Session != caller.Session || resumed.hello.Term <= caller.hello.Term {
		t.Errorf("resumed as %+v in term %d: %v", resumed.Welcome, resumed.hello.Term, err)
	}
}

func TestANewLeaderAsksWhoHoldsAResentCall(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	billing, shop, leader := c.AddApp("billing"), c.AddApp("shop", "billing"), c.Leader()
	provider, caller := logIn(t, at(billing, leader), "charge"), logIn(t, at(shop, leader))
	request := wire.Frame(caller.request(provider, 0, nil))
	caller.write(request)
	h, e := provider.readCall(wire.KindRequest)
	c.Stop(leader)
	leader = c.Leader()

	caller, err := caller.resume(at(shop, leader))
	if err != nil {
		t.Fatal(err)
	}
	retry := request.Header()
	retry.Flags = wire.FlagRetry
	request.SetHeader(retry)
	caller.write(request)
	caller.sync() // and not a not_found: the provider is about to resume

	provider, err = provider.resume(at(billing, leader))
	if err != nil {
		t.Fatal(err)
	}
	probe := provider.read()
	held := wire.AppendCallID(nil, wire.CallID{Caller: e.Caller, Slot: e.Slot, MessageID: h.MessageID})
	if probe.Header().Service != wire.OpProbe || !slices.Equal(probe.Body(), held) {
		t.Fatalf("got %+v with %x, want a probe for the call", probe.Header(), probe.Body())
	}
	provider.write(wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe - 1, Kind: wire.KindResponse, MessageID: probe.Header().MessageID}, held))
	h, e = provider.readCall(wire.KindRequest)
	if h.Flags&wire.FlagRetry == 0 {
		t.Errorf("the call came again as %+v, without RETRY", h)
	}
	provider.answer(h, e, "from memory")
	caller.readCall(wire.KindResponse)
}
