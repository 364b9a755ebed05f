package router_test

import (
	"strconv"
	"testing"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/soetest"
)

// logInAsEndpoint starts a session of NAME@billing, which provides "charge".
func logInAsEndpoint(t *testing.T, address, key, name string) *peer {
	t.Helper()
	p, l := greet(t, address), loginOf("billing", "charge")
	l.Endpoint, l.Features = name, []string{wire.FeatureTrunks, wire.FeatureEndpoints}
	l.Signature = wire.Sign(wire.PrivateKey(key), name+"@billing", p.hello.Nonce)
	p.mustAsk(wire.OpLogin, l, &p.Welcome)
	return p
}

func logInToBroadcast(t *testing.T, address string) *peer {
	t.Helper()
	p, l := greet(t, address), loginOf("shop")
	l.Features = []string{wire.FeatureEndpoints}
	p.mustLogIn(fakeKey, l)
	return p
}

// broadcast calls all endpoints of the till's app. It takes the slot of the one before, which cancels that.
func (p *peer) broadcast(till *peer, payload []byte) {
	p.t.Helper()
	p.lastID++
	p.write(wire.AppendCall(nil,
		wire.Header{ToID: till.AppID, ToSn: wire.EveryLogin, Service: till.Services[0].ID, Kind: wire.KindRequest, Flags: wire.FlagNamed, MessageID: p.lastID},
		&wire.Envelope{Stamp: wire.Stamp{Epoch: p.Epoch, Timeout: 60_000}, Endpoint: []byte("*"), Payload: payload}))
}

func TestABroadcastCrossesATrunkOnce(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	var tills []*peer
	for i := range 40 {
		tills = append(tills, logInAsEndpoint(t, f.address, fakeKey, strconv.Itoa(i)))
	}
	caller := logInToBroadcast(t, f.leader.address)

	before, payload := f.trunks(), make([]byte, 10_000)
	caller.broadcast(tills[0], payload)
	for _, till := range tills {
		h, e := till.readCall(wire.KindRequest)
		if len(e.Payload) != len(payload) {
			t.Errorf("an endpoint got %d bytes", len(e.Payload))
		}
		till.answer(h, e, "")
	}
	caller.readCall(wire.KindResponse)
	if after := f.trunks(); int(after.BytesReceived-before.BytesReceived) > (after.Outgoing+1)*len(payload) {
		t.Errorf("the edge went from %+v to %+v", before, after)
	}
}

func TestAnEndpointThatReadsNoBroadcastHarmsNeitherTheTrunkNorItsNeighbour(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	logInAsEndpoint(t, f.address, fakeKey, "slow")
	quick, caller := logInAsEndpoint(t, f.address, fakeKey, "quick"), logInToBroadcast(t, f.leader.address)
	// These are more than a client's output holds.
	payload := make([]byte, 64<<10)
	for range 1200 {
		caller.broadcast(quick, payload)
		h, e := quick.readCall(wire.KindRequest)
		quick.answer(h, e, "")
		quick.syncWithLeader()
	}
	if trunks, closes := f.trunks(), f.leader.router.Stats().Closes; closes["trunk_lost"] > 0 || trunks.Reattached+trunks.Dropped > 0 {
		t.Errorf("the edge counts %+v, and the leader the closes %v", trunks, closes)
	}
}

func TestAnEndpointStaysWithALeaderThatStepsDown(t *testing.T) {
	t.Parallel()
	c := soetest.NewCluster(t, 3)
	billing, shop, leader := c.AddApp("billing"), c.AddApp("shop", "billing"), c.Leader()
	till, consumer := logInAsEndpoint(t, c.Seeds()[leader], billing.Key, "till"), logIn(t, at(shop, leader))
	next, err := c.Admin().Transfer(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	var g wire.GoAway
	for g.Code != wire.CodeMoved { // no_leader may come first
		consumer.decode(consumer.read(), wire.OpGoAway, &g)
	}

	answer := make(chan []byte, 1)
	caller := c.Dial("shop", nil)
	go func() {
		got, _ := caller.Call(t.Context(), "till@billing", "charge", nil)
		answer <- got
	}()
	if change := till.readChallenge(); change.Node != next || change.Via != till.hello.Node || change.Term <= till.hello.Term {
		t.Errorf("got the notice %+v after the hello %+v", change, till.hello)
	}
	till.answerProbe(0, nil)
	h, e := till.readCall(wire.KindRequest)
	till.answer(h, e, "paid")
	if got := <-answer; string(got) != "paid" {
		t.Errorf("got %q", got)
	}
}
