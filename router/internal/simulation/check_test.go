package simulation

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// The kinds of violation.
const (
	duplicate = "duplicate"
	misorder  = "misorder"
	corrupt   = "corrupt stream"
	forbidden = "forbidden"
	deniedRun = "denied run"
	mixUp     = "mix-up"
	failed    = "needless failure"
	hang      = "hang"
	overrun   = "overrun"
	leak      = "leak"
	malformed = "malformed frame"
	panicked  = "panic"
)

type violation struct{ kind, detail string }

func (w *world) violate(kind, format string, args ...any) {
	v := violation{kind, fmt.Sprintf(format, args...)}
	w.violations = append(w.violations, v)
	w.log("VIOLATED", "%s: %s", v.kind, v.detail)
}

// started checks a run as it starts.
func (w *world) started(k *call, by *client, t *calls.Task) {
	switch {
	case k.isBroadcast():
		w.checkBroadcastRun(k)
	case len(k.runs) > 1 && k.idempotent():
		w.reach("an idempotent call ran twice")
	case len(k.runs) > 1:
		w.violate(duplicate, "call %v ran at %v and again at %v", k, k.runs[0].by, by)
	}
	if t.ID != k.ID() {
		w.violate(mixUp, "%v knows call %v as %v, and its caller as %v", by, k, t.ID, k.ID())
	}
	w.checkRenewal(k)
	w.checkNames(k, by, t.Header, t.Endpoint)
	if !k.isTarget(by) || t.Header.FromID != k.caller.app || !bytes.Equal(t.Key, k.Key) || !bytes.Equal(t.Payload, k.Payload) {
		w.violate(mixUp, "%v got call %v as %+v", by, k, t.Header)
	}
	if by.running > w.Window {
		w.violate(overrun, "%v runs %d handlers with a window of %d", by, by.running, w.Window)
	}
}

// finished checks a call's result as its caller gets it.
func (w *world) finished(k *call) {
	w.log(k.caller, "GETS for %v: %s %v", k, k.Answer, k.Err)
	k.done = true
	if k.Offer != nil {
		streamed := w.settleOffer(k)
		if streamed {
			return
		}
	} else if k.end != nil {
		k.end.opened()
	}
	if k.Err != nil {
		w.reach("a call failed: " + k.Err.Code)
		if k.Err.Code == wire.CodeDeadline && k.Sent() && !k.Err.MaybeRan && !k.ByRouter {
			w.reach("an expired call learned that it had not run")
		}
		if k.Err.Code == wire.CodeDeadline && !k.shortDeadline {
			w.violate(hang, "call %v had no answer in %v", k, longTimeout)
		} else if !w.expectedError(k) {
			w.violate(failed, "call %v: %v", k, k.Err)
		}
		return
	}
	if k.isBroadcast() {
		w.checkBroadcastAnswer(k)
		return
	}
	for _, r := range k.runs {
		if r.end != 0 && (k.Stream != nil || bytes.Equal(r.answer, k.Answer)) {
			k.answered = r
			return
		}
	}
	w.violate(mixUp, "call %v got the answer %q, which none of its runs gave", k, k.Answer)
}

// expectedError reports whether the schedule has a cause for the call's error.
func (w *world) expectedError(k *call) bool {
	switch k.Err.Code {
	case wire.CodeDeadline:
		return w.now >= k.Deadline
	case wire.CodeCanceled:
		return k.cancelled
	case wire.CodeHandler:
		return slices.ContainsFunc(k.runs, func(r *run) bool { return r.by.brokenUntil != 0 })
	case wire.CodeReplyLost:
		return w.MaxAnswerBytes > 0
	case wire.CodeUnsupported:
		return k.Stream != nil && w.SomeWithoutStreams
	case wire.CodeNotAuthorized:
		return w.mayBeForbidden(k)
	case wire.CodeOverloaded:
		if k.ByRouter {
			return k.Key == nil && (w.Limits.AppBytes < 1<<20 || w.Limits.AppRate < 1<<20)
		}
		return w.MaxRecords > 0
	case wire.CodeNotFound, wire.CodeNoService:
		return !w.RoutersOnly && k.Key == nil && k.Flags&wire.FlagWait == 0 && len(k.Endpoint) == 0
	case wire.CodeOffline:
		return w.wasOffline[string(k.Endpoint)] && k.Key == nil && k.Flags&wire.FlagWait == 0
	case wire.CodeOutcomeUnknown:
		return !w.RoutersOnly && (!k.ByRouter || w.expectedDoubt(k))
	}
	return false
}

const unoffered = "a leader began with no instance of a service"

// check looks at the whole history, and at what is left when it is over.
func (w *world) check() {
	type orderKey struct {
		caller *client
		to     address
		key    string
	}
	earlier := map[orderKey][]*call{}
	for _, k := range w.calls {
		w.checkNotRun(k)
		switch {
		case !k.done && !k.caller.dead:
			w.violate(hang, "call %v never finished", k)
		case k.done && k.Err != nil && !k.Err.MaybeRan && len(k.runs) > 0:
			w.violate(deniedRun, "call %v ran at %v, and failed with maybe_ran false: %v", k, k.runs[0].by, k.Err)
		case k.answered != nil && k.Key != nil:
			id := orderKey{k.caller, k.address(), string(k.Key)}
			for _, before := range earlier[id] {
				w.checkOrder(before, k)
			}
			earlier[id] = append(earlier[id], k)
		}
	}
	w.checkStreams()
	if held := w.leader().scheduler.Usage(); held != (scheduler.Usage{}) {
		w.violate(leak, "the scheduler still holds %+v", held)
	} else if !w.settled() {
		w.violate(hang, "the clients never came to rest")
	}
	w.checkCachesEmpty()
}

// checkOrder checks that a ran before b, which has the same caller and key. Only
// the first start of an idempotent call counts, since a repeat can come after later calls.
func (w *world) checkOrder(a, b *call) {
	first, second := a.runs[0], b.runs[0]
	if first.by != second.by {
		w.reach("a key moved between instances")
	}
	switch {
	case second.start < first.start && a.refusedByProvider && a.Service != plainService:
		// The instance that refused it is gone, so to the router this is a repeat.
		w.reach("an idempotent call that was turned away ran out of order")
	case second.start < first.start:
		w.violate(misorder, "call %v started at %v before call %v did at %v", b, second.by, a, first.by)
	case a.Streamed && first.by != second.by:
		// Only its own instance knows that a call with a large answer still runs.
	case a.Service == plainService && b.Service == plainService && second.start < first.end:
		w.violate(misorder, "call %v started at %v while call %v ran at %v", b, second.by, a, first.by)
	}
}

// checkCachesEmpty checks that every provider forgets its calls in the end.
func (w *world) checkCachesEmpty() {
	for _, c := range w.clients {
		if c.dead {
			continue
		}
		c.Expire(w.now + 2*longTimeout + calls.ForgetAfter)
		if records, size := c.Provider.CacheSize(); records+size > 0 {
			w.violate(leak, "%v still remembers %d calls and %d bytes", c, records, size)
		}
	}
}
