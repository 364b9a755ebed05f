package cluster

import (
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func quickChecks(c *Config) { c.tuning.healthInterval = 50 * time.Millisecond }

func (b *testbed) waitForHealth(name string, want Health) {
	b.t.Helper()
	b.eventually(fmt.Sprintf("%s has the health %+v", name, want), func() bool { return b.node(name).Health() == want })
}

func TestALeaderThatIsCutOffIsUnhealthyUntilItHasCaughtUp(t *testing.T) {
	b := threeNodes(t, quickChecks)
	old := b.leader()
	b.isolate(old)
	b.waitForHealth(old, Health{Problem: problemOutOfTouch})
	apps := b.writeMany(20, old)
	for _, name := range b.running(old) {
		b.waitForHealth(name, Health{})
	}

	b.heal()
	b.waitForHealth(old, Health{})
	if last := apps[len(apps)-1]; !appsOf(b.node(old))[last] {
		t.Errorf("%s is healthy without %s", old, last)
	}
}

func TestANodeKnowsWhenNoMajorityIsLeftWithoutIt(t *testing.T) {
	b := threeNodes(t, quickChecks)
	leader := b.leader()
	b.kill(b.running(leader)...)
	b.waitForHealth(leader, Health{Problem: problemOutOfTouch, NoOtherMajority: true})
}

// On Kubernetes a deleted pod's IP goes silent, and only DNS tells that it is gone.
func TestASilentVoterCountsAsDownOnlyWhileItsNameIsGone(t *testing.T) {
	b := threeNodes(t, quickChecks)
	leader := b.leader()
	b.isolate(leader)
	b.mu.Lock()
	records := maps.Clone(b.dns)
	clear(b.dns)
	b.mu.Unlock()
	b.waitForHealth(leader, Health{Problem: problemOutOfTouch, NoOtherMajority: true})

	b.mu.Lock()
	b.dns = records
	b.mu.Unlock()
	b.waitForHealth(leader, Health{Problem: problemOutOfTouch})
}

func TestAFullDiskIsUnhealthyUntilThereIsRoom(t *testing.T) {
	b := threeNodes(t, quickChecks)
	followers := b.running(b.leader())
	b.fillDisk(followers[0], true)
	b.write()
	b.waitForHealth(followers[0], Health{Problem: problemDisk})

	b.fillDisk(followers[1], true)
	_, _ = b.tryWrite(100 * time.Millisecond)
	b.waitForHealth(followers[0], Health{Problem: problemDisk, NoOtherMajority: true})

	for _, name := range followers {
		b.fillDisk(name, false)
	}
	for _, name := range b.running() {
		b.waitForHealth(name, Health{})
	}
}

func TestAFailedSnapshotIsTriedAgainSoThatTheNodeRecovers(t *testing.T) {
	b := newTestbed(t)
	n := b.startWith("n1", func(c *Config) { quickChecks(c); c.tuning.snapshotInterval = 50 * time.Millisecond })
	b.write()
	b.fillDisk("n1", true)
	n.wakeSnapshot.raise()
	b.waitForHealth("n1", Health{Problem: problemDisk, NoOtherMajority: true})
	b.fillDisk("n1", false)
	b.waitForHealth("n1", Health{})
}

func TestAFollowerWhoseDiskHangsIsUnhealthy(t *testing.T) {
	var hung atomic.Value
	released := make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	b := threeNodes(t, func(c *Config) {
		quickChecks(c)
		name := c.Name
		c.tuning.beforeWrite = func() error {
			if hung.Load() == name {
				<-released
			}
			return nil
		}
	})
	follower := b.running(b.leader())[0]
	hung.Store(follower)
	b.write()
	b.waitForHealth(follower, Health{Problem: problemOutOfTouch})
	release()
	b.waitForHealth(follower, Health{})
}
