package cluster

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/cluster/internal/storage"
	"github.com/soe-router/soe/fsm"
)

func alone(c *Config) { c.ClusterKey, c.Peers = "", nil }

func TestAClusterReplicatesWhatItsLeaderApplies(t *testing.T) {
	b := threeNodes(t)
	b.converged(b.writeMany(3)...)

	err := b.onLeader(func(n *Node) error {
		_, err := n.Apply(t.Context(), putApp("no spaces"))
		return err
	})
	if !storage.IsRefusal(err) {
		t.Errorf("a bad command gave %v, want the state's refusal", err)
	}
	must(t, b.onLeader(func(n *Node) error { return n.Verify(t.Context()) }))

	follower := b.node(b.running(b.leader())[0])
	if _, err := follower.Apply(t.Context(), putApp("a")); !errors.Is(err, ErrNotLeader) {
		t.Errorf("Apply on a follower gave %v", err)
	}
	if err := follower.Verify(t.Context()); !errors.Is(err, ErrNotLeader) {
		t.Errorf("Verify on a follower gave %v", err)
	}
	if logs := b.logs.String(); strings.Contains(logs, "level=ERROR") || strings.Contains(logs, "library=") || strings.Contains(logs, testKey) {
		t.Error("a healthy cluster logged an error, a library's line or its key")
	}
}

func TestTheStateHasTheTermBeforeTheViewSaysLeading(t *testing.T) {
	b := newTestbed(t)
	n := b.startWith("n1", alone)
	must(t, n.waitForView(t.Context(), func(v View) bool { return v.Leading != 0 }))
	term := n.State().Snapshot().Term()
	if view := b.view("n1"); view.Leading != term || view.Leader != "n1" || !view.Ready {
		t.Errorf("the view is %+v while the state's term is %d", view, term)
	}
}

func TestAFollowerRelaysAClientToTheLeader(t *testing.T) {
	b := threeNodes(t)
	leader := b.leader()
	via := b.running(leader)[0]
	conn, err := b.node(via).DialLeader(t.Context(), "192.0.2.7:4000")
	must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "ping")
	must(t, err)
	must(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	got, err := io.ReadAll(bufio.NewReader(conn))
	if want := leader + " got 192.0.2.7:4000 via " + via + "\nping"; err != nil || string(got) != want {
		t.Errorf("read %q, %v; want %q", got, err, want)
	}

	b.kill(b.running(via)...)
	b.eventually("there is no leader to relay to", func() bool {
		_, err := b.node(via).DialLeader(t.Context(), "192.0.2.7:4000")
		return errors.Is(err, ErrNoLeader)
	})
}

func TestGossipCarriesProfilesAndTellsLeftFromFailed(t *testing.T) {
	var load atomic.Int64
	b := threeNodes(t, func(c *Config) { c.Load = func() int { return int(load.Load()) } })
	load.Store(42)
	b.eventually("n1 hears of n2's load", func() bool { return b.member("n1", "n2").Load == 42 })
	if m := b.member("n1", "n2"); m.Address != "n2.test:7420" || m.Version != "v-test" || m.PeerAddress != "n2.test:7421" {
		t.Errorf("n1 sees %+v", m)
	}

	b.stop("n2")
	b.kill("n3")
	b.eventually("n2 has left and n3 has failed", func() bool {
		view := b.view("n1")
		return b.member("n1", "n2").Gossip == GossipLeft && b.member("n1", "n3").Gossip == GossipFailed && view.Leader == ""
	})
	if !b.view("n1").Ready {
		t.Error("losing the quorum made n1 unready")
	}
	statuses := b.node("n1").Inspect(t.Context())
	if len(statuses) != 3 || statuses[0].Hash == "" || statuses[1].Reachable || statuses[1].Error == "" || !statuses[2].Voter || statuses[2].Alive {
		t.Errorf("with no leader, Inspect gave %+v", statuses)
	}
}

func TestANodeWithoutAKeyOpensNoPortAndCanBeGrownLater(t *testing.T) {
	b := newTestbed(t)
	var address string
	b.startWith("n1", func(c *Config) { alone(c); address = c.PeerListener.Addr().String() })
	app := b.write()
	if n := b.node("n1"); n.listener != nil || n.gossip.BoundIP() != nil {
		t.Errorf("a node without a key listens at %s", address)
	}
	if err := b.node("n1").Transfer(t.Context(), ""); !errors.Is(err, ErrAlone) {
		t.Errorf("Transfer gave %v", err)
	}
	b.stop("n1")

	b.peers = []string{"n1.test:7421", "n2.test:7421", "n3.test:7421"}
	b.start("n2", "n3", "n1")
	b.healthy()
	b.kill("n1")
	b.converged(app)
	b.start("n1")
	b.healthy()
	if got := b.member("n2", "n1").PeerAddress; got != "n1.test:7421" {
		t.Errorf("n1 is listed at %q", got)
	}

	b.stop("n2")
	_, err := b.open("n2", alone)
	wantError(t, err, "several nodes", "Config.ClusterKey")
}

func TestOnlyANodeOnItsOwnMayBeRenamed(t *testing.T) {
	b := newTestbed(t)
	b.startWith("old", alone)
	app := b.write()
	b.stop("old")
	sameFolder := func(c *Config) { c.DataDir = b.folder("old") }
	_, err := b.open("new", sameFolder)
	wantError(t, err, `belongs to node "old"`)

	_, err = b.open("new", sameFolder, alone)
	must(t, err)
	if leader := b.leader(); leader != "new" {
		t.Errorf("the leader is %q", leader)
	}
	b.converged(app)
}

func TestABadConfigurationIsRefusedWithItsCause(t *testing.T) {
	b := newTestbed(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	for want, change := range map[string]func(*Config){
		"Config.Name":             func(c *Config) { c.Name = "a/b" },
		"Config.DataDir":          func(c *Config) { c.DataDir = "" },
		"needs Config.ClusterKey": func(c *Config) { c.ClusterKey, c.Peers = "", []string{"n1.test:7421"} },
		"at least 16 characters":  func(c *Config) { c.ClusterKey = "short" },
		"is not HOST:PORT":        func(c *Config) { c.Peers = []string{"n1.test"} },
		"names no host":           func(c *Config) { c.PeerAdvertise = "0.0.0.0:7421" },
		"Config.GossipListen":     func(c *Config) { c.GossipListen = taken.Addr().String() },
		"Config.PeerListen":       func(c *Config) { c.PeerListener.Close(); c.PeerListener, c.PeerListen = nil, taken.Addr().String() },
	} {
		_, err := b.open("n1", change)
		wantError(t, err, want)
	}
	_, err = b.open("n1", func(c *Config) { c.Name = "" })
	if mistake, ok := errors.AsType[*ConfigError](err); !ok || mistake.Field != "Name" {
		t.Errorf("an empty name gave %#v", err)
	}
	// None of those failures kept the folder locked.
	b.start("n1")
	if _, err := b.open("n1"); !errors.Is(err, ErrLocked) {
		t.Errorf("a second node on the folder got %v", err)
	}
}

func TestApplyReturnsWhenItsContextEnds(t *testing.T) {
	b := newTestbed(t)
	var stall atomic.Bool
	release := make(chan struct{})
	defer close(release)
	n := b.startWith("n1", func(c *Config) {
		c.tuning.beforeWrite = func() error {
			if stall.Load() {
				<-release
			}
			return nil
		}
	})
	b.write()
	stall.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := n.Apply(ctx, putApp("a")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Apply on a stalled disk gave %v", err)
	}
}

func TestANodeStopsAtACommandFromANewerRelease(t *testing.T) {
	b := newTestbed(t)
	n := b.startWith("n1", alone)
	b.write()
	n.raft.Apply([]byte{fsm.FormatVersion + 1, 1, '{', '}'}, 0)
	if err := <-n.Failed(); !errors.Is(err, fsm.ErrNewerFormat) {
		t.Errorf("the node failed with %v", err)
	}
	b.stop("n1")
	_, err := b.open("n1", alone)
	wantError(t, err, "upgrade this node")
}

func TestAMemberThatDoesNotAnswerIsNotAliveWhateverGossipSays(t *testing.T) {
	b := threeNodes(t)
	b.mu.Lock()
	delete(b.dns, "n2.test:7421")
	clear(b.routes) // gossip goes by the real address
	b.mu.Unlock()
	if n2 := b.node("n1").Inspect(t.Context())[1]; n2.Reachable || n2.Alive {
		t.Errorf("Inspect gave %+v", n2)
	}
}
