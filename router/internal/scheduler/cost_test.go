package scheduler

import (
	"fmt"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/testrun"
)

// A loadLoop keeps a number of calls in a scheduler: each step answers the oldest
// that was dispatched, and makes a new one on its slot. It allocates nothing.
type loadLoop struct {
	caller     *peer
	frame      wire.Frame
	dispatched []dispatched // a ring
	taken      int          // counts the calls read from the ring
	given      int          // counts the calls written to it
}

type dispatched struct {
	to     *peer
	header wire.Header
	stamp  wire.Stamp
}

// A load says what a loadLoop's scheduler has in it.
type load struct {
	apps, instances, window, calls int
	key                            string
	split                          bool // whether every other instance is a canary that gets 5%
}

func newLoadLoop(t testing.TB, l load) *loadLoop {
	s := newFixture(t, largeLimits)
	for i := range l.apps {
		s.apply(fsm.Change{Apps: []*fsm.App{{Name: fmt.Sprint("app", i), ID: uint16(10 + i)}}})
	}
	for sn := range l.instances {
		s.labelled(uint8(1+sn), fmt.Sprint("version=", 1+sn%2), l.window)
	}
	if l.split {
		s.split(5)
	}
	m := &loadLoop{caller: s.caller(shop), dispatched: make([]dispatched, l.calls+1)}
	m.frame = m.caller.request(string(make([]byte, 128)), keyed(l.key)).frame()
	for slot := range l.calls {
		m.call(uint16(slot))
	}
	return m
}

func (m *loadLoop) Now() time.Duration { return 0 }

func (m *loadLoop) Send(to Conn, f wire.Frame) {
	if h := f.Header(); h.Kind == wire.KindRequest {
		m.dispatched[m.given%len(m.dispatched)] = dispatched{to.(*peer), h, f.Stamp()}
		m.given++
	} else if h.Kind != wire.KindResponse {
		m.caller.fixture.Fatalf("the scheduler sent %q", f)
	}
}

func (m *loadLoop) SendAll([]Conn, wire.Frame) {
	m.caller.fixture.Fatal("the scheduler broadcast a call")
}

func (m *loadLoop) handle(p *peer, f wire.Frame, h wire.Header, stamp wire.Stamp) {
	f.SetHeader(h)
	f.SetStamp(stamp)
	if err := p.session.Handle(m, p, f); err != nil {
		p.fixture.Fatal(err)
	}
}

func (m *loadLoop) call(slot uint16) {
	m.caller.lastID++
	h := wire.Header{ToID: billing, Service: charge, Kind: wire.KindRequest, MessageID: m.caller.lastID}
	m.handle(m.caller, m.frame, h, wire.Stamp{Slot: slot, Timeout: 1000})
}

func (m *loadLoop) stepper() func() {
	answer := message{Envelope: wire.Envelope{Payload: make([]byte, 128)}}.frame()
	return func() {
		if m.taken == m.given {
			m.caller.fixture.Fatal("no call was dispatched")
		}
		c := m.dispatched[m.taken%len(m.dispatched)]
		m.taken++
		m.handle(c.to, answer, c.header.Reply(wire.KindResponse), c.stamp)
		m.call(c.stamp.Slot)
	}
}

func TestACallAllocatesNothing(t *testing.T) {
	if testrun.Race() {
		t.Skip("the race detector makes pools drop what they are given")
	}
	for name, l := range map[string]load{
		"plain":            {instances: 3, window: 8, calls: 1},
		"queued alone":     {instances: 1, window: 1, calls: 2},
		"queued with many": {instances: 3, window: 1, calls: 100},
		"split":            {instances: 3, window: 8, calls: 1, split: true},
		"split and queued": {instances: 3, window: 1, calls: 100, split: true},
		"keyed":            {instances: 3, window: 8, calls: 1, key: "k"},
		"keyed and queued": {instances: 3, window: 1, calls: 100, key: "k"},
	} {
		if n := allocsBeyondSample(newLoadLoop(t, l).stepper()); n != 0 {
			t.Errorf("%s: %v allocations per call", name, n)
		}
	}
}

// allocsBeyondSample returns the allocations of a step, once the calls that go to the call log are past.
func allocsBeyondSample(step func()) float64 {
	for range sampleBurst {
		step()
	}
	return testing.AllocsPerRun(1000, step)
}

func BenchmarkCall(b *testing.B) {
	run := func(name string, n int, l load) {
		b.Run(fmt.Sprintf("%s=%d", name, n), func(b *testing.B) {
			step := newLoadLoop(b, l).stepper()
			b.ReportAllocs()
			for b.Loop() {
				step()
			}
		})
	}
	for _, n := range []int{1, 30_000} {
		run("apps", n, load{apps: n, instances: 3, window: 256, calls: 64})
	}
	for _, n := range []int{1, 16, 255} {
		run("instances", n, load{instances: n, window: 256, calls: 4 * n})
		run("instances with a split", n, load{instances: n, window: 256, calls: 4 * n, split: true})
	}
	for _, n := range []int{10, 1000, 60_000} {
		run("queued", n, load{instances: 3, window: 1, calls: 3 + n})
		run("queued on a key", n, load{instances: 3, window: 1, calls: 1 + n, key: "k"})
	}
}
