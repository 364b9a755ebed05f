package router

import (
	"context"

	"github.com/soe-router/soe/internal/wire"
)

// A state is one View and what follows from it. It never changes.
type state struct {
	View
	// term takes new connections. It is nil unless this node leads.
	term *term
	// routing is term, or else the last one while no successor is known: it goes
	// on for the connections that it has (rule 9).
	routing *term
	reign   *reign
	changed chan struct{} // closed when the next state is in place
}

// A reign lasts until a leader of a higher term is known. Relays end with it.
type reign struct {
	term uint64
	ctx  context.Context
	end  context.CancelFunc
}

func (r *Router) follow(changed <-chan struct{}) {
	for {
		select {
		case <-changed:
			changed = r.observe()
		case <-r.ctx.Done():
			if t := r.state.Load().routing; t != nil {
				t.close("this node is stopping")
			}
			return
		}
	}
}

// observe brings the router into line with the cluster's view.
func (r *Router) observe() <-chan struct{} {
	view, changed := r.cluster.View()
	old := r.state.Load()
	if old == nil {
		old = &state{changed: make(chan struct{})}
	}
	next := &state{View: view, routing: old.routing, reign: old.reign, changed: make(chan struct{})}
	if old.reign == nil || view.Leader != "" && view.Term > old.reign.term {
		next.reign = &reign{}
		if view.Leader != "" {
			next.reign.term = view.Term
		}
		next.reign.ctx, next.reign.end = context.WithCancel(r.ctx)
	}
	if t := old.routing; t != nil && max(next.reign.term, view.Leading) > t.number {
		next.routing = nil
	}
	if next.routing == nil && view.Leading != 0 {
		next.routing = r.startTerm(view.Leading)
	}
	if t := next.routing; t != nil && t.number == view.Leading {
		next.term = t
	}

	// Clients hear of the change only once those who come back can be served.
	r.state.Store(next)
	close(old.changed)
	if old.reign != nil && old.reign != next.reign {
		old.reign.end()
	}
	if old.routing != nil && old.routing != next.routing {
		old.routing.close("the leader is now " + view.Leader)
	} else if old.term != nil && next.term == nil {
		old.term.broadcast(next.noLeader())
	}
	r.totals.setTerm(next.routing)
	return changed
}

func (s *state) noLeader() wire.Frame {
	return wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, wire.GoAway{
		Code: wire.CodeNoLeader, Message: "this node reaches no leader", Members: s.wireMembers(),
	})
}

// addresses returns where clients can reach the nodes that are alive.
func (s *state) addresses() []string {
	addresses := make([]string, 0, len(s.Members))
	for _, m := range s.Members {
		if m.Alive && m.Address != "" {
			addresses = append(addresses, m.Address)
		}
	}
	return addresses
}

func (s *state) wireMembers() (members []wire.Member) {
	for _, m := range s.Members {
		members = append(members, wire.Member(m))
	}
	return members
}
