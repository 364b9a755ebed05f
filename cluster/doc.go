// Package cluster replicates an [fsm.State] across nodes with Raft, and tells
// which nodes are alive by gossip. It knows nothing of calls or of the clients'
// protocol. To run a whole node, use package server.
//
// # Running a member
//
// [Open] starts a [Node] on a data folder and returns at once. In the background
// the node founds a cluster or joins one, as [Config.Peers] says. [Node.View]
// tells who leads and who is alive, and gives a channel that closes when that
// changes. [Node.Health] tells whether the node still helps to make a quorum.
//
// # Writing and reading
//
// Only the leader writes. [Node.Apply] returns once a majority has the command on
// disk and this node has applied it. Other nodes answer [ErrNotLeader], and can
// pass a client on to the leader with [Node.DialLeader].
//
// [Node.State] is the node's own copy, which may be behind. For a read that must
// see every acknowledged change, call [Node.Verify] first.
//
// # Operating
//
// [Node.Transfer] hands leadership over, [Node.Remove] takes a member out, and
// [Node.Inspect] asks each member how it is doing. [Node.Backup] copies the state.
// [Restore] and [Recover] start a new cluster in the folder of a stopped node.
//
// Errors and log lines refer to a setting by its field, as in "Config.DataDir".
// A program may replace those names with the names of its own settings.
//
// # Finding your way in the source
//
// node.go puts a node together. apply.go is the path of a write. reconciler.go
// gets a node into its cluster, and membership.go is the leader's side of that.
// nonvoter.go has the rules for nodes without a vote.
// health.go checks that the node still helps to make a quorum.
// The leadership files have what this package adds to Raft: the election trigger,
// the read barrier and the transfer. The packages below it are:
//
//	internal/datadir     the data folder, its identity and its migration
//	internal/logstore    Raft's log, term and vote, in raft-boltdb
//	internal/mailstore   the mailboxes' file
//	internal/storage     those two and the snapshots, as Raft uses them
//	internal/backup      backups, restore and recovery
//	internal/transport   the peer port: TLS, requests, Raft's messages and relays
//	internal/gossip      liveness, with memberlist
//	internal/handshake   the limit on unauthenticated connections to both ports
//	internal/membership  the ids and addresses in Raft's list of members
//
// docs/internals/cluster.md has the formats, and says why each addition to Raft is safe.
package cluster
