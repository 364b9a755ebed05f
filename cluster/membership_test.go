package cluster

import (
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/cluster/internal/transport"
	"github.com/soe-router/soe/fsm"
)

func TestAColdStartWorksInEveryOrder(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"n1 n2 n3", "n1 n3 n2", "n2 n1 n3", "n2 n3 n1", "n3 n1 n2", "n3 n2 n1"} {
		t.Run(order, func(t *testing.T) {
			b := newTestbed(t, "n1", "n2", "n3")
			names := strings.Fields(order)
			b.start(names[:2]...)
			b.logged("a new cluster needs every node in Config.Peers: " + names[2])
			if id := b.view(names[0]).ClusterID + b.view(names[1]).ClusterID; id != "" {
				t.Fatal("two of three founded a cluster")
			}
			b.start(names[2])
			b.healthy()
		})
	}
}

func TestTheSameDisksOnNewAddressesElectALeader(t *testing.T) {
	b := threeNodes(t)
	apps := b.writeMany(2)
	// Each start has a new port behind the same name.
	b.kill("n1", "n2", "n3")
	b.start("n3", "n1", "n2")
	b.healthy()

	// Now the disks swap names in DNS too, so every listed address is another member's.
	b.kill("n1", "n2", "n3")
	next := map[string]string{"n1": "n2", "n2": "n3", "n3": "n1"}
	for name, other := range next {
		b.startWith(name, func(c *Config) {
			c.PeerAdvertise = other + ".test:7421"
			b.mu.Lock()
			defer b.mu.Unlock()
			b.dns["swap-"+other] = c.PeerListener.Addr().String()
			delete(b.dns, name+".test:7421")
		})
	}
	b.mu.Lock()
	for name := range next {
		b.dns[name+".test:7421"] = b.dns["swap-"+name]
	}
	b.mu.Unlock()
	b.healthy()
	b.converged(apps...)
	for name, other := range next {
		b.eventually("the new address is listed", func() bool { return b.member("n1", name).PeerAddress == other+".test:7421" })
	}
}

func TestANodeFindsItselfInPeersAndKeepsThatName(t *testing.T) {
	b := threeNodes(t, func(c *Config) { c.PeerAdvertise = "" })
	b.stop("n2")
	b.start("n2", "n4")
	b.healthy()
	if got := b.member("n1", "n2").PeerAddress; got != "n2.test:7421" {
		t.Errorf("n2 is listed at %q", got)
	}
	if got, want := b.member("n1", "n4").PeerAddress, b.node("n4").listener.Addr().String(); got != want {
		t.Errorf("n4, which is not in Config.Peers, is listed at %q, not %q", got, want)
	}
}

func TestTheFirstNodeWithoutItsDiskWaitsAndThenReplacesItself(t *testing.T) {
	b := threeNodes(t, shortLog)
	apps := b.writeMany(80)
	cluster, oldID := b.view("n1").ClusterID, b.node("n1").id
	b.kill("n1")
	must(t, os.RemoveAll(b.folder("n1")))
	b.cutLink("n1", "n2")
	b.cutLink("n1", "n3")
	b.start("n1")
	b.logged("a new cluster needs every node in Config.Peers")
	if view := b.view("n1"); view.ClusterID != "" || view.Ready {
		t.Fatalf("an empty node that reaches no peer has the view %+v", view)
	}

	b.heal()
	b.healthy()
	if _, listed := membership.Find(b.node("n2").members(), oldID); listed || b.view("n1").ClusterID != cluster {
		t.Errorf("the members are %v of cluster %s", b.node("n2").members(), b.view("n1").ClusterID)
	}
	b.converged(apps...)
}

func TestAnEmptyNodeHelpsNoStaleOneToLead(t *testing.T) {
	b := threeNodes(t)
	leader := b.leader()
	stale, wiped := b.running(leader)[0], b.running(leader)[1]
	b.kill(stale)
	app := b.write()
	b.kill(leader, wiped)
	must(t, os.RemoveAll(b.folder(wiped)))
	b.start(stale, wiped)
	b.eventually("the stale node stands for election", func() bool { return b.member(stale, stale).Role != RoleFollower })
	vote := &raft.RequestVoteRequest{RPCHeader: b.node(stale).transport.Header(), Term: 99, LastLogIndex: 99, LastLogTerm: 99}
	for _, m := range b.node(stale).members() {
		if membership.Name(m.ID) == wiped {
			wantError(t, b.node(stale).transport.RequestVote(m.ID, m.Address, vote, new(raft.RequestVoteResponse)), "it is member "+wiped)
		}
	}
	if view := b.view(stale); view.Leader != "" {
		t.Fatalf("a stale node and an empty one elected %s", view.Leader)
	}
	b.start(leader)
	b.healthy()
	b.converged(app)
}

func TestFromFiveNodesToThreeAndBack(t *testing.T) {
	b := threeNodes(t)
	b.start("n4", "n5")
	b.healthy()
	must(t, b.onLeader(func(n *Node) error { return n.Transfer(t.Context(), "n1") }))

	b.stop("n5")
	b.eventually("n5 shows as a dead voter", func() bool { m := b.member("n1", "n5"); return m.Voter && !m.Alive })
	for _, name := range []string{"n5", "n4"} {
		must(t, b.onLeader(func(n *Node) error { return n.Remove(t.Context(), name) }, "n4"))
	}
	b.logged("this node was removed")
	if b.view("n4").Ready || len(b.view("n1").Members) != 3 {
		t.Fatalf("after its removal n4 has %+v, and n1 has %+v", b.view("n4"), b.view("n1"))
	}
	b.stop("n4")
	b.kill("n1")
	app := b.write()

	b.start("n1", "n4", "n5")
	b.healthy()
	b.converged(app)
}

func TestAnUnsafeRemovalIsRefused(t *testing.T) {
	b := threeNodes(t)
	leader := b.leader()
	dead, live := b.running(leader)[0], b.running(leader)[1]
	b.kill(dead)
	for name, want := range map[string]string{"n9": "no node", leader: "is the leader", live: "would break the quorum"} {
		err := b.node(leader).Remove(t.Context(), name)
		wantError(t, err, want)
		if _, ok := errors.AsType[*fsm.Error](err); !ok {
			t.Errorf("%v is no *fsm.Error", err)
		}
	}
	if err := b.node(live).Remove(t.Context(), dead); !errors.Is(err, ErrNotLeader) {
		t.Errorf("a follower's Remove gave %v", err)
	}
	must(t, b.node(leader).Remove(t.Context(), dead))
	b.healthy()
}

func TestASecondLiveNodeOfOneNameIsRefused(t *testing.T) {
	b := threeNodes(t)
	b.startWith("twin", func(c *Config) { c.Name = "n2" })
	b.logged("the name n2 belongs to the live member")
	b.kill("twin")
	b.healthy()
}

func TestFoundersOfOneNameFoundNothing(t *testing.T) {
	b := newTestbed(t, "n1", "twin")
	b.configure = func(c *Config) { c.Name = "n1" }
	b.start("n1", "twin")
	b.logged("are both named n1")
}

func TestFoundingThatStoppedBetweenTermAndEntryIsFinished(t *testing.T) {
	b := newTestbed(t)
	var writes atomic.Int32
	for failing := int32(1); ; failing++ {
		must(t, os.RemoveAll(b.folder("n1")))
		writes.Store(0)
		_, err := b.open("n1", alone, func(c *Config) {
			c.tuning.beforeWrite = func() error {
				count := writes.Add(1)
				if count == failing {
					return syscall.ENOSPC
				}
				return nil
			}
		})
		if err != nil {
			wantError(t, err, "found the cluster")
			break
		}
		b.kill("n1")
		if failing == 10 {
			t.Fatal("no failed write stopped the founding")
		}
	}
	b.startWith("n1", alone)
	b.write()
}

func TestANodeInNoClusterGetsNoRaftConnection(t *testing.T) {
	b := newTestbed(t, "n1", "n2", "n3")
	b.start("n1", "n2")
	_, _, err := b.node("n1").port.Dial(t.Context(), "n2.test:7421", transport.Request{Kind: transport.KindRaft, To: b.node("n2").id})
	wantError(t, err, "in no cluster")
}

func TestALeaderStopsRatherThanKeepMembersThatAreInNoLog(t *testing.T) {
	b := threeNodes(t)
	name := b.leader()
	leader := b.node(name)
	b.fillDisk(name, true)
	if err := leader.Remove(t.Context(), b.running(name)[0]); err == nil {
		t.Fatal("a removal that was not stored succeeded")
	}
	select {
	case err := <-leader.Failed():
		wantError(t, err, "change of members")
	default:
		t.Fatalf("the node goes on with the members %v", leader.members())
	}
	b.kill(name)
	b.fillDisk(name, false)
	b.start(name)
	b.healthy()
}

// This needs the race detector.
func TestAFollowersAddressChangesWhileItIsSentEntries(t *testing.T) {
	b := threeNodes(t)
	stop := b.keepWriting()
	for range 20 {
		_ = b.onLeader(func(n *Node) error {
			follower := b.node(b.running(n.cfg.Name)[0])
			for _, address := range []string{follower.listener.Addr().String(), follower.cfg.PeerAdvertise} {
				if err := n.admit(transport.Request{From: follower.id, Address: address}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	b.converged(stop()...)
}

func TestASecondClusterAmongThePeersIsReported(t *testing.T) {
	b := newTestbed(t)
	b.start("n1", "n2")
	b.stop("n2")
	b.peers = []string{"n1.test:7421", "n2.test:7421"}
	b.start("n2")
	b.logged("Config.Peers leads to a second cluster")
	b.logged("a node of a second cluster takes this node for its peer")
}
