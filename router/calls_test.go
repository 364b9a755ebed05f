package router_test

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/soetest"
)

func TestACallCarriesTheVerifiedCallerAndIsCounted(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *soetest.Cluster) {
		provider, caller := logIn(t, c.AddApp("billing"), "charge"), logIn(t, c.AddApp("shop", "billing"))
		forged := wire.Frame(caller.request(provider, 3, []byte("12 euros")))
		h, stamp := forged.Header(), forged.Stamp()
		h.FromID, h.FromSn, stamp.Caller = 1, 9, 42
		forged.SetHeader(h)
		forged.SetStamp(stamp)
		caller.write(forged)

		h, e := provider.readCall(wire.KindRequest)
		if h.FromID != caller.AppID || h.FromSn != 0 || e.Caller != caller.Session || string(e.Payload) != "12 euros" {
			t.Fatalf("the provider got %+v, %+v", h, e)
		}
		provider.answer(h, e, "paid")
		h, e = caller.readCall(wire.KindResponse)
		if h.FromID != provider.AppID || h.FromSn != 1 || h.MessageID != caller.lastID || e.Slot != 3 || string(e.Payload) != "paid" {
			t.Fatalf("the caller got %+v, %+v", h, e)
		}

		s, err := c.Admin().App(t.Context(), "billing")
		if err != nil || s.Online != 1 || s.MessagesIn != 1 || s.MessagesOut != 1 || s.BytesIn != 8 || s.BytesOut != 4 {
			t.Errorf("billing's stats: %+v, %v", s.Stats, err)
		}
	})
}

func TestCallsWaitInTheRouterWhileTheWindowIsClosed(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	provider, caller := logIn(t, c.AddApp("billing"), "charge"), logIn(t, c.AddApp("shop", "billing"))
	provider.mustAsk(wire.OpWindow, wire.Window{Window: 0}, nil)
	late := wire.Frame(caller.request(provider, 0, []byte("late")))
	late.SetStamp(wire.Stamp{Timeout: 1})
	caller.write(slices.Concat(late, caller.request(provider, 1, []byte("in time"))))
	if err := caller.readFailure(); err.Code != wire.CodeDeadline || err.MaybeRan {
		t.Errorf("got %+v", err)
	}
	caller.sync()
	provider.sync()

	provider.write(wire.AppendControl(nil, wire.KindRequest, wire.OpWindow, 1, wire.Window{Window: 1}))
	if _, e := provider.readCall(wire.KindRequest); string(e.Payload) != "in time" {
		t.Errorf("got %q", e.Payload)
	}
}

func TestReloadShowsOnlyWhatTheAppMayCall(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	c.AddApp("secret")
	c.AddApp("mail")
	provider := logIn(t, c.AddApp("billing"), "invoice.send")
	caller := logIn(t, c.AddApp("shop", "billing/invoice.*", "mail", "future"))

	var all, some, callers wire.Routes
	caller.mustAsk(wire.OpReload, nil, &all)
	if len(all.Apps) != 2 || all.Apps[0].ID != provider.AppID || !slices.Equal(all.Apps[0].Instances, []int{1}) ||
		!slices.Equal(all.Apps[0].Services, provider.Services) || all.Apps[1].Name != "mail" {
		t.Errorf("all routes: %+v", all)
	}
	caller.mustAsk(wire.OpReload, wire.Reload{
		Apps: []string{"secret", "nowhere", "future"}, Services: []string{"mail/send", "billing/refund"},
		Check: []string{"mail/typo", "billing/charge"},
	}, &some)
	if !slices.Equal(some.Denied, []string{"secret", "nowhere", "billing/refund", "billing/charge"}) ||
		len(some.Apps) != 1 || !slices.Equal(some.Apps[0].Services, []wire.Service{{Name: "send", ID: 1}}) {
		t.Errorf("some routes: %+v", some)
	}
	provider.mustAsk(wire.OpReload, wire.Reload{Callers: []uint16{caller.AppID, all.Apps[1].ID}}, &callers)
	if !slices.Equal(callers.Callers, []wire.Caller{{Name: "shop", ID: caller.AppID}}) {
		t.Errorf("callers: %+v", callers)
	}
}

// A tickClock makes handlers take a number of ticks rather than a time, so that their
// ratio of speeds holds however busy the machine is.
type tickClock struct {
	mu      sync.Mutex            // guards waiting
	waiting map[chan struct{}]int // the ticks that each handler has left
}

func (g *tickClock) wait(ctx context.Context, ticks int) {
	done := make(chan struct{})
	g.mu.Lock()
	g.waiting[done] = ticks
	g.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// tick moves time on if that many handlers are waiting for it.
func (g *tickClock) tick(handlers int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.waiting) < handlers {
		return false
	}
	for done := range g.waiting {
		g.waiting[done]--
		if g.waiting[done] == 0 {
			delete(g.waiting, done)
			close(done)
		}
	}
	return true
}

func TestAProviderTwentyTimesSlowerGetsUnderATenthOfTheCalls(t *testing.T) {
	t.Parallel()
	const callers = 16
	c, g := soetest.NewNode(t), &tickClock{waiting: make(map[chan struct{}]int)}
	var served [3]atomic.Int64
	for i, ticks := range []int{20, 1, 1} {
		mux := client.NewMux()
		mux.Handle("work", func(ctx context.Context, _ *client.Request) ([]byte, error) {
			served[i].Add(1)
			g.wait(ctx, ticks)
			return nil, nil
		})
		c.Dial("workers", mux)
	}
	ctx, stop := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	defer calling.Wait()
	defer stop()
	for range callers {
		caller := c.Dial("shop", nil)
		calling.Go(func() {
			for ctx.Err() == nil {
				if _, err := caller.Call(ctx, "workers", "work", nil); err != nil && ctx.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 200 {
		eventually(t, "every caller has a call at a provider", func() bool { return g.tick(callers) })
	}
	slow, total := served[0].Load(), served[0].Load()+served[1].Load()+served[2].Load()
	t.Logf("the slow provider got %d of %d calls", slow, total)
	if slow == 0 || slow*10 >= total {
		t.Error("want some, but under a tenth")
	}
}

func TestAGreedyCallerDoesNotStarveAnother(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	provider := logIn(t, c.AddApp("billing"), "charge")
	provider.mustAsk(wire.OpWindow, wire.Window{Window: 1}, nil)
	greedy, modest := logIn(t, c.AddApp("greedy", "billing")), logIn(t, c.AddApp("modest", "billing"))
	for slot := range 1000 {
		greedy.write(greedy.request(provider, slot, nil))
	}
	greedy.sync()
	modest.write(modest.request(provider, 0, nil))
	modest.sync()

	// One of the greedy calls is at the provider, and then the two take turns.
	for range 3 {
		h, e := provider.readCall(wire.KindRequest)
		provider.answer(h, e, "")
		if h.FromID == modest.AppID {
			modest.readCall(wire.KindResponse)
			return
		}
	}
	t.Error("the modest caller's call was not among the next three")
}

// A caller's rate is proportional to its places in the provider's window, so the test
// counts those and measures no time.
func TestABacklogOfOneKeyLeavesAnotherAppHalfOfTheWindow(t *testing.T) {
	t.Parallel()
	const backlog, window = 400, 256
	// With the default deadline, the backlog would expire and make room while the test waits.
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	c := soetest.NewNode(t)
	var running atomic.Int32
	cfg := c.AddApp("billing")
	cfg.Window, cfg.Services = window, client.NewMux()
	cfg.Services.Handle("slow", func(context.Context, *client.Request) ([]byte, error) {
		<-ctx.Done()
		return nil, nil
	})
	cfg.Services.Handle("other", func(context.Context, *client.Request) ([]byte, error) {
		running.Add(1)
		<-ctx.Done()
		return nil, nil
	})
	provider, err := client.Dial(ctx, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { provider.Close() })
	send := func(from, service string, count int, options ...client.CallOption) {
		caller := c.Dial(from, nil)
		for range count {
			if err := caller.Send(ctx, "billing", service, nil, options...); err != nil {
				t.Fatal(err)
			}
		}
	}

	send("busy", "slow", backlog, client.OrderKey("k"))
	eventually(t, "the router has the backlog", func() bool {
		status, err := c.Admin().App(ctx, "billing")
		return err == nil && status.Queued+status.InFlight == backlog
	})
	send("shop", "other", window/2)
	eventually(t, "the other app has half of the window", func() bool { return running.Load() == window/2 })
}

// A slowConn takes ten milliseconds for each KiB that it writes.
type slowConn struct{ net.Conn }

func (c slowConn) Write(b []byte) (n int, err error) {
	for piece := range slices.Chunk(b, 1<<10) {
		time.Sleep(10 * time.Millisecond)
		if _, err := c.Conn.Write(piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

func TestAnUploadMayTakeLongerThanThreeHeartbeats(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	c.Dial("echo", echoMux())
	cfg := c.AddApp("shop", "echo")
	cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return slowConn{conn}, err
	}
	caller, err := client.Dial(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer caller.Close()
	if answer, err := caller.Call(t.Context(), "echo", "echo", make([]byte, 500<<10)); err != nil || len(answer) != 500<<10 {
		t.Errorf("got %d bytes, %v", len(answer), err)
	}
}
