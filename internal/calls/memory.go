package calls

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
)

const (
	// ForgetAfter is how long past its deadline a call is remembered.
	ForgetAfter = time.Minute
	// RecoveryPeriod is how long after a resume the answers from before it are kept
	// in preference to new ones. With default settings every caller has resumed
	// or expired by then.
	RecoveryPeriod = 10 * time.Second
)

// A memory holds the last call on each slot of each caller (rule 3).
type memory struct {
	records map[slotKey]*record
	apps    map[uint16]*account
	alarms  schedule[record]
	refused refusals

	kept         list[record] // those whose result takes bytes, oldest first
	bytes        int
	recoverUntil time.Duration

	maxRecords, maxBytes int
}

// A slotKey is a Caller and a Slot, without padding so that it hashes fast.
type slotKey [2]uint64

func keyOf(id wire.CallID) slotKey { return slotKey{id.Caller, uint64(id.Slot)} }

// An account is one calling app's share of the memory.
type account struct {
	records int
}

// A record is reused by each call on its slot.
type record struct {
	key      slotKey
	account  *account
	id       uint32
	deadline time.Duration
	task     *Task // until the call has finished
	result   result

	node  node[record]
	alarm alarm[record]
}

// A result is a payload or a failure.
type result struct {
	payload []byte
	failure *wire.Error
	size    int // 0 if keeping it costs nothing
}

var replyLost = result{failure: &wire.Error{
	Code: wire.CodeReplyLost, Message: "the call ran, and the provider no longer has its answer", MaybeRan: true,
}}

func (m *memory) account(app uint16) *account {
	a := m.apps[app]
	if a == nil {
		if m.apps == nil {
			m.apps, m.records = map[uint16]*account{}, map[slotKey]*record{}
		}
		a = &account{}
		m.apps[app] = a
	}
	return a
}

// add makes a record for a slot, or returns nil if the app has its fill.
func (m *memory) add(a *account, key slotKey) *record {
	if a.records >= m.maxRecords {
		return nil
	}
	a.records++
	r := &record{key: key, account: a}
	m.records[key] = r
	return r
}

// assign makes t the last call on r's slot.
func (m *memory) assign(r *record, t *Task) {
	m.replace(r, result{})
	r.id, r.deadline, r.task = t.ID.MessageID, t.Deadline, t
	// An alarm that comes too early is moved when it rings, so a busy slot
	// touches the schedule once per deadline and not once per call.
	if r.alarm.item == nil || r.alarm.at > roundUp(r.deadline) {
		m.remind(r, r.deadline)
	}
}

func (m *memory) remind(r *record, at time.Duration) { m.alarms.set(&r.alarm, r, roundUp(at)) }

// roundUp lets one wake-up a second serve any number of records.
func roundUp(at time.Duration) time.Duration { return at.Truncate(time.Second) + time.Second }

// keep stores a call's result. sent says that it is on its way to the caller.
func (m *memory) keep(now time.Duration, r *record, res result, sent bool) {
	r.task = nil
	if sent && now < m.recoverUntil && res.size > 0 && m.bytes+res.size > m.maxBytes {
		res = replyLost
	}
	m.replace(r, res)
	for m.bytes > m.maxBytes {
		m.replace(m.kept.first(), replyLost)
	}
}

func (m *memory) replace(r *record, res result) {
	if r.result.size > 0 {
		m.kept.remove(&r.node)
	}
	m.bytes += res.size - r.result.size
	r.result = res
	if res.size > 0 {
		m.kept.push(&r.node, r)
	}
}

// age deals with a record whose alarm has rung.
func (m *memory) age(now time.Duration, r *record) {
	if now < r.deadline {
		m.remind(r, r.deadline)
		return
	}
	if r.result.size > 0 {
		m.replace(r, replyLost)
	}
	switch {
	case now < r.deadline+ForgetAfter:
		m.remind(r, r.deadline+ForgetAfter)
	case r.task != nil:
		m.remind(r, now+ForgetAfter)
	default:
		m.alarms.remove(&r.alarm)
		delete(m.records, r.key)
		r.account.records--
	}
}

func (m *memory) clear() { *m = memory{maxRecords: m.maxRecords, maxBytes: m.maxBytes} }
