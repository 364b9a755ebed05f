package cluster

import (
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/cluster/internal/transport"
	"github.com/soe-router/soe/internal/names"
)

// handlePeer is the transport.Handler for the peer port.
func (n *Node) handlePeer(conn net.Conn, req transport.Request) error {
	reply, err := n.answerPeer(req, conn.LocalAddr())
	if err != nil {
		return errors.Join(err, transport.WriteMessage(conn, transport.Reply{Refusal: err.Error()}))
	}
	if err := transport.WriteMessage(conn, reply); err != nil {
		return err
	}
	switch req.Kind {
	case transport.KindRaft:
		n.transport.Accept(conn, req.From)
	case transport.KindRelay:
		go n.cfg.Relayed(conn, req.Address, membership.Name(req.From))
	default:
		conn.Close()
	}
	return nil
}

// answerPeer carries a request out. The caller is sent the text of any error.
func (n *Node) answerPeer(req transport.Request, local net.Addr) (transport.Reply, error) {
	if err := n.authorize(req); err != nil {
		return transport.Reply{}, err
	}
	n.observePeer(req, local)
	switch req.Kind {
	case transport.KindRaft:
		return transport.Reply{}, nil
	case transport.KindStatus:
		return transport.Reply{Status: n.status()}, nil
	case transport.KindJoin:
		return transport.Reply{}, n.admit(req)
	case transport.KindRelay:
		return transport.Reply{}, n.acceptRelay()
	}
	return transport.Reply{}, fmt.Errorf("it does not know the request %.40q", req.Kind)
}

// authorize checks that a request has reached the member and the cluster that it
// is for. A node in no cluster enters the first one whose Raft asks for it by id.
func (n *Node) authorize(req transport.Request) error {
	name, folderID := membership.SplitID(req.From)
	if names.CheckApp(name) != nil || !datadir.IsID(folderID) || req.Cluster != "" && !datadir.IsID(req.Cluster) {
		return errors.New("the caller's identity is malformed")
	}
	if req.To != "" && req.To != n.id {
		return fmt.Errorf("it is member %s, not %.90s", n.id, req.To)
	}
	// Raft dials only members, so that cluster has admitted this node.
	if req.Kind == transport.KindRaft && req.To == n.id && req.Cluster != "" && n.clusterID() == "" {
		if err := n.enterCluster(req.Cluster); err != nil {
			return err
		}
	}

	own := n.clusterID()
	var allowed bool
	if req.Kind == transport.KindRaft || req.Kind == transport.KindRelay {
		if req.Cluster == "" {
			return errors.New("the caller is in no cluster")
		}
		allowed = req.Cluster == own && req.To != ""
	} else {
		// A status and a join are how nodes get into a cluster in the first place.
		allowed = req.Cluster == own || req.Cluster == "" || own == ""
	}
	if !allowed {
		n.reportForeignCaller(req)
		return fmt.Errorf("it belongs to another cluster (%s, not %s)", own, req.Cluster)
	}
	return nil
}

// reportForeignCaller warns of a caller from another cluster, once for each of its
// runs. A restored node is a whole cluster by itself and soon stops polling its peers,
// so this is how it learns that the former cluster has been started.
func (n *Node) reportForeignCaller(req transport.Request) {
	if n.clusterID() == "" || req.Cluster == n.clusterID() {
		return
	}
	isNew := n.peerRuns.record(req.From, req.RunID)
	if isNew {
		n.log.Warn("a node of a second cluster takes this node for its peer; after a restore or recovery, empty the data folders of the former cluster's nodes",
			"peer", membership.Name(req.From), "peer_cluster", req.Cluster, "cluster", n.clusterID())
	}
}

// observePeer learns what it can from a request. A caller that has just started
// wakes the reconciler, so that the two find each other without a delay.
func (n *Node) observePeer(req transport.Request, local net.Addr) {
	if req.From == n.id {
		return
	}
	n.addresses.ObserveLocal(local)
	if req.Cluster != "" && req.Cluster == n.clusterID() {
		n.startGossip()
	}
	restarted := n.peerRuns.record(req.From, req.RunID)
	if restarted {
		n.wakeReconciler.raise()
	}
}

// peerRuns remembers the run id that each peer last called with.
type peerRuns struct {
	mu     sync.Mutex // guards runIDs
	runIDs map[raft.ServerID]string
}

// record reports whether this is the first request from that run of the peer.
func (p *peerRuns) record(peer raft.ServerID, runID string) (isNew bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.runIDs[peer] == runID {
		return false
	}
	// Forgetting all bounds the map, and costs only a needless round or two.
	if p.runIDs == nil || len(p.runIDs) > 4*MaxMembers {
		p.runIDs = map[raft.ServerID]string{}
	}
	p.runIDs[peer] = runID
	return true
}
