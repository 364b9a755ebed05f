package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
)

// An instance that leaves takes its memory of calls with it. If one of its answers
// is lost afterwards, nobody can tell the resent call from one that never ran. So
// before a drained instance's session ends, its callers confirm that they have all
// its answers (receipt.go). The departure then counts only for those that have
// not (failover rule 11).

// absenceLimit is how long a detached caller holds a departure up. One that has
// calls in flight comes back sooner, unless it is dead.
const absenceLimit = 2 * time.Second

// resendSlack is how long after a call's deadline a resend of it may still arrive. A
// provider allows as much before it forgets the call (failover rule 3).
const resendSlack = time.Minute

// A departure is what an instance needs in order to leave cleanly.
type departure struct {
	// inherited says that the instance may have run calls in an earlier term.
	inherited bool
	// callers has the sessions whose calls it was sent or asked about, each with the
	// mark that it must confirm. That is 0 until the instance is done with those calls.
	callers map[*Session]uint64
	// lastCaller is the id of one that is among them with no mark, or 0. Its calls need no look-up.
	lastCaller uint64
	pruneAt    int // the size of callers at which those that can resend nothing are next removed
	// Once it is leaving its window stays 0. Once Leave has finished, the callers for which
	// its departure counts are settled, so it is not even sent the calls that it holds.
	leaving, finished bool
}

// noteCaller records that the instance may hold the call. That is needless for a message,
// which is delivered at least once, and for a leg, for which every departure counts.
func (d *departure) noteCaller(b Batch, c *call) {
	if c.caller.forMailbox || c.leg != nil || c.caller.id == d.lastCaller {
		return
	}
	if d.callers == nil {
		d.callers = make(map[*Session]uint64)
	}
	if len(d.callers) >= d.pruneAt {
		now := b.Now()
		maps.DeleteFunc(d.callers, func(s *Session, _ uint64) bool { return !s.mayResend(now) })
		d.pruneAt = 2 * (len(d.callers) + 1)
	}
	d.callers[c.caller], d.lastCaller = 0, c.caller.id
}

// noteDeadline records that the session may resend a call until its deadline. It rounds
// up, so that most calls change nothing. s.mu must be held.
func (s *Session) noteDeadline(deadline time.Duration) {
	if until := deadline + resendSlack; int64(until) > s.resendsUntil.Load() {
		s.resendsUntil.Store(int64(until + time.Second))
	}
}

// mayResend reports whether a resend may yet come of any call that the session has made in
// this term. So a departure need not ask the many endpoints that called it long ago.
func (s *Session) mayResend(now time.Duration) bool {
	return s.confirmed.Load() != allConfirmed && int64(now) < s.resendsUntil.Load()
}

// Drained reports whether the session has services and has closed its window.
func (s *Session) Drained() bool {
	s.app.mu.Lock()
	defer s.app.mu.Unlock()
	return s.instance != nil && s.instance.window == 0
}

// Leave prepares the end of a session that is drained, and is called again until it
// is done. That is when no caller is worth waiting for, or at the deadline. It returns
// nil until then, and at last the command to commit, with the callers that may lack an
// answer of the session's. If they are more than fsm.MaxUnconfirmed, it may leave some out.
func (s *Session) Leave(b Batch, deadline time.Duration) *fsm.Leave {
	a, in := s.app, s.instance
	// These are read first. The resends of a session that is no longer among them
	// have all come, so the instance has noted it if it matters.
	var inherited []*Session
	var unasked unaskedEndpoints
	if in.departure.inherited {
		inherited, unasked = a.scheduler.unconfirmedInherited(b, s), a.scheduler.unasked
	}

	a.mu.Lock()
	in.departure.leaving = true
	a.changeWindow(b, in, 0)
	mark := a.scheduler.marks.Add(1)
	marked, callers := in.markCallers(b.Now(), mark)
	callers = slices.DeleteFunc(callers, func(caller *Session) bool { return caller == s })
	awaited := func(caller *Session) bool { return caller.mayConfirmSoon(b.Now()) }
	worthWaiting := b.Now() < unasked.backBy || slices.ContainsFunc(callers, awaited) || slices.ContainsFunc(inherited, awaited)
	done := !worthWaiting || b.Now() >= deadline
	in.departure.finished = in.departure.finished || done
	a.unlock(b)

	if !done {
		for _, caller := range marked {
			caller.requestReceipt(b, mark)
		}
		return nil
	}
	if unasked.epoch == 0 { // otherwise Before covers them
		callers = append(callers, inherited...)
	}
	var ids []uint64
	for _, caller := range callers {
		ids = append(ids, caller.id)
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	return &fsm.Leave{ID: s.id, Unconfirmed: ids[:min(len(ids), fsm.MaxUnconfirmed+1)], Before: unasked.epoch}
}

// unaskedEndpoints are the endpoints' sessions that a term has inherited, if they are too many
// to ask for receipts. Most are idle, and some may not notice the failover for a minute.
// So the departure of an inherited instance counts instead for all calls of earlier terms,
// which is all that those receipts would have been about. With the zero value all are asked.
type unaskedEndpoints struct {
	epoch  uint32        // the first of this term
	backBy time.Duration // when those with calls in flight have resent them
}

// noteUnasked decides, from the state that the term begins with, whether its endpoints are asked.
func (s *Scheduler) noteUnasked(b Batch, whole *fsm.Change) {
	named := 0
	for _, record := range whole.Started {
		if record.Endpoint != "" {
			named++
		}
	}
	if named > s.limits.AskedEndpoints {
		s.unasked = unaskedEndpoints{epoch: whole.Epoch, backBy: b.Now() + absenceLimit}
	}
}

// includes reports whether an inherited session is one of them.
func (u unaskedEndpoints) includes(s *Session) bool { return u.epoch != 0 && s.endpoint != "" }

// mayConfirmSoon reports whether a departure should wait for the session's receipt.
func (s *Session) mayConfirmSoon(now time.Duration) bool {
	return !s.noReceipts.Load() && now-absenceLimit < time.Duration(s.detachedAt.Load())
}

// markCallers gives the mark to the callers that have none and whose calls the
// instance is done with. It returns those, in order of id, and all callers that
// have yet to confirm.
func (in *instance) markCallers(now time.Duration, mark uint64) (marked, waiting []*Session) {
	busy := make(map[*Session]bool)
	for c := range in.pending.All {
		busy[c.caller] = true
	}
	for _, d := range in.probe.doubts {
		if d.call != nil {
			busy[d.call.caller] = true
		}
	}
	callers := in.departure.callers
	in.departure.lastCaller = 0
	for caller, needed := range callers {
		if !caller.mayResend(now) || needed != 0 && caller.confirmed.Load() >= needed {
			delete(callers, caller)
			continue
		}
		waiting = append(waiting, caller)
		if needed == 0 && !busy[caller] {
			callers[caller] = mark
			marked = append(marked, caller)
		}
	}
	slices.SortFunc(marked, func(x, y *Session) int { return cmp.Compare(x.id, y.id) })
	return marked, waiting
}

// unconfirmedInherited returns the sessions from earlier terms that may still resend
// a call from then, except one. It stops once they are more than fsm.MaxUnconfirmed.
// Its first call asks all of them for a receipt.
func (s *Scheduler) unconfirmedInherited(b Batch, except *Session) (sessions []*Session) {
	s.askInherited.Do(func() {
		s.leafMu.Lock()
		all := slices.Collect(s.inherited.All)
		s.leafMu.Unlock()
		mark := s.marks.Add(1)
		for _, session := range all {
			session.requestReceipt(b, mark)
		}
	})
	s.leafMu.Lock()
	defer s.leafMu.Unlock()
	for session := range s.inherited.All {
		if len(sessions) > fsm.MaxUnconfirmed {
			break
		}
		if session != except {
			sessions = append(sessions, session)
		}
	}
	return sessions
}

// departedSince reports whether an instance that may have run the call has left
// since it was first sent (failover rules 5 and 11).
func (a *app) departedSince(c *call) bool {
	if c.endpoint != nil {
		return a.endpointDepartedSince(c)
	}
	return max(a.lastDeparture, a.unconfirmed[c.id.Caller]) > c.epoch
}
