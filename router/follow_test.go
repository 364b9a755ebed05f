package router_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
)

// A fakeCluster is a router on a state without Raft, which leads in term 1. A test
// can commit behind the router's back, and stall the goroutine that follows the state.
type fakeCluster struct {
	// beforeApply, if set, sees each of the router's commands before it is applied.
	beforeApply atomic.Pointer[func(fsm.Command)]

	router.Cluster // nil: the methods that these tests never reach
	t              *testing.T
	router         *router.Router
	address        string
	state          *fsm.State
	log            stallingLog
	view           router.View
	// These count the router's commits and read barriers.
	commits, barriers atomic.Int64

	mu          sync.Mutex // guards the fields below, and orders the commands
	index, term uint64
}

// A stallingLog holds up the first "session ended", which the router logs while it
// follows that change.
type stallingLog struct {
	slog.Handler
	armed             atomic.Bool
	stalled, released chan struct{}
}

func (*stallingLog) Enabled(context.Context, slog.Level) bool { return true }

func (l *stallingLog) Handle(_ context.Context, record slog.Record) error {
	if record.Message != "session ended" {
		return nil
	}
	first := l.armed.Swap(false)
	if first {
		close(l.stalled)
		<-l.released
	}
	return nil
}

const fakeKey = "the key of every app"

func newFakeCluster(t *testing.T) *fakeCluster { return newFakeClusterWithLoads(t, nil) }

// newFakeClusterWithLoads makes the router the node n0 among nodes with these loads.
func newFakeClusterWithLoads(t *testing.T, loads map[string]router.Load) *fakeCluster {
	c := &fakeCluster{t: t, state: fsm.New(), term: 1, view: router.View{Term: 1, Leading: 1, Loads: loads}}
	for name := range loads {
		c.view.Members = append(c.view.Members, router.Member{Name: name, Alive: true, Address: name + ":7420"})
	}
	c.log.Handler, c.log.stalled, c.log.released = slog.DiscardHandler, make(chan struct{}), make(chan struct{})
	c.commit(fsm.Command{Begin: &fsm.Begin{}})
	c.addApp("billing")
	c.addApp("shop")
	r, err := router.New(router.Config{Node: "n0", AdminKeys: []string{fakeKey}, Workers: 1, Logger: slog.New(&c.log)}, c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.Serve(router.Client{Conn: conn, Address: conn.RemoteAddr().String()})
		}
	}()
	c.router, c.address = r, listener.Addr().String()
	return c
}

func (c *fakeCluster) State() *fsm.State { return c.state }

func (c *fakeCluster) View() (router.View, <-chan struct{}) { return c.view, nil }

func (c *fakeCluster) Verify(context.Context) error {
	c.barriers.Add(1)
	return nil
}

func (c *fakeCluster) Apply(_ context.Context, cmd fsm.Command) (fsm.Result, error) {
	defer c.commits.Add(1)
	if before := c.beforeApply.Load(); before != nil {
		(*before)(cmd)
	}
	return c.apply(cmd)
}

func (c *fakeCluster) ApplyBatch(ctx context.Context, cmds []fsm.Command) (results []fsm.Result, err error) {
	for _, cmd := range cmds {
		result, err := c.Apply(ctx, cmd)
		if err != nil {
			return results, err
		}
		results = append(results, result)
	}
	return results, nil
}

func (c *fakeCluster) apply(cmd fsm.Command) (fsm.Result, error) {
	data, err := fsm.Encode(cmd)
	if err != nil {
		return fsm.Result{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.index++
	return c.state.Apply(c.index, c.term, data)
}

// commit applies a command that did not come from the router. It fails the test,
// rather than hang, if the state waits for a stalled router.
func (c *fakeCluster) commit(cmd fsm.Command) {
	c.t.Helper()
	done := make(chan error, 1)
	go func() {
		_, err := c.apply(cmd)
		done <- err
	}()
	var err error
	select {
	case err = <-done:
	case <-time.After(testTimeout):
		err = errors.New("a commit waits for the router")
	}
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *fakeCluster) addApp(name string) {
	c.t.Helper()
	c.commit(fsm.Command{PutApps: &fsm.PutApps{Apps: []fsm.AppSpec{{Name: name, PublicKey: wire.PublicKey(fakeKey), MayCall: []string{"*"}}}}})
}

func (c *fakeCluster) kick(p *peer) {
	c.t.Helper()
	c.commit(fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{p.Session}, Reason: fsm.ReasonKicked}})
}

func (c *fakeCluster) logIn(app string, services ...string) *peer {
	c.t.Helper()
	return logIn(c.t, client.Config{Seeds: []string{c.address}, App: app, Key: fakeKey}, services...)
}

// wantRefusal tries to log in until it is refused with the code and the text.
func (c *fakeCluster) wantRefusal(address, code, text string) {
	c.t.Helper()
	eventually(c.t, "the login is refused", func() bool {
		refusal := greet(c.t, c.address).tryLogIn(fakeKey, loginOf(address))
		return refusal != nil && refusal.Code == code && strings.Contains(refusal.Message, text)
	})
}

// stall stops the router from following the state until release is called.
func (c *fakeCluster) stall() (release func()) {
	c.t.Helper()
	release = sync.OnceFunc(func() { close(c.log.released) })
	c.t.Cleanup(release)
	p := c.logIn("shop")
	c.log.armed.Store(true)
	c.kick(p)
	<-c.log.stalled
	return release
}

// send writes a control request, and waits until counter shows that the router has
// taken it to the cluster.
func (p *peer) send(op int16, body any, counter *atomic.Int64) {
	p.t.Helper()
	before := counter.Load()
	p.lastID++
	p.write(wire.AppendControl(nil, wire.KindRequest, op, p.lastID, body))
	eventually(p.t, "the request reaches the cluster", func() bool { return counter.Load() > before })
}

// wantAnswer reads the next frame, which must be the RESPONSE to a request of op.
func (p *peer) wantAnswer(op int16, answer any) {
	p.t.Helper()
	f := p.read()
	if f.Header().Kind != wire.KindResponse {
		p.t.Fatalf("got %+v with %q", f.Header(), f.Body())
	}
	p.decode(f, op-1, answer)
}

func TestCommitsGoOnWhileTheRouterIsStalledAndAnswersWaitForIt(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	kicker, banner, reader := c.logIn(names.ConsoleApp), c.logIn(names.ConsoleApp), c.logIn(names.ConsoleApp)
	kicked, banned := c.logIn("shop"), c.logIn("billing", "charge")
	leaver, reloader, newcomer := c.logIn("shop"), c.logIn("shop"), greet(t, c.address)
	l := loginOf("shop")
	l.Signature = wire.Sign(wire.PrivateKey(fakeKey), l.App, newcomer.hello.Nonce)
	release := c.stall()

	c.addApp("late")
	reader.send(adminapi.OpGetApp, adminapi.Name{Name: "late"}, &c.barriers)
	kicker.send(adminapi.OpKick, adminapi.Kick{Session: kicked.Session}, &c.commits)
	banner.send(adminapi.OpPutBans, adminapi.PutBans{Add: []adminapi.Ban{{App: "billing"}}}, &c.commits)
	leaver.send(wire.OpLogout, nil, &c.commits)
	reloader.send(wire.OpReload, wire.Reload{Services: []string{"shop/order"}}, &c.commits)
	for _, p := range []*peer{reader, kicker, banner, leaver, reloader, kicked, banned} {
		p.sync() // all of that is committed, and none of it answered
	}
	newcomer.write(wire.AppendControl(nil, wire.KindRequest, wire.OpLogin, 1, l))

	release()
	reader.wantAnswer(adminapi.OpGetApp, nil)
	kicker.wantAnswer(adminapi.OpKick, nil)
	kicked.wantGoAway(wire.CodeKicked)
	banner.wantAnswer(adminapi.OpPutBans, nil)
	if c.state.Snapshot().Instance(banned.AppID, banned.Sn) != nil {
		t.Error("the ban was answered before its session had ended")
	}
	banned.wantGoAway(wire.CodeBanned)
	leaver.wantAnswer(wire.OpLogout, nil)
	leaver.wantClosed()
	newcomer.wantAnswer(wire.OpLogin, nil)
	var routes wire.Routes
	reloader.wantAnswer(wire.OpReload, &routes)
	if len(routes.Apps) != 1 || len(routes.Apps[0].Services) != 1 {
		t.Errorf("the reload lacks its new service: %+v", routes)
	}
}

func TestANewEpochIsToldOnlyOnceItsInstanceIsOutOfUse(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	provider, caller := c.logIn("billing", "charge"), c.logIn("shop")
	release := c.stall()
	c.kick(provider)
	var reply wire.HeartbeatReply
	caller.mustAsk(wire.OpHeartbeat, nil, &reply)
	if reply.Epoch != caller.Epoch {
		t.Errorf("epoch %d was told while the instance is still in use", reply.Epoch)
	}

	release()
	eventually(t, "the new epoch is told", func() bool {
		caller.mustAsk(wire.OpHeartbeat, nil, &reply)
		return reply.Epoch == caller.Epoch+1
	})
	caller.write(caller.request(provider, 0, nil))
	wantCode(t, caller.readFailure(), wire.CodeNotFound)
}

func TestAPostsOutcomeDoesNotOvertakeTheEndOfItsSession(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	provider, poster := c.logIn("billing", "charge"), c.logIn("shop")
	release := c.stall()
	c.kick(poster)

	post := wire.Frame(poster.request(provider, 0, nil))
	h := post.Header()
	h.Flags = wire.FlagDurable
	post.SetHeader(h)
	before := c.commits.Load()
	poster.write(post)
	eventually(t, "the post is committed", func() bool { return c.commits.Load() > before })
	poster.sync()

	release()
	poster.wantGoAway(wire.CodeKicked)
}

func TestATermThatHasASuccessorInTheStateAnswersNoRead(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	console := c.logIn(names.ConsoleApp)
	c.mu.Lock()
	c.term++
	c.mu.Unlock()
	c.commit(fsm.Command{Begin: &fsm.Begin{}})
	wantCode(t, console.ask(adminapi.OpGetApps, nil, nil), wire.CodeUnavailable)
}

func TestLoginsAndCommitsGoOnInTheMiddleOfAListing(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	console := c.logIn(names.ConsoleApp)
	c.logIn("billing", "charge")
	listed := 0
	c.router.ListSessions(func() {
		listed++
		p := c.logIn("shop")
		console.mustAsk(adminapi.OpKick, adminapi.Kick{Session: p.Session}, nil)
		p.wantGoAway(wire.CodeKicked)
	})
	if listed != 2 {
		t.Errorf("listed %d sessions, want the two that were there at the start", listed)
	}
}
