package reattach

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// The simulation tests the edge rules. These tests are about what it does not reach:
// posts, the limits, and clients that break the protocol.

// A fixture is a Client with a Link that records what the leader is sent.
type fixture struct {
	Client
	t      *testing.T
	budget Budget
	sent   []string
}

func newFixture(t *testing.T, limit int64) *fixture {
	x := &fixture{t: t, budget: Budget{Limit: limit}}
	x.Client = NewClient(Config{Bytes: 1 << 20, Notices: true, Budget: &x.budget})
	return x
}

func (*fixture) ToClient(wire.Frame)        {}
func (*fixture) Leader() *wire.LeaderChange { return &wire.LeaderChange{} }

func (x *fixture) ToLeader(f wire.Frame) {
	h := f.Header()
	x.sent = append(x.sent, fmt.Sprintf("kind %d id %d flags %#x", h.Kind, h.MessageID, h.Flags))
}

func (x *fixture) must(err error) {
	x.t.Helper()
	if err != nil {
		x.t.Fatal(err)
	}
}

// call returns a frame of the call whose slot and MessageId are id. Its timeout is a second.
func call(kind wire.Kind, id uint16, flags wire.Flags) wire.Frame {
	return wire.AppendCall(nil, wire.Header{Service: 1, Kind: kind, Flags: flags, MessageID: uint32(id)},
		&wire.Envelope{Stamp: wire.Stamp{Slot: id, Timeout: 1000}})
}

var probeAnswer = wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe - 1, Kind: wire.KindResponse}, nil)

// wantResent changes the trunk at the given time, and checks what the new leader is sent.
func (x *fixture) wantResent(now time.Duration, want ...string) {
	x.t.Helper()
	x.sent = nil
	x.must(x.Detach())
	x.must(x.Attach(now, x))
	x.must(x.FromClient(now, probeAnswer, x))
	if !slices.Equal(x.sent, want) {
		x.t.Errorf("it resent %q, want %q", x.sent, want)
	}
}

func TestOnlyAPostIsResentAfterItsTimeout(t *testing.T) {
	x := newFixture(t, 1<<20)
	x.must(x.FromClient(0, call(wire.KindRequest, 1, 0), x))
	x.must(x.FromClient(0, call(wire.KindRequest, 2, wire.FlagDurable), x))
	x.wantResent(time.Second-1, "kind 1 id 1 flags 0x10", "kind 1 id 2 flags 0x50")
	x.wantResent(time.Second, "kind 1 id 2 flags 0x50")
}

func TestACancelIsRepeatedUntilALaterCallIsAnswered(t *testing.T) {
	x := newFixture(t, 1<<20)
	x.must(x.FromClient(0, call(wire.KindRequest, 1, 0), x))
	x.must(x.FromClient(0, call(wire.KindCancel, 1, 0), x))
	x.must(x.FromClient(0, call(wire.KindRequest, 2, 0), x))
	x.wantResent(0, "kind 4 id 1 flags 0x0", "kind 1 id 2 flags 0x10")
	x.must(x.FromLeader(0, call(wire.KindResponse, 2, 0), x))
	if x.work != nil || x.budget.Used() != 0 {
		t.Errorf("it still holds %+v, and %d bytes", x.work, x.budget.Used())
	}
}

func TestARequestWithoutACopyCostsTheConnectionOnlyIfTheTrunkEndsFirst(t *testing.T) {
	x := newFixture(t, 0)
	x.must(x.FromClient(0, call(wire.KindRequest, 1, 0), x))
	x.must(x.FromLeader(0, call(wire.KindResponse, 1, 0), x))
	x.must(x.FromClient(0, call(wire.KindRequest, 2, 0), x))
	if err := x.Detach(); !errors.Is(err, errNoCopy) || len(x.sent) != 2 {
		t.Errorf("got %v after %q", err, x.sent)
	}
}

func TestAClientWithStreamsIsToldOfANewTrunkAtOnce(t *testing.T) {
	x := newFixture(t, 1<<20)
	x.must(x.FromClient(0, wire.AppendFrame(nil, wire.Header{Service: 1, Kind: wire.KindStream}, nil), x))
	x.must(x.Detach())
	x.must(x.Attach(0, x))
	if !x.OwesAnswer() {
		t.Error("it has had no challenge, and so no notice")
	}
}

func TestAProviderOfLargeAnswersThatCannotBeToldOfANewTrunkMustResume(t *testing.T) {
	for size, want := range map[int]error{largeAnswer: nil, largeAnswer + 1: errNoNotices} {
		x := newFixture(t, 1<<20)
		x.notices = false
		x.must(x.FromClient(0, wire.AppendCall(nil, wire.Header{Service: 1, Kind: wire.KindResponse}, &wire.Envelope{Payload: make([]byte, size)}), x))
		if err := x.Detach(); !errors.Is(err, want) {
			t.Errorf("after an answer of %d bytes: %v", size, err)
		}
	}
}

func TestAClientThatIgnoresItsChallengeIsGivenUp(t *testing.T) {
	x := newFixture(t, 1<<20)
	x.must(x.Detach())
	x.must(x.Attach(0, x))
	_, err := x.Heartbeat(time.Minute, x)
	x.must(err)
	if _, err := x.Heartbeat(time.Minute+challengeTimeout+1, x); !errors.Is(err, errUnanswered) {
		t.Errorf("got %v", err)
	}
}

// Each frame of the input comes from the client, after a step that its FromSn chooses.
func FuzzNoFramesReachALeaderThatIsGoneOrLeakTheBudget(f *testing.F) {
	step := func(frame wire.Frame, n uint8) []byte {
		frame = slices.Clone(frame)
		frame[6] = n
		return frame
	}
	f.Add(slices.Concat[[]byte](call(wire.KindRequest, 1, 0), step(call(wire.KindCancel, 1, 0), 1), step(probeAnswer, 1), call(wire.KindError, 1, 0)))
	f.Fuzz(func(t *testing.T, input []byte) {
		x := newFixture(t, 2000)
		for frame, _ := wire.Split(input, len(input)); frame != nil; frame, _ = wire.Split(input, len(input)) {
			input = input[len(frame):]
			var err error
			if change := frame.Header().FromSn%2 == 1; change && x.state == detached {
				err = x.Attach(0, x)
			} else if change {
				err = x.Detach()
			}
			x.sent = nil
			if err == nil {
				err = x.FromClient(0, slices.Clone(frame), x)
			}
			if x.state == detached && len(x.sent) > 0 || x.budget.Used() > x.budget.Limit {
				t.Fatalf("in state %d it sent %q, and holds %d bytes", x.state, x.sent, x.budget.Used())
			}
			if err != nil {
				break
			}
		}
		x.Close()
		if x.budget.Used() != 0 {
			t.Errorf("%d bytes are left", x.budget.Used())
		}
	})
}
