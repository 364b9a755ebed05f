package cluster

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/backup"
	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/cluster/internal/storage"
	"github.com/soe-router/soe/cluster/internal/transport"
)

// raftTimeout is Raft's heartbeat timeout, election timeout and leader lease. It
// can be this long because the election trigger handles a failed leader sooner.
const raftTimeout = time.Second

// commitNotice, or up to twice that, is how long an idle leader waits before it tells a
// follower again what is committed. These requests are most of an idle cluster's work.
const commitNotice = 70 * time.Millisecond

// maxAppendEntries is the most entries in one request to a follower.
const maxAppendEntries = 256

// openStore loads the state from the data folder.
func (n *Node) openStore() (err error) {
	id := *n.identity.Load()
	n.store, err = storage.Open(n.dir, id, n.state, storage.Options{
		Closing: n.ctx, Logger: n.log, RaftLogger: newRaftLogger(n.log),
		BeforeWrite: n.cfg.tuning.beforeWrite, Damaged: n.failDamaged,
	})
	if err != nil {
		return err
	}
	if err := backup.InstallSeed(n.dir, id, n.store, n.state, n.self()); err != nil {
		return err
	}
	n.machine = storage.NewMachine(n.state, n.store, n.fail)
	n.logCache = logstore.NewCache(n.store, logstore.Growth{Notify: n.wakeSnapshot.raise, Every: snapshotBytes, Initial: n.store.ReplayBytes})
	return nil
}

// failDamaged stops a running node whose folder turns out to be damaged. Before
// the node runs it does nothing, because Open returns that error itself.
func (n *Node) failDamaged(err error) {
	select {
	case <-n.raftReady:
		n.fail(n.dir.Unusable(err))
	default:
	}
}

func (n *Node) startRaft() (err error) {
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.NoLegacyTelemetry = n.id, newRaftLogger(n.log), true
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = raftTimeout, raftTimeout, raftTimeout
	config.CommitTimeout = commitNotice
	config.MaxAppendEntries, config.BatchApplyCh = maxAppendEntries, true
	config.SnapshotInterval = n.cfg.tuning.snapshotInterval
	config.SnapshotThreshold, config.TrailingLogs = n.cfg.tuning.snapshotEntries, n.cfg.tuning.snapshotEntries
	config.NoSnapshotRestoreOnStart = true // openStore has loaded it.
	config.ShutdownOnRemove = false        // A removed node keeps running, and says so.

	n.transport = transport.NewRaft(n.port, raftHooks{n}, n.store.StartIndex, newRaftLogger(n.log))
	n.raft, err = raft.NewRaft(config, n.machine, raftLog{n.logCache, n}, n.store, n.store.Snapshots, n.transport)
	if err != nil {
		return n.dir.Unusable(err)
	}
	close(n.raftReady)
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, stateChanged := o.Data.(raft.RaftState); stateChanged {
			n.wakeLeadership.raise()
		}
		return false // The filter has done the work, so no channel is needed.
	}))
	return nil
}

// members returns Raft's latest list of members, which may not be committed yet.
func (n *Node) members() []raft.Server { return n.raft.GetConfiguration().Configuration().Servers }

// self returns this node as it should appear in that list.
func (n *Node) self() raft.Server {
	address, _ := n.addresses.Own()
	return membership.NewServer(n.id, address)
}

// asListed prefers a member's address in Raft's list to the one that it gave itself.
func (n *Node) asListed(member raft.Server) raft.Server {
	if listed, found := membership.Find(n.members(), member.ID); found {
		return listed
	}
	return member
}

// A raftLog is the node's log as Raft sees it. It has a leader's entries sent to the
// followers while they are being stored.
type raftLog struct {
	raft.LogStore
	n *Node
}

func (l raftLog) StoreLogs(entries []*raft.Log) error {
	<-l.n.raftReady
	if r := l.n.raft; r.State() == raft.Leader {
		l.n.transport.SendEarly(entries[:min(len(entries), maxAppendEntries)], r.CommitIndex())
	}
	return l.LogStore.StoreLogs(entries)
}

// raftHooks is a Node as a transport.RaftHooks, which documents the methods.
type raftHooks struct{ n *Node }

func (h raftHooks) Replicates(follower raft.Server, term uint64) bool {
	<-h.n.raftReady
	listed, _ := membership.Find(h.n.members(), follower.ID)
	return listed.Address == follower.Address && h.n.raft.State() == raft.Leader && h.n.raft.CurrentTerm() == term
}

func (h raftHooks) Acknowledged(follower raft.ServerID, term uint64, sent time.Time, matchIndex uint64) {
	h.n.followers.record(follower, term, sent, matchIndex)
}

func (h raftHooks) IsFollower() bool { return h.n.raft.State() == raft.Follower }

func (h raftHooks) FromLeader(leader raft.Server, term uint64, hasOwnEntry bool, deliver func()) {
	if term < h.n.raft.CurrentTerm() {
		deliver() // The sender has been deposed, and Raft tells it so.
		return
	}
	h.n.monitor.beginRequest()
	deliver()
	changed := h.n.monitor.endRequest(leader, term, hasOwnEntry)
	if changed {
		h.n.refreshView()
	}
}

func (h raftHooks) SnapshotInstalled(index, term uint64) {
	h.n.store.DiscardStalePrefix(h.n.logCache, index, term)
	// The leader's snapshot holds a second copy of the mailboxes, until one of
	// this node's own replaces it.
	h.n.wakeSnapshot.raise()
}

func (h raftHooks) VoteHandled() { h.n.refreshView() }

func (h raftHooks) Disconnected(from raft.ServerID) {
	if leader, _, _ := h.n.monitor.lastLeader(); leader.ID == from {
		h.n.wakeProbe.raise()
	}
}
