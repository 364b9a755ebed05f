package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

func TestNewEndpointsAvoidNodesThatAreBusyOrFull(t *testing.T) {
	open, busy := Node{Capacity: 100}, Node{Capacity: 100, Busy: true}
	lastPlace, full, unready := Node{Capacity: 100, Connections: 94}, Node{Capacity: 100, Connections: 95}, Node{}
	for name, c := range map[string]struct {
		holder, other Node
		code          string
		listed        []string
	}{
		"all is calm":         {open, open, "", []string{"a", "b"}},
		"the last place":      {lastPlace, open, "", []string{"b"}},
		"full":                {full, open, wire.CodeOverloaded, []string{"b"}},
		"full beside busy":    {full, busy, wire.CodeOverloaded, []string{"b"}},
		"all are full":        {full, full, wire.CodeLimit, nil},
		"full beside unready": {full, unready, wire.CodeLimit, nil},
		"busy":                {busy, open, wire.CodeOverloaded, []string{"b"}},
		"all are busy":        {busy, busy, "", []string{"a", "b"}},
		"busy beside full":    {busy, full, "", []string{"a"}},
		"not yet heard of":    {unready, open, "", []string{"b"}},
		"far above its share": {Node{Capacity: 100, Connections: 90, Endpoints: 90}, open, "", []string{"a", "b"}},
	} {
		c.holder.Name, c.holder.Address, c.other.Name, c.other.Address = "a", "a:1", "b", "b:1"
		nodes := Nodes{c.holder, c.other}
		var listed []string
		for _, place := range nodes.Placement() {
			listed = append(listed, place.Node)
		}
		refusal := nodes.Admit(c.holder)
		if refusal == nil {
			refusal = &wire.Error{}
		}
		if refusal.Code != c.code || (refusal.RetryAfterMS > 0) != (c.code != "") || !slices.Equal(listed, c.listed) {
			t.Errorf("%s: got %+v, and the places %v", name, refusal, listed)
		}
	}
}

func TestAShortStallDoesNotMakeANodeBusy(t *testing.T) {
	const behind, want = "..xx.xxxx.x....", ".......xxxxxx.."
	var g BusyDetector
	for i := range behind {
		if busy := g.Check(behind[i] == 'x'); busy != (want[i] == 'x') {
			t.Fatalf("at check %d it is busy: %v", i, busy)
		}
	}
}

// A fleet is a cluster with endpoints, which dial again as soon as they are shed.
type fleet struct {
	now      time.Time
	nodes    Nodes
	shedders []Shedder
	held     [][]string     // by node
	homes    map[string]int // with all nodes open
	// dial returns the index of the node that an endpoint reaches.
	dial           func(endpoint string) int
	moves, fastest int // in all, and by one node in one second
}

// newFleet returns so many nodes, of which the last has just returned empty. The
// endpoints go by their hashes, or through a balancer that picks at random.
func newFleet(nodes, endpoints int, balanced bool) *fleet {
	f := &fleet{now: time.Now(), shedders: make([]Shedder, nodes), held: make([][]string, nodes), homes: map[string]int{}}
	for i := range nodes {
		f.nodes = append(f.nodes, Node{Name: fmt.Sprint(i), Address: fmt.Sprint("n", i, ":1"), Capacity: 100_000})
	}
	all, random := f.nodes.Placement(), rand.New(rand.NewPCG(1, 2))
	f.dial = func(name string) int { return f.homes[name] }
	if balanced {
		f.dial = func(string) int { return random.IntN(nodes) }
	}
	for i := range endpoints {
		name := fmt.Sprint(i, "@till")
		at := f.index(all[:nodes-1].Home(name))
		if balanced {
			at = random.IntN(nodes - 1)
		}
		f.held[at], f.homes[name] = append(f.held[at], name), f.index(all.Home(name))
	}
	return f
}

func (f *fleet) index(p wire.Place) int {
	return slices.IndexFunc(f.nodes, func(n Node) bool { return n.Name == p.Node })
}

func (f *fleet) run(d time.Duration) {
	for end := f.now.Add(d); f.now.Before(end); f.now = f.now.Add(time.Second) {
		for i := range f.nodes { // as gossip has it, which is a second old
			f.nodes[i].Endpoints, f.nodes[i].Connections = len(f.held[i]), len(f.held[i])
		}
		for i, node := range f.nodes {
			f.shedders[i].Step(f.now, f.nodes, node.Name, func(n int, _ wire.Placement) int { return f.shed(i, n) })
		}
	}
}

func (f *fleet) shed(from, n int) int {
	var gone []string
	f.held[from] = slices.DeleteFunc(f.held[from], func(name string) bool {
		leaves := len(gone) < n && f.homes[name] != from
		if leaves {
			gone = append(gone, name)
		}
		return leaves
	})
	for _, name := range gone {
		to := f.dial(name)
		f.held[to] = append(f.held[to], name)
	}
	f.moves, f.fastest = f.moves+len(gone), max(f.fastest, len(gone))
	return len(gone)
}

func TestANodeThatReturnsFillsSlowlyAndThenAllIsStill(t *testing.T) {
	const endpoints = 3000
	for _, c := range []struct {
		name      string
		nodes     int
		balanced  bool
		mostMoves int
	}{
		{"clients that hash", 3, false, endpoints / 3},
		{"a balancer", 3, true, 3 * endpoints / 2},
		{"a balancer with ten nodes", 10, true, 2 * endpoints},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFleet(c.nodes, endpoints, c.balanced)
			f.run(settleTime)
			if f.moves != 0 {
				t.Errorf("%d moves before the cluster had settled", f.moves)
			}
			f.run(10 * time.Minute)
			share, moves := endpoints/c.nodes, f.moves
			if got := len(f.held[c.nodes-1]); got < share*85/100 || got > share || moves > c.mostMoves || f.fastest > endpoints/2/rateDivisor+1 {
				t.Errorf("it has %d of its %d, after %d moves, up to %d a second", got, share, moves, f.fastest)
			}
			f.run(10 * time.Minute)
			if f.moves != moves {
				t.Errorf("%d more moves", f.moves-moves)
			}
		})
	}
}

func TestSheddingAllButStopsIfTheEndpointsComeBack(t *testing.T) {
	f := newFleet(2, 1000, true)
	f.dial = func(string) int { return 0 }
	f.run(time.Hour)
	before := f.moves
	f.run(time.Hour)
	if moves := f.moves - before; moves == 0 || moves > 200 {
		t.Errorf("%d moves in the second hour", moves)
	}
}

func TestNobodyIsSentToANodeThatIsBusyOrNotReady(t *testing.T) {
	for _, change := range []func(*Node){func(n *Node) { n.Busy = true }, func(n *Node) { n.Capacity = 0 }} {
		f := newFleet(3, 3000, false)
		f.dial = func(string) int { return 2 }
		change(&f.nodes[2])
		f.run(time.Minute)
		if f.moves != 0 {
			t.Errorf("%d moves towards %+v", f.moves, f.nodes[2])
		}
	}
}

func TestNobodyIsShedWhileAllNodesFillAlike(t *testing.T) {
	var s Shedder
	for second := range 60 {
		nodes := Nodes{
			{Name: "self", Address: "a:1", Capacity: 100_000, Endpoints: 300 * (second + 2)},
			{Name: "as gossip had it", Address: "b:1", Capacity: 100_000, Endpoints: 300 * second},
		}
		s.Step(time.Unix(int64(second), 0), nodes, "self", func(int, wire.Placement) int {
			t.Fatalf("it sheds after %d s", second)
			return 0
		})
	}
}

func TestEveryNodeCanShedWhenAllAdvertiseOneAddress(t *testing.T) {
	own := wire.Placement{{Node: "a", Address: "a:1", Weight: 1}, {Node: "b", Address: "b:1", Weight: 1}}
	shared := wire.Placement{{Node: "a", Address: "lb:1", Weight: 1}, {Node: "b", Address: "lb:1", Weight: 1}}
	const name = "shop@till"
	for _, node := range []string{"a", "b"} {
		if got, want := Movable(own, node)(name), own.Home(name).Node != node; got != want {
			t.Errorf("with its own address, %s may shed it: %v", node, got)
		}
		if !Movable(shared, node)(name) {
			t.Errorf("with the balancer's address, %s may not shed it", node)
		}
	}
}
