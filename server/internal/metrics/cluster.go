package metrics

import "github.com/soe-router/soe/cluster"

// cluster writes the metrics of Raft, gossip and the replicated state, as this node sees them.
func (s scrape) cluster(member *cluster.Node) {
	view, _ := member.View()
	gossip := map[string]uint64{cluster.GossipAlive: 0, cluster.GossipLeft: 0, cluster.GossipFailed: 0}
	var voters, alive float64
	for _, m := range view.Members {
		gossip[m.Gossip]++
		if m.Voter {
			voters++
			if m.Alive {
				alive++
			}
		}
	}
	applied, _ := member.State().Hash()
	s.boolGauge("raft_leader", "Whether this node leads.", view.Leading != 0)
	s.boolGauge("raft_has_leader", "Whether this node knows of a leader.", view.Leader != "")
	s.gauge("raft_term", "The Raft term, which each election raises.", float64(view.Term))
	s.gauge("raft_applied_index", "The last log entry in this node's state.", float64(applied))
	s.gauge("raft_voters", "Members that vote.", voters)
	s.gauge("raft_voters_alive", "Those of them that this node believes alive.", alive)
	s.boolGauge("raft_store_failing", "Whether the disk is full, or the last write to it failed.", member.StoreError() != "")
	s.gauges("gossip_members", "Members, by what gossip says of them.", "state", gossip)

	counts := member.State().Snapshot().Counts()
	s.gauge("apps", "Apps in the registry.", float64(counts.Apps))
	s.gauge("sessions", "Sessions, connected or not.", float64(counts.Sessions))
	s.gauge("endpoints_online", "Endpoints that have a session.", float64(member.State().Snapshot().OnlineEndpoints()))
	s.gauge("bans", "Entries of the blacklist.", float64(counts.Bans))
}
