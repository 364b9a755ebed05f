package cluster

import (
	"slices"
	"time"

	"github.com/soe-router/soe/cluster/internal/transport"
)

// startGossip is called whenever the node meets another of its cluster. By then
// it knows the cluster's id, and an IP of its own that peers can reach.
func (n *Node) startGossip() {
	if n.gossip.Started() {
		return
	}
	ip := n.gossip.BoundIP()
	if ip.IsUnspecified() {
		ip = n.addresses.OwnIP()
	}
	if ip == nil {
		return
	}
	var keys [][]byte
	for _, key := range n.keys {
		keys = append(keys, key.GossipKey(n.clusterID()))
	}
	n.gossip.Start(n.clusterID(), ip, keys)
}

// healGossip brings gossip in line with the other nodes of this cluster that
// have just answered on the peer port.
func (n *Node) healGossip(peers []poll) {
	if len(peers) == 0 {
		return
	}
	n.startGossip()
	if !n.gossip.Started() {
		return
	}
	n.gossip.UseKey(mostSharedKey(n.keys, peers).GossipKey(n.clusterID()))
	for _, peer := range peers {
		if peer.GossipAddress != "" {
			n.gossip.Rejoin(peer.ID, peer.RunID, peer.GossipAddress)
		}
	}
}

// mostSharedKey picks the one key that gossip is sent under. During a rotation
// that is the previous key, for as long as more peers have it than have the new.
func mostSharedKey(keys transport.Keyring, peers []poll) *transport.Key {
	best, most := keys[0], 0
	for _, key := range keys {
		holders := 0
		for _, peer := range peers {
			if slices.Contains(peer.Keys, key.Protocol) {
				holders++
			}
		}
		if holders > most {
			best, most = key, holders
		}
	}
	return best
}

// gossipLoad is the worker that keeps the load in this node's profile fresh. It also follows
// the view, so that a node which has become ready gets its share of the very next endpoints.
func (n *Node) gossipLoad() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		_, changed := n.View()
		profile, o := n.gossip.Profile(), n.cfg.Occupancy()
		profile.Load, profile.Endpoints, profile.Capacity, profile.Busy = n.cfg.Load(), o.Endpoints, o.Capacity, o.Busy
		n.gossip.SetProfile(profile)
		select {
		case <-ticker.C:
		case <-changed:
		case <-n.ctx.Done():
			return
		}
	}
}
