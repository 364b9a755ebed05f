package router_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

func TestAnEdgeResendsOnlyOnceTheClientHasAnsweredItsChallenge(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	provider, caller := logInAt(t, f.leader.address, "billing", "charge"), logInAt(t, f.address, "shop")
	caller.write(caller.request(provider, 0, []byte("first")))
	h, first := provider.readCall(wire.KindRequest)
	f.cut(t)
	provider.answer(h, first, "lost")
	provider.sync()
	caller.write(caller.request(provider, 1, []byte("second")))
	caller.sync() // the edge answers heartbeats without a leader

	f.heal()
	if change := caller.readChallenge(); change.Term != 1 || change.Via != "edge" || change.Epoch != caller.Epoch {
		t.Errorf("got the notice %+v", change)
	}
	// This call takes the same trunk, so it would not be the first to arrive.
	other := logInAt(t, f.address, "shop")
	other.write(other.request(provider, 0, []byte("other")))
	if _, e := provider.readCall(wire.KindRequest); string(e.Payload) != "other" {
		t.Fatalf("%q arrived before the challenge was answered", e.Payload)
	}

	caller.answerProbe(0, nil)
	probe := provider.read()
	if h, e := provider.readCall(wire.KindRequest); string(e.Payload) != "second" || h.Flags != 0 {
		t.Errorf("the call that no leader had seen came as %+v with %q", h, e.Payload)
	}
	provider.answerProbe(probe.Header().MessageID, probe.Body())
	h, again := provider.readCall(wire.KindRequest)
	if string(again.Payload) != "first" || h.Flags != wire.FlagRetry || again.Timeout >= first.Timeout {
		t.Errorf("the first call came again as %+v, %+v", h, again.Stamp)
	}
	provider.answer(h, again, "from memory")
	if _, e := caller.readCall(wire.KindResponse); string(e.Payload) != "from memory" {
		t.Errorf("got %q", e.Payload)
	}
	if trunks := f.trunks(); trunks.Reattached != 1 || trunks.Dropped != 0 {
		t.Errorf("the edge counts %+v", trunks)
	}
}

func TestAProviderBehindAnEdgeKeepsItsWindowAndAnswersOnlyTheNewCopy(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	provider, caller := logInAt(t, f.address, "billing", "charge"), logInAt(t, f.leader.address, "shop")
	provider.mustAsk(wire.OpWindow, wire.Window{Window: 1}, nil)
	caller.write(caller.request(provider, 0, nil))
	caller.write(caller.request(provider, 1, nil))
	oldHeader, old := provider.readCall(wire.KindRequest)
	f.cut(t)
	f.heal()

	provider.readChallenge()
	provider.answerProbe(0, nil)
	h, e := provider.readCall(wire.KindRequest)
	provider.answer(oldHeader, old, "stale")
	provider.syncWithLeader() // and not the second call, which the window holds back
	provider.answer(h, e, "fresh")
	if _, answer := caller.readCall(wire.KindResponse); string(answer.Payload) != "fresh" {
		t.Errorf("got %q", answer.Payload)
	}
}

func TestAnIdleClientHearsOfANewTrunkWithItsNextFrame(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	idle, released := logInAt(t, f.address, "shop"), greet(t, f.address)
	released.mustLogIn(fakeKey, loginOf("shop"))
	f.cut(t)
	f.heal()
	eventually(t, "both are attached again", func() bool { return f.trunks().Reattached == 2 })

	for _, p := range []*peer{idle, released} {
		_ = p.conn.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
		if _, err := p.in.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("an idle client was written to: %v", err)
		}
		p.write(wire.AppendControl(nil, wire.KindRequest, wire.OpReload, 7, nil))
		if p == idle {
			p.decode(p.read(), wire.OpLeader, nil)
		}
		p.decode(p.read(), wire.OpProbe, nil)
		p.answerProbe(0, nil)
		p.decode(p.read(), wire.OpReload-1, nil)
	}
}

func TestATicketIsRefusedIfItsLoginNoLongerHolds(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	moved, banned, kicked := logInAt(t, f.address, "shop"), logInAt(t, f.address, "billing"), logInAt(t, f.address, "shop")
	console := logInAt(t, f.address, "console")
	f.cut(t)
	console.wantGoAway(wire.CodeMoved) // it has none
	resumed, err := moved.resume(client.Config{Seeds: []string{f.leader.address}, Key: fakeKey})
	if err != nil {
		t.Fatal(err)
	}
	f.leader.commit(fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{kicked.Session}, Reason: fsm.ReasonKicked}})
	admin := logInAt(t, f.leader.address, "console")
	admin.mustAsk(adminapi.OpPutBans, map[string]any{"add": []any{map[string]string{"app": "billing"}}}, nil)
	f.heal()
	for _, p := range []*peer{moved, banned, kicked} {
		p.wantGoAway(wire.CodeMoved)
	}
	resumed.sync()
}

func TestALeaderConfirmsItsQuorumForAClientThatKnowsNoTerms(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	cfg := client.Config{Seeds: []string{f.leader.address}, Key: fakeKey}
	released := greet(t, f.address)
	released.mustLogIn(fakeKey, loginOf("shop"))
	for p, want := range map[*peer]int64{released: 1, logInAt(t, f.address, "shop"): 0} {
		before := f.leader.barriers.Load()
		if _, err := p.resume(cfg); err != nil || f.leader.barriers.Load()-before != want {
			t.Errorf("with the features %q: %v after %d barriers", p.login.Features, err, f.leader.barriers.Load()-before)
		}
	}
}

func TestAnEdgeKeepsCopiesOnlyUntilTheAnswerAndWithinTheCredit(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	provider, caller := logInAt(t, f.leader.address, "billing", "charge"), logInAt(t, f.address, "shop")
	request := caller.request(provider, 0, make([]byte, 1<<20))
	caller.write(request)
	eventually(t, "the edge has a copy", func() bool { return f.trunks().CopyBytes > len(request) })
	h, e := provider.readCall(wire.KindRequest)
	provider.answer(h, e, "")
	caller.readCall(wire.KindResponse)
	eventually(t, "the edge has dropped the copy", func() bool { return f.trunks().CopyBytes == 0 })

	f.cut(t)
	for slot := range 33 {
		_, _ = caller.conn.Write(caller.request(provider, slot, make([]byte, 1<<20)))
	}
	if g := caller.wantGoAway(wire.CodeMoved); !strings.Contains(g.Message, "no room") {
		t.Errorf("got %+v", g)
	}
	eventually(t, "the edge has dropped the copies", func() bool { return f.trunks().CopyBytes == 0 })
}

func TestASlowClientFillsOnlyItsOwnCredit(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	provider := logInAt(t, f.leader.address, "billing", "charge")
	slow, quick := logInAt(t, f.address, "shop"), logInAt(t, f.address, "shop")
	large := string(make([]byte, provider.MaxPayload))
	// Twelve answers fill half of the output, even after the kernel has taken its part.
	const calls = 12
	for slot := range calls {
		slow.write(slow.request(provider, slot, nil))
	}
	slow.syncWithLeader()
	var answers []func()
	for range calls {
		h, e := provider.readCall(wire.KindRequest)
		answers = append(answers, func() { provider.answer(h, e, large) })
	}
	for _, answer := range answers {
		answer()
	}
	provider.sync()
	slow.write(slow.request(provider, calls, []byte("held back")))
	eventually(t, "the slow client's call waits", func() bool { return f.leader.router.Stats().Total.Queued == 1 })

	quick.write(quick.request(provider, 0, []byte("quick")))
	h, e := provider.readCall(wire.KindRequest)
	provider.answer(h, e, string(e.Payload))
	if _, answer := quick.readCall(wire.KindResponse); string(answer.Payload) != "quick" {
		t.Errorf("got %q", answer.Payload)
	}
	for range calls {
		slow.readCall(wire.KindResponse)
	}
	if _, e := provider.readCall(wire.KindRequest); string(e.Payload) != "held back" {
		t.Errorf("once the credit was back, the provider got %q", e.Payload)
	}
}

func TestAFullTrunkSlowsItsSendersDown(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	provider, flooder := logInAt(t, f.leader.address, "billing", "charge"), logInAt(t, f.address, "shop")
	// Each of these takes the place of the one before, and the leader refuses them all.
	request := wire.Frame(flooder.request(provider, 0, make([]byte, 64<<10)))
	h := request.Header()
	h.ToID = 999
	request.SetHeader(h)

	const most = 1000
	f.stall.Lock()
	sent, written := 0, len(request)
	for ; sent < most && written == len(request); sent++ {
		_ = flooder.conn.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
		written, _ = flooder.conn.Write(request)
	}
	backlog := f.trunks().Backlog
	f.stall.Unlock()
	if sent == most || backlog > 5<<20 {
		t.Errorf("%d requests were taken, and the trunk holds %d bytes", sent, backlog)
	}
	flooder.write(request[written:])
	for range sent {
		wantCode(t, flooder.readFailure(), wire.CodeNotFound)
	}
}

func TestAnEdgeThatReachesNoLeaderSaysSoAndThenLetsItsClientsGo(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	p := logInAt(t, f.address, "shop")
	f.cut(t)
	var g wire.GoAway
	p.decode(p.read(), wire.OpGoAway, &g)
	if g.Code != wire.CodeNoLeader || len(g.Members) != 1 {
		t.Errorf("got %+v", g)
	}
	p.wantGoAway(wire.CodeMoved)
	eventually(t, "the edge holds nothing", func() bool { return f.router.Connections() == 0 })
}

func TestAnEdgeJudgesSilenceAndFraming(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	silent, l := greet(t, f.address), loginOf("shop")
	l.HeartbeatMS = 100
	silent.mustLogIn(fakeKey, l)
	broken := logInAt(t, f.address, "shop")
	broken.write([]byte("GET / HTTP/1.1\r\n\r\n"))
	broken.wantGoAway(wire.CodeProtocol)
	silent.wantGoAway(wire.CodeSilent)
	eventually(t, "the leader has counted both", func() bool {
		s := f.leader.router.Stats()
		return s.Closes[wire.CodeSilent] == 1 && s.Closes[wire.CodeProtocol] == 1 && s.Total.Invalid == 1 && s.Trunks.IncomingChannels == 0
	})
}
