package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wait"
)

const (
	testKey = "the key of the test cluster"
	// deadline is generous: the tests check outcomes, not speed.
	deadline = 40 * time.Second
)

// A testbed runs real nodes on loopback. It stands in for DNS, which gives
// "NAME.test" a new IP at each start of that node, and for the network, which leads
// port 7421 of that IP to the node's real port. It can cut links or fill disks.
type testbed struct {
	t    testing.TB
	dir  string
	logs lockedBuffer
	// configure, if set, changes each node's configuration.
	configure func(*Config)
	peers     []string

	// lookupDelay is how long the resolver takes to answer, in nanoseconds.
	lookupDelay atomic.Int64
	// serial numbers the apps and messages that a test creates.
	serial atomic.Int64

	mu     sync.Mutex         // guards the maps
	nodes  map[string]*Node   // the running ones, by name
	dns    map[string]string  // the real address behind each name
	routes map[string]string  // the real address behind each made-up one
	owners map[string]string  // the node at each real address
	cut    map[[2]string]bool // the links that lose everything, as from and to
	full   map[string]bool    // the nodes whose disks take no writes
}

func newTestbed(t testing.TB, founders ...string) *testbed {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	b := &testbed{
		t: t, dir: t.TempDir(), nodes: map[string]*Node{}, dns: map[string]string{}, owners: map[string]string{},
		routes: map[string]string{}, cut: map[[2]string]bool{}, full: map[string]bool{},
	}
	for _, name := range founders {
		b.peers = append(b.peers, name+".test:7421")
	}
	t.Cleanup(func() {
		for _, name := range b.running() {
			b.kill(name)
		}
		if t.Failed() {
			t.Log("\n" + b.logs.String())
		}
	})
	return b
}

// threeNodes is a running cluster of n1, n2 and n3.
func threeNodes(t testing.TB, configure ...func(*Config)) *testbed {
	b := newTestbed(t, "n1", "n2", "n3")
	if len(configure) > 0 {
		b.configure = configure[0]
	}
	b.start("n1", "n2", "n3")
	b.healthy()
	return b
}

// shortLog makes a node take snapshots and compact its log often.
func shortLog(c *Config) {
	c.tuning.snapshotEntries, c.tuning.snapshotInterval = 32, 50*time.Millisecond
}

func (b *testbed) folder(name string) string { return filepath.Join(b.dir, name) }

func (b *testbed) open(name string, change ...func(*Config)) (*Node, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b.t, err)
	b.mu.Lock()
	b.dns[name+".test:7421"], b.owners[listener.Addr().String()] = listener.Addr().String(), name
	b.mu.Unlock()
	cfg := Config{
		Name: name, DataDir: b.folder(name), Peers: b.peers, ClusterKey: testKey, Version: "v-test", ClientAddress: name + ".test:7420",
		PeerListener: listener, PeerAdvertise: name + ".test:7421", GossipListen: "127.0.0.1:0",
		Logger: slog.New(slog.NewTextHandler(&b.logs, nil)).With("node", name),
		Relayed: func(conn net.Conn, client, via string) {
			defer conn.Close()
			fmt.Fprintf(conn, "%s got %s via %s\n", name, client, via)
			_, _ = io.Copy(conn, conn)
		},
		tuning: tuning{
			warnAfter: 200 * time.Millisecond,
			lookup:    b.lookup,
			dial:      func(ctx context.Context, _, address string) (net.Conn, error) { return b.dial(ctx, name, address) },
			wrapPackets: func(conn net.PacketConn) net.PacketConn {
				b.mu.Lock()
				defer b.mu.Unlock()
				b.owners[conn.LocalAddr().String()] = name
				return cuttablePackets{conn, b, name}
			},
			beforeWrite: func() error {
				b.mu.Lock()
				defer b.mu.Unlock()
				if b.full[name] {
					return syscall.ENOSPC
				}
				return nil
			},
		},
	}
	for _, change := range append([]func(*Config){b.configure}, change...) {
		if change != nil {
			change(&cfg)
		}
	}
	n, err := Open(cfg)
	if err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.nodes[name] = n
	}
	return n, err
}

func (b *testbed) start(names ...string) {
	b.t.Helper()
	for _, name := range names {
		b.startWith(name, nil)
	}
}

func (b *testbed) startWith(name string, change func(*Config)) *Node {
	b.t.Helper()
	n, err := b.open(name, change)
	must(b.t, err)
	return n
}

// kill closes nodes without telling the others, as the death of their process would.
func (b *testbed) kill(names ...string) {
	for _, name := range names {
		must(b.t, b.take(name).stop(false))
	}
}

func (b *testbed) stop(name string) { must(b.t, b.take(name).Close()) }

// take forgets a running node and returns it.
func (b *testbed) take(name string) *Node {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer delete(b.nodes, name)
	// Another test's node may be given the port next.
	maps.DeleteFunc(b.routes, func(_, real string) bool { return b.owners[real] == name })
	delete(b.dns, name+".test:7421")
	return b.nodes[name]
}

func (b *testbed) node(name string) *Node {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.nodes[name]
}

func (b *testbed) view(name string) View {
	if n := b.node(name); n != nil {
		view, _ := n.View()
		return view
	}
	return View{}
}

func (b *testbed) running(except ...string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(b.nodes)), func(name string) bool { return slices.Contains(except, name) })
}

// isolate makes every link of a node swallow what is sent over it.
func (b *testbed) isolate(name string) {
	for _, other := range b.running(name) {
		b.cutLink(name, other)
	}
}

func (b *testbed) cutLink(one, other string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cut[[2]string{one, other}], b.cut[[2]string{other, one}] = true, true
}

func (b *testbed) heal() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.cut)
}

func (b *testbed) fillDisk(name string, full bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.full[name] = full
}

func (b *testbed) isCut(from, address string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cut[[2]string{from, b.owners[address]}]
}

// madeUpIP returns the IP that DNS gives for the node at a real address. It is
// one for documentation, and is never dialled.
func madeUpIP(real string) net.IP {
	_, port, _ := net.SplitHostPort(real)
	return net.ParseIP("2001:db8::" + port[:2] + ":" + port[2:])
}

func (b *testbed) lookup(ctx context.Context, host string) ([]net.IPAddr, error) {
	if !wait.Sleep(ctx, time.Duration(b.lookupDelay.Load())) {
		return nil, &net.DNSError{UnwrapErr: ctx.Err(), Err: "timeout", Name: host, IsTimeout: true}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	real, found := b.dns[host+":7421"]
	if !found {
		return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	ip := madeUpIP(real)
	b.routes[net.JoinHostPort(ip.String(), "7421")] = real
	return []net.IPAddr{{IP: ip}}, nil
}

func (b *testbed) dial(ctx context.Context, from, address string) (net.Conn, error) {
	if strings.HasSuffix(address, ":7421") {
		b.mu.Lock()
		address = b.routes[address]
		b.mu.Unlock()
	}
	if !strings.HasPrefix(address, "127.0.0.1:") {
		return nil, syscall.ECONNREFUSED
	}
	for b.isCut(from, address) {
		if !wait.Sleep(ctx, 10*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return cuttableConn{conn, func() bool { return b.isCut(from, address) }}, nil
}

// A cuttableConn loses what is written while it is cut. Only the side that
// dialled is wrapped, and that is enough, because the other side only answers.
type cuttableConn struct {
	net.Conn
	cut func() bool
}

func (c cuttableConn) Write(p []byte) (int, error) {
	if c.cut() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

type cuttablePackets struct {
	net.PacketConn
	bed  *testbed
	from string
}

func (c cuttablePackets) WriteTo(p []byte, to net.Addr) (int, error) {
	if c.bed.isCut(c.from, to.String()) {
		return len(p), nil
	}
	return c.PacketConn.WriteTo(p, to)
}

func (b *testbed) eventually(what string, condition func() bool) {
	b.t.Helper()
	for start := time.Now(); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > deadline {
			for _, name := range b.running() {
				b.t.Logf("%s: %+v", name, b.view(name))
			}
			b.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (b *testbed) logged(text string) {
	b.t.Helper()
	b.eventually("a node logs "+text, func() bool { return strings.Contains(b.logs.String(), text) })
}

// leader waits until the running nodes, but for some, follow one of themselves.
func (b *testbed) leader(except ...string) (leader string) {
	b.t.Helper()
	b.eventually("the nodes agree on a leader", func() bool {
		names := b.running(except...)
		leader = b.view(names[0]).Leader
		term := b.view(leader).Leading
		return term != 0 && slices.Contains(names, leader) && !slices.ContainsFunc(names, func(name string) bool {
			view := b.view(name)
			return view.Leader != leader || view.Term != term
		})
	})
	return leader
}

// healthy waits until the members are the running nodes, all ready and alive.
func (b *testbed) healthy() (leader string) {
	b.t.Helper()
	b.eventually("every node is a ready voter that gossip knows", func() bool {
		names := b.running()
		return !slices.ContainsFunc(names, func(name string) bool {
			view := b.view(name)
			return !view.Ready || len(b.node(name).members()) != len(names) ||
				slices.ContainsFunc(view.Members, func(m Member) bool { return !m.Voter || m.Gossip != GossipAlive })
		})
	})
	return b.leader()
}

func (b *testbed) member(seenBy, name string) Member {
	for _, m := range b.view(seenBy).Members {
		if m.Name == name {
			return m
		}
	}
	return Member{}
}

func putApp(name string) fsm.Command {
	return fsm.Command{PutApps: &fsm.PutApps{Apps: []fsm.AppSpec{{Name: name, PublicKey: make([]byte, 32)}}}}
}

// tryWrite adds a new app through a node that thinks it leads.
func (b *testbed) tryWrite(timeout time.Duration, except ...string) (app string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	app, err = fmt.Sprint("app-", b.serial.Add(1)), ErrNotLeader
	for _, name := range b.running(except...) {
		if n := b.node(name); n != nil && errors.Is(err, ErrNotLeader) {
			_, err = n.Apply(ctx, putApp(app))
		}
	}
	return app, err
}

// write returns the name of an app whose creation was acknowledged.
func (b *testbed) write(except ...string) (app string) {
	b.t.Helper()
	b.eventually("a write is acknowledged", func() bool {
		var err error
		app, err = b.tryWrite(5*time.Second, except...)
		return err == nil
	})
	return app
}

func (b *testbed) writeMany(count int, except ...string) (apps []string) {
	b.t.Helper()
	for range count {
		apps = append(apps, b.write(except...))
	}
	return apps
}

// keepWriting writes until stop is called, which returns what was acknowledged.
func (b *testbed) keepWriting() (stop func() []string) {
	ctx, cancel := context.WithCancel(context.Background())
	var writers sync.WaitGroup
	var acknowledged [3][]string
	for i := range acknowledged {
		writers.Go(func() {
			for wait.Sleep(ctx, 10*time.Millisecond) {
				if app, err := b.tryWrite(300 * time.Millisecond); err == nil {
					acknowledged[i] = append(acknowledged[i], app)
				}
			}
		})
	}
	stop = func() []string {
		cancel()
		writers.Wait()
		return slices.Concat(acknowledged[:]...)
	}
	b.t.Cleanup(func() { stop() })
	return stop
}

// converged waits until all running nodes are at one index, and checks that
// they have the same state there, with these apps in it.
func (b *testbed) converged(apps ...string) {
	b.t.Helper()
	b.write()
	var hashes map[string]bool
	b.eventually("all nodes are at the same index", func() bool {
		indexes := map[uint64]bool{}
		hashes = map[string]bool{}
		for _, name := range b.running() {
			index, hash := b.node(name).State().Hash()
			indexes[index], hashes[hash] = true, true
		}
		return len(indexes) == 1
	})
	if len(hashes) != 1 {
		b.t.Fatalf("the nodes have different states at one index: %v", hashes)
	}
	has := appsOf(b.node(b.running()[0]))
	for _, app := range apps {
		if !has[app] {
			b.t.Fatalf("%s was acknowledged and is lost", app)
		}
	}
}

func appsOf(n *Node) map[string]bool {
	has := map[string]bool{}
	for app := range n.State().Snapshot().Apps() {
		has[app.Name] = true
	}
	return has
}

// onLeader repeats an operation that an election got in the way of.
func (b *testbed) onLeader(do func(*Node) error, except ...string) (err error) {
	b.t.Helper()
	b.eventually("a leader takes the request", func() bool {
		err = do(b.node(b.leader(except...)))
		return !errors.Is(err, ErrNotLeader)
	})
	return err
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got the error %v, want one with %q", err, text)
		}
	}
}

type lockedBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *lockedBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *lockedBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}
