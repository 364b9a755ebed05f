//go:build linux

package javascript

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// A callLog is a list of calls, each named WORKER/NUMBER.
type callLog struct {
	mu  sync.Mutex // guards ids
	ids []string
}

func (l *callLog) add(ids ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ids = append(l.ids, ids...)
}

func (l *callLog) list() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.ids)
}

// checkCalls lists what is wrong, given the calls that were answered and the runs in their order.
func checkCalls(answered, runs []string) (problems []string) {
	count, next := map[string]int{}, map[string]int{}
	for _, id := range runs {
		worker, number, _ := strings.Cut(id, "/")
		n, _ := strconv.Atoi(number)
		count[id]++
		if count[id] > 1 {
			problems = append(problems, id+" was repeated")
		} else if n < next[worker] {
			problems = append(problems, id+" ran out of order")
		}
		next[worker] = max(next[worker], n+1)
	}
	for _, id := range answered {
		if count[id] == 0 {
			problems = append(problems, id+" never ran")
		}
		delete(count, id)
	}
	for id := range count {
		problems = append(problems, id+" was not answered")
	}
	return problems
}

func TestTheCallCheckFindsEachKindOfFault(t *testing.T) {
	got := checkCalls([]string{"a/0", "a/1", "b/0"}, []string{"a/1", "a/0", "a/1", "c/0"})
	if want := []string{"a/0 ran out of order", "a/1 was repeated", "b/0 never ran", "c/0 was not answered"}; !slices.Equal(got, want) {
		t.Errorf("it found %q", got)
	}
}

// A goPeer is the Go counterpart of client/js/test/peer/peer.js. Each calls the other's
// service "work".
type goPeer struct {
	t    *testing.T
	conn *client.Client
	// target is the address at which the JavaScript peer does the work.
	target string
	// runs has the calls that this side ran, and answered those that it made.
	runs, answered callLog
	// held gets a channel from each held call, which goes on when that is closed.
	held    chan chan struct{}
	stopped atomic.Bool
	workers sync.WaitGroup
}

// work records a run. A call whose id starts with "held" blocks until it is released.
func (g *goPeer) work(ctx context.Context, id string) (string, error) {
	g.runs.add(id)
	var release chan struct{}
	pause := time.After(2 * time.Millisecond)
	if strings.HasPrefix(id, "held") {
		release, pause = make(chan struct{}), nil
		g.held <- release
	}
	select {
	case <-release:
	case <-pause:
	case <-ctx.Done():
	}
	return id, ctx.Err()
}

func (g *goPeer) call(id string) {
	if answer, err := client.Invoke[string](context.Background(), g.conn, g.target, "work", id); err != nil || answer != id {
		g.t.Errorf("%s got %q and %v", id, answer, err)
		g.stopped.Store(true)
	}
	g.answered.add(id)
}

// startLoad starts four workers that call one at a time, and one that sends ordered
// bursts.
func (g *goPeer) startLoad() {
	for i := range 4 {
		g.workers.Go(func() {
			for n := 0; !g.stopped.Load(); n++ {
				g.call(fmt.Sprintf("free%d/%d", i, n))
			}
		})
	}
	g.workers.Go(func() {
		for n := 0; !g.stopped.Load(); {
			var burst []string
			for ; len(burst) < 16; n++ {
				burst = append(burst, fmt.Sprint("keyed/", n))
				_ = g.conn.Send(context.Background(), g.target, "work", strconv.AppendQuote(nil, burst[len(burst)-1]), client.OrderKey("k")) // checkCalls finds a failure
			}
			if err := g.conn.Flush(context.Background()); err != nil {
				g.t.Error(err)
				return
			}
			g.answered.add(burst...)
		}
	})
}

func (g *goPeer) stopLoad() {
	g.stopped.Store(true)
	g.workers.Wait()
}

// progress counts the JavaScript peer's answered calls, and the calls that it holds.
type progress struct{ Answered, Held int }

// waitForTraffic waits for some hundred more calls each way.
func (g *goPeer) waitForTraffic() {
	const more = 300
	ours, theirs := len(g.answered.list()), callPeer[progress](g.t, g.conn, "progress", nil).Answered
	rig.Eventually(g.t, func() error {
		if len(g.answered.list()) < ours+more || callPeer[progress](g.t, g.conn, "progress", nil).Answered < theirs+more {
			return fmt.Errorf("fewer than %d calls have passed", more)
		}
		return nil
	})
}

// hold returns once a call runs at each side, and so will be in flight at a fault.
func (g *goPeer) hold(id string) (release func()) {
	g.workers.Go(func() { g.call(id) })
	callPeer[any](g.t, g.conn, "hold", id)
	rig.Eventually(g.t, func() error {
		if len(g.held) == 0 || callPeer[progress](g.t, g.conn, "progress", nil).Held == 0 {
			return fmt.Errorf("%s is not running at both sides", id)
		}
		return nil
	})
	return func() {
		close(<-g.held)
		callPeer[any](g.t, g.conn, "release", nil)
	}
}

// The conformance suite does the same as these two tests in Node.
func TestNoCallIsLostOrRepeatedEitherWayWhenLeadersDie(t *testing.T) {
	callThroughFailovers(t, "go", "js")
}

func TestNoCallBetweenEndpointsIsLostOrRepeatedWhenLeadersDie(t *testing.T) {
	callThroughFailovers(t, "till@go", "page@js")
}

// callThroughFailovers has Go and a page in Chromium log in with these addresses, and call each other.
func callThroughFailovers(t *testing.T, goAddress, jsAddress string) {
	skipUnlessEnabled(t)
	c, seeds := startCluster(t, 3)
	g, cfg := &goPeer{t: t, target: jsAddress, held: make(chan chan struct{}, 8)}, c.AddApp("go", "js")
	cfg.App, cfg.Services, cfg.Timeout, cfg.Grace = goAddress, client.NewMux(), rig.Timeout, 30*time.Second
	cfg.Services.Handle("work", client.Func(g.work))
	g.conn = c.Login(cfg)
	startPeer(t, c, seeds, inChromium)
	session := callPeer[uint64](t, g.conn, "start", map[string]string{"as": jsAddress, "target": goAddress})
	g.startLoad()
	defer g.stopLoad()

	for round, fault := range []string{"kill", "kill", "freeze", "kill"} {
		g.waitForTraffic()
		release := g.hold(fmt.Sprint("held/", round))
		leader := c.Leader()
		if fault == "kill" {
			leader.Kill()
		} else {
			leader.Freeze()
		}
		g.waitForTraffic()
		release()
		leader.Kill()
		c.StartAll()
	}

	g.stopLoad()
	peer := callPeer[struct {
		Answered, Failures []string
		Session            uint64
	}](t, g.conn, "stop", nil)
	if len(peer.Failures) > 0 || peer.Session != session {
		t.Errorf("session %d became %d, and %d calls failed: %.2000s", session, peer.Session, len(peer.Failures), strings.Join(peer.Failures, "; "))
	}
	for direction, problems := range map[string][]string{
		"JavaScript to Go": checkCalls(peer.Answered, g.runs.list()),
		"Go to JavaScript": checkCalls(g.answered.list(), callPeer[[]string](t, g.conn, "runs", nil)),
	} {
		if len(problems) > 0 {
			t.Errorf("%s, %d problems: %.2000s", direction, len(problems), strings.Join(problems, "; "))
		}
	}
	t.Logf("%d calls from JavaScript to Go, and %d back", len(peer.Answered), len(g.answered.list()))
}
