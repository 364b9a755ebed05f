package router_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"testing"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
)

// A fakeFollower is a second router beside a fakeCluster. A test can break and stall
// its streams to the leader.
type fakeFollower struct {
	router.Cluster // nil: the methods that a follower never reaches
	leader         *fakeCluster
	router         *router.Router
	address        string
	// stall holds up all writes to the leader while it is locked.
	stall sync.RWMutex

	mu      sync.Mutex // guards the fields below
	streams []net.Conn
	// dialed is the router that its dials reach, or nil while it is cut off.
	dialed *router.Router
}

func newFakeFollower(t *testing.T, level fsm.Level) *fakeFollower {
	f := &fakeFollower{leader: newFakeCluster(t)}
	f.leader.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: level}})
	f.dialed = f.leader.router
	var err error
	f.router, err = router.New(router.Config{Node: "edge", Logger: slog.New(slog.DiscardHandler)}, f)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.router.Close)
	f.address = listen(t, f.router)
	return f
}

// listen gives the router a client port, and returns its address.
func listen(t *testing.T, r *router.Router) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			r.Serve(router.Client{Conn: conn, Address: conn.RemoteAddr().String()})
		}
	}()
	return listener.Addr().String()
}

func newEdge(t *testing.T) *fakeFollower { return newFakeFollower(t, fsm.Level1) }

func (f *fakeFollower) State() *fsm.State { return f.leader.state }

func (f *fakeFollower) View() (router.View, <-chan struct{}) {
	return router.View{Term: 1, Leader: "leader", Members: []router.Member{{Name: "leader", Address: f.leader.address}}}, nil
}

func (f *fakeFollower) DialLeader(_ context.Context, client string) (net.Conn, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dialed == nil {
		return nil, errors.New("cut off")
	}
	near, far := net.Pipe()
	f.streams = append(f.streams, near)
	if client == "" {
		f.dialed.ServeTrunk(far, "edge")
	} else {
		f.dialed.Serve(router.Client{Conn: far, Address: client, Via: "edge"})
	}
	return stallingConn{near, &f.stall}, nil
}

type stallingConn struct {
	net.Conn
	stall *sync.RWMutex
}

func (c stallingConn) Write(b []byte) (int, error) {
	c.stall.RLock()
	c.stall.RUnlock() //nolint:staticcheck // it only waits for a stall to end
	return c.Conn.Write(b)
}

// cut breaks the trunks, and lets no new one come up until heal. It returns once both ends know.
func (f *fakeFollower) cut(t *testing.T) {
	t.Helper()
	f.mu.Lock()
	f.dialed = nil
	for _, stream := range f.streams {
		_ = stream.Close()
	}
	f.mu.Unlock()
	eventually(t, "the trunks have ended", func() bool {
		leader := f.leader.router.Stats().Trunks
		return f.trunks().Outgoing == 0 && leader.Incoming == leader.Outgoing
	})
}

func (f *fakeFollower) heal() { f.healTo(f.leader.router) }

func (f *fakeFollower) healTo(leader *router.Router) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dialed = leader
}

func (f *fakeFollower) trunks() router.TrunkStats { return f.router.Stats().Trunks }

// logInAt starts a session of one of a fakeCluster's apps, for a client with the feature trunks.
func logInAt(t *testing.T, address, app string, services ...string) *peer {
	t.Helper()
	p, l := greet(t, address), loginOf(app, services...)
	l.Features = []string{wire.FeatureTrunks}
	p.mustLogIn(fakeKey, l)
	return p
}

// readChallenge reads the notice of a new trunk, and the empty PROBE that follows it.
func (p *peer) readChallenge() wire.LeaderChange {
	p.t.Helper()
	var change wire.LeaderChange
	p.decode(p.read(), wire.OpLeader, &change)
	p.decode(p.read(), wire.OpProbe, nil)
	return change
}

// answerProbe says that the client holds what the body lists.
func (p *peer) answerProbe(id uint32, body []byte) {
	p.t.Helper()
	p.write(wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe - 1, Kind: wire.KindResponse, MessageID: id}, body))
}

// syncWithLeader is sync for a client behind an edge, which answers heartbeats itself.
func (p *peer) syncWithLeader() {
	p.t.Helper()
	p.mustAsk(wire.OpReload, wire.Reload{Check: []string{"billing/charge"}}, nil)
}
