package transport

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// The library has a leader sync new entries to its own disk before it sends them, so a change
// waits for two disks in turn. SendEarly sends them while the leader is still writing, which
// section 10.2.1 of the Raft dissertation allows. When the library then asks for them to be sent,
// it is given the answer to that early request.
//
// The library still learns of a follower's copy only once the leader's own is on disk. If the
// leader's write fails, it steps down, and so never has other entries with those indexes in its term.

// An earlyRequest is an AppendEntries that was sent before the library asked for it.
type earlyRequest struct {
	request raft.AppendEntriesRequest
	sent    time.Time
	// done is closed once accepted and response are set.
	done     chan struct{}
	accepted bool
	response raft.AppendEntriesResponse
}

// A followerLog is the end of a follower's log, as of the last request that it accepted.
type followerLog struct {
	address raft.ServerAddress
	// term is that of the request. lastIndex and lastTerm are those of the entry that it ended with.
	term, lastIndex, lastTerm uint64
	// early is the request that was sent on top of that, if any.
	early *earlyRequest
}

// followerLogs has a followerLog for each follower that this node has led.
type followerLogs struct {
	mu   sync.Mutex // guards byID and its values
	byID map[raft.ServerID]*followerLog
}

// SendEarly sends a leader's new entries to each follower that has all those before them. It
// does not wait. Only Raft's main loop may call it, while it leads and is about to store them.
func (t *Raft) SendEarly(entries []*raft.Log, commitIndex uint64) {
	if len(entries) == 0 || chunkLength(entries) < len(entries) {
		return
	}
	t.followers.mu.Lock()
	defer t.followers.mu.Unlock()
	for id, log := range t.followers.byID {
		if log.term != entries[0].Term {
			delete(t.followers.byID, id)
		} else if log.lastIndex+1 == entries[0].Index {
			log.early = &earlyRequest{sent: time.Now(), done: make(chan struct{}), request: raft.AppendEntriesRequest{
				RPCHeader: t.Header(), Term: log.term, PrevLogEntry: log.lastIndex, PrevLogTerm: log.lastTerm,
				Entries: entries, LeaderCommitIndex: commitIndex,
			}}
			go t.sendEarly(raft.Server{ID: id, Address: log.address}, log.early)
		}
	}
}

// sendEarly makes one attempt. After a failure, the library's own request does the work.
func (t *Raft) sendEarly(follower raft.Server, e *earlyRequest) {
	defer close(e.done)
	if !t.hooks.Replicates(follower, e.request.Term) {
		return
	}
	err := t.NetworkTransport.AppendEntries(follower.ID, follower.Address, &e.request, &e.response)
	e.accepted = err == nil && isAccepted(&e.request, &e.response)
}

// skipEarly takes out of req the entries that an early request has brought to the follower, after
// waiting for its answer. If those are all, it sets resp to that answer and returns true.
func (t *Raft) skipEarly(follower raft.Server, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) (answered bool) {
	e := t.followers.earlyRequest(follower.ID)
	if e == nil || e.request.Term != req.Term || e.request.PrevLogEntry != req.PrevLogEntry || len(req.Entries) < len(e.request.Entries) {
		return false
	}
	<-e.done // the request has a timeout
	if !e.accepted {
		return false
	}
	t.noteAccepted(follower, e.request, e.sent)
	skipEntries(req, len(e.request.Entries))
	if len(req.Entries) > 0 {
		return false
	}
	*resp = e.response
	return true
}

func (f *followerLogs) earlyRequest(id raft.ServerID) *earlyRequest {
	f.mu.Lock()
	defer f.mu.Unlock()
	if log := f.byID[id]; log != nil {
		return log.early
	}
	return nil
}

// record notes that a follower has accepted a request that has no entries left.
func (f *followerLogs) record(follower raft.Server, req *raft.AppendEntriesRequest) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// A request that brings the follower no further, such as a heartbeat, changes nothing.
	if old := f.byID[follower.ID]; old == nil || req.Term > old.term || req.Term == old.term && req.PrevLogEntry > old.lastIndex {
		f.byID[follower.ID] = &followerLog{address: follower.Address, term: req.Term, lastIndex: req.PrevLogEntry, lastTerm: req.PrevLogTerm}
	}
}
