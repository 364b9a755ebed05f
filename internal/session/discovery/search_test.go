package discovery

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
)

// busyNodes take every connection and never say hello, as nodes do under a crowd.
type busyNodes struct {
	mu                    sync.Mutex
	dials, open, mostOpen int
}

func (n *busyNodes) dial(context.Context, string, string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dials++
	client, node := net.Pipe()
	go func() {
		// A connection counts from a moment after its dial, since the last may end at the same instant.
		time.Sleep(time.Nanosecond)
		n.countOpen(1)
		_, _ = node.Read(make([]byte, 1))
		n.countOpen(-1)
	}()
	return client, nil
}

func (n *busyNodes) countOpen(change int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.open += change
	n.mostOpen = max(n.mostOpen, n.open)
}

func TestASearchInACrowdAddsNoDialsWhenNodesAreSlow(t *testing.T) {
	for name, c := range map[string]struct {
		pace                 Pace
		period               time.Duration
		minDials, maxDials   int
		maxOpenAtTheSameTime int
	}{
		"a lone client tries all nodes at once": {Pace{}, 100 * time.Millisecond, 3, 3, 3},
		"and never has many connections":        {Pace{}, 30 * time.Second, 30, 150, 3 * maxAttempts},
		"a first login gives each node time":    {Pace{Starting: true}, time.Second, 2, 2, 2},
		"one of a crowd has one connection":     {Pace{Spread: 3 * time.Second}, 8 * time.Second, 2, 2, 1},
		"and later at most one for each node":   {Pace{Spread: 3 * time.Second}, 30 * time.Second, 7, 7, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var nodes busyNodes
				dialer, err := transport.NewDialer([]string{"a", "b", "c"}, nodes.dial, nil)
				if err != nil {
					t.Fatal(err)
				}
				defer dialer.Close()
				ctx, cancel := context.WithTimeout(t.Context(), c.period)
				defer cancel()
				search := Search{Dialer: dialer, Pool: NewAddressPool(dialer.Seeds()), Pace: func() Pace { return c.pace }}
				if _, err := search.Run(ctx); err == nil {
					t.Fatal("it found a leader")
				}
				synctest.Wait()
				if nodes.dials < c.minDials || nodes.dials > c.maxDials || nodes.mostOpen > c.maxOpenAtTheSameTime {
					t.Errorf("it dialed %d times, with up to %d connections", nodes.dials, nodes.mostOpen)
				}
			})
		})
	}
}

// A new leader keeps a session with default settings for 8 s, however long the outage was.
func TestASilentAddressDoesNotUseUpTheGraceAfterALongOutage(t *testing.T) {
	const grace = 8 * time.Second
	for _, spread := range []time.Duration{0, 80 * ms, time.Second, 3 * time.Second} {
		for outage := time.Second; outage < time.Minute; outage += time.Second {
			synctest.Test(t, func(t *testing.T) {
				elected := time.Now().Add(outage)
				dial := func(ctx context.Context, _, address string) (net.Conn, error) {
					if address == "silent:1" {
						<-ctx.Done()
						return nil, ctx.Err()
					}
					if time.Now().Before(elected) {
						return nil, errors.New("connection refused")
					}
					client, node := net.Pipe()
					hello := wire.Hello{Version: wire.Version, Cluster: "c", Term: 2, Nonce: make([]byte, 32)}
					go func() { _, _ = node.Write(wire.AppendControl(nil, wire.KindNotice, wire.OpHello, 0, hello)) }()
					return client, nil
				}
				dialer, err := transport.NewDialer([]string{"silent:1", "b:1", "c:1"}, dial, nil)
				if err != nil {
					t.Fatal(err)
				}
				defer dialer.Close()
				search := Search{
					Dialer: dialer, Pool: NewAddressPool(dialer.Seeds()),
					Pace:       func() Pace { return Pace{Spread: spread} },
					AcceptTerm: func(*wire.Hello) bool { return true },
				}
				ctx, cancel := context.WithDeadline(t.Context(), elected.Add(grace))
				defer cancel()
				conn, err := search.Run(ctx)
				if err != nil {
					t.Fatalf("with a spread of %v, it had no leader %v after an outage of %v", spread, grace, outage)
				}
				conn.Close()
			})
		}
	}
}

func TestTheClientsOfOneProcessDialInTurn(t *testing.T) {
	outside := dialSlots
	defer func() { dialSlots = outside }()
	synctest.Test(t, func(t *testing.T) {
		dialSlots = make(chan struct{}, maxDialsAtOnce) // the fake clock waits only for the test's own channels
		var nodes busyNodes
		dialer, err := transport.NewDialer([]string{"a"}, nodes.dial, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer dialer.Close()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		wantDials := func(when string, want int) {
			t.Helper()
			synctest.Wait()
			nodes.mu.Lock()
			defer nodes.mu.Unlock()
			if nodes.dials != want {
				t.Errorf("%s there have been %d dials, want %d", when, nodes.dials, want)
			}
		}
		search := func(pace func() Pace) {
			_, _ = (&Search{Dialer: dialer, Pool: NewAddressPool(dialer.Seeds()), Pace: pace}).Run(ctx)
		}
		queued := Pace{Spread: 3 * time.Second, Queued: true}
		for range 3 * maxDialsAtOnce {
			go search(func() Pace { return queued })
		}
		wantDials("at first", maxDialsAtOnce)
		time.Sleep(maxSlotTime)
		wantDials("when the first have had their time", 2*maxDialsAtOnce)

		called := make(chan struct{})
		go search(func() Pace {
			select {
			case <-called:
				return Pace{Spread: queued.Spread}
			default:
				return Pace{Spread: queued.Spread, Queued: true, Outdated: called}
			}
		})
		wantDials("with one more in the queue", 2*maxDialsAtOnce)
		close(called)
		wantDials("when that one has a call to make", 2*maxDialsAtOnce+1)

		cancel()
		synctest.Wait()
		if len(dialSlots) != 0 {
			t.Errorf("%d slots are held after the searches", len(dialSlots))
		}
		time.Sleep(time.Nanosecond) // the nodes' last goroutines end
	})
}
