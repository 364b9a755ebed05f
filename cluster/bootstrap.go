package cluster

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/cluster/internal/membership"
)

// bootstrapOffline founds a cluster if that needs no peer. The reconciler
// handles every other start.
func (n *Node) bootstrapOffline() error {
	members, inCluster := n.members(), n.clusterID() != ""
	needsPeers := len(members) > 1 || inCluster && !membership.IsVoter(members, n.id)
	switch {
	case needsPeers && n.cfg.ClusterKey == "":
		return configErrorf("ClusterKey", "data folder %s belongs to a cluster of several nodes; set Config.ClusterKey, or run `soe recover` to go on alone", n.cfg.DataDir)
	case inCluster:
		return nil
	case len(members) > 0:
		// The node stopped halfway through founding, before it told anyone.
		return n.enterCluster(datadir.NewID())
	case len(n.cfg.Peers) == 0:
		return n.bootstrap([]raft.Server{n.self()})
	}
	return nil
}

// bootstrap founds a cluster, or finishes an attempt that failed halfway.
func (n *Node) bootstrap(founders []raft.Server) error {
	if err := n.writeFounders(founders); err != nil {
		return fmt.Errorf("found the cluster: %w", err)
	}
	return n.enterCluster(datadir.NewID())
}

// writeFounders makes the list of founders the first entry of the log.
func (n *Node) writeFounders(founders []raft.Server) error {
	// While this lock is held no other cluster can claim the node. So it has
	// given no vote, and its term may safely be reset.
	n.identityMu.Lock()
	defer n.identityMu.Unlock()
	if n.clusterID() != "" {
		return errors.New("this node has entered another meanwhile")
	}
	if n.raft.LastIndex() > 0 {
		return nil
	}
	// Raft writes the term before the entry, and refuses to bootstrap a store
	// that has a term. An earlier attempt may have stopped between the two.
	if err := n.store.SetUint64([]byte(logstore.KeyTerm), 0); err != nil {
		return err
	}
	return n.raft.BootstrapCluster(raft.Configuration{Servers: founders}).Error()
}

// enterCluster records the cluster's id in the identity, unless it has one.
func (n *Node) enterCluster(cluster string) error {
	n.identityMu.Lock()
	defer n.identityMu.Unlock()
	id := *n.identity.Load()
	if id.Cluster != "" {
		return nil
	}
	id.Cluster = cluster
	if err := n.dir.WriteIdentity(id); err != nil {
		return fmt.Errorf("record the cluster's id: %w", err)
	}
	n.identity.Store(&id)
	n.log.Info("entered a cluster", "cluster", cluster)
	return nil
}

// clusterID returns "" until the node has founded or joined a cluster.
func (n *Node) clusterID() string { return n.identity.Load().Cluster }
