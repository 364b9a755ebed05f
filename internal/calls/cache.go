package calls

import (
	"time"

	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// ForgetAfter is how long past its deadline a call is remembered.
	ForgetAfter = time.Minute
	// RecoveryPeriod is how long after a resume the answers from before it are
	// kept in preference to new ones. With default settings every caller has
	// resumed or expired by then.
	RecoveryPeriod = 10 * time.Second
)

// A dedupCache holds the last call on each slot of each caller, so that a
// provider answers a resent call without running it again (failover rule 3).
// Under pressure it drops answers, but it never forgets a call early.
type dedupCache struct {
	records map[slotKey]*record
	quotas  quotas
	// timers has every record, at the time when it next needs attention.
	timers  deadline.Heap[record]
	refused refusals

	answers list.List[record] // the records whose result takes bytes, oldest first
	bytes   int               // of those results
	// recoverUntil is the end of the RecoveryPeriod of the last resume.
	recoverUntil time.Duration

	maxRecords int // for each calling app, and apart from that for its endpoints
	maxBytes   int
}

// A slotKey is a Caller and a Slot, without padding so that it hashes fast.
type slotKey [2]uint64

func keyOf(id wire.CallID) slotKey { return slotKey{id.Caller, uint64(id.Slot)} }

// A record is the last call on one slot. The next call on the slot reuses it.
type record struct {
	key       slotKey
	quota     *quota
	messageID uint32
	deadline  time.Duration
	task      *Task  // until the call has finished
	result    result // from then on

	node  list.Node[record]      // in dedupCache.answers
	timer deadline.Entry[record] // in dedupCache.timers
}

// A result is a payload or a failure.
type result struct {
	payload []byte
	failure *wire.Error
	size    int             // 0 if keeping it costs nothing
	buffer  *borrowedBuffer // set if payload is a part of a borrowed one
	// takesOffer marks a payload that accepts the stream which the caller has offered.
	takesOffer bool
}

// replyLost takes the place of a result that the cache has dropped.
var replyLost = result{failure: &wire.Error{
	Code: wire.CodeReplyLost, Message: "the call ran, and the provider no longer has its answer", MaybeRan: true,
}}

// add makes a record for a slot, or returns nil if the calling app or endpoint has as many as it may.
func (c *dedupCache) add(app uint16, endpoint []byte, key slotKey) *record {
	if c.quotas == nil {
		c.quotas, c.records = quotas{}, map[slotKey]*record{}
	}
	q := c.quotas.take(app, string(endpoint), c.maxRecords)
	if q == nil {
		return nil
	}
	r := &record{key: key, quota: q}
	c.records[key] = r
	return r
}

// assign makes t the last call on r's slot.
func (c *dedupCache) assign(r *record, t *Task) {
	c.setResult(r, result{})
	r.messageID, r.deadline, r.task = t.ID.MessageID, t.Deadline, t
	// A timer that is too early is moved only when it fires, so a busy slot
	// touches the heap once per deadline and not once per call.
	if r.timer.At() > roundUp(r.deadline) {
		c.setTimer(r, r.deadline)
	}
}

func (c *dedupCache) setTimer(r *record, at time.Duration) { c.timers.Set(&r.timer, r, roundUp(at)) }

// roundUp returns the next whole second, so that one wake-up a second serves
// any number of records.
func roundUp(at time.Duration) time.Duration { return at.Truncate(time.Second) + time.Second }

// store keeps a call's result, and drops the oldest ones if that takes too many
// bytes. sent says that the result is on its way to the caller.
//
// Just after a resume it drops a new result that was sent instead, because the
// old ones are those that callers are about to ask for again.
func (c *dedupCache) store(now time.Duration, r *record, res result, sent bool) {
	r.task = nil
	if sent && now < c.recoverUntil && res.size > 0 && c.bytes+res.size > c.maxBytes {
		res = replyLost
	}
	c.setResult(r, res)
	for c.bytes > c.maxBytes {
		c.setResult(c.answers.Front(), replyLost)
	}
}

// setResult replaces a record's result, and keeps answers and bytes up to date.
func (c *dedupCache) setResult(r *record, res result) {
	r.node.Remove()
	c.bytes += res.size - r.result.size
	res.buffer.retain()
	r.result.buffer.release()
	r.result = res
	if res.size > 0 {
		c.answers.PushBack(&r.node, r)
	}
}

// expire handles a record whose timer has fired. The answer is dropped at the
// call's deadline, and the record ForgetAfter later, unless the call still runs.
func (c *dedupCache) expire(now time.Duration, r *record) {
	if now < r.deadline {
		c.setTimer(r, r.deadline)
		return
	}
	if r.result.size > 0 {
		c.setResult(r, replyLost)
	}
	switch {
	case now < r.deadline+ForgetAfter:
		c.setTimer(r, r.deadline+ForgetAfter)
	case r.task != nil:
		c.setTimer(r, now+ForgetAfter)
	default:
		c.timers.Remove(&r.timer)
		delete(c.records, r.key)
		c.quotas.release(r.quota)
	}
}

func (c *dedupCache) clear() { *c = dedupCache{maxRecords: c.maxRecords, maxBytes: c.maxBytes} }
