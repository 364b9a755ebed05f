package calls

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

func (s *fixture) call(payload string) *Call {
	call := &Call{App: 2, Service: 1, Payload: []byte(payload), Deadline: s.now + 30*time.Second}
	s.Caller.Start(call)
	return call
}

func answerFrame(kind wire.Kind, id uint32, slot uint16, epoch uint32, payload string) wire.Frame {
	return wire.AppendCall(nil, wire.Header{Kind: kind, Service: 1, MessageID: id},
		&wire.Envelope{Stamp: wire.Stamp{Slot: slot, Epoch: epoch}, Payload: []byte(payload)})
}

func (s *fixture) answer(call *Call) {
	s.receive(answerFrame(wire.KindResponse, call.id, call.slot, s.welcome.Epoch, "ok"))
}

func (s *fixture) wantFinished(want ...string) {
	s.t.Helper()
	var got []string
	for call := s.Caller.Finished(); call != nil; call = s.Caller.Finished() {
		outcome := string(call.Answer)
		if call.Err != nil {
			outcome = describeError(call.Err)
		}
		got = append(got, string(call.Payload[:1])+" "+outcome)
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("these finished: %q, want %q", got, want)
	}
}

func TestOnlyCallsThatWereWrittenAreRetriedAndTheyGoFirstUnchanged(t *testing.T) {
	s := newFixture(t, Config{})
	s.call("a")
	b := s.call("b")
	s.call("c")
	s.wantOutput("call #1 a slot=0 epoch=1", "call #2 b slot=1 epoch=1", "call #3 c slot=2 epoch=1")
	s.answer(b)
	s.call("d")
	s.Detach()
	s.call("e")
	s.wantOutput()

	s.welcome.Epoch = 7
	s.connect()
	s.wantOutput("retry #1 a slot=0 epoch=1", "retry #3 c slot=2 epoch=1", "call #4 d slot=1 epoch=7", "call #5 e slot=3 epoch=7")
}

func TestACallCarriesTheNewestEpochSeenAndTheTimeLeft(t *testing.T) {
	s := newFixture(t, Config{})
	s.receive(wire.AppendControl(nil, wire.KindResponse, wire.OpHeartbeat-1, 1, wire.HeartbeatReply{Epoch: 3}))
	s.call("a")
	s.wantOutput("call #1 a slot=0 epoch=3")
	s.receive(answerFrame(wire.KindResponse, 1, 0, 5, ""))
	s.receive(answerFrame(wire.KindResponse, 1, 0, 4, ""))
	s.call("b")
	s.wantOutput("call #2 b slot=0 epoch=5")

	s.advance(10 * time.Second)
	s.connect()
	if left := wire.Frame(s.Output(s.now, nil, 1)).Stamp().Timeout; left != 20_000 {
		t.Errorf("the resend has %d ms left", left)
	}
}

func TestCallsWaitInOrderForSlotsAndBytes(t *testing.T) {
	s := newFixture(t, Config{})
	s.welcome.Slots = 3
	s.connect()
	a, b := s.call(strings.Repeat("a", 50)), s.call(strings.Repeat("b", 40))
	s.call(strings.Repeat("c", 20))
	s.call("d")
	s.call("e")
	s.wantOutput("call #1 aaaaa slot=0 epoch=1", "call #2 bbbbb slot=1 epoch=1")
	s.answer(a)
	s.wantOutput("call #3 ccccc slot=0 epoch=1", "call #4 d slot=2 epoch=1")
	s.answer(b)
	s.wantOutput("call #5 e slot=1 epoch=1")
}

func TestANewLeadersSmallerLimitsAreKept(t *testing.T) {
	s := newFixture(t, Config{})
	s.call("a")
	s.call("bbbbbbbbbb")
	s.call(strings.Repeat("c", 51))
	s.wantOutput("call #1 a slot=0 epoch=1", "call #2 bbbbb slot=1 epoch=1")
	s.welcome.Slots, s.welcome.MaxPayload = 1, 5
	s.connect()
	s.call("d")
	s.wantOutput("retry #1 a slot=0 epoch=1", "cancel #2")
	s.wantFinished("c too_large", "b too_large (maybe ran)")
}

func TestACallThatWasGivenUpOrExpiredIsNeverSentAgain(t *testing.T) {
	s := newFixture(t, Config{})
	a := s.call("a")
	s.call("b")
	s.wantOutput("call #1 a slot=0 epoch=1", "call #2 b slot=1 epoch=1")
	s.Detach()
	c := s.call("c")
	s.call("d")
	s.Caller.Cancel(a, wire.CodeCanceled, "")
	s.Caller.Cancel(c, wire.CodeCanceled, "")
	s.now += time.Minute // without Expire, as when a timer is late
	s.connect()
	s.wantOutput("cancel #1", "cancel #2")
	var outcomes []string
	for call := s.Caller.Finished(); call != nil; call = s.Caller.Finished() {
		outcomes = append(outcomes, string(call.Payload)+" "+describeError(call.Err))
	}
	slices.Sort(outcomes)
	if want := []string{"a canceled (maybe ran)", "b deadline (maybe ran)", "c canceled", "d deadline"}; !slices.Equal(outcomes, want) {
		t.Errorf("got %q, want %q", outcomes, want)
	}
}

func TestACancelIsRepeatedUntilALaterCallIsAnswered(t *testing.T) {
	s := newFixture(t, Config{})
	a, b := s.call("a"), s.call("b")
	s.wantOutput("call #1 a slot=0 epoch=1", "call #2 b slot=1 epoch=1")
	s.Caller.Cancel(a, wire.CodeCanceled, "")
	s.wantOutput("cancel #1")
	s.answer(b) // it was sent before the CANCEL, so it proves nothing
	s.connect()
	c := s.call("c")
	s.wantOutput("cancel #1", "call #3 c slot=0 epoch=1")

	s.answer(a) // late, and on a slot that is now c's
	s.wantFinished("a canceled (maybe ran)", "b ok")
	s.answer(c)
	s.connect()
	s.wantOutput()
}

func TestAnErrorDidNotRunOnlyIfItSaysSoAndWasSentOnce(t *testing.T) {
	s := newFixture(t, Config{})
	s.call("a")
	s.wantOutput("call #1 a slot=0 epoch=1")
	s.connect()
	for _, payload := range []string{"b", "c", "d"} {
		s.call(payload)
	}
	s.Output(s.now, nil, 1<<20)
	const refused = `{"code":"overloaded","maybe_ran":false}`
	for slot, payload := range []string{refused, refused, `{"code":"mine"}`, "not JSON"} {
		s.receive(answerFrame(wire.KindError, uint32(slot+1), uint16(slot), 1, payload))
	}
	s.wantFinished("a overloaded (maybe ran)", "b overloaded", "c mine (maybe ran)", "d handler_error (maybe ran)")
}

func TestAnEndedSessionFailsWhatItSentAndPassesTheRestOn(t *testing.T) {
	s := newFixture(t, Config{})
	s.welcome.Epoch = 9
	s.connect()
	s.call("a")
	s.wantOutput("call #1 a slot=0 epoch=9")
	s.call("b")
	if token, resume, _ := s.Login(&s.hello); token != "token1" || !resume {
		t.Fatalf("it resumes with %s, %v", token, resume)
	}
	s.HandleRejection(wire.CodeSessionExpired, "")
	s.wantFinished("a outcome_unknown (maybe ran)")
	for range 2 { // the first answer is lost
		if token, resume, _ := s.Login(&s.hello); token != "token2" || resume {
			t.Fatalf("it starts over with %s, %v", token, resume)
		}
	}
	s.welcome.Session, s.welcome.Epoch = 2, 3
	s.Attach(s.now, &s.welcome)
	s.wantOutput("call #2 b slot=0 epoch=3")
}

func TestWaitingCallsFailWhenTheClientIsRefusedOrTheClusterReplaced(t *testing.T) {
	s := newFixture(t, Config{})
	s.call("a")
	action := s.HandleRejection(wire.CodeNoLeader, "")
	if action != Search || !s.Attached() {
		t.Fatal("no_leader ended the connection")
	}
	action = s.HandleRejection(wire.CodeBanned, "")
	if action != Refused {
		t.Fatal("a ban is not a refusal")
	}
	s.call("b")
	s.hello.Cluster = "another"
	s.connect()
	s.wantFinished("a banned", "b unavailable")
}

func TestTermsNeverGoBackwardsWithinACluster(t *testing.T) {
	s := newFixture(t, Config{})
	newer, other := &wire.Hello{Cluster: "c", Term: 3}, &wire.Hello{Cluster: "other", Term: 2}
	if s.Supersedes(&s.hello) || s.Supersedes(other) || !s.Supersedes(newer) {
		t.Error("only a higher term of the same cluster supersedes a connection")
	}
	s.ObserveTerm(newer)
	if _, _, ok := s.Login(&wire.Hello{Cluster: "c", Term: 2}); ok || !s.Attached() {
		t.Error("it left for a term below one that it has seen")
	}
	otherOK, newerOK := s.ObserveTerm(other), s.ObserveTerm(newer)
	if !otherOK || !newerOK {
		t.Error("it refused another cluster, or the highest term")
	}
}

func TestMessageIDsWrap(t *testing.T) {
	s := newFixture(t, Config{})
	s.Caller.lastID = math.MaxUint32
	a := s.call("a")
	s.wantOutput("call #0 a slot=0 epoch=1")
	s.answer(a)
	s.wantFinished("a ok")

	s.request(request{id: math.MaxUint32})
	s.run(math.MaxUint32, "x")
	s.request(request{id: 0})
	s.run(0, "y")
}
