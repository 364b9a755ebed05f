package cluster

import (
	"slices"
	"sync"
	"testing"
	"time"
)

// stallableDisks lets a test make a node's writes wait.
type stallableDisks struct{ byName sync.Map }

func (d *stallableDisks) configure(cfg *Config) {
	disk, _ := d.byName.LoadOrStore(cfg.Name, new(sync.RWMutex))
	write := cfg.tuning.beforeWrite
	cfg.tuning.beforeWrite = func() error {
		disk.(*sync.RWMutex).RLock()
		defer disk.(*sync.RWMutex).RUnlock()
		return write()
	}
}

func (d *stallableDisks) stall(t *testing.T, name string) (resume func()) {
	disk, _ := d.byName.Load(name)
	disk.(*sync.RWMutex).Lock()
	resume = sync.OnceFunc(disk.(*sync.RWMutex).Unlock)
	t.Cleanup(resume)
	return resume
}

// writeAtStalledLeader begins a write, and returns once the followers have it and the leader has not.
func writeAtStalledLeader(t *testing.T) (b *testbed, leader string, resume func(), result <-chan error) {
	var disks stallableDisks
	b = threeNodes(t, disks.configure)
	b.slowTimers()
	leader = b.leader()
	b.converged(b.write())
	stored := b.node(leader).raft.LastIndex()
	// A follower has an entry a moment before the leader knows that, and only then is it sent the next one early.
	must(t, b.node(leader).waitForFollowers(t.Context(), b.view(leader).Leading, func(recent progressMap) bool {
		return !slices.ContainsFunc(b.running(leader), func(name string) bool { return recent[b.node(name).id].matchIndex < stored })
	}))

	resume = disks.stall(t, leader)
	done := make(chan error, 1)
	go func() {
		_, err := b.node(leader).Apply(t.Context(), putApp("early"))
		done <- err
	}()
	b.eventually("the followers have the entry", func() bool {
		return !slices.ContainsFunc(b.running(leader), func(name string) bool { return b.node(name).raft.LastIndex() <= stored })
	})
	return b, leader, resume, done
}

func TestFollowersStoreAnEntryBesideTheLeaderAndItCommitsOnlyAfterBoth(t *testing.T) {
	b, _, resume, result := writeAtStalledLeader(t)
	select {
	case err := <-result:
		t.Fatalf("the write ended before the leader had stored it: %v", err)
	case <-time.After(2 * commitNotice):
	}
	for _, name := range b.running() {
		if appsOf(b.node(name))["early"] {
			t.Errorf("%s has applied it", name)
		}
	}
	resume()
	must(t, <-result)
	b.converged("early")
}

func TestAnEntryThatOnlyTheFollowersCouldStoreLeavesOneState(t *testing.T) {
	b, leader, resume, result := writeAtStalledLeader(t)
	b.fillDisk(leader, true)
	resume()
	wantError(t, <-result, "may or may not")
	later := b.write(leader)
	b.fillDisk(leader, false)
	b.converged("early", later)
}
