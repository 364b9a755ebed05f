package router_test

import (
	"testing"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

func TestAFollowerRelaysBytesWhileTheLeaderMayHaveNoTrunks(t *testing.T) {
	t.Parallel()
	f := newFakeFollower(t, fsm.Level0)
	provider, caller := logInAt(t, f.address, "billing", "charge"), logInAt(t, f.address, "shop")
	caller.write(caller.request(provider, 0, make([]byte, caller.MaxPayload)))
	h, e := provider.readCall(wire.KindRequest)
	provider.answer(h, e, "paid")
	if _, answer := caller.readCall(wire.KindResponse); len(e.Payload) != caller.MaxPayload || string(answer.Payload) != "paid" {
		t.Errorf("%d bytes arrived, and the answer is %q", len(e.Payload), answer.Payload)
	}
	if trunks := f.trunks(); trunks.Opened != 0 || caller.hello.Via != "edge" {
		t.Errorf("the client came via %q, with %+v", caller.hello.Via, trunks)
	}

	f.leader.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	logInAt(t, f.address, "shop")
	if trunks := f.trunks(); trunks.OutgoingChannels != 1 {
		t.Errorf("after the upgrade the follower has %+v", trunks)
	}
}

func TestABusyFollowerNamesTheLeaderAndStillRelays(t *testing.T) {
	t.Parallel()
	f := newFakeFollower(t, fsm.Level0)
	redirected := func() (p *peer) {
		t.Helper()
		for range 20 {
			// These are opened faster than relays can start, however slow the machine.
			var clients []*peer
			for range 100 {
				clients = append(clients, open(t, f.address))
			}
			for _, other := range clients {
				var g wire.GoAway
				if f := other.read(); f.Header().Service == wire.OpGoAway {
					other.decode(f, wire.OpGoAway, &g)
				}
				if g.Leader == f.leader.address && p == nil {
					p = other
				} else {
					_ = other.conn.Close()
				}
			}
			if p != nil {
				return p
			}
		}
		t.Fatal("no client was told where the leader is")
		return nil
	}
	for _, when := range []string{"at once", "too late", "never"} {
		p := redirected()
		if when == "at once" {
			p.write(wire.RelayRequest())
		}
		p.decode(p.read(), wire.OpHello, &p.hello)
		if when == "too late" {
			p.write(wire.RelayRequest())
		}
		if err := p.tryLogIn(fakeKey, loginOf("shop")); err != nil || p.hello.Via == "" {
			t.Errorf("asking for the relay %s: %v, via %q", when, err, p.hello.Via)
		}
	}
}
