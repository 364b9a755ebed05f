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

// A departure is what an instance needs in order to leave cleanly.
type departure struct {
	// inherited says that the instance may have run calls in an earlier term.
	inherited bool
	// callers has the sessions whose calls it was sent or asked about, each with the
	// mark that it must confirm. That is 0 until the instance is done with those calls.
	callers map[*Session]uint64
	pruneAt int // the size of callers at which the ended sessions are next removed
	// Once it is leaving its window stays 0. Once Leave has finished, the callers for which
	// its departure counts are settled, so it is not even sent the calls that it holds.
	leaving, finished bool
}

// noteCaller records that the instance may hold a call of the session's.
func (d *departure) noteCaller(s *Session) {
	if s.forMailbox {
		return // a message is delivered at least once
	}
	d.callers[s] = 0
	if len(d.callers) > d.pruneAt {
		maps.DeleteFunc(d.callers, func(s *Session, _ uint64) bool { return s.confirmed.Load() == allConfirmed })
		d.pruneAt = 2 * len(d.callers)
	}
}

// Drained reports whether the session has services and has closed its window.
func (s *Session) Drained() bool {
	s.app.mu.Lock()
	defer s.app.mu.Unlock()
	return s.instance != nil && s.instance.window == 0
}

// Leave prepares the end of a session that is drained, and is called again until it
// is done. That is when no caller is worth waiting for, or at the deadline. It then
// returns the callers that may lack an answer of the session's. If they are more
// than fsm.MaxUnconfirmed, it may leave some out.
func (s *Session) Leave(b Batch, deadline time.Duration) (unconfirmed []uint64, done bool) {
	a, in := s.app, s.instance
	// These are read first. The resends of a session that is no longer among them
	// have all come, so the instance has noted it if it matters.
	var callers []*Session
	if in.departure.inherited {
		callers = a.scheduler.unconfirmedInherited(b, s)
	}

	a.mu.Lock()
	in.departure.leaving = true
	in.setWindow(0)
	a.rebalance(b, in)
	mark := a.scheduler.marks.Add(1)
	marked, waiting := in.markCallers(mark)
	callers = slices.DeleteFunc(append(callers, waiting...), func(caller *Session) bool { return caller == s })
	awaited := func(caller *Session) bool { return caller.mayConfirmSoon(b.Now()) }
	done = b.Now() >= deadline || !slices.ContainsFunc(callers, awaited)
	in.departure.finished = in.departure.finished || done
	a.unlock(b)

	if !done {
		for _, caller := range marked {
			caller.requestReceipt(b, mark)
		}
		return nil, false
	}
	for _, caller := range callers {
		unconfirmed = append(unconfirmed, caller.id)
	}
	slices.Sort(unconfirmed)
	unconfirmed = slices.Compact(unconfirmed)
	return unconfirmed[:min(len(unconfirmed), fsm.MaxUnconfirmed+1)], true
}

// mayConfirmSoon reports whether a departure should wait for the session's receipt.
func (s *Session) mayConfirmSoon(now time.Duration) bool {
	return !s.noReceipts.Load() && now-absenceLimit < time.Duration(s.detachedAt.Load())
}

// markCallers gives the mark to the callers that have none and whose calls the
// instance is done with. It returns those, in order of id, and all callers that
// have yet to confirm.
func (in *instance) markCallers(mark uint64) (marked, waiting []*Session) {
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
	for caller, needed := range callers {
		confirmed := caller.confirmed.Load()
		if confirmed == allConfirmed || needed != 0 && confirmed >= needed {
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
	return max(a.lastDeparture, a.unconfirmed[c.id.Caller]) > c.epoch
}
