package transport

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
)

const (
	rpcTimeout = 3 * time.Second
	// poolSize is how many idle connections Raft keeps to each member.
	poolSize = 3
)

// RaftHooks is what a Raft transport asks and tells the node around it.
type RaftHooks interface {
	// Replicates reports whether the node still leads in term, and still has
	// this follower at this address.
	Replicates(follower raft.Server, term uint64) bool
	// Acknowledged says that a follower accepted a request of term that was
	// sent at the given time, and so has the leader's log up to matchIndex.
	Acknowledged(follower raft.ServerID, term uint64, sent time.Time, matchIndex uint64)

	// IsFollower reports whether Raft is in the follower state.
	IsFollower() bool
	// FromLeader is given each request of a leader, and must call deliver, which
	// returns once Raft has answered it. hasOwnEntry says whether the request
	// shows an entry of the leader's own term.
	FromLeader(leader raft.Server, term uint64, hasOwnEntry bool, deliver func())
	// SnapshotInstalled is called before the leader learns that its snapshot
	// was installed.
	SnapshotInstalled(index, term uint64)
	// VoteHandled is called once Raft has answered a request for a vote or pre-vote.
	VoteHandled()
	// Disconnected is called when a Raft connection from a member has closed.
	Disconnected(from raft.ServerID)
}

// Raft is a raft.Transport over the peer port. It wraps the library's
// NetworkTransport. Outgoing requests are retried and reported to the hooks
// (raft_send.go), and new entries are sent early (raft_early.go).
// Incoming requests are corrected and reported before Raft sees
// them (raft_receive.go).
type Raft struct {
	*raft.NetworkTransport
	ctx    context.Context
	self   raft.ServerID
	hooks  RaftHooks
	stream *streamLayer

	// fromSelf carries the requests that this node makes of its own Raft.
	fromSelf chan raft.RPC
	// toRaft carries every request from Receive to Raft's main loop.
	toRaft chan raft.RPC
	// snapshotIndex is the index of the snapshot that the node started with or
	// was last sent. Only Receive uses it.
	snapshotIndex uint64
	// oldAddress is a follower's address while the leader is replacing it.
	oldAddress atomic.Pointer[raft.ServerAddress]
	followers  followerLogs
}

// If the transport lacked this interface, Raft would silently skip the pre-vote.
var _ raft.WithPreVote = (*Raft)(nil)

// NewRaft returns the transport for a node whose newest snapshot has this index.
// Raft gets no request until Receive runs.
func NewRaft(port *Port, hooks RaftHooks, snapshotIndex uint64, logger hclog.Logger) *Raft {
	hostPort, _ := port.cfg.Addresses.Own()
	self := membership.NewServer(port.cfg.Self, hostPort)
	stream := &streamLayer{port: port, address: raftAddress(self.Address), incoming: make(chan net.Conn)}
	return &Raft{
		ctx: port.ctx, self: self.ID, hooks: hooks, stream: stream, snapshotIndex: snapshotIndex,
		fromSelf: make(chan raft.RPC), toRaft: make(chan raft.RPC),
		followers: followerLogs{byID: map[raft.ServerID]*followerLog{}},
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: stream, Logger: logger, Timeout: rpcTimeout, MaxPool: poolSize, MsgpackUseNewTimeFormat: true,
			// This turns pipelining off, which would bypass AppendEntries and so
			// the hooks. Large batches make up for it.
			MaxRPCsInFlight: 1,
		}),
	}
}

// Accept takes over a connection whose request was KindRaft.
func (t *Raft) Accept(conn net.Conn, from raft.ServerID) {
	conn = t.stream.track(idleTimeoutConn{conn}, func() { t.hooks.Disconnected(from) })
	select {
	case t.stream.incoming <- conn:
	case <-t.ctx.Done():
	}
}

// Header returns the header for a request that this node makes outside Raft.
func (t *Raft) Header() raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(t.self), Addr: []byte(t.LocalAddr())}
}
