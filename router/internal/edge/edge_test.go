package edge

import (
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/liveness"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

// A fixture is an edge on pipes, in a synctest bubble. The test plays its leaders and clients.
type fixture struct {
	*Edge
	t      *testing.T
	trunks chan net.Conn // what the edge's dials get
	// beforeNoLeader, if set, runs once the edge has decided to say that there is no leader.
	beforeNoLeader func()
}

func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		x, log := &fixture{t: t, trunks: make(chan net.Conn)}, slog.New(slog.DiscardHandler)
		sockets, err := socket.NewServer(socket.Config{DisableNetpoll: true})
		x.must(err)
		host, err := trunk.NewHost(log)
		x.must(err)
		monitor := liveness.NewMonitor(time.Now())
		x.Edge = New(Config{
			Links: 1, Dial: x.dial, NoLeader: x.noLeader, TrunkBytes: fullBacklog, Backlogged: func() bool { return true },
			Sockets: sockets, Trunks: host, Liveness: monitor, Logger: log,
		})
		var tasks sync.WaitGroup
		tasks.Go(func() { x.Run(t.Context()) })
		tasks.Go(func() { monitor.Run(t.Context(), func() {}) })
		t.Cleanup(func() {
			tasks.Wait()
			host.Close()
			sockets.Close()
		})
		test(x)
	})
}

func (x *fixture) must(err error) {
	x.t.Helper()
	if err != nil {
		x.t.Fatal(err)
	}
}

func (x *fixture) dial(ctx context.Context) (net.Conn, context.Context, error) {
	select {
	case nc := <-x.trunks:
		return nc, ctx, nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

func (x *fixture) noLeader() wire.Frame {
	if x.beforeNoLeader != nil {
		x.beforeNoLeader()
	}
	return goAwayFrame(wire.CodeNoLeader, "")
}

func (x *fixture) pipe() (near, far net.Conn) {
	near, far = net.Pipe()
	x.t.Cleanup(func() { _ = near.Close() })
	return near, far
}

// A leader logs in every channel that opens, and accepts every ticket.
type leader struct {
	*trunk.Server
	net.Conn
	// gate holds up its reading while it is full.
	gate chan struct{}
}

// startLeader gives the edge a trunk, and returns once that has greeted it.
func (x *fixture) startLeader() *leader {
	near, far := x.pipe()
	x.trunks <- far
	l := &leader{Conn: near, gate: make(chan struct{}, 1)}
	var err error
	l.Server, err = x.cfg.Trunks.Serve(gatedConn{near, l.gate}, l, 1<<30, 1<<30)
	x.must(err)
	go func() {
		for {
			l.SendJSON(nil, trunk.KindState, 0, trunk.State{LeaderChange: wire.LeaderChange{Term: 1, Via: "edge"}})
			select {
			case <-time.After(trunk.PingInterval):
			case <-l.Done():
				return
			}
		}
	}()
	synctest.Wait()
	return l
}

type gatedConn struct {
	net.Conn
	gate chan struct{}
}

func (c gatedConn) Read(b []byte) (int, error) {
	c.gate <- struct{}{}
	<-c.gate
	return c.Conn.Read(b)
}

func (l *leader) Open(b *socket.Batch, ch *trunk.Channel, _ trunk.Opening) trunk.Client {
	ch.SendToEdge(b, trunk.KindLoggedIn, []byte(`{"max_length": 4000000, "notices": true, "heartbeats": {"interval": 2000000000}, "ticket": "AA=="}`))
	_ = ch.Send(b, wire.AppendControl(nil, wire.KindResponse, wire.OpLogin-1, 1, wire.Welcome{}))
	return l
}

func (l *leader) Reattach(b *socket.Batch, ch *trunk.Channel, _ []byte) trunk.Client {
	ch.SendToEdge(b, trunk.KindReattached, nil)
	return l
}

func (*leader) Process(*socket.Batch, []byte)  {}
func (*leader) Closed(error)                   {}
func (*leader) Malformed(*socket.Batch, error) {}
func (*leader) NoteHeartbeat(time.Time)        {}

// A peer is a client that has logged in. It notes the control frames that come afterwards.
type peer struct {
	net.Conn
	mu    sync.Mutex // guards the fields below
	ops   []int16
	codes []string // of the GOAWAYs
}

func (x *fixture) logIn() *peer {
	near, far := x.pipe()
	x.Serve(x.t.Context(), far, "", func() {})
	p := &peer{Conn: near}
	go func() {
		for f := p.read(); f != nil; f = p.read() {
			var g wire.GoAway
			p.mu.Lock()
			p.ops = append(p.ops, f.Header().Service)
			if f.Header().Service == wire.OpGoAway && f.Decode(&g) == nil {
				p.codes = append(p.codes, g.Code)
			}
			p.mu.Unlock()
		}
	}()
	p.take()
	return p
}

func (p *peer) read() wire.Frame {
	var length [4]byte
	if _, err := io.ReadFull(p, length[:]); err != nil {
		return nil
	}
	f := append(length[:], make([]byte, binary.BigEndian.Uint32(length[:]))...)
	if _, err := io.ReadFull(p, f[4:]); err != nil {
		return nil
	}
	return f
}

// take returns what has come since the last call.
func (p *peer) take() (ops []int16, codes []string) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	ops, codes, p.ops, p.codes = p.ops, p.codes, nil, nil
	return ops, codes
}

// upload sends a segment of a stream, and returns once the edge has dealt with it.
func (p *peer) upload(size int) {
	_, _ = p.Write(wire.AppendFrame(nil, wire.Header{Service: 1, Kind: wire.KindStream}, make([]byte, size)))
	synctest.Wait()
}

func TestNoLeaderIsNotSaidToAClientThatHasFoundOneMeanwhile(t *testing.T) {
	run(t, func(x *fixture) {
		first := x.startLeader()
		p := x.logIn()
		p.upload(1)
		decided, found := make(chan struct{}), make(chan struct{})
		x.beforeNoLeader = func() {
			close(decided)
			<-found
		}
		_ = first.Close()
		<-decided
		x.startLeader()
		close(found)
		if ops, codes := p.take(); !slices.Equal(ops, []int16{wire.OpLeader, wire.OpProbe}) {
			t.Errorf("the client got %v with the codes %q", ops, codes)
		}
	})
}

func TestSendersAreClosedOnceATrunkHoldsAllThatItMay(t *testing.T) {
	run(t, func(x *fixture) {
		l := x.startLeader()
		first, second, large, small := x.logIn(), x.logIn(), x.logIn(), x.logIn()
		l.gate <- struct{}{}
		defer func() { <-l.gate }()
		first.upload(3 << 20)
		second.upload(3 << 20)
		large.upload(3 << 20)
		small.upload(100)
		for p, want := range map[*peer][]string{first: nil, second: nil, large: {wire.CodeSlow}, small: nil} {
			if _, codes := p.take(); !slices.Equal(codes, want) {
				t.Errorf("a client got %q, want %q", codes, want)
			}
		}
		if backlog := x.Stats().Backlog; backlog > 7<<20 {
			t.Errorf("the trunk holds %d bytes", backlog)
		}
	})
}

func TestAPausedSenderOfAStreamGetsSignsOfLife(t *testing.T) {
	run(t, func(x *fixture) {
		l := x.startLeader()
		p := x.logIn()
		l.gate <- struct{}{}
		defer func() { <-l.gate }()
		p.upload(3 << 20)
		p.upload(3 << 20)
		time.Sleep(7 * time.Second)
		if ops, _ := p.take(); !slices.Equal(ops, slices.Repeat([]int16{wire.OpHeartbeat - 1}, 5)) {
			t.Errorf("in three and a half heartbeat intervals the client got %v", ops)
		}
	})
}

func TestTheLeaderHearsOfABacklogAtTheEdge(t *testing.T) {
	run(t, func(x *fixture) {
		l := x.startLeader()
		time.Sleep(2 * trunk.PingInterval)
		if load := l.Load(); !load.Backlogged {
			t.Errorf("the leader has %+v", load)
		}
	})
}
