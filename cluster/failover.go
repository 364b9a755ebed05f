package cluster

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// A follower gives its leader up when the leader's port refuses it, or after a
// silence. Once a majority has, the one with the longest log stands at once.
// That is a pre-vote with no random wait and no rival. Raft's own timers, which
// are slower, settle whatever this does not.
const (
	// Silence is counted in ticks, not read from a clock, so time for which this
	// node was itself stalled does not count against the leader.
	tick        = 50 * time.Millisecond
	probeTicks  = 3
	silentTicks = 14

	raftTimeout = time.Second
	pollTimeout = 250 * time.Millisecond
)

// contact is what a follower knows of its leader.
type contact struct {
	mu     sync.Mutex
	leader raft.Server
	term   uint64
	// writes is set once the leader has shown an entry of its own term.
	writes bool
	// busy is set while Raft handles a request from the leader.
	busy   bool
	gone   bool
	silent int
	// requests counts those heard, to tell whether one overtook a probe.
	requests uint64
}

// advance starts afresh in a new term.
func (c *contact) advance(term uint64) {
	if term > c.term {
		c.leader, c.term, c.writes, c.gone, c.silent = raft.Server{}, term, false, false, 0
	}
}

func (c *contact) hearing() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy = true
}

func (c *contact) heard(leader raft.Server, term uint64, writes bool) (news bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy = false
	if c.advance(term); term < c.term {
		return false
	}
	news = c.lost() || writes && !c.writes
	c.leader, c.writes, c.gone, c.silent = leader, c.writes || writes, false, 0
	c.requests++
	return news
}

func (c *contact) lost() bool { return c.gone || c.silent >= silentTicks }

func (c *contact) tick(term uint64, leading bool) (silent int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.advance(term); leading || c.busy {
		c.silent = 0
	} else {
		c.silent++
	}
	return c.silent
}

func (c *contact) orphaned(term uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.term == term && c.lost() && !c.busy
}

// working returns the term's leader, if it is thought to be at work.
func (c *contact) working(term uint64) (raft.Server, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.leader, c.term == term && c.writes && !c.lost()
}

func (c *contact) last() (leader raft.Server, term, requests uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.leader, c.term, c.requests
}

func (c *contact) giveUp(term, requests uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	current := c.term == term && c.requests == requests
	c.gone = c.gone || current
	return current
}

// hungUp is called when a Raft connection from a member has closed.
func (n *Node) hungUp(from raft.ServerID) {
	if leader, _, _ := n.contact.last(); leader.ID == from {
		n.probeNow.raise()
	}
}

func (n *Node) countSilence() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-n.ctx.Done():
			return
		}
		term := n.raft.CurrentTerm()
		if n.contact.tick(term, n.raft.State() == raft.Leader) == probeTicks {
			n.probeNow.raise()
		}
		if n.contact.orphaned(term) {
			n.takeOverNow.raise()
		}
		n.refresh()
	}
}

// probeLeader finds out whether a leader that hung up or went quiet is gone.
func (n *Node) probeLeader() {
	for n.probeNow.wait(n.ctx) {
		leader, term, requests := n.contact.last()
		if leader.ID == "" {
			continue
		}
		a := n.askMembers(n.ctx, pollTimeout, []raft.Server{n.listed(leader)})[0]
		_, unresolved := errors.AsType[*net.DNSError](a.err)
		if unresolved || errors.Is(a.err, context.DeadlineExceeded) || a.err == nil && a.Role == RoleLeader {
			continue
		}
		if n.contact.giveUp(term, requests) {
			n.refresh()
			n.takeOverNow.raise()
		} else if sleep(n.ctx, 2*time.Millisecond) {
			// A request overtook the probe: the leader's last, or proof of life.
			if _, _, now := n.contact.last(); now <= requests+2 {
				n.probeNow.raise()
			}
		}
	}
}

// listed prefers a member's address in Raft's list to the one that it gave itself.
func (n *Node) listed(member raft.Server) raft.Server {
	if listed, found := findMember(n.members(), member.ID); found {
		return listed
	}
	return member
}

func (n *Node) takeOver() {
	for n.takeOverNow.wait(n.ctx) {
		term := n.raft.CurrentTerm()
		// The others notice within moments of this node, so ask again soon at first.
		for pause := time.Millisecond; n.mayStand(term); pause = min(pause*3/2, pollTimeout) {
			if n.isHeir(term) && n.mayStand(term) {
				n.transport.campaign()
				sleep(n.ctx, tick)
				break
			}
			if !sleep(n.ctx, pause) {
				return
			}
		}
	}
}

func (n *Node) mayStand(term uint64) bool {
	return n.raft.State() == raft.Follower && n.raft.CurrentTerm() == term && n.contact.orphaned(term) &&
		isVoter(n.members(), n.id) && n.clusterID() != ""
}

// isHeir says whether a majority is orphaned and this node has its longest log.
func (n *Node) isHeir(term uint64) bool {
	all := voters(n.members())
	leader, _, _ := n.contact.last()
	survivors := slices.DeleteFunc(slices.Clone(all), func(m raft.Server) bool { return m.ID == leader.ID })
	var best *status
	orphans := 0
	for _, a := range n.askMembers(n.ctx, pollTimeout, survivors) {
		switch {
		case a.err != nil:
			continue
		case a.Term > term, a.Role == RoleLeader, len(a.Members) > 0 && !isVoter(a.Members, n.id):
			return false
		case a.Orphaned:
			orphans++
		}
		if best == nil || cmp.Or(cmp.Compare(a.LastTerm, best.LastTerm), cmp.Compare(a.LastIndex, best.LastIndex), cmp.Compare(best.ID, a.ID)) > 0 {
			best = a.status
		}
	}
	return orphans >= quorum(len(all)) && best.ID == n.id
}
