package transport

import (
	"errors"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
)

// SetHeartbeatHandler ignores the handler, so that heartbeats go through Raft's
// main loop. Handled beside it, they can make nodes commit different entries
// (hashicorp/raft#695).
func (t *Raft) SetHeartbeatHandler(func(raft.RPC)) {}

// Consumer returns the channel from which Raft takes its requests.
func (t *Raft) Consumer() <-chan raft.RPC { return t.toRaft }

// SendToSelf gives this node's Raft a request as if a peer had sent it, and
// discards the response.
func (t *Raft) SendToSelf(request any) {
	select {
	case t.fromSelf <- raft.RPC{Command: request, RespChan: make(chan raft.RPCResponse, 1)}:
	case <-t.ctx.Done():
	}
}

// Receive hands requests to Raft until the node closes. It takes one at a time,
// as Raft's main loop does anyway.
func (t *Raft) Receive() {
	for {
		select {
		case rpc := <-t.NetworkTransport.Consumer():
			t.handle(rpc)
		case rpc := <-t.fromSelf:
			t.handle(rpc)
		case <-t.ctx.Done():
			return
		}
	}
}

func (t *Raft) handle(rpc raft.RPC) {
	switch req := rpc.Command.(type) {
	case *raft.AppendEntriesRequest:
		hasOwnEntry := req.PrevLogTerm == req.Term || len(req.Entries) > 0 && req.Entries[len(req.Entries)-1].Term == req.Term
		t.correct(req)
		t.hooks.FromLeader(sender(req.RPCHeader), req.Term, hasOwnEntry, func() { t.deliver(rpc) })
	case *raft.InstallSnapshotRequest:
		t.hooks.FromLeader(sender(req.RPCHeader), req.Term, req.LastLogTerm == req.Term, func() { t.deliverSnapshot(rpc, req) })
	case *raft.TimeoutNowRequest:
		// A candidate would not start its election again, and Raft would be left
		// with a flag that makes it ignore its next leader.
		if !t.hooks.IsFollower() {
			rpc.Respond(&raft.TimeoutNowResponse{}, errors.New("it is not a follower"))
			return
		}
		t.deliver(rpc)
	default:
		t.deliver(rpc)
		t.hooks.VoteHandled()
	}
}

func sender(header raft.RPCHeader) raft.Server {
	return membership.ServerAt(raft.ServerAddress(header.Addr))
}

// deliver has Raft handle a request, and passes its response on.
func (t *Raft) deliver(rpc raft.RPC) {
	if result, ok := t.callRaft(rpc); ok {
		rpc.Respond(result.Response, result.Error)
	}
}

func (t *Raft) deliverSnapshot(rpc raft.RPC, req *raft.InstallSnapshotRequest) {
	result, ok := t.callRaft(rpc)
	if !ok {
		return
	}
	if resp, ok := result.Response.(*raft.InstallSnapshotResponse); ok && resp.Success {
		t.snapshotIndex = req.LastLogIndex
		t.hooks.SnapshotInstalled(req.LastLogIndex, req.LastLogTerm)
	}
	rpc.Respond(result.Response, result.Error)
}

// callRaft returns Raft's response to a request, or false if the node closes first.
func (t *Raft) callRaft(rpc raft.RPC) (raft.RPCResponse, bool) {
	done := make(chan raft.RPCResponse, 1)
	select {
	case t.toRaft <- raft.RPC{Command: rpc.Command, Reader: rpc.Reader, RespChan: done}:
	case <-t.ctx.Done():
		return raft.RPCResponse{}, false
	}
	select {
	case result := <-done:
		return result, true
	case <-t.ctx.Done():
		return raft.RPCResponse{}, false
	}
}

// correct rewrites a request in the two places where the library departs from
// the Raft paper.
func (t *Raft) correct(req *raft.AppendEntriesRequest) {
	// The library commits up to the end of its own log, which may be stale. Only
	// the entries up to the end of this request are known to match the leader's.
	req.LeaderCommitIndex = min(req.LeaderCommitIndex, req.PrevLogEntry+uint64(len(req.Entries)))

	// What a snapshot covers is committed, so it matches every leader's log. The
	// library would compare with a stale entry instead, and be sent the same
	// snapshot for ever (hashicorp/raft#697).
	if req.PrevLogEntry <= t.snapshotIndex {
		covered := min(t.snapshotIndex-req.PrevLogEntry, uint64(len(req.Entries)))
		req.Entries = req.Entries[covered:]
		req.PrevLogEntry, req.PrevLogTerm = 0, 0
	}
}
