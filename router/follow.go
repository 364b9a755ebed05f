package router

import (
	"context"
	"sync"

	"github.com/soe-router/soe/fsm"
)

// A follower hands the changes of the replicated state to a term, in order and
// on a goroutine of its own, so that Raft's apply never waits for a client or
// for the scheduler. It has nothing to do with a follower in Raft's sense: only
// the leader has one.
//
// The term therefore lags behind the state. Whoever answers a client after a
// commit or a read barrier calls catchUp first, or the client could act on a
// change that the term has not seen.
type follower struct {
	feed *fsm.Feed

	mu      sync.Mutex // guards the fields below
	handled uint64     // the index of the last change that was handled
	waiters []waiter   // in order of index
}

// A waiter is a call of catchUp. done is closed once index has been handled.
type waiter struct {
	index uint64
	done  chan struct{}
}

// run passes each change to handle. It returns when ctx ends, when the state is
// replaced by a snapshot, or at the first change of a later term.
func (f *follower) run(ctx context.Context, term uint64, handle func(*fsm.Change)) {
	for {
		select {
		case change, open := <-f.feed.Changes():
			if !open || change.State.Term() != term {
				return
			}
			handle(change)
			f.advance(change.State.Index())
		case <-ctx.Done():
			return
		}
	}
}

// advance releases those who wait for the changes up to index.
func (f *follower) advance(index uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.handled = index
	for len(f.waiters) > 0 && f.waiters[0].index <= index {
		close(f.waiters[0].done)
		f.waiters = f.waiters[1:]
	}
}

// catchUp waits until every change that the state has made so far was handled.
// ctx must end with the term, since nothing is handled after that.
func (f *follower) catchUp(ctx context.Context) error {
	f.mu.Lock()
	index := f.feed.LastIndex() // read under the lock, which keeps waiters sorted
	if index <= f.handled {
		f.mu.Unlock()
		return nil
	}
	done := make(chan struct{})
	f.waiters = append(f.waiters, waiter{index, done})
	f.mu.Unlock()

	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
