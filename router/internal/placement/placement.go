// Package placement decides which nodes hold which endpoints.
//
// An endpoint's name hashes to a node among those that are open, so while all is calm no
// node needs to be told anything. A client behind a load balancer cannot choose its node,
// and two more rules work for that too. [Nodes.Admit] refuses a new login at a node that
// is busy or full, so that it dials again. A [Shedder] has a node send idle endpoints away,
// slowly, while another holds too few.
//
// The package has no sockets, and takes the time as an argument.
package placement

import (
	"slices"
	"time"

	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// A node keeps a twentieth of its capacity, and at most maxReserve, for sessions that
	// resume and for clients that are not endpoints.
	reserveDivisor, maxReserve = 20, 1000

	// retryElsewhere is how long a client waits when another node has room for it, and
	// retryLater when none has.
	retryElsewhere, retryLater = 200 * time.Millisecond, 5 * time.Second
)

// A Node is a live member of the cluster, with its load.
type Node struct {
	Name, Address string
	// Connections counts all its clients, and Endpoints those that are endpoints.
	Connections, Endpoints int
	// Capacity is how many connections it can hold. It is 0 for a node that is not ready.
	Capacity int
	// Busy says that it does not keep up with the clients that it has.
	Busy bool
}

// limit returns how many connections the node may have with that of a new endpoint.
func (n Node) limit() int { return n.Capacity - min(n.Capacity/reserveDivisor+1, maxReserve) }

// hasRoom reports whether the node is ready, and can hold one more endpoint.
func (n Node) hasRoom() bool { return n.Capacity > 0 && n.Connections < n.limit() }

// isOpen reports whether new endpoints should go to the node.
func (n Node) isOpen() bool { return n.hasRoom() && !n.Busy }

// Nodes are the live members of a cluster.
type Nodes []Node

// Find returns the node with the name. If there is none, it has only that name.
func (nodes Nodes) Find(name string) Node {
	if i := slices.IndexFunc(nodes, func(n Node) bool { return n.Name == name }); i >= 0 {
		return nodes[i]
	}
	return Node{Name: name}
}

// Placement returns what clients hash their names over. If all the nodes with room are
// busy, it has those, since a crowd that keeps them so must still spread out.
func (nodes Nodes) Placement() (p wire.Placement) {
	anyOpen := slices.ContainsFunc(nodes, Node.isOpen)
	for _, n := range nodes {
		if n.Address != "" && n.hasRoom() && (!n.Busy || !anyOpen) {
			p = append(p, wire.Place{Node: n.Name, Address: n.Address, Weight: n.Capacity})
		}
	}
	return p
}

// Admit returns why a new endpoint may not log in at holder, or nil. The holder's
// Connections must count that endpoint's, and may be newer than its entry in nodes.
//
// It never refuses only to even the load out, because a balancer may send a client to
// the same node every time.
func (nodes Nodes) Admit(holder Node) *wire.Error {
	another := func(test func(Node) bool) bool {
		return slices.ContainsFunc(nodes, func(n Node) bool { return n.Name != holder.Name && test(n) })
	}
	full := holder.Capacity > 0 && holder.Connections > holder.limit()
	switch {
	case full && another(Node.hasRoom):
		return refuse(wire.CodeOverloaded, retryElsewhere, "node %s is full; another node has room", holder.Name)
	case full:
		return refuse(wire.CodeLimit, retryLater, "every node is full, and %s takes no new endpoint beyond %s; come back in %v",
			holder.Name, plural.Count(holder.limit(), "connection"), retryLater)
	case holder.Busy && another(Node.isOpen):
		return refuse(wire.CodeOverloaded, retryElsewhere, "node %s is busy; another node has room", holder.Name)
	}
	return nil
}

func refuse(code string, retryAfter time.Duration, format string, args ...any) *wire.Error {
	refusal := wire.Errorf(code, format, args...)
	refusal.RetryAfterMS = int(retryAfter.Milliseconds())
	return refusal
}

// busyChecks is how many checks in a row must agree before a BusyDetector changes.
const busyChecks = 3

// A BusyDetector tells a node that is busy from one that has stalled for a moment. The
// zero value is not busy.
type BusyDetector struct {
	busy    bool
	differs int // the checks in a row that have found otherwise
}

// Check is called each second with whether the node is behind, and returns whether it is busy.
func (d *BusyDetector) Check(behind bool) (busy bool) {
	d.differs++
	if behind == d.busy || d.differs == busyChecks {
		d.busy, d.differs = behind, 0
	}
	return d.busy
}
