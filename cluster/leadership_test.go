package cluster

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/cluster/internal/storage"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wait"
)

// slowTimers leaves an election to this package's trigger, since Raft's own
// timers would not fire before the test gives up.
func (b *testbed) slowTimers() {
	for _, name := range b.running() {
		r := b.node(name).raft
		config := r.ReloadableConfig()
		config.HeartbeatTimeout, config.ElectionTimeout = 2*deadline, 2*deadline
		must(b.t, r.ReloadConfig(config))
	}
}

func TestSurvivorsElectWithoutRaftsTimers(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testbed, string){
		"killed":  func(b *testbed, leader string) { b.kill(leader) },
		"cut off": (*testbed).isolate,
	} {
		t.Run(name, func(t *testing.T) {
			b := threeNodes(t)
			apps := b.writeMany(3)
			b.slowTimers()
			old := b.leader()
			fault(b, old)
			b.leader(old)
			apps = append(apps, b.write(old))
			b.heal()
			b.converged(apps...)
		})
	}
}

func TestTheSurvivorWithTheLongerLogTakesOver(t *testing.T) {
	b := threeNodes(t)
	leader := b.leader()
	// With equal logs, the first in order would be the best candidate.
	behind, ahead := b.running(leader)[0], b.running(leader)[1]
	b.slowTimers()
	b.cutLink(leader, behind)
	apps := b.writeMany(3)
	b.kill(leader)
	if got := b.leader(); got != ahead {
		t.Fatalf("%s leads, not %s", got, ahead)
	}
	b.converged(apps...)
}

func TestOneFollowerThatLosesTheLeaderDoesNotDeposeIt(t *testing.T) {
	b := threeNodes(t)
	leader := b.leader()
	term, cutOff := b.view(leader).Leading, b.running(leader)[0]
	b.cutLink(leader, cutOff)
	b.eventually("the follower has tried all it can", func() bool { return b.member(cutOff, cutOff).Role == RoleCandidate })
	b.write()
	b.heal()
	b.leader()
	if b.view(leader).Leading != term {
		t.Errorf("%s led term %d, and the view is now %+v", leader, term, b.view(leader))
	}
}

func TestALeaderThatIsCutOffVerifiesAndCommitsNothing(t *testing.T) {
	b := threeNodes(t)
	name := b.leader()
	old := b.node(name)
	b.isolate(name)
	verified := make(chan error, 1)
	go func() { verified <- old.Verify(t.Context()) }()
	if _, err := old.Apply(t.Context(), putApp("lost")); err == nil || storage.IsRefusal(err) {
		t.Errorf("Apply gave %v", err)
	}
	if err := <-verified; !errors.Is(err, ErrNotLeader) {
		t.Errorf("Verify gave %v", err)
	}
	b.write(name)
	b.heal()
	b.converged()
	if appsOf(old)["lost"] {
		t.Error("a write that no majority had was applied")
	}
}

func TestPartitionsUnderWritesLeaveOneStateAndGossipHeals(t *testing.T) {
	b := threeNodes(t, shortLog)
	stop := b.keepWriting()
	for range 3 {
		old := b.leader()
		b.isolate(old)
		b.leader(old)
		b.eventually("gossip gives the node up", func() bool { return b.member(b.running(old)[0], old).Gossip == GossipFailed })
		b.heal()
		b.healthy()
	}
	apps := stop()
	if len(apps) == 0 {
		t.Fatal("no write was acknowledged")
	}
	b.converged(apps...)
}

// This is hashicorp/raft#697: the stale entries reach past the snapshot.
func TestAFollowerWithALongStaleLogCatchesUpBySnapshot(t *testing.T) {
	b := threeNodes(t, shortLog)
	name := b.leader()
	old := b.node(name)
	b.isolate(name)
	stale, err := fsm.Encode(putApp("stale"))
	must(t, err)
	before := old.raft.LastIndex()
	for range 500 {
		old.raft.Apply(stale, 0)
	}
	b.eventually("the others have compacted what the old leader lacks", func() bool {
		b.write(name)
		return !slices.ContainsFunc(b.running(name), func(other string) bool {
			first, _ := b.node(other).store.FirstIndex()
			return first <= before+1
		})
	})
	b.heal()
	b.converged()
	must(t, old.store.EachCommand(old.snapshotIndex(t), func(*raft.Log) error { return nil }))
	if appsOf(old)["stale"] {
		t.Error("a stale entry was applied")
	}
	b.kill(name)
	b.start(name)
	b.converged()
}

func (n *Node) snapshotIndex(t *testing.T) uint64 {
	list, err := n.store.Snapshots.List()
	if err != nil || len(list) == 0 {
		t.Fatalf("the node has no snapshot: %v", err)
	}
	return list[0].Index
}

func TestTransferHandsOverUnderWritesAndLeavesNoneInDoubt(t *testing.T) {
	b := threeNodes(t)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan []string)
	go func() {
		var apps []string
		for wait.Sleep(ctx, time.Millisecond) {
			if app, err := b.tryWrite(deadline); err == nil {
				apps = append(apps, app)
			} else if !errors.Is(err, ErrNotLeader) {
				t.Errorf("a write during a handover gave %v", err)
			}
		}
		done <- apps
	}()
	for round := range 6 {
		from, to := b.leader(), ""
		if round%2 == 0 {
			to = b.running(from)[1]
		}
		if err := b.node(from).Transfer(t.Context(), to); err != nil {
			t.Errorf("from %s to %q: %v", from, to, err)
		} else if now := b.leader(); now == from || to != "" && now != to {
			t.Errorf("from %s to %q made %s the leader", from, to, now)
		}
	}
	cancel()
	b.converged(<-done...)
	wantError(t, b.node(b.leader()).Transfer(t.Context(), "n9"), `no node "n9"`, "n1, n2, n3")
}

func TestTransferReturnsOnlyOnceTheSuccessorHasBegun(t *testing.T) {
	b := threeNodes(t)
	for range 5 {
		from := b.leader()
		to := b.running(from)[0]
		must(t, b.node(from).Transfer(t.Context(), to))
		if b.node(to).leadingTerm() == 0 {
			t.Fatalf("%s may stop, though %s has not begun its term", from, to)
		}
	}
}

// This is hashicorp/raft#696.
func TestALeaderWritesAgainAfterAnInterruptedTransfer(t *testing.T) {
	b := threeNodes(t)
	name := b.leader()
	b.isolate(name)
	if err := b.node(name).Transfer(t.Context(), ""); err == nil {
		t.Fatal("a node that is cut off handed over")
	}
	b.leader(name)
	b.heal()
	b.healthy()
	must(t, b.onLeader(func(n *Node) error { return n.Transfer(t.Context(), name) }))
	b.write(b.running(name)...)
}

func TestARollingRestartLosesNoWrite(t *testing.T) {
	b := threeNodes(t)
	stop := b.keepWriting()
	for _, name := range b.running() {
		if err := b.node(name).Transfer(t.Context(), ""); err != nil && !errors.Is(err, ErrNotLeader) {
			t.Errorf("%s did not hand over: %v", name, err)
		}
		b.stop(name)
		app := b.write()
		n := b.startWith(name, nil)
		must(t, n.waitForView(t.Context(), func(v View) bool { return v.Ready }))
		if !appsOf(n)[app] {
			t.Errorf("%s is ready and has not caught up", name)
		}
	}
	b.converged(stop()...)
}

func TestAFullDiskIsReportedAndTheOthersGoOn(t *testing.T) {
	b := threeNodes(t)
	full := b.leader()
	b.fillDisk(full, true)
	if _, err := b.tryWrite(deadline); err == nil {
		t.Fatal("a write was acknowledged by a leader that could not store it")
	}
	app := b.write(full)
	b.eventually("the full disk is reported", func() bool {
		return slices.ContainsFunc(b.node(b.leader(full)).Inspect(t.Context()), func(m MemberStatus) bool {
			return m.Name == full && m.StoreError != ""
		})
	})
	b.logged("cannot write to the data folder")

	b.fillDisk(full, false)
	b.converged(app)
	if problem := b.node(full).StoreError(); problem != "" {
		t.Errorf("the disk has room and the node reports %q", problem)
	}
}

func TestAFollowerWhoseDiskFillsAsItDropsStaleEntriesCatchesUp(t *testing.T) {
	b := threeNodes(t)
	name := b.leader()
	old := b.node(name)
	b.isolate(name)
	if _, err := old.Apply(t.Context(), putApp("stale")); err == nil {
		t.Fatal("a leader that is cut off committed")
	}
	app := b.write(name)
	// It has the new term already, so the first write to fail is of entries.
	must(t, old.store.SetUint64([]byte(logstore.KeyTerm), b.view(b.leader(name)).Term))
	b.fillDisk(name, true)
	b.heal()
	b.logged("cannot write to the data folder")
	b.fillDisk(name, false)
	b.converged(app)
}

// The router serves the clients that it has until it learns of a later leader.
func TestWithEveryDiskFullNoNodeAnnouncesANewLeader(t *testing.T) {
	b := threeNodes(t)
	term := b.view(b.leader()).Leading
	for _, name := range b.running() {
		b.fillDisk(name, true)
	}
	_, _ = b.tryWrite(deadline)
	b.eventually("another node has stood for election", func() bool { return strings.Count(b.logs.String(), "cannot write") >= 2 })
	for _, name := range b.running() {
		if view := b.view(name); view.Leader != "" && view.Term > term {
			t.Errorf("%s announces %+v", name, view)
		}
		b.fillDisk(name, false)
	}
	b.converged()
}

func TestAFollowerGoesOnWhenASnapshotStopsHalfway(t *testing.T) {
	b := threeNodes(t)
	leader := b.node(b.leader())
	follower := b.node(b.running(leader.cfg.Name)[0])
	member, _ := membership.Find(leader.members(), follower.id)
	stalled, feed := io.Pipe()
	defer feed.Close()
	req := &raft.InstallSnapshotRequest{RPCHeader: leader.transport.Header(), SnapshotVersion: 1, Term: leader.leadingTerm(), Size: 1 << 30,
		Configuration: raft.EncodeConfiguration(raft.Configuration{Servers: leader.members()})}
	go func() {
		_ = leader.transport.InstallSnapshot(member.ID, member.Address, req, new(raft.InstallSnapshotResponse), stalled)
	}()
	_, err := feed.Write(make([]byte, 1<<20))
	must(t, err)
	b.converged()
}

// BenchmarkNewLeader measures from a fault under writes until another node leads.
func BenchmarkNewLeader(b *testing.B) {
	for name, fault := range map[string]func(*testbed, string){
		"killed":  func(bed *testbed, leader string) { go bed.kill(leader) },
		"cut off": (*testbed).isolate,
		"handover": func(bed *testbed, leader string) {
			go func() { _ = bed.node(leader).Transfer(context.Background(), "") }()
		},
	} {
		b.Run(name, func(b *testing.B) {
			bed := threeNodes(b)
			bed.keepWriting()
			var gaps []time.Duration
			for b.Loop() {
				old, start := bed.healthy(), time.Now()
				fault(bed, old)
				bed.eventually("another node leads", func() bool {
					return slices.ContainsFunc(bed.running(old), func(name string) bool { return bed.view(name).Leading != 0 })
				})
				gaps = append(gaps, time.Since(start))
				bed.heal()
				if bed.node(old) == nil {
					bed.eventually("the folder is free", func() bool { _, err := bed.open(old); return err == nil })
				}
			}
			slices.Sort(gaps)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(gaps[len(gaps)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(gaps[len(gaps)-1].Seconds()*1000, "max-ms")
		})
	}
}
