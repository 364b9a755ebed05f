package fsm

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/soe-router/soe/fsm/mailbox"
)

// feedCapacity is how many changes a subscriber may be behind before Apply waits
// for it. It is twice the number of commands that a leader has in flight.
const feedCapacity = 8192

// A Change is what one command did. A subscriber handles the lists in the order
// in which they are declared.
type Change struct {
	// Apps were created or changed, by a departure or a new service too.
	Apps        []*App
	Ended       []Ending
	RemovedApps []*App
	Started     []*Session
	// FreedQueues are the mailbox queues of the services whose names were freed.
	FreedQueues []mailbox.QueueID
	BansChanged bool
	// Epoch is the epoch after the command.
	Epoch uint32
	// State is the whole state after the command.
	State *Snapshot
}

// An Ending is a session that has ended.
type Ending struct {
	Session *Session
	// Reason is one of the Reason constants.
	Reason string
	// Drained says that it ended by a Leave.
	Drained bool
}

// A Feed delivers a Change for each command that succeeds, in the order of the
// log, except those for the mailboxes. Apply only queues the change. No change
// is ever dropped, so once a subscriber is 8192 behind, Apply waits for it.
type Feed struct {
	state     *State
	changes   chan *Change
	lastIndex atomic.Uint64
	closeOnce sync.Once
	closed    chan struct{}
}

// Subscribe returns the present state as one Change, which creates every app and
// starts every session, and a feed of all that follows. The caller must close the feed.
func (s *State) Subscribe() (*Change, *Feed) {
	feed := &Feed{state: s, changes: make(chan *Change, feedCapacity), closed: make(chan struct{})}
	s.mu.Lock()
	now := s.Snapshot()
	feed.lastIndex.Store(now.Index())
	s.feeds = append(slices.Clone(s.feeds), feed)
	s.mu.Unlock()

	return &Change{
		Apps: slices.Collect(now.appsByID.all()), Started: slices.Collect(now.Sessions()),
		BansChanged: true, Epoch: now.counters.Epoch, State: now,
	}, feed
}

// Changes returns the channel of changes. It is closed when [State.Restore]
// replaces the state, since no change can describe that.
func (f *Feed) Changes() <-chan *Change { return f.changes }

// LastIndex returns the index of the newest change that was queued. A subscriber
// that has handled it has seen every command for which Apply has returned.
func (f *Feed) LastIndex() uint64 { return f.lastIndex.Load() }

// Close ends the subscription, and releases an Apply that is waiting for it.
func (f *Feed) Close() {
	f.closeOnce.Do(func() { close(f.closed) })
	s := f.state
	s.mu.Lock()
	defer s.mu.Unlock()
	s.feeds = slices.DeleteFunc(slices.Clone(s.feeds), func(other *Feed) bool { return other == f })
}

func (f *Feed) send(change *Change) {
	f.lastIndex.Store(change.State.Index())
	select {
	case f.changes <- change:
	case <-f.closed:
	}
}
