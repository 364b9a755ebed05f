package router

import (
	"context"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A leadership is one View, with what this node does under it. It never changes:
// applyView replaces it.
type leadership struct {
	View
	// accepting is the term that takes new connections. It is nil unless this node leads.
	accepting *term
	// routing is accepting, or else this node's last term while no successor is
	// known. A leader without a quorum goes on routing for the connections that it
	// has (no quorum, failover rule 9).
	routing *term
	// starting says that this node has been elected, and is still building its term.
	starting bool
	leader   *leaderContext
	// replaced is closed when the next leadership is in place.
	replaced chan struct{}
}

// A leaderContext lasts until a leader of a higher term is known. Trunks and relays
// end with it.
type leaderContext struct {
	term   uint64 // 0 until any leader is known
	ctx    context.Context
	cancel context.CancelFunc
}

// watchView follows the cluster's view until the router is closed.
func (r *Router) watchView(changed <-chan struct{}) {
	for {
		select {
		case <-changed:
			changed = r.applyView()
		case <-r.ctx.Done():
			if t := r.leadership.Load().routing; t != nil {
				t.close("this node is stopping")
			}
			return
		}
	}
}

// applyView brings the router into line with the cluster's view: it starts a term
// if this node has become the leader, and ends one that has a successor. It
// returns the channel that signals the next change.
func (r *Router) applyView() <-chan struct{} {
	view, changed := r.cluster.View()
	old := r.leadership.Load()
	if old == nil {
		old = &leadership{replaced: make(chan struct{})}
	}
	next := &leadership{View: view, routing: old.routing, leader: old.leader, replaced: make(chan struct{})}
	if old.leader == nil || view.Leader != "" && view.Term > old.leader.term {
		next.leader = &leaderContext{}
		if view.Leader != "" {
			next.leader.term = view.Term
		}
		next.leader.ctx, next.leader.cancel = context.WithCancel(r.ctx)
	}
	// The successor may be this node itself, in a later term.
	if t := old.routing; t != nil && max(next.leader.term, view.Leading) > t.number {
		next.routing = nil
	}
	if next.routing == nil && view.Leading != 0 {
		waiting := *old
		waiting.starting, waiting.leader, waiting.replaced = true, next.leader, make(chan struct{})
		r.replaceLeadership(old, &waiting)
		old = &waiting
		next.routing = r.startTerm(view.Leading)
	}
	if t := next.routing; t != nil && t.number == view.Leading {
		next.accepting = t
	}

	// Clients hear of the change only once those who come back can be served.
	r.replaceLeadership(old, next)
	if old.routing != nil && old.routing != next.routing {
		old.routing.close("the leader is now " + view.Leader)
	} else if old.accepting != nil && next.accepting == nil {
		old.accepting.broadcast(next.noLeaderFrame())
	}
	r.totals.setTerm(next.routing)
	return changed
}

// replaceLeadership wakes those who wait for a change, and ends the trunks to an earlier leader.
func (r *Router) replaceLeadership(old, next *leadership) {
	r.leadership.Store(next)
	close(old.replaced)
	if old.leader != nil && old.leader != next.leader {
		old.leader.cancel()
	}
}

// awaitChange waits until l has been replaced, the timeout has passed or ctx has ended.
func (l *leadership) awaitChange(ctx context.Context, timeout time.Duration) {
	select {
	case <-time.After(timeout):
	case <-l.replaced:
	case <-ctx.Done():
	}
}

// noLeaderFrame tells a client to look for a leader. It leaves the connection open.
func (l *leadership) noLeaderFrame() wire.Frame {
	return wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, wire.GoAway{
		Code: wire.CodeNoLeader, Message: "this node reaches no leader", Members: l.wireMembers(),
	})
}

func (l *leadership) wireMembers() (members []wire.Member) {
	for _, m := range l.Members {
		members = append(members, wire.Member(m))
	}
	return members
}

// liveAddresses returns where clients can reach the nodes that are alive.
func (l *leadership) liveAddresses() []string {
	addresses := make([]string, 0, len(l.Members))
	for _, m := range l.Members {
		if m.Alive && m.Address != "" {
			addresses = append(addresses, m.Address)
		}
	}
	return addresses
}
