//go:build linux

package faults

import (
	"fmt"
	"maps"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// edgeFaults are those that begin with every client's connection at one follower, the edge.
func edgeFaults() []Fault {
	return []Fault{
		keepsConnections("edge-kill-leader", func(in *Injector, _ *rig.Node) { in.replaceLeader((*rig.Node).Kill) }),
		keepsConnections("edge-freeze-leader", func(in *Injector, _ *rig.Node) { in.replaceLeader((*rig.Node).Freeze).Thaw() }),
		keepsConnections("edge-transfer", func(in *Injector, edge *rig.Node) {
			// The edge leads in between, so its clients use its trunk to itself.
			for _, next := range []*rig.Node{edge, in.cluster.Leader()} {
				in.replaceLeader(func(*rig.Node) {
					_, err := in.cluster.Admin().Transfer(rig.Context(in.t), next.Name)
					rig.Must(in.t, err)
				})
			}
		}),
		keepsConnections("reset-trunks", resetTrunks),
		atEdge("kill-edge", func(in *Injector, edge *rig.Node) {
			edge.Kill()
			in.settle(in.Load)
		}),
		staleEdge(),
	}
}

// atEdge returns a fault whose clients may go anywhere once they have lost their connections.
func atEdge(name string, inject func(in *Injector, edge *rig.Node)) Fault {
	var edge *rig.Node
	return Fault{Name: name, inject: func(in *Injector) { inject(in, edge) }, prepare: func(in *Injector) {
		edge = in.randomFollower()
		in.moveClients(edge, edge.Address())
	}}
}

// moveClients makes the load reconnect to an address that leads to the edge.
func (in *Injector) moveClients(edge *rig.Node, address string) {
	in.dialer.Route(func(wanted string) string {
		if wanted != edge.Address() {
			return ""
		}
		return address
	})
	in.resetAndWait("at the edge", func(s client.Status) bool { return s.Via == edge.Name })
	in.dialer.Route(nil)
}

// keepsConnections returns a fault after which every client must still have the same connection.
func keepsConnections(name string, inject func(in *Injector, edge *rig.Node)) Fault {
	return atEdge(name, func(in *Injector, edge *rig.Node) {
		before := in.connections()
		inject(in, edge)
		if after := in.connections(); !maps.Equal(before, after) {
			in.t.Errorf("%s: the sessions' connections came from %v, and now come from %v", name, before, after)
		}
	})
}

// connections returns the address and the port from which each session of the load is connected.
// It leaves the endpoints out, because an edge that holds them all may send one away at any time.
func (in *Injector) connections() map[uint64]string {
	in.t.Helper()
	addresses := map[uint64]string{}
	for _, id := range in.sessions {
		rig.Eventually(in.t, func() error {
			found, err := in.cluster.Admin().Sessions(rig.Context(in.t), admin.SessionQuery{Search: fmt.Sprint(id)})
			if err != nil || len(found) != 1 || !found[0].Connected {
				return fmt.Errorf("session %d is not connected: %+v, %w", id, found, err)
			}
			if found[0].Endpoint == "" {
				addresses[id] = found[0].Address
			}
			return nil
		})
	}
	return addresses
}

// resetTrunks breaks the edge's trunks several times, so that some breaks hit the recovery
// from the one before.
func resetTrunks(in *Injector, edge *rig.Node) {
	leader, broken := in.cluster.Leader(), 0
	for range 5 {
		broken += edge.ResetConnectionsTo(leader)
		time.Sleep(time.Duration(in.random.Int64N(int64(150 * time.Millisecond))))
	}
	if broken == 0 {
		in.t.Errorf("%s had no connection to the leader", edge.Name)
	}
	in.settle(in.Load)
}

// staleEdge freezes the edge until its clients have gone elsewhere, behind a proxy that
// keeps their connections open. It wakes to a change of leader, and presents their old
// tickets with calls that have long been answered.
func staleEdge() Fault {
	var edge *rig.Node
	var proxy *rig.Proxy
	return Fault{Name: "stale-edge", prepare: func(in *Injector) {
		edge = in.randomFollower()
		proxy = in.cluster.NewProxy(edge.Address())
		in.moveClients(edge, proxy.Address)
	}, inject: func(in *Injector) {
		defer proxy.Close()
		edge.Freeze()
		time.Sleep(10 * time.Millisecond) // more requests pile up in its sockets
		proxy.BlackHole()
		in.waitForClients("away from the edge", func(s client.Status) bool { return s.Via != edge.Name })
		in.settle(in.Load)
		in.replaceLeader(func(leader *rig.Node) {
			leader.Kill()
			edge.Thaw()
		})
	}}
}
