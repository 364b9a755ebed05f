package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/fsm"
)

func nonVoter(c *Config) { c.NonVoter = true }

// joined waits until a non-voter is ready, and the leader knows it as one.
func (b *testbed) joined(leader, name string) {
	b.t.Helper()
	b.eventually(name+" is a ready non-voter", func() bool {
		m := b.member(leader, name)
		return b.view(name).Ready && m.Role == RoleNonVoter && m.Alive && !m.Voter
	})
}

func (b *testbed) dropped(leader, name string) {
	b.t.Helper()
	b.eventually(name+" is no longer a member", func() bool { return b.member(leader, name).Name == "" })
}

func TestNonVotersComeAndGoWithoutTouchingTheQuorum(t *testing.T) {
	b := newTestbed(t, "n1")
	b.configure = func(c *Config) {
		c.tuning.absenceLimit, c.tuning.healthInterval = time.Second, 100*time.Millisecond
		c.Occupancy = func() Occupancy { return Occupancy{Endpoints: 3, Capacity: 9, Busy: true} }
	}
	b.startWith("e1", nonVoter) // Its name sorts first, and it must not found the cluster.
	b.startWith("e2", nonVoter)
	b.start("n1")
	b.joined("n1", "e1")
	b.joined("n1", "e2")
	b.converged(b.write())
	b.eventually("the occupancy is gossiped", func() bool { return b.member("e2", "e1").Occupancy == Occupancy{3, 9, true} })
	leader, term := b.node("n1"), b.view("n1").Leading
	wantError(t, leader.Transfer(t.Context(), "e1"), "is a non-voter")
	wantError(t, leader.Transfer(t.Context(), ""), ErrAlone.Error())
	wantError(t, leader.Remove(t.Context(), "e1"), "stop it")

	// Two of three members are gone at once.
	b.stop("e1")
	b.isolate("e2")
	app := b.write()
	must(t, leader.Verify(t.Context()))
	b.dropped("n1", "e1")
	b.dropped("n1", "e2")

	b.heal()
	b.startWith("e1", nonVoter)
	b.joined("n1", "e1")
	b.joined("n1", "e2")
	b.converged(app)
	if view := b.view("n1"); view.Leading != term || !view.Ready || leader.Health().Problem != "" {
		t.Errorf("the leader of term %d now has %+v, %+v", term, view, leader.Health())
	}

	// With no voter left, the others still do not campaign.
	b.kill("n1")
	b.eventually("e1 reports its problem", func() bool { return b.node("e1").Health().Problem == problemOutOfTouch })
	if view := b.view("e1"); view.Term != term || view.Leader != "" {
		t.Errorf("it has %+v", view)
	}
}

func TestADeadNonVoterDoesNotHoldTheLevelBack(t *testing.T) {
	b := newTestbed(t, "n1", "n2")
	b.start("n1")
	b.startWith("n2", earlierRelease)
	leader := b.healthy()
	b.startWith("e1", nonVoter)
	b.joined(leader, "e1")
	b.stop("n2")
	b.start("n2")
	b.kill("e1")
	b.eventually("the level has risen", func() bool { return b.node("n1").State().Snapshot().Level() == fsm.MaxLevel })
}

func TestAVoterIsNotStartedAsANonVoter(t *testing.T) {
	b := newTestbed(t, "n1")
	_, err := b.open("e1", nonVoter, func(c *Config) { c.Peers = nil })
	wantError(t, err, "cannot found a cluster")
	b.start("n1")
	b.write()
	b.stop("n1")
	_, err = b.open("n1", nonVoter)
	wantError(t, err, "belongs to a voter", "soe node remove n1")
}

func TestNonVotersLeaveTheVotersTheirNamesAndPlaces(t *testing.T) {
	members := []raft.Server{{ID: membership.NewID("n1", "a"), Suffrage: raft.Voter}}
	wantError(t, checkRoomForNonVoter(members, "n1"), "belongs to a voter")
	for i := range maxNonVoters {
		name := fmt.Sprint("e", i)
		must(t, checkRoomForNonVoter(members, name))
		members = append(members, raft.Server{ID: membership.NewID(name, "a"), Suffrage: raft.Nonvoter})
	}
	wantError(t, checkRoomForNonVoter(members, "another"), "the limit")
	must(t, checkRoomForNonVoter(members, "e0"))
}
