package scheduler

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

// results takes the one frame in the inbox, which must answer a broadcast.
func (p *peer) results() []wire.BroadcastResult {
	p.fixture.Helper()
	got := p.take()
	if len(got) != 1 || got[0].Kind != wire.KindResponse {
		p.fixture.Fatalf("got %d frames in place of one answer: %+v", len(got), got)
	}
	results, err := wire.ParseBroadcastResults(got[0].Payload)
	if err != nil {
		p.fixture.Fatal(err)
	}
	return results
}

// expectResults is expect for the answer to a broadcast. Each result reads as NAME=WORD.
func (p *peer) expectResults(want string) {
	p.fixture.Helper()
	var words []string
	for _, r := range p.results() {
		words = append(words, fmt.Sprintf("%s=%s", r.Endpoint, message{wire.Header{Kind: r.Kind}, wire.Envelope{Payload: r.Body}}.word()))
	}
	if text := strings.Join(words, " "); text != want {
		p.fixture.Fatalf("the results are %q, want %q", text, want)
	}
}

func TestABroadcastReachesEverySessionThatProvidesItsServiceInOneCopy(t *testing.T) {
	s := newFleet(t, largeLimits)
	first, second, bob, instance, caller := s.tab("ann"), s.tab("ann"), s.endpoint("bob"), s.instance(), s.consumer()
	mute := s.login(fsm.Session{AppID: billing, Endpoint: "mute"})

	caller.call("all", s.toAll("*"))
	if stats := s.Stats(billing); s.copies != 1 || stats.InFlight != 1 || stats.Queued != 0 {
		t.Errorf("it took %d copies, and the statistics are %+v", s.copies, stats)
	}
	bob.serve("all")
	first.serve("all")
	caller.expect("")
	second.serve("all")
	caller.expectResults("bob=all ann=all ann=all")

	caller.call("tabs", s.toAll("ann"))
	first.serve("tabs")
	second.serve("tabs")
	caller.expectResults("ann=tabs ann=tabs")

	caller.call("none", s.toAll("*"), toService(unserved))
	caller.expectResults("")
	for _, p := range []*peer{bob, instance, mute} {
		p.expect("")
	}
	s.expectNoUsage()
}

func TestABroadcastWaitsForRoomAndForADetachedSession(t *testing.T) {
	s := newFleet(t, largeLimits)
	busy, away, lost, caller := s.endpoint("busy"), s.endpoint("away"), s.endpoint("lost"), s.consumer()
	busy.session.SetWindow(s, busy, 1)
	caller.call("first", s.to("busy"))
	away.drop()
	caller.call("all", s.toAll("*"))
	busy.serve("first all")
	caller.expect("first")
	lost.expect("all")
	lost.resume(8).serve("+all")
	away.resume(8).serve("all")
	caller.expectResults("busy=all lost=all away=all")
	s.expectNoUsage()
}

func TestABroadcastIsAnsweredBeforeItsDeadlineWithWhatBecameOfEach(t *testing.T) {
	s := newFleet(t, largeLimits)
	slow, away, crashed, gone, caller := s.endpoint("slow"), s.endpoint("away"), s.endpoint("crashed"), s.endpoint("gone"), s.consumer()
	away.drop()
	gone.drop()
	caller.call("all", s.toAll("*"))
	s.expire(crashed)
	s.expire(gone)
	s.advance(900 * time.Millisecond)
	caller.expectResults("crashed=outcome_unknown? gone=offline slow=deadline? away=deadline")

	slow.serve("all")
	away.resume(8).expect("")
	caller.expect("")
	s.expectNoUsage()
}

func TestACancelledBroadcastStopsItsHandlers(t *testing.T) {
	s := newFleet(t, largeLimits)
	done, running, caller := s.endpoint("done"), s.endpoint("running"), s.consumer()
	m := caller.call("all", s.toAll("*"))
	done.serve("all")
	caller.cancel(m)
	done.expect("")
	running.answer(running.expect("all CANCEL")[0])
	caller.expect("")
	s.expectNoUsage()
}

func TestAResentBroadcastDoesNotRunAgainInAnEndpointsNextSession(t *testing.T) {
	s := newFleet(t, largeLimits)
	steady, rebooted, caller := s.endpoint("steady"), s.endpoint("rebooted"), s.consumer()
	m := caller.request("all", s.toAll("*"))
	s.commit(fsm.Command{Leave: &fsm.Leave{ID: rebooted.session.id}})
	s.failOver()
	steady, rebooted, caller = s.resume(steady), s.endpoint("rebooted"), s.resume(caller)

	caller.resend(m)
	steady.serve("+all")
	rebooted.answerProbe()
	caller.expectResults("steady=all rebooted=outcome_unknown?")
	s.expectNoUsage()
}

func TestALargeBroadcastGoesOnAtEachTickAndSaysWhomItDidNotReach(t *testing.T) {
	limits := largeLimits
	limits.FanOutPerTick = 1
	s := newFleet(t, limits)
	a, b, c, caller := s.endpoint("a"), s.endpoint("b"), s.endpoint("c"), s.consumer()
	caller.call("all", s.toAll("*"))
	late := s.endpoint("late")
	a.serve("all")
	b.expect("")
	caller.call("between", s.to("c"))
	c.serve("between")
	caller.expect("between")
	s.advance(time.Millisecond)
	b.serve("all")
	s.advance(900 * time.Millisecond)
	caller.expectResults("a=all b=all =deadline")
	late.expect("")
	s.expectNoUsage()
}

func TestABroadcastKeepsToItsCallersMemoryAndCountsTheResultsThatDoNotFit(t *testing.T) {
	limits := largeLimits
	limits.AppBytes = 2 * (minLegs + 10) * callOverhead
	s := newFleet(t, limits)
	var all []*peer
	for i := range 3 * minLegs {
		all = append(all, s.endpoint(fmt.Sprint(i)))
	}
	caller := s.consumer()
	caller.call("all", s.toAll("*"))
	for _, p := range all {
		if held := s.Usage().AppBytes; held > limits.AppBytes/2+callOverhead {
			t.Fatalf("the broadcast holds %d bytes of its app's %d", held, limits.AppBytes)
		}
		p.serve("all")
		s.advance(time.Millisecond)
	}
	results := caller.results()
	listed, last := len(results)-1, results[len(results)-1]
	if want := fmt.Sprintf("no room for %d more results", len(all)-listed); listed == 0 || len(last.Endpoint) > 0 || !strings.Contains(string(last.Body), want) {
		t.Errorf("%d results are listed, and the last is %s", listed, last.Body)
	}
	s.expectNoUsage()
}

func TestABroadcastAndEachAnswerToItAreSmall(t *testing.T) {
	limits := largeLimits
	limits.MaxPayload = 4 * maxBroadcastPayload
	s := newFleet(t, limits)
	ann, caller := s.endpoint("ann"), s.consumer()
	large := strings.Repeat("x", maxBroadcastPayload+1)
	caller.call(large, s.toAll("*"))
	caller.expect("too_large")
	caller.call("all", s.toAll("*"))
	m := ann.expect("all")[0]
	m.Payload = []byte(large)
	ann.answer(m)
	caller.expectResults("ann=too_large?")
	s.expectNoUsage()
}

func TestRemovingAnAppEndsItsBroadcasts(t *testing.T) {
	s := newFleet(t, largeLimits)
	s.endpoint("ann")
	caller := s.consumer()
	caller.call("all", s.toAll("*"))
	caller.call("waits", s.toAll("bob"), waiting)
	s.commit(fsm.Command{DeleteApp: &fsm.DeleteApp{Name: "billing"}})
	if got := caller.take(); len(got) != 2 {
		t.Errorf("the caller got %+v", got)
	}
	s.expectNoUsage()
}
