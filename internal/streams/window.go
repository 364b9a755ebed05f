package streams

import "time"

// A window is how far a stream lets the other end run ahead of its reader.
//
// One that is too small leaves a long link idle. One that is too large fills the
// queues on the way, and calls on the same connections wait behind it. Most of those
// queues are in kernels and proxies, where nothing can overtake. So the window is kept
// just large enough. The receiver times how long a grant takes to bring the first
// byte that it allows. While that stays near the shortest such time, nothing is
// queueing and the window doubles. Otherwise it is scaled to bring the time to a goal.
type window struct {
	size     int
	granted  int64 // the Limit that the other end is told, which never falls
	reserved int   // what it takes from the budget

	// These are about the grant that is being timed, if any.
	timing    bool
	timedFrom int64 // the Limit before it
	timedAt   time.Duration

	base   time.Duration // the shortest time that a grant has taken, or 0 before the first
	baseAt time.Duration // when that was
	// caution is how many more grants must be quick before the window doubles again.
	caution int
}

const (
	// A grant may take minSlack and an eighth of the base time longer than the base time.
	minSlack = 2 * time.Millisecond
	// quickGrants must be quick in a row, after a slow one, to show that the link has room.
	// A single one may be chance, and doubling a window that is large enough builds a queue.
	quickGrants = 3
	// baseLifetime is how long a base time can hold a window at its initial size.
	// After that, the link is taken to have become longer.
	baseLifetime = 10 * time.Second
	// budgetShare is the part of the free budget that one window may take, so that
	// streams which stop with a large window leave some for the others.
	budgetShare = 8
)

// grant offers the other end the room that reading has freed, once that is worth a segment.
func (s *Stream) grant(now time.Duration) {
	t, w := s.table, &s.window
	initial := t.limits.InitialWindow
	free := t.limits.Budget - t.receiveExtra + w.reserved
	w.size = min(w.size, initial+free/budgetShare)

	read := s.received - int64(s.in.size)
	if limit := read + int64(w.size); limit-w.granted >= int64(max(w.size/8, initial/2)) {
		if !w.timing {
			w.timing, w.timedFrom, w.timedAt = true, w.granted, now
		}
		w.granted = limit
		s.schedule()
	}
	s.reserve(int(w.granted - read))
}

// reserve records that the stream may have to hold n received bytes.
func (s *Stream) reserve(n int) {
	t, w := s.table, &s.window
	extra := max(n-t.limits.InitialWindow, 0)
	t.receiveExtra += extra - w.reserved
	w.reserved = extra
}

// timeArrival resizes the window if the n bytes that have just come end the timing of a grant.
func (s *Stream) timeArrival(now time.Duration, n int) {
	limits, w := &s.table.limits, &s.window
	if !w.timing || s.received+int64(n) <= w.timedFrom {
		return
	}
	w.timing = false
	took := max(now-w.timedAt, 1)
	if w.base == 0 || took < w.base || w.size == limits.InitialWindow && now-w.baseAt > baseLifetime {
		w.base, w.baseAt = took, now
	}
	slack := minSlack + w.base/8
	factor := max(float64(w.base+slack)/float64(took), 0.5)
	switch {
	case took >= w.base+slack/2:
		w.caution = quickGrants
	case w.caution > 0:
		w.caution--
	default:
		factor = 2
	}
	if s.in.size > w.size/2 {
		factor = min(factor, 1) // it is the reader that holds the stream up
	}
	w.size = min(max(int(float64(w.size)*factor), limits.InitialWindow), limits.MaxWindow)
}

// restartWindow forgets what was measured, since the stream may now take another path.
func (s *Stream) restartWindow() {
	w := &s.window
	w.size, w.timing, w.base, w.caution = s.table.limits.InitialWindow, false, 0, 0
}
