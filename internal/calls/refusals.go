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
	spans   map[uint64]span
	sweepAt int // the number of spans at which the old ones are dropped
}

type span struct {
	first, last uint32
	until       time.Duration
}

const (
	// Beyond maxSpans callers, the span of everyone covers all calls.
	maxSpans = 1 << 20
	everyone = math.MaxUint64 // no session has this id
)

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
		id.Caller, s = everyone, r.spans[everyone]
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

// claim reports whether the call may be one of them. The answer then stands for
// as long as any call can last, because the router acts on it: it may bring here
// a call that ran elsewhere.
func (r *refusals) claim(now time.Duration, id wire.CallID) bool {
	for _, caller := range [...]uint64{id.Caller, everyone} {
		s := r.spans[caller]
		if now < s.until && (caller == everyone || !before(id.MessageID, s.first) && !before(s.last, id.MessageID)) {
			s.until = max(s.until, now+wire.MaxTimeout+ForgetAfter)
			r.spans[caller] = s
			return true
		}
	}
	return false
}
