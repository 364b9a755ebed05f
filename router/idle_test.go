package router_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

// crowdedEdge returns an edge of a cluster whose 3,000 sessions let a client idle for 15 s.
func crowdedEdge(t *testing.T) *fakeFollower {
	f := newEdge(t)
	shop := f.State().Snapshot().App("shop").ID
	for i := range 3000 {
		session := fsm.Session{ID: 1<<40 + uint64(i), AppID: shop, Token: fmt.Sprint(i), Heartbeat: time.Minute, Grace: time.Minute}
		_, err := f.leader.apply(fsm.Command{Login: &fsm.Login{MaxSessions: 5000, Session: session}})
		must(t, err)
	}
	return f
}

// logInIdle starts a session with default timing, for a client that then sends nothing.
func logInIdle(t *testing.T, node, address string, services ...string) *peer {
	t.Helper()
	p, l := greet(t, node), loginOf(address, services...)
	l.HeartbeatMS, l.Features = 0, []string{wire.FeaturePacing, wire.FeatureTrunks, wire.FeatureEndpoints}
	p.mustLogIn(fakeKey, l)
	return p
}

func (f *fakeFollower) hasSession(p *peer) bool {
	return f.State().Snapshot().Session(p.Session) != nil
}

// callCharge calls an endpoint from the leader, with a deadline that the test does not reach.
func (f *fakeFollower) callCharge(t *testing.T, address string) error {
	caller, err := client.Dial(t.Context(), client.Config{Seeds: []string{f.leader.address}, App: "shop", Key: fakeKey, Timeout: time.Hour})
	must(t, err)
	defer caller.Close()
	_, err = caller.Call(t.Context(), address, "charge", nil)
	return err
}

func TestACallFindsADeadEndpointOutWhileOthersMayStaySilent(t *testing.T) {
	t.Parallel()
	f := crowdedEdge(t)
	consumer, idle := logInIdle(t, f.leader.address, "shop"), logInIdle(t, f.address, "idle@billing", "charge")
	dead := logInIdle(t, f.address, "dead@billing", "charge")
	if consumer.IdleHeartbeatMS < 15_000 || idle.IdleHeartbeatMS < 15_000 {
		t.Fatalf("they were asked for %+v and %+v", consumer.Pacing, idle.Pacing)
	}
	if err := f.callCharge(t, "dead@billing"); !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("the call: %v", err)
	}
	dead.readCall(wire.KindRequest)
	dead.wantGoAway(wire.CodeSilent)
	consumer.sync()
	idle.sync()
}

func TestAnIdleClientOutlastsTheLossOfItsNodeAndCallsWaitForIt(t *testing.T) {
	t.Parallel()
	f := crowdedEdge(t)
	consumer, till := logInIdle(t, f.address, "shop"), logInIdle(t, f.address, "till@billing", "charge")
	leaver := logInIdle(t, f.leader.address, "shop")
	f.cut(t)
	called := make(chan error, 1)
	go func() { called <- f.callCharge(t, "till@billing") }()
	eventually(t, "the call waits", func() bool { return f.leader.router.Stats().Total.Queued == 1 })
	_ = leaver.conn.Close()
	eventually(t, "the usual grace is over", func() bool { return !f.hasSession(leaver) })
	if !f.hasSession(consumer) {
		t.Error("the consumer has lost its session")
	}

	till, refusal := till.resume(client.Config{Seeds: []string{f.leader.address}, Key: fakeKey})
	if refusal != nil {
		t.Fatal(refusal)
	}
	h, e := till.readCall(wire.KindRequest)
	till.answer(h, e, "")
	must(t, <-called)
}

func TestAnEndpointThatFallsSilentWasLastSeenWithItsLastFrame(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	p, l := greet(t, f.address), loginOf("till@billing")
	l.HeartbeatMS, l.GraceMS, l.Features = 500, 1000, []string{wire.FeatureEndpoints}
	p.mustLogIn(fakeKey, l)
	before := time.Now()
	p.syncWithLeader()
	after := time.Now()
	eventually(t, "its session has ended", func() bool { return !f.hasSession(p) })
	if seen := f.State().Snapshot().Endpoint(p.AppID, "till").Since; seen.Before(before.Truncate(time.Second)) || seen.After(after) {
		t.Errorf("its last frame came between %v and %v, and it was last seen at %v", before, after, seen)
	}
}
