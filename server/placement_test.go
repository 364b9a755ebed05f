package server_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server"
)

// A fleet is a voter, n0, with non-voters n1 and up, and endpoints of the app till.
type fleet struct {
	t         *testing.T
	capacity  int
	limits    router.Limits
	peer      string
	nodes     [3]atomic.Pointer[server.Node] // nil while stopped
	configs   [3]server.Config               // a restart has the same data folder
	admin     *admin.Client
	key       string
	caller    *client.Client
	endpoints []*client.Client
	// balanced makes the endpoints reach the nodes only through a balancer, which takes them in turn.
	balanced bool
	dials    atomic.Int64
}

func newFleet(t *testing.T, capacity int) *fleet {
	return newLimitedFleet(t, capacity, router.Limits{})
}

func newLimitedFleet(t *testing.T, capacity int, limits router.Limits) *fleet {
	t.Parallel()
	f := &fleet{t: t, capacity: capacity, limits: limits}
	f.startNode(0)
	f.admin = dialAdmin(t, adminConfig(f.nodes[0].Load()))
	var err error
	if _, f.key, err = f.admin.AddApp(t.Context(), "till", "till"); err != nil {
		t.Fatal(err)
	}
	if f.caller, err = dial(t, f.config("till")); err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *fleet) startNode(i int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.t.Fatal(err)
	}
	f.peer = cmp.Or(f.peer, listener.Addr().String())
	if f.configs[i].DataDir == "" {
		f.configs[i] = nodeConfig(f.t)
	}
	cfg := f.configs[i]
	cfg.Name, cfg.NonVoter, cfg.AddressLimits.Connections = fmt.Sprint("n", i), i > 0, f.capacity
	cfg.Peers, cfg.PeerListener, cfg.ClusterKey = []string{f.peer}, listener, "a cluster key for the tests"
	cfg.Limits, cfg.AddressLimits.FailedLogins = f.limits, 1
	n, err := server.Start(cfg)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = n.Close() })
	eventually(f.t, cfg.Name+" is ready", n.Ready)
	f.nodes[i].Store(n)
}

// awaitPlaces returns the leader's placement, once that has so many nodes.
func (f *fleet) awaitPlaces(n int) wire.Placement {
	var hello wire.Hello
	eventually(f.t, fmt.Sprint(n, " nodes take endpoints"), func() bool {
		conn, err := f.nodes[0].Load().Dial(f.t.Context(), "", "")
		if err != nil {
			f.t.Fatal(err)
		}
		defer conn.Close()
		first, err := readFrame(conn)
		hello = wire.Hello{}
		return err == nil && first.Decode(&hello) == nil && len(hello.Placement) == n
	})
	return hello.Placement
}

func (f *fleet) config(address string) client.Config {
	cfg := client.Config{Seeds: []string{f.nodes[0].Load().ClientAddress()}, App: address, Key: f.key}
	if strings.Contains(address, "@") {
		cfg.Services = client.NewMux()
		cfg.Services.Handle("name", func(context.Context, *client.Request) ([]byte, error) { return []byte(address), nil })
	}
	if f.balanced {
		cfg.Seeds, cfg.Dialer = []string{"balancer:1"}, f.dialBalancer
	}
	return cfg
}

func (f *fleet) dialBalancer(ctx context.Context, network, address string) (net.Conn, error) {
	if address != "balancer:1" {
		return nil, errors.New("only the balancer is in reach")
	}
	for {
		if n := f.nodes[f.dials.Add(1)%int64(len(f.nodes))].Load(); n != nil {
			return new(net.Dialer).DialContext(ctx, network, n.ClientAddress())
		}
	}
}

func endpointAddress(i int) string { return fmt.Sprintf("shop-%d@till", i) }

func (f *fleet) addEndpoints(n int) {
	for range n {
		c, err := dial(f.t, f.config(endpointAddress(len(f.endpoints))))
		if err != nil {
			f.t.Fatal(err)
		}
		f.endpoints = append(f.endpoints, c)
	}
}

// holders returns the node of each endpoint, which is empty while it is not connected.
func (f *fleet) holders() (nodes []string) {
	for _, c := range f.endpoints {
		if s := c.Status(); s.State == client.Connected {
			nodes = append(nodes, cmp.Or(s.Via, s.Leader))
		} else {
			nodes = append(nodes, "")
		}
	}
	return nodes
}

func (f *fleet) heldBy(node string) int {
	return len(slices.DeleteFunc(f.holders(), func(holder string) bool { return holder != node }))
}

func (f *fleet) sessions() (ids []uint64) {
	for _, c := range f.endpoints {
		ids = append(ids, c.Status().Session)
	}
	return ids
}

func (f *fleet) call(i int) {
	f.t.Helper()
	answer, err := f.caller.Call(f.t.Context(), endpointAddress(i), "name", nil)
	if err != nil || string(answer) != endpointAddress(i) {
		f.t.Fatalf("the call to %s: %q, %v", endpointAddress(i), answer, err)
	}
}

// awaitCalling is eventually, with calls to the endpoints in turn meanwhile.
func (f *fleet) awaitCalling(what string, condition func() bool) {
	f.t.Helper()
	next := 0
	eventually(f.t, what, func() bool {
		next++
		f.call(next % len(f.endpoints))
		return condition()
	})
}

func TestANameHashesToItsNodeAndOnlyThatNodesEndpointsMove(t *testing.T) {
	f := newFleet(t, 1000)
	f.startNode(1)
	f.startNode(2)
	placement := f.awaitPlaces(3)
	f.addEndpoints(30)
	before, sessions := f.holders(), f.sessions()
	for i, holder := range before {
		if home := placement.Home(endpointAddress(i)).Node; holder != home {
			t.Fatalf("%s is at %s, and not at %s", endpointAddress(i), holder, home)
		}
	}
	eventually(t, "the status shows the non-voter and its endpoints", func() bool {
		status, err := f.admin.Status(t.Context())
		return err == nil && slices.ContainsFunc(status.Nodes, func(n admin.NodeStatus) bool {
			return n.Name == "n2" && n.Role == "non-voter" && !n.Voter && n.Endpoints == f.heldBy("n2") && n.Capacity == 1000
		})
	})

	_ = f.nodes[2].Swap(nil).Close()
	f.awaitCalling("the endpoints of n2 have moved", func() bool { return f.heldBy("n2")+f.heldBy("") == 0 })
	for i, holder := range f.holders() {
		if home := placement[:2].Home(endpointAddress(i)).Node; holder != before[i] && before[i] != "n2" {
			t.Errorf("%s has moved from %s to %s; its home is %s", endpointAddress(i), before[i], holder, home)
		}
	}
	if !slices.Equal(f.sessions(), sessions) {
		t.Error("a session was lost")
	}
}

func TestARestartedNodeFillsAgainAndNoCallFails(t *testing.T) {
	for name, balanced := range map[string]bool{"by hash": false, "behind a balancer": true} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 1000)
			f.balanced = balanced
			f.startNode(1)
			f.awaitPlaces(2)
			f.addEndpoints(40)
			sessions := f.sessions()
			_ = f.nodes[1].Swap(nil).Close()
			f.awaitCalling("n0 has all endpoints", func() bool { return f.heldBy("n0") == len(f.endpoints) })
			f.startNode(1)
			f.awaitCalling("n1 has endpoints", func() bool { return f.heldBy("n1") >= 7 && f.heldBy("") == 0 })
			if !slices.Equal(f.sessions(), sessions) {
				t.Error("a session was lost")
			}
		})
	}
}

func TestAStormOfEndpointsIsPacedAndNeverToldThatItsKeysAreWrong(t *testing.T) {
	f := newLimitedFleet(t, 1000, router.Limits{LoginsPerSecond: 15})
	f.balanced = true
	f.startNode(1)
	f.awaitPlaces(2)
	var paced atomic.Int64
	note := func(err error) {
		if errors.Is(err, client.ErrLimit) {
			paced.Add(1)
		} else if errors.Is(err, client.ErrBadCredentials) || errors.Is(err, client.ErrRevoked) {
			t.Errorf("an endpoint was told %v", err)
		}
	}
	f.endpoints = make([]*client.Client, 60)
	var dialing sync.WaitGroup
	for i := range f.endpoints {
		dialing.Go(func() {
			cfg := f.config(endpointAddress(i))
			cfg.OnDialError, cfg.OnState = note, func(s client.Status) { note(s.Err) }
			cfg.Key, _ = client.NewEndpointKey(f.key, client.KeySpec{Address: cfg.App, Expires: time.Now().Add(time.Hour)})
			var err error
			if f.endpoints[i], err = dial(t, cfg); err != nil {
				t.Errorf("%s gave up: %v", cfg.App, err)
			}
		})
	}
	dialing.Wait()
	if t.Failed() || paced.Load() == 0 {
		t.Fatalf("%d logins were paced", paced.Load())
	}

	// The rate is used up, and must not keep out those who only come back.
	sessions, pacedBefore := f.sessions(), paced.Load()
	_ = f.nodes[1].Swap(nil).Close()
	f.awaitCalling("n0 has all endpoints", func() bool { return f.heldBy("n0") == len(f.endpoints) })
	if !slices.Equal(f.sessions(), sessions) || paced.Load() > pacedBefore {
		t.Errorf("a session was lost, or %d resumes were paced", paced.Load()-pacedBefore)
	}
}

func TestWhenAllNodesAreFullNewEndpointsWaitAndTheOthersGoOn(t *testing.T) {
	f := newFleet(t, 60) // each node keeps 4 of these places
	f.balanced = true
	f.startNode(1)
	f.awaitPlaces(2)
	refused, admitted := make(chan error, 1), make(chan *client.Client, 1)
	var refusal error
	for refusal == nil {
		cfg := f.config(endpointAddress(len(f.endpoints)))
		cfg.OnDialError = func(err error) { refused <- err }
		go func() {
			c, _ := dial(t, cfg) // c is nil after an error
			admitted <- c
		}()
		select {
		case refusal = <-refused:
		case c := <-admitted:
			if c == nil {
				t.Fatalf("%s gave up", cfg.App)
			}
			f.endpoints = append(f.endpoints, c)
		}
	}
	if !errors.Is(refusal, client.ErrLimit) || !strings.Contains(refusal.Error(), "every node is full") || !strings.Contains(refusal.Error(), "come back in") {
		t.Errorf("it was told %v", refusal)
	}
	// The admin, the caller and the nodes' consoles have places too.
	if n := len(f.endpoints); n < 100 || n > 110 {
		t.Errorf("%d endpoints got in", n)
	}

	for i := range f.endpoints {
		f.call(i)
	}
	// An endpoint that has restarted gets in, and so does a client that is no endpoint.
	for _, address := range []string{endpointAddress(0), "till"} {
		c, err := dial(t, f.config(address))
		if err != nil {
			t.Fatalf("%s: %v", address, err)
		}
		_ = c.Close()
	}
	for _, c := range f.endpoints[1:10] {
		_ = c.Close()
	}
	if c := <-admitted; c == nil {
		t.Error("the one that waited did not get in once there was room")
	}
}
