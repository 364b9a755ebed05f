package router

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/liveness"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

const (
	fleetApp    = 2
	fleetTrunks = 4
	// fleetCaller is the session, and the channel, of the one caller. The endpoints follow it.
	fleetCaller = 1
)

// A benchFleet is the cluster and the edges of a leader whose sessions are all on trunks
// in memory. Its endpoints answer at once, and its caller keeps calling random ones.
type benchFleet struct {
	Cluster // nil: the methods that the benchmark never reaches
	b       *testing.B
	size    int
	state   *fsm.State
	key     []byte
	trunks  []*trunk.Conn

	attached, answered sync.WaitGroup
	toCall             atomic.Int64 // how many calls have yet to start
	lastID             atomic.Uint32
}

func (f *benchFleet) State() *fsm.State             { return f.state }
func (f *benchFleet) View() (View, <-chan struct{}) { return View{Term: 1, Leading: 1}, nil }

func (f *benchFleet) Apply(context.Context, fsm.Command) (fsm.Result, error) {
	return fsm.Result{}, errors.New("the benchmark's state does not change")
}

func (f *benchFleet) commit(cmd fsm.Command) {
	data, err := fsm.Encode(cmd)
	if err == nil {
		_, err = f.state.Apply(f.state.Snapshot().Index()+1, 1, data)
	}
	if err != nil {
		f.b.Fatal(err)
	}
}

func fleetName(session int) string { return fmt.Sprintf("shop-%07d", session) }

// commitLogins fills the replicated state.
func (f *benchFleet) commitLogins() {
	f.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.MaxLevel}})
	f.commit(fsm.Command{PutApps: &fsm.PutApps{Apps: []fsm.AppSpec{{Name: "till", ID: fleetApp, PublicKey: f.key, MayCall: []string{"till"}}}}})
	var group []fsm.Command
	for id := fleetCaller; id <= fleetCaller+f.size; id++ {
		s := fsm.Session{
			ID: uint64(id), AppID: fleetApp, Token: fmt.Sprintf("%043d", id), SDK: "go", Address: "203.0.113.7:40000",
			Heartbeat: time.Second, Grace: time.Hour,
		}
		if id != fleetCaller {
			s.Endpoint, s.Services = fleetName(id), []fsm.Offer{{Name: "price"}}
		}
		group = append(group, fsm.Command{Login: &fsm.Login{Session: s}})
		if len(group) == fsm.MaxGroup || id == fleetCaller+f.size {
			f.commit(fsm.Command{Group: group})
			group = group[:0]
		}
	}
	f.commit(fsm.Command{Begin: &fsm.Begin{}})
}

// startLeader returns once a router on the state has begun its term.
func (f *benchFleet) startLeader() *Router {
	r, err := New(Config{Logger: slog.New(slog.DiscardHandler)}, f)
	if err != nil {
		f.b.Fatal(err)
	}
	f.b.Cleanup(r.Close)
	for l := r.leadership.Load(); l.accepting == nil; l = r.leadership.Load() {
		l.awaitChange(f.b.Context(), time.Second)
	}
	return r
}

// attachAll opens the trunks, and presents a ticket for each session.
func (f *benchFleet) attachAll(r *Router) {
	host, err := trunk.NewHost(slog.New(slog.DiscardHandler))
	if err != nil {
		f.b.Fatal(err)
	}
	f.b.Cleanup(host.Close)
	for range fleetTrunks {
		near, far := net.Pipe()
		r.ServeTrunk(far, "edge")
		conn, err := host.Adopt(near, func(c *trunk.Conn) trunk.Handler { return &benchEdge{fleet: f, conn: c} })
		if err != nil {
			f.b.Fatal(err)
		}
		f.trunks = append(f.trunks, conn)
	}
	k := ticket{
		Version: ticketVersion, Address: "203.0.113.7:40000", Window: wire.DefaultWindow, Features: 1<<len(ticketFeatures) - 1,
		Heartbeats: liveness.Plan{Interval: time.Second, Paced: true, MayIdle: true},
		MaxPayload: r.cfg.Limits.MaxPayload, Key: &credential{AppKey: f.key, Expires: time.Now().Add(time.Hour).Unix()},
	}
	var batch socket.Batch
	for id := fleetCaller; id <= fleetCaller+f.size; id++ {
		k.Session = uint64(id)
		f.attached.Add(1)
		f.trunks[id%fleetTrunks].Send(&batch, trunk.KindReattach, uint32(id), k.encode())
		if id%8192 == 0 || id == fleetCaller+f.size {
			batch.Flush()
			f.attached.Wait()
		}
	}
}

// call starts the next call on a slot, if there is one to make.
func (f *benchFleet) call(batch *socket.Batch, slot uint16) {
	if left := f.toCall.Add(-1); left < 0 {
		return
	}
	var payload [128]byte
	h := wire.Header{ToID: fleetApp, Service: 1, Kind: wire.KindRequest, MessageID: f.lastID.Add(1)}
	e := wire.Envelope{
		Stamp:    wire.Stamp{Slot: slot, Timeout: 60_000},
		Endpoint: []byte(fleetName(fleetCaller + 1 + rand.IntN(f.size))), Payload: payload[:],
	}
	f.trunks[fleetCaller].Send(batch, trunk.KindFrame, fleetCaller, wire.AppendCall(nil, h, &e))
}

// A benchEdge is the far end of one trunk.
type benchEdge struct {
	fleet      *benchFleet
	conn       *trunk.Conn
	uncredited uint32 // the bytes of the caller's answers
}

func (e *benchEdge) Closed(error) {}

func (e *benchEdge) Receive(batch *socket.Batch, m trunk.Message) error {
	switch m.Kind {
	case trunk.KindState:
		e.conn.Send(batch, trunk.KindHeard, 0, trunk.HeardBody(trunk.Load{}, nil)) // so that the trunk is not silent
	case trunk.KindStarting:
	case trunk.KindReattached:
		e.fleet.attached.Done()
	case trunk.KindFrame:
		e.takeFrame(batch, m.Channel, m.Body)
	default:
		panic(fmt.Sprintf("the leader sent a message of kind %d: %q", m.Kind, m.Body))
	}
	return nil
}

func (e *benchEdge) takeFrame(batch *socket.Batch, channel uint32, f wire.Frame) {
	switch h := f.Header(); h.Kind {
	case wire.KindRequest:
		f.SetHeader(h.Reply(wire.KindResponse))
		e.conn.Send(batch, trunk.KindFrame, channel, f)
	case wire.KindResponse:
		e.uncredited += uint32(len(f))
		if e.uncredited >= trunk.CreditStep {
			e.conn.Send(batch, trunk.KindCredit, channel, binary.BigEndian.AppendUint32(nil, e.uncredited))
			e.uncredited = 0
		}
		e.fleet.call(batch, f.Stamp().Slot)
		e.fleet.answered.Done()
	default:
		panic(fmt.Sprintf("the leader sent %q", f))
	}
}

func heapBytes() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only marks pooled buffers as old
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// BenchmarkLeaderOfAFleet measures a whole leader with trunks, but without Raft or sockets.
// Its operation is a call to a random endpoint, with 64 in flight. The times include the
// work of the trunks' far ends. The largest size needs 8 GiB of memory.
func BenchmarkLeaderOfAFleet(b *testing.B) {
	for _, size := range []int{4500, 45_000, 1_000_000} {
		b.Run(fmt.Sprint("sessions=", size), func(b *testing.B) {
			f := &benchFleet{b: b, size: size, state: fsm.New(), key: wire.PublicKey("the app's key")}
			empty := heapBytes()
			f.commitLogins()
			replicated := heapBytes()

			start := time.Now()
			r := f.startLeader()
			begun := time.Now()
			f.attachAll(r)
			attaching := time.Since(begun)
			leading := heapBytes()

			b.Run("call", func(b *testing.B) {
				f.toCall.Store(int64(b.N))
				f.answered.Add(b.N)
				for slot := range uint16(64) {
					f.call(nil, slot)
				}
				f.answered.Wait()
				b.ReportMetric((replicated-empty)/float64(size), "replicated-B/session")
				b.ReportMetric((leading-replicated)/float64(size), "leader-B/session")
				b.ReportMetric(begun.Sub(start).Seconds()*1000, "start-term-ms")
				b.ReportMetric(attaching.Seconds()*1000, "attach-all-ms")
			})
		})
	}
}
