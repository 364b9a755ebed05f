package cluster

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

const (
	rpcTimeout  = 3 * time.Second
	pooledConns = 3
	redialEvery = 100 * time.Millisecond
)

// A transport stands between Raft and the network. On the way out it retries
// and notes how far each follower is. On the way in it notes who leads, and
// mends what Raft gets wrong after a snapshot.
type transport struct {
	*raft.NetworkTransport
	node   *Node
	stream *raftStream
	// local takes this node's own requests to Raft, and toRaft all of them.
	local, toRaft chan raft.RPC
	// installed is the index of the last snapshot that did not come from this
	// node's own log. Only receive uses it.
	installed uint64
	// retiring is a follower's address while the leader is replacing it.
	retiring atomic.Pointer[raft.ServerAddress]
}

// Without this, Raft would silently do no pre-vote.
var _ raft.WithPreVote = (*transport)(nil)

func newTransport(n *Node, snapshotIndex uint64) *transport {
	stream := &raftStream{node: n, address: raftAddress(n.server().Address), incoming: make(chan net.Conn)}
	return &transport{
		node: n, stream: stream, installed: snapshotIndex,
		local: make(chan raft.RPC), toRaft: make(chan raft.RPC),
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: stream, Logger: raftLogger(n.log), Timeout: rpcTimeout, MaxPool: pooledConns,
			// A pipeline would pass AppendEntries by. Batches make up for it.
			MaxRPCsInFlight: 1, MsgpackUseNewTimeFormat: true,
		}),
	}
}

// SetHeartbeatHandler keeps heartbeats on Raft's main loop. Handled beside it,
// they can make nodes commit different entries (hashicorp/raft#695).
func (t *transport) SetHeartbeatHandler(func(raft.RPC)) {}

func (t *transport) Consumer() <-chan raft.RPC { return t.toRaft }

// pastStale repeats a call that may have met a pooled connection to a process
// that has since restarted. A vote lost that way would cost a whole election.
func pastStale(call func() error) (err error) {
	for range pooledConns + 1 {
		err = call()
		if _, dialled := errors.AsType[dialError](err); err == nil || dialled || errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return err
}

func (t *transport) RequestVote(id raft.ServerID, to raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return pastStale(func() error { return t.NetworkTransport.RequestVote(id, to, req, resp) })
}

func (t *transport) RequestPreVote(id raft.ServerID, to raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	return pastStale(func() error { return t.NetworkTransport.RequestPreVote(id, to, req, resp) })
}

// AppendEntries keeps trying while the follower is wanted. Raft's own backoff
// grows to ten seconds, for which a follower that is back would be of no use.
func (t *transport) AppendEntries(id raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	before := t.retiring.Load()
	err := appendInPieces(req, resp, func(piece *raft.AppendEntriesRequest) error { return t.appendEntries(id, to, piece, resp) })
	// After an answer Raft reads the follower's record without its lock, and a
	// change of address writes that record. After an error it takes the lock.
	if old := t.retiring.Load(); err == nil && old != nil && (*old == to || old != before) {
		return errors.New("a follower's address is changing")
	}
	return err
}

func (t *transport) appendEntries(id raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	for {
		sent := time.Now()
		err := pastStale(func() error { return t.NetworkTransport.AppendEntries(id, to, req, resp) })
		if err == nil {
			if resp.Success && resp.Term == req.Term {
				t.node.followers.acknowledged(id, req.Term, sent, req.PrevLogEntry+uint64(len(req.Entries)))
			}
			return nil
		}
		if !t.pauseFor(id, to, req.Term) {
			return err
		}
	}
}

// InstallSnapshot can read its data only once, so it first waits for the follower.
func (t *transport) InstallSnapshot(id raft.ServerID, to raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	heartbeat := &raft.AppendEntriesRequest{RPCHeader: req.RPCHeader, Term: req.Term}
	if err := t.AppendEntries(id, to, heartbeat, new(raft.AppendEntriesResponse)); err != nil {
		return err
	}
	return t.NetworkTransport.InstallSnapshot(id, to, req, resp, data)
}

// pauseFor waits a little, and says whether this node still leads that follower.
func (t *transport) pauseFor(id raft.ServerID, address raft.ServerAddress, term uint64) bool {
	n := t.node
	if !sleep(n.ctx, redialEvery) {
		return false
	}
	<-n.started
	member, _ := findMember(n.members(), id)
	return member.Address == address && n.raft.State() == raft.Leader && n.raft.CurrentTerm() == term
}

func (t *transport) header() raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(t.node.id), Addr: []byte(t.LocalAddr())}
}

// campaign makes this node stand for election at once, past the pre-vote and
// the others' timers. It deposes even a healthy leader.
func (t *transport) campaign() {
	rpc := raft.RPC{Command: &raft.TimeoutNowRequest{RPCHeader: t.header()}, RespChan: make(chan raft.RPCResponse, 1)}
	select {
	case t.local <- rpc:
	case <-t.node.ctx.Done():
	}
}

// receive hands requests to Raft one at a time, as Raft would take them anyway.
func (t *transport) receive() {
	for {
		select {
		case rpc := <-t.NetworkTransport.Consumer():
			t.handle(rpc)
		case rpc := <-t.local:
			t.handle(rpc)
		case <-t.node.ctx.Done():
			return
		}
	}
}

func (t *transport) handle(rpc raft.RPC) {
	n := t.node
	var news bool
	switch req := rpc.Command.(type) {
	case *raft.AppendEntriesRequest:
		// A leader whose disk is full sends heartbeats, but no entry of its term.
		writes := req.PrevLogTerm == req.Term || len(req.Entries) > 0 && req.Entries[len(req.Entries)-1].Term == req.Term
		t.mend(req)
		news = t.fromLeader(req.RPCHeader, req.Term, writes, func() { t.pass(rpc, nil) })
	case *raft.InstallSnapshotRequest:
		news = t.fromLeader(req.RPCHeader, req.Term, req.LastLogTerm == req.Term, func() {
			t.pass(rpc, func(response any) {
				if resp, ok := response.(*raft.InstallSnapshotResponse); ok && resp.Success {
					t.installed = req.LastLogIndex
					defer n.snapshotNow.raise()
					if first, found := n.store.behind(req.LastLogIndex, req.LastLogTerm); found {
						n.store.logFault.set(n.log, "log", n.logs.DeleteRange(first, req.LastLogIndex))
					}
				}
			})
		})
	case *raft.TimeoutNowRequest:
		// A candidate would not start over, but would ignore its next leader.
		if n.raft.State() != raft.Follower {
			rpc.Respond(&raft.TimeoutNowResponse{}, errors.New("it is not a follower"))
			return
		}
		t.pass(rpc, nil)
	default:
		t.pass(rpc, nil)
		news = true
	}
	if news {
		n.refresh()
	}
}

// fromLeader runs a request, and says whether it changed what is known of the leader.
func (t *transport) fromLeader(from raft.RPCHeader, term uint64, writes bool, run func()) bool {
	n := t.node
	if term < n.raft.CurrentTerm() {
		run()
		return false
	}
	n.contact.hearing()
	run()
	return n.contact.heard(serverAt(raft.ServerAddress(from.Addr)), term, writes)
}

func (t *transport) pass(rpc raft.RPC, inspect func(response any)) {
	done := make(chan raft.RPCResponse, 1)
	select {
	case t.toRaft <- raft.RPC{Command: rpc.Command, Reader: rpc.Reader, RespChan: done}:
	case <-t.node.ctx.Done():
		return
	}
	select {
	case resp := <-done:
		if inspect != nil {
			inspect(resp.Response)
		}
		rpc.Respond(resp.Response, resp.Error)
	case <-t.node.ctx.Done():
	}
}

// mend rewrites a request so that Raft follows its paper.
func (t *transport) mend(req *raft.AppendEntriesRequest) {
	// Raft would commit up to the end of its own log, which may be stale.
	req.LeaderCommitIndex = min(req.LeaderCommitIndex, req.PrevLogEntry+uint64(len(req.Entries)))

	// What a snapshot covers is committed, so it matches every leader's log. Raft
	// would compare with a stale entry instead, and be sent the same snapshot
	// for ever (hashicorp/raft#697).
	if req.PrevLogEntry <= t.installed {
		req.Entries = req.Entries[min(t.installed-req.PrevLogEntry, uint64(len(req.Entries))):]
		req.PrevLogEntry, req.PrevLogTerm = 0, 0
	}
}
