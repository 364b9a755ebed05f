package dnscache

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/wait"
)

const (
	first, second = "192.0.2.1", "192.0.2.2"
	never         = time.Hour
)

// What a server does with a connection. An IP with no server refuses it.
const (
	answers  = "answers"
	drops    = "drops"    // the connection never opens
	frozen   = "frozen"   // it opens, and the handshake never ends
	stranger = "stranger" // it answers, and is not recognised
)

// A world is a resolver and a network in memory. Every name has the same IPs.
type world struct {
	*Cache

	mu      sync.Mutex // guards the fields below
	ips     []string
	delay   time.Duration
	servers map[string]string
	lookups int
	dials   int
}

// inWorld runs a test on a fake clock, with a name that has resolved to first.
func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{}
		w.Cache = New(Network{Lookup: w.lookup, Dial: w.connect})
		defer w.Close()
		w.set(0, []string{first}, nil)
		w.Track([]string{"node.test:1"})
		synctest.Wait()
		test(w)
	})
}

func (w *world) set(delay time.Duration, ips []string, servers map[string]string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.delay, w.ips, w.servers, w.lookups, w.dials = delay, ips, servers, 0, 0
}

func (w *world) counts() (lookups, dials int) {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lookups, w.dials
}

func (w *world) lookup(ctx context.Context, _ string) (found []net.IPAddr, err error) {
	w.mu.Lock()
	w.lookups++
	delay, ips := w.delay, w.ips
	w.mu.Unlock()
	if !wait.Sleep(ctx, delay) {
		return nil, ctx.Err()
	}
	for _, ip := range ips {
		found = append(found, net.IPAddr{IP: net.ParseIP(ip)})
	}
	return found, nil
}

type fakeConn struct {
	net.Conn
	ip, server string
}

func (fakeConn) Close() error { return nil }

func (w *world) connect(ctx context.Context, _, address string) (net.Conn, error) {
	ip, _, _ := net.SplitHostPort(address)
	w.mu.Lock()
	w.dials++
	server := w.servers[ip]
	w.mu.Unlock()
	switch server {
	case "":
		return nil, syscall.ECONNREFUSED
	case drops:
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return fakeConn{ip: ip, server: server}, nil
}

// dial returns the IP that it reached within three seconds, and how long that took.
func (w *world) dial(address string) (ip string, took time.Duration, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	began := time.Now()
	ip, err = Dial(ctx, w.Cache, address, func(ctx context.Context, route Route) (string, error) {
		conn, err := route.Connect(ctx)
		if err != nil {
			return "", err
		}
		reached := conn.(fakeConn)
		switch reached.server {
		case frozen:
			<-ctx.Done()
			return "", ctx.Err()
		case stranger:
			if err := route.Confirm(ctx); err != nil {
				return "", err
			}
		}
		return reached.ip, nil
	})
	return ip, time.Since(began), err
}

func TestADialTriesTheLastKnownAddressBesideTheLookup(t *testing.T) {
	const slow, quick = 800 * time.Millisecond, time.Millisecond
	same, moved := []string{first}, []string{second}
	for name, c := range map[string]struct {
		delay   time.Duration
		ips     []string
		atFirst string // what is at the last known address
		want    string
		err     error
		took    time.Duration
		dials   int
	}{
		"all is well":                     {quick, same, answers, first, nil, 0, 1},
		"the resolver is silent":          {never, nil, answers, first, nil, 0, 1},
		"the resolver has lost the name":  {0, nil, answers, first, nil, 0, 1},
		"the server is dead":              {quick, same, "", "", syscall.ECONNREFUSED, quick, 1},
		"both are dead":                   {never, nil, "", "", syscall.ECONNREFUSED, lookupGrace, 1},
		"the old IP refuses":              {quick, moved, "", second, nil, quick, 2},
		"the old IP drops packets":        {slow, moved, drops, second, nil, slow, 2},
		"the old IP is frozen":            {slow, moved, frozen, second, nil, slow, 2},
		"a stranger has the old IP":       {slow, moved, stranger, second, nil, slow, 2},
		"a stranger has the name":         {slow, same, stranger, first, nil, slow, 1},
		"a stranger, and no resolver":     {never, nil, stranger, "", errUnconfirmed, 3 * time.Second, 1},
		"a stranger, and no name anymore": {quick, nil, stranger, "", errUnconfirmed, quick, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.set(c.delay, c.ips, map[string]string{first: c.atFirst, second: answers})
				ip, took, err := w.dial("node.test:1")
				if _, dials := w.counts(); ip != c.want || !errors.Is(err, c.err) || took != c.took || dials != c.dials {
					t.Errorf("it reached %q in %v with %d connections: %v", ip, took, dials, err)
				}
			})
		})
	}
}

func TestAnAnswerThatComesTooLateServesTheNextDial(t *testing.T) {
	inWorld(t, func(w *world) {
		w.set(5*time.Second, []string{second}, map[string]string{second: answers})
		if _, _, err := w.dial("node.test:1"); !strings.Contains(fmt.Sprint(err), "at its last known address") {
			t.Errorf("the old address gave %v", err)
		}
		_, _, err := w.dial("new.test:1")
		if _, isDNS := errors.AsType[*net.DNSError](err); !isDNS || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("an unknown name gave %v", err)
		}
		time.Sleep(3 * time.Second)
		for _, address := range []string{"node.test:1", "new.test:1"} {
			if ip, took, err := w.dial(address); ip != second || took != 0 {
				t.Errorf("%s led to %q in %v: %v", address, ip, took, err)
			}
		}
	})
}

func TestEveryAddressOfANameIsRemembered(t *testing.T) {
	for _, atFirst := range []string{"", drops, frozen} {
		inWorld(t, func(w *world) {
			w.set(0, []string{first, second}, nil)
			time.Sleep(maxRefresh)
			synctest.Wait()
			w.set(never, nil, map[string]string{first: atFirst, second: answers})
			one, _, _ := w.dial("node.test:1")
			two, _, _ := w.dial("node.test:1")
			if two != second || one != second && atFirst != frozen {
				t.Errorf("with a first server that %q, two dials reached %q and %q", atFirst, one, two)
			}
		})
	}
}

func TestLookupsAndNamesAreBounded(t *testing.T) {
	inWorld(t, func(w *world) {
		w.set(time.Second, []string{first}, map[string]string{first: answers})
		for range 100 {
			w.Track([]string{"node.test:1", "node.test:2", first + ":1", "[fe80::1%eth0]:1", ":1", ""})
			_, _, _ = w.dial("node.test:1")
		}
		if lookups, _ := w.counts(); lookups != 1 {
			t.Errorf("there were %d lookups of one name at a time", lookups)
		}

		var many []string
		for i := range 3 * maxTracked {
			many = append(many, fmt.Sprint("n", i, ".test:1"))
		}
		w.Track(many)
		for _, address := range slices.Backward(many[maxTracked:]) {
			_, _, _ = w.dial(address)
		}
		if len(w.entries) > 2*maxTracked || w.entries["n0.test"] == nil {
			t.Errorf("it holds %d names, and of the first tracked one %v", len(w.entries), w.entries["n0.test"])
		}

		w.Close()
		w.set(0, nil, nil)
		time.Sleep(2 * maxRefresh)
		if lookups, _ := w.counts(); lookups != 0 {
			t.Errorf("there were %d lookups after Close", lookups)
		}
	})
}
