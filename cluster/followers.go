package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/fsm"
)

// followers is what a leader knows of the others, in its newest term.
type followers struct {
	mu       sync.Mutex
	term     uint64
	progress map[raft.ServerID]progress
	changed  broadcast
}

type progress struct {
	// asked is when the newest request that it accepted was sent.
	asked time.Time
	match uint64
}

func (f *followers) acknowledged(id raft.ServerID, term uint64, asked time.Time, match uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if term > f.term {
		f.term, f.progress = term, map[raft.ServerID]progress{}
	}
	if p := f.progress[id]; term == f.term {
		if asked.After(p.asked) {
			p.asked = asked
		}
		f.progress[id] = progress{p.asked, max(p.match, match)}
		f.changed.wake()
	}
}

// stir makes those who wait for followers look at the leadership again.
func (f *followers) stir() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changed.wake()
}

// since returns the followers that accepted a request sent after a moment.
func (f *followers) since(term uint64, moment time.Time) (map[raft.ServerID]progress, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	recent := maps.Clone(f.progress)
	maps.DeleteFunc(recent, func(_ raft.ServerID, p progress) bool { return f.term != term || !p.asked.After(moment) })
	return recent, f.changed.next()
}

// untilFollowers waits until enough holds for the followers that answer from now on.
func (n *Node) untilFollowers(ctx context.Context, term uint64, enough func(map[raft.ServerID]progress) bool) error {
	start, deposed := time.Now(), false
	n.heartbeatNow.raise()
	err := n.until(ctx, func() (bool, <-chan struct{}) {
		recent, changed := n.followers.since(term, start)
		deposed = term == 0 || n.leading() != term
		return deposed || enough(recent), changed
	})
	if deposed || errors.Is(err, errClosed) {
		return ErrNotLeader
	}
	return err
}

func (n *Node) sendHeartbeats() {
	for n.heartbeatNow.wait(n.ctx) {
		n.raft.VerifyLeader()
	}
}

// Verify returns nil if this node led at some moment during the call, so that
// its state has every change that was acknowledged before. It writes nothing.
//
// Raft's own check also counts non-voters, and answers that were already on
// their way, as they are to a leader that thaws.
func (n *Node) Verify(ctx context.Context) error {
	return n.untilFollowers(ctx, n.leading(), func(recent map[raft.ServerID]progress) bool {
		all, votes := voters(n.members()), 0
		for _, voter := range all {
			if _, ok := recent[voter.ID]; ok || voter.ID == n.id {
				votes++
			}
		}
		return votes >= quorum(len(all))
	})
}

// Transfer hands leadership to the named voter, or for "" to the live one that
// is first to have the whole log. Writes wait meanwhile. It returns once another
// node leads. Naming the leader itself does nothing.
//
// Raft's own transfer is not used: if it is interrupted, the node can refuse
// all writes when it next leads (hashicorp/raft#696).
func (n *Node) Transfer(ctx context.Context, to string) error {
	term := n.leading()
	if term == 0 {
		return ErrNotLeader
	}
	if to == n.cfg.Name {
		return nil
	}
	heirs, err := n.heirs(term, to)
	if err != nil {
		return err
	}
	defer n.writes.hold()()
	limited, cancel := context.WithTimeout(ctx, 2*raftTimeout)
	defer cancel()

	var heir Member
	if err = n.until(limited, n.writes.idle); err == nil {
		err = n.untilFollowers(limited, term, func(recent map[raft.ServerID]progress) bool {
			i := slices.IndexFunc(heirs, func(m Member) bool { return recent[m.server.ID].match >= n.raft.LastIndex() })
			heir = heirs[max(i, 0)]
			return i >= 0
		})
	}
	if err == nil {
		// The call takes no context, and losing its answer does not matter.
		go func() {
			_ = pastStale(func() error {
				return n.transport.TimeoutNow(heir.server.ID, heir.server.Address,
					&raft.TimeoutNowRequest{RPCHeader: n.transport.header()}, new(raft.TimeoutNowResponse))
			})
		}()
		err = n.untilView(limited, func(v View) bool { return v.Term > term && v.Leader != "" })
	}
	if view, _ := n.View(); err == nil && (view.Leading != 0 || to != "" && view.Leader != to) {
		return refusal(fsm.CodeConflict, "%s won the election instead of %s; try again", view.Leader, heir.Name)
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return refusal(fsm.CodeConflict, "%s did not take over in time; see `soe status`", cmp.Or(to, "another node"))
	}
	return err
}

// heirs lists the voters that could take over, the least loaded first.
func (n *Node) heirs(term uint64, name string) ([]Member, error) {
	n.refresh()
	view, _ := n.View()
	// A leader's first moments may pass before a healthy follower has answered.
	ctx, cancel := context.WithTimeout(n.ctx, pollTimeout)
	defer cancel()
	var heirs []Member
	named := slices.IndexFunc(view.Members, func(m Member) bool { return m.Name == name })
	switch {
	case name != "" && named < 0:
		return nil, unknownNode(name, view)
	case name != "" && !view.Members[named].Voter:
		return nil, refusal(fsm.CodeConflict, "node %s has no vote yet, so it cannot lead", name)
	}
	_ = n.until(ctx, func() (bool, <-chan struct{}) {
		recent, changed := n.followers.since(term, time.Now().Add(-raftTimeout))
		for _, m := range view.Members {
			if _, ok := recent[m.server.ID]; ok && m.Voter && m.Gossip != GossipLeft && (name == "" || m.Name == name) {
				heirs = append(heirs, m)
			}
		}
		return len(heirs) > 0 || len(view.Members) == 1, changed
	})
	switch {
	case len(heirs) == 0 && name != "":
		return nil, refusal(fsm.CodeConflict, "node %s does not answer, so it cannot lead", name)
	case len(heirs) == 0:
		return nil, ErrAlone
	}
	slices.SortStableFunc(heirs, func(a, b Member) int { return cmp.Compare(a.Load, b.Load) })
	return heirs, nil
}

func unknownNode(name string, view View) error {
	var names []string
	for _, m := range view.Members {
		names = append(names, m.Name)
	}
	return refusal(fsm.CodeNotFound, "there is no node %.80q; the members are %s", name, strings.Join(names, ", "))
}
