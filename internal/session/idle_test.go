package session

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A pacingLeader is a router in memory that asks idle clients for a heartbeat every 50 s.
// It answers every call itself.
type pacingLeader struct {
	mu         sync.Mutex // guards the fields below
	term       uint64
	epoch      uint32
	conn       net.Conn // the latest that has logged in
	frozen     net.Conn // a connection on which it answers nothing
	heartbeats int
	answers    int
	calls      []sentCall
}

// A sentCall is what the failover rules see of a request.
type sentCall struct {
	epoch uint32
	retry bool
}

// withIdleClient runs a test in a bubble, with a client that has been idle for a while.
func withIdleClient(t *testing.T, cfg Config, test func(*testing.T, *pacingLeader, *Session)) {
	// The pool has channels, which must not pass into or out of a bubble.
	emptyPool := func() { pendingCalls = sync.Pool{New: pendingCalls.New} }
	emptyPool()
	defer emptyPool()
	synctest.Test(t, func(t *testing.T) {
		l := &pacingLeader{term: 1, epoch: 1}
		cfg.Seeds, cfg.Key = []string{"leader:1"}, "a key"
		cfg.NewJob = func() *Job { return new(Job) }
		cfg.NewError = func(e *wire.Error, _ error) error { return e }
		cfg.Dialer = func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			go l.serve(far)
			return near, nil
		}
		s, err := Dial(t.Context(), cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		mustCall(t, s)
		time.Sleep(10 * time.Second)
		test(t, l, s)
	})
}

func mustCall(t *testing.T, s *Session) {
	t.Helper()
	if _, err := s.Invoke(t.Context(), &Call{App: "billing", Service: "charge"}); err != nil {
		t.Fatal(err)
	}
}

func (l *pacingLeader) serve(conn net.Conn) {
	defer conn.Close()
	var hello wire.Frame
	l.do(func() {
		hello = wire.AppendControl(nil, wire.KindNotice, wire.OpHello, 0, wire.Hello{
			Version: 1, Cluster: "c", Term: l.term, Nonce: make([]byte, wire.NonceSize), Features: []string{wire.FeatureEndpoints},
		})
	})
	in := bufio.NewReader(conn)
	for out := hello; ; {
		if len(out) > 0 {
			_, _ = conn.Write(out)
		}
		length, err := in.Peek(4)
		if err != nil {
			return
		}
		f := make(wire.Frame, 4+binary.BigEndian.Uint32(length))
		if _, err := io.ReadFull(in, f); err != nil {
			return
		}
		l.do(func() { out = l.answer(conn, f) })
	}
}

func (l *pacingLeader) answer(conn net.Conn, f wire.Frame) wire.Frame {
	h, pacing := f.Header(), wire.Pacing{IdleHeartbeatMS: 50_000}
	services := []wire.Service{{Name: "charge", ID: 1}}
	reply := func(body any) wire.Frame {
		return wire.AppendControl(nil, wire.KindResponse, h.Service-1, h.MessageID, body)
	}
	switch {
	case conn == l.frozen:
		return nil
	case h.Service == wire.OpLogin:
		l.conn = conn
		return reply(wire.Welcome{Session: 1 << 40, Epoch: l.epoch, Slots: 8, Bytes: 1 << 20, MaxPayload: 1 << 20, HeartbeatMS: 1000, Pacing: pacing, Services: services})
	case h.Service == wire.OpHeartbeat:
		l.heartbeats++
		return reply(wire.HeartbeatReply{Epoch: l.epoch, Pacing: pacing})
	case h.Service == wire.OpReload:
		billing := map[string]any{"name": "billing", "id": 2, "services": services}
		return reply(map[string]any{"apps": []any{billing}, "callers": []any{billing}})
	case h.IsControl():
		return reply(nil)
	case h.Kind != wire.KindRequest:
		l.answers++
		return nil
	}
	e, _ := f.Envelope()
	l.calls = append(l.calls, sentCall{e.Epoch, h.Flags&wire.FlagRetry != 0})
	h.Kind, h.Flags, e.Epoch = wire.KindResponse, 0, l.epoch
	return wire.AppendCall(nil, h, &e)
}

func (l *pacingLeader) do(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

// heartbeatsDuring returns how many heartbeats come while f runs.
func (l *pacingLeader) heartbeatsDuring(f func()) (n int) {
	l.do(func() { l.heartbeats = 0 })
	f()
	l.do(func() { n = l.heartbeats })
	return n
}

// callEvery calls the client so many times, with a pause after each.
func (l *pacingLeader) callEvery(pause time.Duration, times int) {
	for range times {
		var conn net.Conn
		var id uint32
		l.do(func() { conn, id = l.conn, uint32(l.answers+1) })
		h := wire.Header{Kind: wire.KindRequest, Service: 1, MessageID: id}
		f := wire.Frame(wire.AppendCall(nil, h, &wire.Envelope{Stamp: wire.Stamp{Caller: 1 << 41, Timeout: 30_000}}))
		binary.BigEndian.PutUint16(f[4:], 2) // FromId
		_, _ = conn.Write(f)
		time.Sleep(pause)
	}
}

// awaitHeartbeat returns just after the next one.
func (l *pacingLeader) awaitHeartbeat() {
	for heartbeats := 0; heartbeats == 0; {
		heartbeats = l.heartbeatsDuring(func() { time.Sleep(100 * time.Millisecond) })
	}
}

func providing(app string, takes time.Duration) Config {
	handle := func(*Job, Sender) ([]byte, *wire.Error) {
		time.Sleep(takes)
		return nil, nil
	}
	return Config{App: app, Services: []Service{{Name: "charge", TakesCalls: true, Handle: handle}}}
}

func TestHeartbeatsFollowTheWork(t *testing.T) {
	for name, c := range map[string]struct {
		cfg         Config
		pause       time.Duration // between calls to the client, or 0 for none
		least, most int           // heartbeats in 200 s
	}{
		"an idle consumer":              {Config{App: "shop"}, 0, 4, 5},
		"an idle endpoint":              {providing("a@till", 0), 0, 4, 5},
		"an endpoint with sparse calls": {providing("a@till", 0), 800 * time.Millisecond, 4, 5},
		"an endpoint with steady calls": {providing("a@till", 0), 100 * time.Millisecond, 195, 220},
		"an endpoint with long calls":   {providing("a@till", 19*time.Second), 20 * time.Second, 190, int(200*time.Second/minReplyTimeout) + 10},
		"an instance with sparse calls": {providing("till", 0), 5 * time.Second, 195, 260},
	} {
		t.Run(name, func(t *testing.T) {
			withIdleClient(t, c.cfg, func(t *testing.T, l *pacingLeader, _ *Session) {
				const period = 200 * time.Second
				var first net.Conn
				l.do(func() { first = l.conn })
				calls := 0
				got := l.heartbeatsDuring(func() {
					if c.pause == 0 {
						time.Sleep(period)
						return
					}
					calls = int(period / c.pause)
					l.callEvery(c.pause, calls)
				})
				l.do(func() {
					if got < c.least || got > c.most || l.answers != calls || l.conn != first {
						t.Errorf("%d heartbeats, %d answers to %d calls; reconnected: %v", got, l.answers, calls, l.conn != first)
					}
				})
			})
		})
	}
}

func TestAnIdleClientsFirstCallIsNeverInDoubt(t *testing.T) {
	for _, frozen := range []bool{false, true} {
		withIdleClient(t, Config{App: "shop"}, func(t *testing.T, l *pacingLeader, s *Session) {
			l.awaitHeartbeat()
			l.do(func() {
				l.epoch, l.calls = 9, nil
				if frozen {
					l.frozen, l.term = l.conn, 2
				}
			})
			time.Sleep(30 * time.Second)
			began := time.Now()
			mustCall(t, s)
			l.do(func() {
				if took := time.Since(began); len(l.calls) != 1 || l.calls[0] != (sentCall{epoch: 9}) || took > 500*time.Millisecond {
					t.Errorf("frozen: %v; after %v the leader has got %+v", frozen, took, l.calls)
				}
			})
		})
	}
}

func TestACallThatFollowsAnotherIsNotHeldBack(t *testing.T) {
	withIdleClient(t, Config{App: "shop"}, func(t *testing.T, l *pacingLeader, s *Session) {
		l.awaitHeartbeat()
		got := l.heartbeatsDuring(func() {
			for range 10 {
				time.Sleep(4 * time.Second)
				mustCall(t, s)
			}
		})
		if got != 0 {
			t.Errorf("%d heartbeats", got)
		}
	})
}

func TestAnIdleClientLeavesAFrozenLeaderWithinItsInterval(t *testing.T) {
	withIdleClient(t, providing("a@till", 0), func(t *testing.T, l *pacingLeader, _ *Session) {
		l.awaitHeartbeat()
		l.do(func() { l.frozen, l.term = l.conn, 2 })
		time.Sleep(51 * time.Second)
		l.do(func() {
			if l.conn == l.frozen {
				t.Error("it is still there")
			}
		})
	})
}

func TestASuspendedEndpointRunsNoCallThatWaitedInItsSocket(t *testing.T) {
	withIdleClient(t, providing("a@till", 0), func(t *testing.T, l *pacingLeader, s *Session) {
		l.awaitHeartbeat()
		s.lock()
		cn := s.conn
		s.start = s.start.Add(-15 * time.Second) // the time passes, and no timer fires
		s.mu.Unlock()
		l.callEvery(time.Second, 1)
		s.lock()
		defer s.unlock()
		if !errors.Is(cn.err, errSilent) {
			t.Errorf("the connection ended with %v", cn.err)
		}
		l.do(func() {
			if l.answers != 0 {
				t.Error("the call ran")
			}
		})
	})
}
