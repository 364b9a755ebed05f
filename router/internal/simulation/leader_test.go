package simulation

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// A leader drives a scheduler for one term, as package router does.
type leader struct {
	w         *world
	term      uint64
	scheduler *scheduler.Scheduler
	commits   pipe // from the replicated state
	sessions  []*session
	conns     []*conn
	dead      bool
	group     []groupedCommand // the commands that are gathering
	accepts   bool             // whether it takes new connections
	elected   time.Duration
	steering  steeringView
}

// A session is a leader's view of one replicated session.
type session struct {
	*fsm.Session
	scheduled *scheduler.Session
	conn      *conn // nil while detached
	last      *conn // the latest connection that it has had
	narrowed  bool  // whether this leader has given it narrowScope
	sessionHistory
}

func (l *leader) String() string { return fmt.Sprint("leader", l.term) }

// apply commits a command in a term, and has its changes reach the leader after a delay.
func (w *world) apply(cmd fsm.Command, term uint64) (fsm.Result, error) {
	data, err := fsm.Encode(cmd)
	if err != nil {
		panic(err)
	}
	w.index++
	result, err := w.state.Apply(w.index, term, data)
	for w.feed != nil && len(w.feed.Changes()) > 0 {
		change := <-w.feed.Changes()
		w.noteDepartures(change)
		w.noteGroup(change)
		l := w.leaders[change.State.Term()-1]
		if cmd.Begin == nil {
			l.afterCommits(func() { l.applyChange(*change) })
		}
	}
	return result, err
}

// elect starts the leader of the next term.
func (w *world) elect() {
	l := &leader{
		w: w, term: uint64(len(w.leaders) + 1), scheduler: scheduler.New(w.Limits),
		commits: pipe{w: w, brokenAt: never}, accepts: true, elected: w.now,
	}
	w.leaders = append(w.leaders, l)
	w.log(l, "is elected")
	if _, err := w.apply(fsm.Command{Begin: &fsm.Begin{}}, l.term); err != nil {
		panic(err)
	}
	if w.feed != nil {
		w.feed.Close()
	}
	whole, feed := w.state.Subscribe()
	w.feed = feed
	l.applyChange(*whole)
	for _, s := range l.sessions {
		s.inherited = true
	}
	for app := firstTarget; app < firstTarget+uint16(w.Targets) && l.term > 1; app++ {
		if l.find(func(s *session) bool {
			return s.AppID == app && s.Sn != 0 && slices.Contains(s.Services, idempotentOffer)
		}) == nil {
			w.reach(unoffered)
		}
	}
	l.tick()
}

// afterCommits runs do when the leader has heard of all commits so far.
func (l *leader) afterCommits(do func()) {
	l.commits.busyUntil = max(l.commits.busyUntil, l.w.now+l.w.spread(l.w.Commit))
	l.commits.send(func() {
		if !l.dead {
			do()
		}
	})
}

func (l *leader) tick() {
	if !l.dead {
		select {
		case <-l.scheduler.TickDue():
			l.scheduler.Tick(l)
		default:
		}
		l.advanceEpochIfDue()
		l.w.after(20*ms, l.tick)
	}
}

// commit applies a command after a delay. It fails if another leader has been elected meanwhile.
func (l *leader) commit(cmd fsm.Command, then func(fsm.Result, error)) {
	cmd.Term = l.term
	l.w.after(l.w.spread(l.w.Commit), func() {
		result, err := l.w.apply(cmd, l.w.leader().term)
		l.afterCommits(func() { then(result, err) })
	})
}

func (l *leader) endSession(id uint64, reason string) {
	l.commit(fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{id}, Reason: reason}}, func(fsm.Result, error) {})
}

func (l *leader) applyChange(change fsm.Change) {
	l.steering.follow(change)
	l.scheduler.Apply(l, change)
	for _, ending := range change.Ended {
		s := l.find(func(s *session) bool { return s.ID == ending.Session.ID })
		l.w.log(l, "session %d has ended: %s; epoch %d", s.ID, ending.Reason, change.Epoch)
		l.w.reach("a session ended: " + ending.Reason)
		l.sessions = slices.DeleteFunc(l.sessions, func(other *session) bool { return other == s })
		if s.conn != nil && ending.Reason == fsm.ReasonReplaced {
			s.conn.goAway(wire.CodeReplaced)
		} else if s.conn != nil {
			s.conn.goAway(wire.CodeExpired)
		}
	}
	for _, record := range change.Started {
		s := &session{Session: record, scheduled: l.scheduler.Session(record.ID)}
		l.sessions = append(l.sessions, s)
		if record.SlowStart != 0 {
			s.scheduled.SetAge(l, l.w.now-time.Duration(record.Started.UnixNano()))
		}
		l.expireAfter(s, l.w.Grace+l.w.Detection)
	}
}

// expireAfter ends a session unless it gets a new connection within the grace period.
func (l *leader) expireAfter(s *session, grace time.Duration) {
	if last := s.last; !l.w.RoutersOnly {
		l.w.after(grace, func() {
			if s.last == last && !l.dead {
				l.endSession(s.ID, fsm.ReasonExpired)
			}
		})
	}
}

func (l *leader) find(match func(*session) bool) *session {
	if i := slices.IndexFunc(l.sessions, match); i >= 0 {
		return l.sessions[i]
	}
	return nil
}

// login resumes the session with the token, or commits a new one.
func (l *leader) login(c *conn, token string, resume bool, window int) {
	c.window = window
	byToken := func(s *session) bool { return s.Token == token }
	if s := l.find(byToken); s != nil && l.lacksQuorumFor(c.client) {
		c.goAway(wire.CodeUnavailable)
		return
	} else if s != nil || resume {
		l.attach(c, s)
		return
	}
	r := c.client.role
	login := &fsm.Login{Session: fsm.Session{ID: l.w.newID(), AppID: r.app, Sn: r.sn, Token: token, Services: r.offers}}
	login.Session.Endpoint, login.Session.Several, login.Session.CallOnly = r.endpoint, r.several, r.endpoint != "" && r.offers == nil
	login.Session.Labels, login.Session.Standby, login.Session.SlowStart = r.labels, r.standby, r.slowStart
	login.Session.Started = time.Unix(0, int64(l.w.now)).UTC()
	if holder := l.find(func(s *session) bool { return s.Sn == r.sn && s.conn == nil }); holder != nil {
		login.Evict = holder.ID
	}
	l.commitSession(fsm.Command{Login: login}, r.offers != nil && r.endpoint == "", func(err error) {
		if err != nil {
			c.goAway(wire.CodeUnavailable)
		} else if !c.closed {
			l.attach(c, l.find(byToken))
		}
	})
}

// attach makes c the session's connection, unless a newer one has that already.
func (l *leader) attach(c *conn, s *session) {
	if s == nil {
		c.goAway(l.refusalOfResume(c.client.role))
		return
	}
	former := s.conn
	if former != nil && former.id > c.id {
		c.goAway(wire.CodeUnavailable)
		return
	}
	l.w.log(l, "attaches %v as session %d, instance %d, window %d", c, s.ID, s.Sn, c.window)
	c.session, s.conn, s.last = s, c, c
	s.openSince, c.judged = l.w.now, map[wire.CallID]*call{}
	limits := l.w.Limits
	welcome := wire.Welcome{
		Session: s.ID, AppID: s.AppID, Sn: s.Sn, Epoch: l.scheduler.Epoch(),
		Slots: limits.Slots, Bytes: limits.Bytes, MaxPayload: limits.MaxPayload,
	}
	c.welcome(&welcome)
	features := scheduler.Features{Receipts: !c.client.noReceipts, Streams: !c.client.noStreams, Endpoints: !c.client.noStreams}
	s.setScope(l, c.scope)
	s.scheduled.Attach(l, c, c.window, features, nil)
	if former != nil {
		l.w.reach("a login replaced a standing connection")
		former.goAway(wire.CodeMoved)
	}
}

func (l *leader) closed(c *conn) {
	if c.closed {
		return
	}
	c.closed = true
	if s := c.session; s != nil && s.conn == c && !l.dead {
		l.w.log(l, "detaches %v", c)
		s.conn, s.detachedAt = nil, l.w.now
		s.scheduled.Detach(l, c)
		l.expireAfter(s, l.w.Grace)
	}
}

func (l *leader) receive(c *conn, f wire.Frame) {
	w := l.w
	w.log(l, "from %v: %v", c, frameText(f))
	if h := f.Header(); h.IsControl() && len(f.Body()) > 0 {
		w.reach("an instance held a call in doubt")
	} else if !h.IsControl() && (h.Kind == wire.KindResponse || h.Kind == wire.KindError) {
		c.inFlight--
		id, _ := identify(f)
		delete(c.keys, id)
	}
	l.noteSteering(c, f)
	err := c.session.scheduled.Handle(l, c, f)
	switch {
	case errors.Is(err, scheduler.ErrSlow):
		w.reach("a connection was closed as slow")
		w.after(scheduler.SlowLinger, func() { c.goAway(wire.CodeSlow) })
	case err != nil:
		w.violate(malformed, "%v refused a frame of %v: %v", l, c, err)
	}
}

// Now implements scheduler.Batch.
func (l *leader) Now() time.Duration { return l.w.now }

// Send implements scheduler.Batch.
func (l *leader) Send(to scheduler.Conn, f wire.Frame) {
	c, f := to.(*conn), slices.Clone(f)
	l.w.log(l, "to %v: %v", c, frameText(f))
	h := f.Header()
	if h.Kind == wire.KindOpen || h.Kind == wire.KindStream {
		l.checkStreamFrame(c, f)
	}
	if isRequest(h) {
		l.checkDispatch(c, h)
		l.checkSentAhead(c, f)
		l.checkSteering(c, f)
	}
	c.deliver(f)
}

// SendAll implements scheduler.Batch.
func (l *leader) SendAll(to []scheduler.Conn, f wire.Frame) {
	for _, c := range to {
		l.Send(c, f)
	}
}

// isRequest reports whether a frame is a call's REQUEST or OPEN.
func isRequest(h wire.Header) bool {
	return !h.IsControl() && (h.Kind == wire.KindRequest || h.Kind == wire.KindOpen)
}

// checkDispatch checks that only a resent call goes beyond an instance's window.
func (l *leader) checkDispatch(c *conn, h wire.Header) {
	if l != l.w.leader() {
		l.w.reach("a deposed leader handed out a call")
	}
	c.inFlight++
	switch {
	case c.inFlight <= c.window:
	case h.Flags&wire.FlagRetry != 0:
		l.w.reach("a resent call went beyond a window")
	default:
		l.w.violate(overrun, "%v has %d calls at %v, whose window is %d", l, c.inFlight, c, c.window)
	}
}

// checkSentAhead checks that the calls which wait behind their key at an instance
// take at most a third of its window.
func (l *leader) checkSentAhead(c *conn, f wire.Frame) {
	id, key := identify(f)
	if key == "" || f.Header().Flags&wire.FlagRetry != 0 {
		return
	}
	running := slices.Compact(slices.Sorted(maps.Values(c.keys)))
	c.keys[id] = key
	if !slices.Contains(running, key) {
		return
	}
	l.w.reach("a keyed call was sent ahead of its turn")
	if ahead := len(c.keys) - len(running); ahead > c.window/3 {
		l.w.violate(overrun, "%v has %d calls behind their keys at %v, whose window is %d", l, ahead, c, c.window)
	}
}

// identify returns the id and the key of the call that a frame belongs to.
func identify(f wire.Frame) (id wire.CallID, key string) {
	e, _ := f.Envelope()
	return wire.CallID{Caller: e.Caller, Slot: e.Slot, MessageID: f.Header().MessageID}, string(e.Key)
}
