package calls

import (
	"maps"
	"math"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// refusals are the keyed calls that a provider had no room to record. If the
// refusal is lost, the resend must not run, here or elsewhere: later calls with
// its key may have run by then. So the provider counts them as held, and
// refuses them again.
//
// It keeps one range of MessageIds for each caller. That covers other calls as
// well, which is safe, since their resends are only refused.
type refusals struct {
	spans   map[uint64]span // by caller
	sweepAt int             // the number of spans at which the old ones are dropped
}

// A span is a range of MessageIds, with the time until which it is refused.
type span struct {
	first, last uint32
	until       time.Duration
}

const (
	// Beyond maxSpans callers, one span under the id allCallers covers all calls.
	maxSpans   = 1 << 20
	allCallers = math.MaxUint64 // no session has this id
)

// add widens the span of a call's caller to cover the call until the given time.
func (r *refusals) add(now time.Duration, id wire.CallID, until time.Duration) {
	if len(r.spans) >= r.sweepAt {
		maps.DeleteFunc(r.spans, func(_ uint64, s span) bool { return s.until <= now })
		r.sweepAt = 2*len(r.spans) + 16
	}
	if r.spans == nil {
		r.spans = map[uint64]span{}
	}
	s, known := r.spans[id.Caller]
	if !known && len(r.spans) >= maxSpans {
		id.Caller, s = allCallers, r.spans[allCallers]
	}
	switch {
	case s.until <= now:
		s.first, s.last = id.MessageID, id.MessageID
	case before(id.MessageID, s.first):
		s.first = id.MessageID
	case before(s.last, id.MessageID):
		s.last = id.MessageID
	}
	s.until = max(s.until, until)
	r.spans[id.Caller] = s
}

// claim reports whether the call may have been refused. If so, it keeps the span
// for as long as any call can last. The router acts on the answer, and may send
// here a call that ran elsewhere, which must then still be refused.
func (r *refusals) claim(now time.Duration, id wire.CallID) bool {
	for _, caller := range [...]uint64{id.Caller, allCallers} {
		s := r.spans[caller]
		if now < s.until && (caller == allCallers || !before(id.MessageID, s.first) && !before(s.last, id.MessageID)) {
			s.until = max(s.until, now+wire.MaxTimeout+ForgetAfter)
			r.spans[caller] = s
			return true
		}
	}
	return false
}
