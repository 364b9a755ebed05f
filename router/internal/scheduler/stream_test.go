package scheduler

import (
	"encoding/json"
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/soe-router/soe/internal/wire"
)

func opening(m *message) { m.Kind = wire.KindOpen }

// A testStream is a stream to billing/charge between two connections.
type testStream struct {
	caller, provider *peer
	number           uint64
}

func (s testStream) frame(fromProvider bool, op wire.SegmentOp, data string) wire.Frame {
	id := wire.StreamID{Caller: s.caller.session.id, Provider: s.provider.session.id, Number: s.number, Service: charge}
	return wire.AppendSegment(nil, &wire.Segment{ID: id, Op: op, FromProvider: fromProvider, Data: []byte(data)})
}

func (s testStream) up(data string)   { s.caller.send(s.frame(false, wire.SegmentData, data)) }
func (s testStream) down(data string) { s.provider.send(s.frame(true, wire.SegmentData, data)) }
func (s testStream) reset()           { s.caller.send(s.frame(false, wire.SegmentReset, "")) }

// expectSegments empties the inbox, which must read as want. DATA reads as its data,
// and a RESET as its code.
func (p *peer) expectSegments(want string) {
	p.fixture.Helper()
	var words []string
	for _, f := range p.inbox {
		segment, _ := f.Segment()
		reason := wire.Error{Code: "RESET"}
		_ = json.Unmarshal(segment.Data, &reason)
		words = append(words, map[wire.SegmentOp]string{
			wire.SegmentData: string(segment.Data), wire.SegmentReset: reason.Code, wire.SegmentReplay: "REPLAY",
		}[segment.Op])
	}
	p.inbox = nil
	if got := strings.Join(words, " "); got != want {
		p.fixture.Fatalf("session %d got %q, want %q", p.session.id, got, want)
	}
}

func TestASegmentCannotSpeakForAnotherSessionOrPassAPermission(t *testing.T) {
	s := newFixture(t, largeLimits)
	c, p, other := s.caller(shop), s.provider(1, 1), s.caller(shop)
	stream := testStream{c, p, 1}
	without := &peer{fixture: s, session: s.start(shop, 0)}
	without.session.Attach(s, without, 0, Features{}, nil)
	for name, bad := range map[string]struct {
		from *peer
		f    wire.Frame
	}{
		"another's segment":           {other, stream.frame(false, wire.SegmentData, "x")},
		"the other end's segment":     {c, stream.frame(true, wire.SegmentData, "x")},
		"a REPLAY":                    {c, stream.frame(false, wire.SegmentReplay, "")},
		"a segment without streams":   {without, testStream{without, p, 1}.frame(false, wire.SegmentData, "x")},
		"an OPEN without the feature": {without, without.request("x", opening).frame()},
	} {
		if err := bad.from.session.Handle(s, bad.from, bad.f); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%s gave %v", name, err)
		}
	}

	unpermitted := s.caller(billing)
	testStream{unpermitted, p, 1}.up("x")
	unpermitted.expectSegments("not_authorized")
	testStream{unpermitted, p, 1}.down("x")
	p.expectSegments("not_authorized")
	testStream{c, other, 1}.up("x")
	c.expectSegments("no_service")
	other.leave()
	testStream{other, p, 1}.down("x")
	p.expectSegments("outcome_unknown")
	c.call("x", opening, func(m *message) { m.Flags |= wire.FlagDurable })
	c.expect("bad_request")
	unpermitted.expectSegments("")
	s.expectNoUsage()
}

func TestSegmentsForAFullOutputAreDroppedAndAskedForAFewStreamsAtATime(t *testing.T) {
	limits := largeLimits
	limits.StreamBytes = 4 * wire.InitialWindow
	s := newFixture(t, limits)
	c, slow, quick := s.caller(shop), s.provider(1, 1), s.provider(2, 1)
	slow.unsent = limits.StreamBytes
	for n := range uint64(3) {
		testStream{c, slow, n}.up("lost")
	}
	testStream{c, quick, 3}.up("passed")
	quick.expectSegments("passed")
	s.advance(1)
	c.expectSegments("")

	slow.unsent = 0
	testStream{c, slow, 0}.up("beyond a gap")
	slow.expectSegments("")
	s.advance(1)
	c.expectSegments("REPLAY REPLAY")
	s.advance(1)
	c.expectSegments("REPLAY")
	testStream{c, slow, 0}.up("again")
	slow.expectSegments("again")

	s.SetAppShare(1 << 20) // the router is short of memory
	slow.unsent = limits.StreamBytes / shortageDivisor
	testStream{c, slow, 0}.up("lost")
	slow.expectSegments("")
	c.leave()
	s.expectNoUsage()
}

func TestAnAppsStreamsAreLimited(t *testing.T) {
	limits := largeLimits
	limits.AppStreams = 1
	s := newFixture(t, limits)
	c, p := s.caller(shop), s.provider(1, 10)
	testStream{c, p, 1}.up("a")
	p.expectSegments("a")
	for _, caller := range []*peer{c, s.caller(reports)} {
		caller.call("open", opening)
		caller.expect("overloaded")
	}
	// After a failover there is room for the streams that were being opened.
	testStream{c, p, 2}.up("b")
	testStream{c, p, 3}.up("c")
	p.expectSegments("b")
	c.expectSegments("overloaded")
	testStream{c, p, 1}.reset()
	testStream{c, p, 2}.reset()
	p.expectSegments("RESET RESET")
	c.call("open", opening)
	p.serve("open")
	s.expectNoUsage()
}

func TestStreamsCountAsLoadButTakeNoRoomInAWindow(t *testing.T) {
	s := newFixture(t, largeLimits)
	c, busy, idle := s.caller(shop), s.provider(1, 2), s.provider(2, 2)
	for n := range uint64(5) {
		testStream{c, busy, n}.down("x")
	}
	for _, payload := range []string{"a", "b", "c", "d"} {
		c.call(payload)
	}
	idle.expect("a b")
	busy.expect("c d")
	if stats := s.Stats(billing); stats.Streams != 5 || stats.StreamBytesOut != 5 || s.Stats(shop).StreamBytesIn != 5 {
		t.Errorf("got %+v", stats)
	}
}

func TestAnOpenWaitsForAnInstanceWithStreamsAndFailsIfThereIsNone(t *testing.T) {
	s := newFixture(t, largeLimits)
	c, upgraded := s.caller(shop), s.provider(1, 1)
	c.call("first", opening)
	c.call("second", opening)
	old := &peer{fixture: s, session: s.start(billing, 2, billingOffers...)}
	old.session.Attach(s, old, 10, Features{}, nil)
	c.call("pinned", opening, toSn(2))
	c.expect("unsupported")
	c.call("call")
	old.serve("call")
	upgraded.serve("first second")
	c.expect("call first second")

	upgraded.drop()
	c.call("third", opening)
	c.expect("")
	upgraded.leave()
	c.expect("unsupported")
	old.expect("")
	s.expectNoUsage()
}

func TestASegmentForAClientWithoutStreamsLeavesNoBinding(t *testing.T) {
	s := newFixture(t, largeLimits)
	c, old := s.caller(shop), &peer{fixture: s, session: s.start(billing, 1, billingOffers...)}
	testStream{c, old, 1}.up("before its login")
	old.session.Attach(s, old, 10, Features{}, nil)
	testStream{c, old, 2}.up("after it")
	c.expectSegments("unsupported unsupported")
	old.expectSegments("")
	s.expectNoUsage()
}

func TestAnIdleStreamTakesLessThanHalfAKiB(t *testing.T) {
	const streams = 10_000
	s := newFixture(t, largeLimits)
	c, p := s.caller(shop), s.provider(1, 1)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	for n := range uint64(streams) {
		testStream{c, p, n}.up("x")
		p.inbox = nil
	}
	each := (heap() - before) / streams
	t.Logf("%d bytes each", each)
	if each > 512 || s.Usage().Streams != streams {
		t.Errorf("%d streams take %d bytes each", s.Usage().Streams, each)
	}
}

// Clients with idle streams reconnect as active ones, so the leader must count them so.
func TestBothEndsOfAnIdleStreamHaveWork(t *testing.T) {
	s := newFixture(t, largeLimits)
	c, p := s.caller(shop), s.provider(1, 1)
	want := func(when string, work bool) {
		t.Helper()
		if c.session.HasWork() != work || p.session.HasWork() != work {
			t.Errorf("%s, the caller has work: %v, and the provider: %v", when, c.session.HasWork(), p.session.HasWork())
		}
	}
	stream := testStream{c, p, 1}
	want("at first", false)
	stream.up("x")
	p.expectSegments("x")
	want("with a stream", true)
	stream.reset()
	p.expectSegments("RESET")
	want("after it", false)
}
