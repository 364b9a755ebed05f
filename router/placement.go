package router

import (
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/placement"
)

// This file gives package placement the loads of the nodes, and carries out what it decides.

// placementInterval is how often a node looks at the loads, which gossip renews as often.
const placementInterval = time.Second

// A Load is what a node holds, and how much room it has. Nodes gossip theirs.
type Load struct {
	// Connections counts all its clients, and Endpoints those that are endpoints.
	Connections, Endpoints int
	// Capacity is how many connections it can hold, or 0 while it is not ready.
	Capacity int
	// Busy says that it has been behind with its work for some seconds.
	Busy bool
}

// Load returns this node's load.
func (r *Router) Load() Load {
	load := Load{Connections: r.Connections(), Endpoints: r.edge.Endpoints(), Busy: r.placer.busy.Load()}
	if r.cfg.Capacity != nil {
		load.Capacity = r.cfg.Capacity()
	}
	return load
}

// A placer is what a router knows of the loads. Only followLoads changes it.
type placer struct {
	busy   atomic.Bool
	latest atomic.Pointer[clusterLoad] // nil at first
}

// A clusterLoad is one reading of the loads. It never changes.
type clusterLoad struct {
	nodes     placement.Nodes
	placement wire.Placement
}

func (p *placer) load() clusterLoad {
	if latest := p.latest.Load(); latest != nil {
		return *latest
	}
	return clusterLoad{}
}

// followLoads keeps the placer up to date, and sheds endpoints, until the router is closed.
func (r *Router) followLoads() {
	var detector placement.BusyDetector
	var shedder placement.Shedder
	ticker := time.NewTicker(placementInterval)
	defer ticker.Stop()
	for {
		changed := r.readLoads()
		select {
		case <-changed:
		case now := <-ticker.C:
			behind := r.liveness.Behind(now) || r.memoryShort.Load() || r.backlogged()
			r.setBusy(detector.Check(behind))
			// Without a leader, an endpoint that was sent away could not resume.
			if view, _ := r.cluster.View(); view.Leader != "" {
				r.readLoads()
				shedder.Step(now, r.placer.load().nodes, r.cfg.Node, r.shedEndpoints)
			}
		case <-r.ctx.Done():
			return
		}
	}
}

func (r *Router) setBusy(busy bool) {
	if was := r.placer.busy.Swap(busy); busy && !was {
		r.log.Info("this node is busy, so new endpoints go to the others")
	} else if was && !busy {
		r.log.Info("this node is no longer busy")
	}
}

// readLoads takes a new reading, and returns the channel that signals a change of the view.
func (r *Router) readLoads() <-chan struct{} {
	view, changed := r.cluster.View()
	var nodes placement.Nodes
	for _, m := range view.Members {
		load := view.Loads[m.Name]
		if m.Name == r.cfg.Node {
			load.Connections, load.Endpoints = r.Connections(), r.edge.Endpoints()
		}
		if m.Alive {
			nodes = append(nodes, placement.Node{
				Name: m.Name, Address: m.Address,
				Connections: load.Connections, Endpoints: load.Endpoints, Capacity: load.Capacity, Busy: load.Busy,
			})
		}
	}
	r.placer.latest.Store(&clusterLoad{nodes: nodes, placement: nodes.Placement()})
	return changed
}

// shedEndpoints sends up to n idle endpoints to the nodes that their names hash to. Each keeps
// its session, and a call that comes meanwhile waits for it.
func (r *Router) shedEndpoints(n int, p wire.Placement) int {
	last := wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, wire.GoAway{
		Code: wire.CodeMoved, Message: "another node has more room", Placement: p,
	})
	closed := r.edge.CloseIdleEndpoints(n, placement.Movable(p, r.cfg.Node), last)
	if closed > 0 {
		r.log.Debug("sent idle endpoints to other nodes", "endpoints", closed)
	}
	return closed
}

// checkPlacement refuses a new endpoint at a node that should not hold it.
func (l *login) checkPlacement() error {
	if l.Endpoint == "" || l.CallOnly {
		return nil
	}
	// Gossip is too slow to count a burst of logins, but the leader sees every connection itself.
	t, via := l.term, l.conn.from.via
	nodes := t.router.placer.load().nodes
	holder := nodes.Find(via)
	holder.Connections = t.connectionsAt(via)
	if via == "" {
		holder = nodes.Find(t.router.cfg.Node)
		holder.Connections = t.router.Connections()
	}
	refusal := nodes.Admit(holder)
	if refusal != nil && l.replacesSession() {
		holder.Connections = 0 // it needs no room, so it is refused only if the node is busy
		refusal = nodes.Admit(holder)
	}
	if refusal == nil {
		return nil
	}
	return refusal
}

// replacesSession reports whether the login would end a session of its name. It then needs
// no room of its own, and a device that has restarted is not locked out by its former self.
func (l *login) replacesSession() bool {
	state := l.term.state()
	app := state.App(l.App)
	return app != nil && len(state.ReplacedBy(&fsm.Session{AppID: app.ID, Endpoint: l.Endpoint, Several: l.Several})) > 0
}

// connectionsAt returns how many connections another node holds for the term.
func (t *term) connectionsAt(node string) (n int) {
	for k := range t.trunks.all() {
		if k.via == node {
			n += k.Channels()
		}
	}
	return n
}
