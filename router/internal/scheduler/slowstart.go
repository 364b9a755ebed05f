package scheduler

import "time"

// A slowStart gives a new instance a growing part of its window, of its turns and of its keys
// (steering rule 6). The window alone would hold back nothing under a light load.
type slowStart struct {
	began, duration time.Duration
	percent         int // of its full share, from firstPercent to 100
	fullWindow      int // as its client has stated it
	credit          int // the percents of a turn that it has gathered
}

const firstPercent = 10

func (s *slowStart) starting() bool { return s.percent < 100 }

// advance sets percent for the time.
func (s *slowStart) advance(now time.Duration) {
	s.percent = 100
	if elapsed := max(now-s.began, 0); elapsed < s.duration {
		s.percent = firstPercent + int((100-firstPercent)*elapsed/s.duration)
	}
}

// reducedWindow rounds up, so that only a window of 0 takes no call.
func (s *slowStart) reducedWindow() int { return (s.fullWindow*s.percent + 99) / 100 }

// takeTurn reports whether the instance takes the call whose turn it has.
func (s *slowStart) takeTurn() bool {
	s.credit += s.percent
	taken := s.credit >= 100
	s.credit %= 100
	return taken
}

// advanceSlowStart gives the instance the share that is now due, if it is starting.
func (a *app) advanceSlowStart(b Batch, in *instance) {
	p := in.profile
	if !p.starting() {
		return
	}
	p.advance(b.Now())
	in.setWindow(p.fullWindow)
	if !p.starting() {
		a.noteChanged(b, in)
	}
	a.fillWindow(b, in)
}

// SetAge says how long ago the session began, so that a new leader goes on with its slow start
// from where it was.
func (s *Session) SetAge(b Batch, age time.Duration) {
	if in := s.instance; in != nil && in.profile != nil {
		s.app.mu.Lock()
		defer s.app.unlock(b)
		in.profile.began = b.Now() - max(age, 0)
		s.app.advanceSlowStart(b, in)
	}
}

// candidates are instances that take calls, of which some may be in their slow start.
type candidates struct {
	all, started []*instance // the latter are past it
	// These two are where leastLoaded goes on in each.
	cursor, startedCursor int
}

func (cs *candidates) add(in *instance) {
	cs.all = append(cs.all, in)
	if !in.profile.starting() {
		cs.started = append(cs.started, in)
	}
}

// choose returns the one that should get a call without a key, or nil if none has room.
func (cs *candidates) choose() *instance {
	in := leastLoaded(cs.all, &cs.cursor)
	if in == nil || !in.profile.starting() {
		return in
	}
	taken := in.profile.takeTurn()
	if taken {
		return in
	}
	if other := leastLoaded(cs.started, &cs.startedCursor); other != nil {
		return other
	}
	return in
}

// chooseForKey returns the one for a key, or nil if there is none. A starting instance takes
// over its keys a few at a time, and gives none back.
func (cs *candidates) chooseForKey(key uint64) *instance {
	in := rendezvous(cs.all, key)
	if len(cs.started) > 0 && int(mix(^key)%100) >= in.profile.percent {
		return rendezvous(cs.started, key)
	}
	return in
}
