package calllog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// maxFollowers bounds the filters that each call is matched against.
	maxFollowers = 32
	// maxBehind is how many records may wait for one follower.
	maxBehind = 10_000
	// followPage is how many of those one answer has.
	followPage = 1000
	// followerTimeout is how long a follower is remembered after it last asked.
	followerTimeout = 5 * time.Second
)

// A follower is a reader that asks again and again for the calls that have ended since.
type follower struct {
	id     uint64
	filter Filter
	// queue keeps a record until a cursor shows that the reader has it, so that an answer
	// which is lost with its connection loses no record.
	queue   queue
	askedAt time.Time
}

// A cursor says how far a follower has read, and at which leader.
type cursor struct{ term, follower, sequence uint64 }

const cursorFormat = "%d.%d.%d"

func (c cursor) String() string { return fmt.Sprintf(cursorFormat, c.term, c.follower, c.sequence) }

// BeginTerm notes that the node has become the leader. A follower that comes from another
// leader goes on from here.
func (l *Log) BeginTerm() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.termBegan, l.followers = l.last, nil
	l.noteReaders()
}

// Follow returns the calls that match and that have ended since the answer which had the
// cursor, and the next cursor. Without a cursor it starts with the newest of the kept calls,
// at most limit. term is the leader's present one.
func (l *Log) Follow(term uint64, f Filter, after string, limit int) (adminapi.CallPage, string, error) {
	var at cursor
	if after != "" {
		if _, err := fmt.Sscanf(after, cursorFormat, &at.term, &at.follower, &at.sequence); err != nil {
			return adminapi.CallPage{}, "", wire.Errorf(wire.CodeBadRequest, "%s is not a cursor of the call log", excerpt.Quote(after))
		}
	}
	l.mu.Lock()
	if i := slices.IndexFunc(l.followers, func(f *follower) bool { return f.id == at.follower }); i >= 0 {
		defer l.mu.Unlock()
		page := l.next(l.followers[i], &at)
		return page, at.String(), nil
	}
	if len(l.followers) >= maxFollowers {
		l.mu.Unlock()
		return adminapi.CallPage{}, "", wire.Errorf(wire.CodeLimit, "the call log has %d followers, which is its limit", maxFollowers)
	}
	if after != "" {
		limit = Capacity // it catches up with what has been kept since it last asked
		if at.term != term {
			at.sequence = l.termBegan
		}
	}
	next := cursor{term, rand.Uint64() | 1, l.last}
	l.followers = append(l.followers, &follower{id: next.follower, filter: f, queue: queue{limit: maxBehind}, askedAt: time.Now()})
	l.noteReaders()
	kept := l.kept()
	l.mu.Unlock()
	return l.newest(matching(kept, f, at.sequence), limit), next.String(), nil
}

// next returns the records that wait for a follower after the cursor, which it advances.
// l.mu must be held.
func (l *Log) next(f *follower, at *cursor) adminapi.CallPage {
	q := &f.queue
	for len(q.entries) > 0 && q.entries[0].sequence <= at.sequence {
		q.entries = q.entries[1:]
	}
	page := l.newPage(q.dropped)
	page.Calls = slices.Grow(page.Calls, min(len(q.entries), followPage))
	for i := range min(len(q.entries), followPage) {
		page.Calls, at.sequence = append(page.Calls, q.entries[i].CallRecord), q.entries[i].sequence
	}
	q.dropped, f.askedAt = 0, time.Now()
	return page
}

// ForgetIdleFollowers drops the followers that have stopped asking. It should be called each second.
func (l *Log) ForgetIdleFollowers() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.followers = slices.DeleteFunc(l.followers, func(f *follower) bool { return time.Since(f.askedAt) > followerTimeout })
	l.noteReaders()
}
