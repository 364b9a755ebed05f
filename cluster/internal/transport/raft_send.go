package transport

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/internal/wait"
)

// MaxRequestBytes is the size of entries at which a request is split. It keeps a
// follower that is catching up quick to answer heartbeats.
const MaxRequestBytes = 1 << 20

// redialInterval is the pause between attempts to reach a follower.
const redialInterval = 100 * time.Millisecond

// retryStaleConns repeats a call that may have used a pooled connection to a
// process that has since restarted. A vote lost that way would cost a whole election.
func retryStaleConns(call func() error) (err error) {
	for range poolSize + 1 {
		err = call()
		if _, dialFailed := errors.AsType[dialError](err); err == nil || dialFailed || errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return err
}

// RequestVote asks a member for its vote.
func (t *Raft) RequestVote(id raft.ServerID, to raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return retryStaleConns(func() error { return t.NetworkTransport.RequestVote(id, to, req, resp) })
}

// RequestPreVote asks a member whether it would give its vote.
func (t *Raft) RequestPreVote(id raft.ServerID, to raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	return retryStaleConns(func() error { return t.NetworkTransport.RequestPreVote(id, to, req, resp) })
}

// TimeoutNow tells a member to start an election at once.
func (t *Raft) TimeoutNow(id raft.ServerID, to raft.ServerAddress, req *raft.TimeoutNowRequest, resp *raft.TimeoutNowResponse) error {
	return retryStaleConns(func() error { return t.NetworkTransport.TimeoutNow(id, to, req, resp) })
}

// AppendEntries sends entries or a heartbeat to a follower.
func (t *Raft) AppendEntries(id raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	before := t.oldAddress.Load()
	err := t.appendInChunks(raft.Server{ID: id, Address: to}, *req, resp)
	// After a success, Raft reads its record of the follower without a lock, and
	// a change of address writes that record. After an error it takes the lock.
	// So a call that overlaps such a change reports an error, to avoid the race.
	if old := t.oldAddress.Load(); err == nil && old != nil && (*old == to || old != before) {
		return errors.New("a follower's address is changing")
	}
	return err
}

// BeginAddressChange must be called before the leader replaces a follower's
// address, and the function that it returns afterwards. See AppendEntries.
func (t *Raft) BeginAddressChange(old raft.ServerAddress) (end func()) {
	t.oldAddress.Store(&old)
	return func() { t.oldAddress.Store(nil) }
}

// appendInChunks sends a request as several, if its entries exceed MaxRequestBytes.
func (t *Raft) appendInChunks(follower raft.Server, rest raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	answered := t.skipEarly(follower, &rest, resp)
	if answered {
		return nil
	}
	for {
		chunk := rest
		chunk.Entries = rest.Entries[:chunkLength(rest.Entries)]
		skipEntries(&rest, len(chunk.Entries))
		if err := t.appendUntilAnswered(follower, &chunk, resp); err != nil || !resp.Success || len(rest.Entries) == 0 {
			return err
		}
		*resp = raft.AppendEntriesResponse{}
	}
}

// chunkLength returns how many of the entries go into one request.
func chunkLength(entries []*raft.Log) (count int) {
	for size := 0; count < len(entries) && size < MaxRequestBytes; count++ {
		size += len(entries[count].Data)
	}
	return count
}

// skipEntries makes req start after its first n entries.
func skipEntries(req *raft.AppendEntriesRequest, n int) {
	if n > 0 {
		last := req.Entries[n-1]
		req.PrevLogEntry, req.PrevLogTerm, req.Entries = last.Index, last.Term, req.Entries[n:]
	}
}

func isAccepted(req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) bool {
	return resp.Success && resp.Term == req.Term
}

// noteAccepted records that a follower has the leader's log up to the end of a request.
func (t *Raft) noteAccepted(follower raft.Server, req raft.AppendEntriesRequest, sent time.Time) {
	skipEntries(&req, len(req.Entries))
	t.followers.record(follower, &req)
	t.hooks.Acknowledged(follower.ID, req.Term, sent, req.PrevLogEntry)
}

// appendUntilAnswered keeps trying for as long as this node leads the follower.
// If Raft saw the errors its backoff would grow to ten seconds, during which a
// follower that has come back would be of no use.
func (t *Raft) appendUntilAnswered(follower raft.Server, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	for {
		sent := time.Now()
		err := retryStaleConns(func() error { return t.NetworkTransport.AppendEntries(follower.ID, follower.Address, req, resp) })
		if err == nil {
			if isAccepted(req, resp) {
				t.noteAccepted(follower, *req, sent)
			} else if !t.hooks.Replicates(follower, req.Term) {
				// The library would take this refusal as the answer to a VerifyLeader of that
				// term, and step down for it even if it now leads in a later one.
				return errors.New("a follower has refused a request of a term that is over")
			}
			return nil
		}
		if !wait.Sleep(t.ctx, redialInterval) || !t.hooks.Replicates(follower, req.Term) {
			return err
		}
	}
}

// InstallSnapshot sends a snapshot. It cannot retry, since data can be read only
// once, so it first waits until the follower answers a heartbeat.
func (t *Raft) InstallSnapshot(id raft.ServerID, to raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	heartbeat := &raft.AppendEntriesRequest{RPCHeader: req.RPCHeader, Term: req.Term}
	if err := t.AppendEntries(id, to, heartbeat, new(raft.AppendEntriesResponse)); err != nil {
		return err
	}
	return t.NetworkTransport.InstallSnapshot(id, to, req, resp, data)
}
