package scheduler

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/testrun"
)

// A fleetLoad is a large fleet whose endpoints answer at once. It is the scheduler's
// Batch, and allocates nothing for a call.
type fleetLoad struct {
	*fleet
	names    []string
	conns    []loadConn // the endpoints', and then the caller's
	random   *rand.Rand
	lastID   uint32
	buffer   []byte
	payload  []byte
	asked    []*loadConn // those that have the current request
	answered int
}

type loadConn struct{ session *Session }

func (*loadConn) Congested() bool { return false }
func (*loadConn) Unsent() int     { return 0 }

// newFleetLoad commits the logins of n endpoints and a caller. No scheduler knows of them yet.
func newFleetLoad(t testing.TB, n int) *fleetLoad {
	limits := largeLimits
	limits.MaxPayload, limits.AppBytes = 4<<20, 256<<20
	m := &fleetLoad{fleet: newFleet(t, limits), random: rand.New(rand.NewPCG(1, 2)), payload: make([]byte, 128)}
	m.feed.Close()
	m.feed = nil
	var group []fsm.Command
	for i := range n + 1 {
		record := fsm.Session{
			ID: uint64(i + 1), AppID: shop, Token: fmt.Sprintf("%043d", i), SDK: "go/1.0.0", Address: "203.0.113.7:40000",
			Heartbeat: time.Second, Grace: 5 * time.Second,
		}
		if i < n {
			record.AppID, record.Endpoint, record.Services = billing, fmt.Sprintf("shop-%07d", i), fleetOffers
		}
		group = append(group, fsm.Command{Login: &fsm.Login{Session: record}})
		if len(group) == fsm.MaxGroup || i == n {
			m.commit(fsm.Command{Group: group})
			group = group[:0]
		}
	}
	return m
}

// attachAll connects every session.
func (m *fleetLoad) attachAll() {
	for i := range m.conns {
		c := &m.conns[i]
		c.session = m.Session(uint64(i + 1))
		c.session.Attach(m, c, 8, allFeatures, nil)
	}
}

// prepare makes what the load itself needs for n endpoints, so that no measure of memory counts it.
func (m *fleetLoad) prepare(n int) {
	m.conns = make([]loadConn, n+1)
	for i := range n {
		m.names = append(m.names, fmt.Sprintf("shop-%07d", i))
	}
}

func (m *fleetLoad) Send(to Conn, f wire.Frame) {
	switch f.Header().Kind {
	case wire.KindRequest:
		m.asked = append(m.asked, to.(*loadConn))
	case wire.KindResponse:
		m.answered++
	default:
		m.Fatalf("the scheduler sent %q", f)
	}
}

func (m *fleetLoad) SendAll(to []Conn, f wire.Frame) {
	for _, c := range to {
		m.Send(c, f)
	}
}

func (m *fleetLoad) handle(from *loadConn, h wire.Header, e *wire.Envelope) {
	h.ToID, h.Service, h.MessageID = billing, charge, m.lastID
	e.Caller, e.Timeout = uint64(len(m.conns)), 30_000
	m.buffer = wire.AppendCall(m.buffer[:0], h, e)
	if err := from.session.Handle(m, from, m.buffer); err != nil {
		m.Fatal(err)
	}
}

func (m *fleetLoad) request(name string, sn uint8) {
	m.lastID++
	m.handle(&m.conns[len(m.names)], wire.Header{Kind: wire.KindRequest, ToSn: sn}, &wire.Envelope{Endpoint: []byte(name), Payload: m.payload})
}

func (m *fleetLoad) answerAll(payload []byte) {
	for _, c := range m.asked {
		m.handle(c, wire.Header{Kind: wire.KindResponse}, &wire.Envelope{Payload: payload})
	}
	m.asked = m.asked[:0]
}

// call makes a call to the endpoint with the index, and answers it.
func (m *fleetLoad) call(i int) {
	before := m.answered
	m.request(m.names[i], 0)
	m.answerAll(m.payload)
	if m.answered == before {
		m.Fatal("the call was not answered")
	}
}

// broadcast takes one broadcast to all to its end. It returns the longest that one step held the app's lock.
func (m *fleetLoad) broadcast() (longest time.Duration) {
	timed := func(step func()) {
		start := time.Now()
		step()
		longest = max(longest, time.Since(start))
		m.answerAll(nil)
	}
	before := m.answered
	timed(func() { m.request("*", wire.EveryLogin) })
	for m.answered == before {
		timed(func() { m.Tick(m) })
	}
	m.Tick(m)
	return longest
}

func TestACallToAnEndpointAllocatesNothing(t *testing.T) {
	if testrun.Race() {
		t.Skip("the race detector makes pools drop what they are given")
	}
	m := newFleetLoad(t, 3)
	m.prepare(3)
	m.failOver()
	m.attachAll()
	if n := allocsBeyondSample(func() { m.call(1) }); n != 0 {
		t.Errorf("%v allocations per call", n)
	}
}

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkFleet measures the replicated state and the scheduler of a leader, without
// connections. The largest size needs 4 GiB of memory.
func BenchmarkFleet(b *testing.B) {
	for _, n := range []int{4500, 45_000, 1_000_000} {
		b.Run(fmt.Sprint("sessions=", n), func(b *testing.B) { benchmarkFleet(b, n) })
	}
}

func benchmarkFleet(b *testing.B, n int) {
	empty := heapInUse()
	m := newFleetLoad(b, n)
	state := heapInUse() - empty
	m.prepare(n)
	before := heapInUse()
	b.Run("start a term", func(b *testing.B) {
		for b.Loop() {
			m.failOver()
		}
	})
	b.Run("attach all", func(b *testing.B) {
		for b.Loop() {
			m.attachAll()
		}
	})

	m.failOver()
	m.attachAll()
	idle := heapInUse() - before
	for i := range n {
		m.call(i)
	}
	called := heapInUse() - before
	b.Run("call one", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			m.call(m.random.IntN(n))
		}
		b.ReportMetric(state/float64(n), "state-B/session")
		b.ReportMetric(idle/float64(n), "idle-B/session")
		b.ReportMetric(called/float64(n), "called-B/session")
	})
	b.Run("tick and statistics", func(b *testing.B) {
		for b.Loop() {
			m.call(0)
			m.Tick(m)
			m.AllStats()
		}
	})
	b.Run("broadcast", func(b *testing.B) {
		var steps []time.Duration
		for b.Loop() {
			steps = append(steps, m.broadcast())
		}
		slices.Sort(steps)
		b.ReportMetric(float64(steps[len(steps)/2])/1e6, "longest-step-ms")
	})
}
