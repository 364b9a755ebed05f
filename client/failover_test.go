package client_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/soetest"
)

// A ledger is a service that notices a call that runs twice or out of order.
type ledger struct {
	mu       sync.Mutex
	last     map[string]int
	problems []string
}

type entry struct {
	Account string
	Number  int
}

func (l *ledger) record(_ context.Context, e entry) (entry, error) {
	time.Sleep(2 * time.Millisecond) // so that every fault finds calls running
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == nil {
		l.last = map[string]int{}
	}
	if e.Number != l.last[e.Account]+1 {
		l.problems = append(l.problems, fmt.Sprintf("%+v ran after %d", e, l.last[e.Account]))
	}
	l.last[e.Account] = e.Number
	return e, nil
}

func (l *ledger) mux() *client.Mux { return serving("record", client.Func(l.record)) }

func TestTheLedgerNoticesRepeatsAndGaps(t *testing.T) {
	var l ledger
	for _, number := range []int{1, 2, 2, 4} {
		_, _ = l.record(t.Context(), entry{"a", number})
	}
	if len(l.problems) != 2 {
		t.Errorf("it found %q", l.problems)
	}
}

// load calls the ledger from many goroutines, and sends it a keyed stream,
// until the test ends. No call may fail, repeat or be reordered. It returns a
// function that waits until each goroutine has made progress.
func (l *ledger) load(t *testing.T, c *client.Client) (progress func()) {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	var (
		stop    atomic.Bool
		running sync.WaitGroup
		counts  [9]atomic.Int64
	)
	for i := range counts {
		running.Go(func() {
			for e := (entry{fmt.Sprint(i), 1}); !stop.Load() && !t.Failed(); e.Number++ {
				got, err := e, error(nil)
				if i > 0 {
					got, err = client.Invoke[entry](ctx, c, "bank", "record", e)
				} else {
					err = c.Send(ctx, "bank", "record", fmt.Appendf(nil, `{"Account":"0","Number":%d}`, e.Number), client.OrderKey("0"))
					if err == nil && e.Number%20 == 0 {
						err = c.Flush(ctx)
					}
				}
				if err != nil || got != e {
					t.Errorf("%+v was answered with %+v, %v", e, got, err)
				}
				counts[i].Add(1)
			}
		})
	}
	progress = func() {
		t.Helper()
		for i := range counts {
			want := counts[i].Load() + 3
			eventually(t, "calls go through", func() bool { return counts[i].Load() >= want || t.Failed() })
		}
	}
	t.Cleanup(func() {
		defer cancel()
		stop.Store(true)
		running.Wait()
		err := c.Flush(ctx)
		l.mu.Lock()
		defer l.mu.Unlock()
		if err != nil || len(l.problems) > 0 {
			t.Errorf("%v %q", err, l.problems)
		}
	})
	progress()
	return progress
}

// startBank starts two providers and a caller under load, each set up by adjust.
func startBank(t *testing.T, cluster *soetest.Cluster, adjust func(client.Config) client.Config) (clients []*client.Client, progress func()) {
	l := &ledger{}
	provider, caller := cluster.AddApp("bank"), cluster.AddApp("shop", "*")
	clients = append(clients, dial(t, adjust(provider), l.mux()), dial(t, adjust(provider), l.mux()), dial(t, adjust(caller), nil))
	for _, c := range clients {
		first := c.Status().Session
		t.Cleanup(func() {
			if now := c.Status(); now.Session != first {
				t.Errorf("session %d did not survive: %+v", first, now)
			}
		})
	}
	return clients, l.load(t, clients[2])
}

// withLongGrace keeps sessions from expiring on a busy machine.
func withLongGrace(cfg client.Config) client.Config {
	cfg.Grace = time.Minute
	return cfg
}

func awaitTerm(t *testing.T, after uint64, clients []*client.Client) {
	t.Helper()
	for _, c := range clients {
		eventually(t, "the client has a newer leader", func() bool { return c.Status().Term > after })
	}
}

func TestNoCallFailsOrRepeatsWhenLeadersDie(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewCluster(t, 3)
	clients, progress := startBank(t, cluster, func(cfg client.Config) client.Config {
		cfg.Seeds = cfg.Seeds[:1] // it learns the others
		return withLongGrace(cfg)
	})
	for range 3 {
		leader, term := cluster.Leader(), clients[0].Status().Term
		cluster.Stop(leader)
		awaitTerm(t, term, clients)
		progress()
		cluster.Start(leader)
	}
}

func TestNoCallFailsOrRepeatsWhenConnectionsAreReset(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	var networks []network
	_, progress := startBank(t, cluster, func(cfg client.Config) client.Config {
		networks = append(networks, newNetwork(t, cfg.Seeds))
		return withLongGrace(networks[len(networks)-1].route(cfg))
	})
	for round := range 21 {
		for i, n := range networks {
			if (round%7+1)>>i&1 == 1 { // every combination of the three
				n.reset()
			}
		}
		progress()
	}
}

func TestClientsLeaveAFrozenLeaderLongBeforeTheirHeartbeatsRunOut(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewCluster(t, 3)
	n := newNetwork(t, cluster.Seeds())
	clients, progress := startBank(t, cluster, func(cfg client.Config) client.Config {
		cfg.Heartbeat = time.Minute // so only the search for a higher term can save them
		return withLongGrace(n.route(cfg))
	})
	leader, term := cluster.Leader(), clients[0].Status().Term
	n.stall(false)
	n[cluster.Seeds()[leader]].stall(true)
	cluster.Stop(leader)
	awaitTerm(t, term, clients)
	progress()
}

func TestFailoverWorksThroughOneProxyWhenAdvertisedAddressesSwallowBytes(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewCluster(t, 3)
	front, hole := newProxy(t, nil, cluster.Seeds()...).address, blackHole(t)
	clients, progress := startBank(t, cluster, func(cfg client.Config) client.Config {
		cfg.Seeds = []string{front}
		cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
			if address != front {
				address = hole
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		return withLongGrace(cfg)
	})
	for range 2 {
		leader, term := cluster.Leader(), clients[0].Status().Term
		cluster.Stop(leader)
		awaitTerm(t, term, clients)
		progress()
		cluster.Start(leader)
	}
}

func TestClientsGoOnWithBothFollowersDown(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewCluster(t, 3)
	leader := cluster.Leader()
	clients, progress := startBank(t, cluster, func(cfg client.Config) client.Config {
		cfg.Seeds = cfg.Seeds[leader : leader+1]
		return withLongGrace(cfg)
	})
	term := clients[0].Status().Term
	cluster.Stop((leader + 1) % 3)
	cluster.Stop((leader + 2) % 3)
	for _, c := range clients {
		eventually(t, "the leader says that it has stepped down", func() bool { return session.Of(c).Members() != nil })
	}
	progress()
	cluster.Start((leader + 1) % 3)
	awaitTerm(t, term, clients)
	progress()
}

func TestStoppingProvidersOneByOneFailsNoCall(t *testing.T) {
	t.Parallel()
	cluster, l := soetest.NewNode(t), &ledger{}
	cfg := cluster.AddApp("bank")
	cfg.Services = l.mux()
	var providers []*client.Client
	t.Cleanup(func() { // after the load's own
		for _, p := range providers {
			_ = p.Close()
		}
	})
	start := func() {
		p, err := client.Dial(testContext(t), cfg)
		must(t, err)
		providers = append(providers, p)
	}
	start()
	start()
	progress := l.load(t, dial(t, cluster.AddApp("shop", "*"), nil))
	for i := range 6 {
		must(t, providers[i].Shutdown(testContext(t)))
		progress()
		start()
	}
}

func TestAProviderThatShutsDownStaysUntilItsCallerHasTheAnswer(t *testing.T) {
	t.Parallel()
	ctx, cluster, g := testContext(t), soetest.NewNode(t), newGate()
	provider := cluster.Dial("store", serving("put", g.handle))
	n := newNetwork(t, cluster.Seeds())
	c := dial(t, withLongGrace(n.route(cluster.AddApp("shop", "*"))), nil)
	result := goCall(ctx, c, "store", "put")
	g.await(t, 1)
	n.stall(false)
	g.open()
	stopped := make(chan error, 1)
	go func() { stopped <- provider.Shutdown(ctx) }()
	eventually(t, "the provider has drained and takes no more outgoing calls", func() bool {
		_, err := provider.Call(ctx, "nobody", "home", nil)
		return errors.Is(err, client.ErrClosed)
	})
	n.reset() // the answer is lost with the connection
	must(t, receive(t, result))
	must(t, receive(t, stopped))
}

func TestAFailoverFailsNoCallToAnAppThatIsNewerThanTheLastHeartbeat(t *testing.T) {
	t.Parallel()
	ctx, cluster, g := testContext(t), soetest.NewCluster(t, 3), newGate()
	cfg := cluster.AddApp("shop", "*")
	cfg.Heartbeat = time.Minute
	c := dial(t, cfg, nil)
	must(t, cluster.Dial("other", serving("put", g.handle)).Close()) // this begins an epoch

	cfg = cluster.AddApp("store")
	result := goCall(ctx, c, "store", "put", client.Wait())
	eventually(t, "the call waits in the router", func() bool {
		status, err := cluster.Admin().App(ctx, "store")
		return err == nil && status.Queued == 1
	})
	cluster.Stop(cluster.Leader())
	g.open()
	dial(t, cfg, serving("put", g.handle))
	must(t, receive(t, result))
}

func TestAClientMovesOnFromALinkThatSwallowsBytesWhileAWriteIsBlocked(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	var runs atomic.Int64
	cluster.Dial("store", serving("put", func(context.Context, *client.Request) ([]byte, error) { runs.Add(1); return nil, nil }))
	n := newNetwork(t, cluster.Seeds())
	c := dial(t, withLongGrace(n.route(cluster.AddApp("shop", "*"))), nil)
	must(t, receive(t, goCall(ctx, c, "store", "put")))

	n.stall(false)
	for range 4 { // more than the sockets' buffers take
		must(t, c.Send(ctx, "store", "put", make([]byte, 4<<20)))
	}
	must(t, c.Flush(ctx))
	if runs.Load() != 5 {
		t.Errorf("5 calls ran %d times", runs.Load())
	}
}

func TestAClientLeavesADeadLinkForANewOneBeforeItsHeartbeatsRunOut(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	cluster.Dial("store", serving("echo", echo))
	n := newNetwork(t, cluster.Seeds())
	cfg := withLongGrace(n.route(cluster.AddApp("shop", "*")))
	cfg.Heartbeat = 2 * time.Second
	lost := make(chan error, 10)
	cfg.OnState = func(s client.Status) {
		if s.State == client.Reconnecting {
			lost <- s.Err
		}
	}
	c := dial(t, cfg, nil)
	must(t, receive(t, goCall(ctx, c, "store", "echo")))
	n.stall(false)
	must(t, receive(t, goCall(ctx, c, "store", "echo")))
	if err := receive(t, lost); !strings.Contains(err.Error(), "a new one reached the same leader") {
		t.Errorf("it left the connection because %v", err)
	}
}

func TestAnAnswerFinishedWhileDisconnectedIsDeliveredLater(t *testing.T) {
	t.Parallel()
	ctx, cluster, g := testContext(t), soetest.NewNode(t), newGate()
	n := newNetwork(t, cluster.Seeds())
	provider := dial(t, withLongGrace(n.route(cluster.AddApp("slow"))), serving("wait", g.handle))
	result := goCall(ctx, cluster.Dial("shop", nil), "slow", "wait")
	g.await(t, 1)
	n.cut()
	eventually(t, "it is disconnected", func() bool { return provider.Status().State == client.Reconnecting })
	g.open()
	n.heal()
	must(t, receive(t, result))
	if g.entered.Load() != 1 {
		t.Errorf("it ran %d times", g.entered.Load())
	}
}

func TestTheCallsOfAKilledProviderEndWithItsGrace(t *testing.T) {
	t.Parallel()
	const held = 100
	ctx, cluster, g := testContext(t), soetest.NewNode(t), newGate()
	services := func(h client.Handler) *client.Mux {
		mux := serving("once", h)
		mux.Handle("again", h, client.Idempotent())
		return mux
	}
	cfg, n := cluster.AddApp("worker"), newNetwork(t, cluster.Seeds())
	cfg.Grace = time.Second
	killed := dial(t, n.route(cfg), services(g.handle))
	c, first := cluster.Dial("shop", nil), killed.Status().Session
	var once, again []<-chan error
	for range held {
		once, again = append(once, goCall(ctx, c, "worker", "once")), append(again, goCall(ctx, c, "worker", "again"))
	}
	g.await(t, 2*held)
	cluster.Dial("worker", services(echo))

	n.cut()
	for i := range held {
		must(t, receive(t, again[i]))
		wantError(t, receive(t, once[i]), client.ErrOutcomeUnknown, true)
	}

	// It was only cut off, and learns that its session is over.
	n.heal()
	for range 2 * held {
		if err := receive(t, g.ended); !errors.Is(err, context.Canceled) {
			t.Fatalf("a handler ended with %v", err)
		}
	}
	eventually(t, "it has a new session", func() bool { return killed.Status().Session != first })
}

func TestARestartedProviderServesAtOnce(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	cfg, n := withLongGrace(cluster.AddApp("worker")), newNetwork(t, cluster.Seeds())
	cfg.Sn = 5
	dial(t, n.route(cfg), serving("echo", echo))

	cfg.Services = serving("echo", echo)
	_, err := client.Dial(ctx, cfg)
	wantError(t, err, client.ErrConflict, false)

	n.cut()
	eventually(t, "the router has seen it go", func() bool {
		app, err := cluster.Admin().App(ctx, "worker")
		return err == nil && app.Online == 0
	})
	dial(t, cfg, cfg.Services)
	must(t, receive(t, goCall(ctx, cluster.Dial("shop", nil), "worker", "echo", client.Instance(5))))
}

func TestACallThatExpiredWhileItsProviderWasCutOffNeverRuns(t *testing.T) {
	t.Parallel()
	ctx, cluster, g := testContext(t), soetest.NewNode(t), newGate()
	g.open()
	n := newNetwork(t, cluster.Seeds())
	dial(t, withLongGrace(n.route(cluster.AddApp("worker"))), serving("work", g.handle))
	c := cluster.Dial("shop", nil)
	must(t, receive(t, goCall(ctx, c, "worker", "work", client.OrderKey("k"))))

	n.stall(true)
	short, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if err := receive(t, goCall(short, c, "worker", "work", client.OrderKey("k"))); !errors.Is(err, client.ErrDeadline) {
		t.Fatal(err)
	}
	n.heal()
	must(t, receive(t, goCall(ctx, c, "worker", "work", client.OrderKey("k"))))
	if g.entered.Load() != 2 {
		t.Errorf("%d calls ran, want 2", g.entered.Load())
	}
}
