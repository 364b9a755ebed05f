package router_test

import (
	"context"
	"log/slog"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
)

// A candidate is one more node on a fakeCluster's state. The test decides when it leads.
type candidate struct {
	*fakeCluster
	router *router.Router
	view   atomic.Pointer[candidateView]
}

type candidateView struct {
	router.View
	changed chan struct{}
}

// newCandidate returns a node whose terms each take so long to start.
func newCandidate(t *testing.T, cluster *fakeCluster, startup time.Duration) *candidate {
	c := &candidate{fakeCluster: cluster}
	c.view.Store(&candidateView{changed: make(chan struct{})})
	var err error
	c.router, err = router.New(router.Config{Node: "candidate", Logger: slog.New(slowStartLog{slog.DiscardHandler, startup})}, c)
	must(t, err)
	t.Cleanup(c.router.Close)
	return c
}

func (c *candidate) View() (router.View, <-chan struct{}) {
	v := c.view.Load()
	return v.View, v.changed
}

// elect begins the next term, with the candidate as its leader. It has room for four
// endpoints, and another node has more.
func (c *candidate) elect() {
	c.mu.Lock()
	c.term++
	term := c.term
	c.mu.Unlock()
	c.commit(fsm.Command{Begin: &fsm.Begin{}})
	next := &candidateView{changed: make(chan struct{}), View: router.View{
		Leader: "candidate", Term: term, Leading: term,
		Members: []router.Member{{Name: "candidate", Alive: true}, {Name: "other", Alive: true}},
		Loads:   map[string]router.Load{"candidate": {Capacity: 5}, "other": {Capacity: 100}},
	}}
	close(c.view.Swap(next).changed)
}

func (c *candidate) awaitOwnTrunks() {
	eventually(c.t, "the node has trunks to itself", func() bool { return c.router.Stats().Trunks.Outgoing == router.Links() })
}

// A slowStartLog delays the line that is the last step in the start of a term.
type slowStartLog struct {
	slog.Handler
	delay time.Duration
}

func (slowStartLog) Enabled(context.Context, slog.Level) bool { return true }

func (l slowStartLog) Handle(_ context.Context, record slog.Record) error {
	if record.Message == "routing calls" {
		time.Sleep(l.delay)
	}
	return nil
}

func TestEdgesKeepTheirClientsWhileATermIsSlowToStart(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	p, next := logInAt(t, f.address, "shop"), newCandidate(t, f.leader, 5*time.Second)
	f.cut(t)
	next.elect()
	f.healTo(next.router)
	p.write(wire.AppendControl(nil, wire.KindRequest, wire.OpReload, 7, nil))
	if change := p.readChallenge(); change.Term != 2 {
		t.Errorf("got the notice %+v", change)
	}
}

func TestAnEndpointDoesNotKeepThePastTermOfItsNodeInMemory(t *testing.T) {
	t.Parallel()
	node := newCandidate(t, newEdge(t).leader, 0)
	node.elect()
	node.awaitOwnTrunks()
	logInAsEndpoint(t, listen(t, node.router), fakeKey, "till")
	isFreed := node.router.WatchTerm()
	node.elect()
	eventually(t, "the endpoint is attached again", func() bool { return node.router.Stats().Trunks.Reattached == 1 })
	eventually(t, "the first term is freed", func() bool {
		runtime.GC()
		return isFreed()
	})
}

func TestARestartedEndpointGetsInAtAFullNodeThoughAnotherHasRoom(t *testing.T) {
	t.Parallel()
	node := newCandidate(t, newEdge(t).leader, 0)
	node.elect()
	node.awaitOwnTrunks()
	address := listen(t, node.router)
	for _, name := range []string{"a", "b", "c", "d"} {
		logInAsEndpoint(t, address, fakeKey, name)
	}
	wantCode(t, greet(t, address).tryLogIn(fakeKey, loginOf("e@billing")), wire.CodeOverloaded)
	logInAsEndpoint(t, address, fakeKey, "a")
}
