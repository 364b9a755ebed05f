// Package calllog keeps the records of calls that have ended, for "soe calls", the console
// and the access log.
//
// The scheduler adds every failed, slow or resent call to the [Log], and a sample of the
// others. The log keeps a bounded number of them (buffer.go). While somebody follows the
// log (follow.go) or it is written to a file (accesslog.go), the scheduler offers it every
// call. Each such reader has a bounded queue, so none can hold up routing.
package calllog

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// DefaultSlow is the time from which a call is slow, unless the node is given another.
const DefaultSlow = 100 * time.Millisecond

// The log keeps so many failed, slow and resent calls, and so many others.
const (
	maxNotable  = 10_000
	maxOrdinary = 10_000
	// Capacity is how many it keeps in all.
	Capacity = maxNotable + maxOrdinary
)

// The Outcome of a call that has succeeded, and the values of FailedBy.
const (
	OK         = "ok"
	ByRouter   = "router"
	ByProvider = "provider"
	ByCaller   = "caller"
)

// A Log is one node's record of calls, over all the terms that it leads. It is safe for
// concurrent use.
type Log struct {
	node string
	slow time.Duration
	// watched says that some reader wants the calls that would not be kept.
	watched atomic.Bool

	// mu guards the fields below it. No other lock is taken under it.
	mu                sync.Mutex
	last              uint64 // the sequence number of the newest record
	termBegan         uint64 // what last was when the node last became the leader
	notable, ordinary buffer
	followers         []*follower
	access            *queue // nil without an access log
}

// An entry is a record with its place in the log.
type entry struct {
	adminapi.CallRecord
	sequence uint64
}

// A Route is the ids of the calling app and the called one, which is 0 if it does not exist.
type Route struct{ From, To uint16 }

// New returns an empty log for the named node. A slow of 0 means DefaultSlow.
func New(node string, slow time.Duration) *Log {
	return &Log{node: node, slow: cmp.Or(slow, DefaultSlow), notable: buffer{limit: maxNotable}, ordinary: buffer{limit: maxOrdinary}}
}

// Wants reports whether a call that has succeeded after so long should be added, even if
// it is not in the sample.
func (l *Log) Wants(took time.Duration) bool { return took >= l.slow || l.watched.Load() }

// Add takes a call that has ended now, and sets its Time, Node and Slow. It keeps the record
// if the call failed, was slow, was resent or is in the sample. It never waits for a reader.
func (l *Log) Add(r *adminapi.CallRecord, route Route, sampled bool) {
	r.Time, r.Node, r.Slow = time.Now().UTC(), l.node, micros(r) >= l.slow.Microseconds()
	class := classOf(r)
	if class == wire.CodeNotAuthorized {
		route.To = 0 // Any client can be refused by every app, and would get a group for each.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last++
	e := entry{*r, l.last}
	if class != OK {
		l.notable.add(groupKey{route, class}, e)
	} else if sampled {
		l.ordinary.add(groupKey{route, class}, e)
	}
	if l.access != nil {
		l.access.push(&e)
	}
	for _, f := range l.followers {
		if f.filter.matches(r) {
			f.queue.push(&e)
		}
	}
}

// micros returns how long a call took. A message may wait in its mailbox by design, so that
// time does not count.
func micros(r *adminapi.CallRecord) int64 {
	if r.Kind == wire.CallDelivery {
		return r.HandlerMicros
	}
	return r.QueueMicros + r.HandlerMicros
}

// MailboxMicros returns how long a message waited for the attempt that has just ended. The
// scheduler cannot work that out, since it has no wall clock.
func MailboxMicros(postedUnixMilli, handlerMicros int64) int64 {
	return max(time.Since(time.UnixMilli(postedUnixMilli)).Microseconds()-handlerMicros, 0)
}

// classOf says which other calls a call competes with for room. A handler's own codes are
// one class, since there is no end to them.
func classOf(r *adminapi.CallRecord) string {
	switch {
	case r.FailedBy == ByProvider && !wire.IsFault(r.Outcome):
		return "declined"
	case r.FailedBy != "":
		return r.Outcome
	case r.Slow:
		return "slow"
	case r.Resent:
		return "resent"
	}
	return OK
}

// List returns the newest of the kept calls that match, at most limit.
func (l *Log) List(f Filter, limit int) adminapi.CallPage {
	l.mu.Lock()
	kept := l.kept()
	l.mu.Unlock()
	return l.newest(matching(kept, f, 0), limit)
}

// kept returns all records in no order. They never change, so they can be searched without
// the lock. l.mu must be held.
func (l *Log) kept() []*entry {
	return l.ordinary.appendTo(l.notable.appendTo(make([]*entry, 0, l.notable.size+l.ordinary.size)))
}

// matching returns, in order, the entries after a sequence number that match.
func matching(entries []*entry, f Filter, after uint64) []*entry {
	entries = slices.DeleteFunc(entries, func(e *entry) bool { return e.sequence <= after || !f.matches(&e.CallRecord) })
	slices.SortFunc(entries, func(x, y *entry) int { return cmp.Compare(x.sequence, y.sequence) })
	return entries
}

// newest returns a page with the last entries, at most limit.
func (l *Log) newest(entries []*entry, limit int) adminapi.CallPage {
	omitted := max(len(entries)-limit, 0)
	page := l.newPage(uint64(omitted))
	for _, e := range entries[omitted:] {
		page.Calls = append(page.Calls, e.CallRecord)
	}
	return page
}

func (l *Log) newPage(omitted uint64) adminapi.CallPage {
	return adminapi.CallPage{Calls: []adminapi.CallRecord{}, Leader: l.node, SlowMicros: l.slow.Microseconds(), Omitted: omitted}
}

// noteReaders brings watched up to date. l.mu must be held.
func (l *Log) noteReaders() {
	wantsAll := func(f *follower) bool { return !f.filter.onlyNotable() }
	l.watched.Store(l.access != nil || slices.ContainsFunc(l.followers, wantsAll))
}

// A queue holds the records that one reader has yet to take. When it is full it drops new ones.
type queue struct {
	limit   int
	entries []entry
	dropped uint64
}

func (q *queue) push(e *entry) {
	if len(q.entries) < q.limit {
		q.entries = append(q.entries, *e)
	} else {
		q.dropped++
	}
}
