package router

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
	"github.com/soe-router/soe/socket"
)

// A term is this node's time as the leader. It starts with an empty routing
// state and every session detached, and follows the replicated state from there.
type term struct {
	router   *Router
	number   uint64
	core     *scheduler.Scheduler
	ctx      context.Context
	cancel   context.CancelFunc
	follower follower
	mail     mail
	// enforcing makes an admin's change wait for a check that is under way.
	enforcing sync.Mutex

	dispatchers dispatchers

	// mu is taken before the core's locks, and never for a call or a heartbeat.
	mu       sync.Mutex
	apps     map[string]*app
	appsByID map[uint16]*app
	sessions map[uint64]*session
	bans     blacklist
	conns    map[*conn]struct{}
	watchers map[*conn]*watcher
	closed   []adminapi.Session // the connections that closed last, oldest first
	// recheck is when sessions must next be held against bans and keys.
	recheck time.Time
}

// An app is an entry of the registry with its sessions.
type app struct {
	*fsm.App
	byToken map[string]*session
	bySn    map[uint8]*session
	logins  *rate.Limiter
}

// A session is a replicated session with what only the leader knows of it.
type session struct {
	*fsm.Session
	app   string
	route *scheduler.Session

	// These are guarded by the term's lock.
	conn          *conn // nil while detached
	from          origin
	key           []byte // the public key of its last login, if that was in this term
	lastHeartbeat time.Time
	expires       time.Time // while detached
}

func (r *Router) startTerm(number uint64) *term {
	t := &term{
		router: r, number: number, core: scheduler.New(r.cfg.Limits.routing()),
		apps: make(map[string]*app), appsByID: make(map[uint16]*app), sessions: make(map[uint64]*session),
		conns: make(map[*conn]struct{}), watchers: make(map[*conn]*watcher),
	}
	t.ctx, t.cancel = context.WithCancel(r.ctx)
	whole, feed := r.cluster.State().Subscribe()
	if whole.State.Term() != number || r.ctx.Err() != nil {
		feed.Close()
		t.cancel()
		return nil // a successor has begun already
	}
	t.apply(whole)
	t.follower.feed, t.follower.handled = feed, whole.State.Index()
	if !r.spawn(func() { t.follower.run(t.ctx, number, t.apply); t.cancel() }) {
		feed.Close()
	}
	t.startMail()
	t.every(tickInterval, t.tick)
	t.every(sweepInterval, t.newSweep())
	t.every(sweepInterval, t.endOverdue)
	t.every(eventInterval, t.publishFigures)
	r.log.Info("routing calls", "term", number)
	return t
}

// close sends every client away to find the new leader.
func (t *term) close(why string) {
	t.cancel()
	t.mu.Lock()
	defer t.mu.Unlock()
	last := goAwayFrame(wire.CodeMoved, why)
	for c := range t.conns {
		if !c.handingOver.Load() {
			c.sock.Close(closeReason(wire.CodeMoved), last)
		}
	}
}

func (t *term) broadcast(f wire.Frame) {
	var b socket.Batch
	defer b.Flush()
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.conns {
		c.send(&b, f)
	}
}

// apply follows one change of the replicated state.
func (t *term) apply(change *fsm.Change) {
	turn := t.newTurn()
	defer turn.batch.Flush()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.core.Apply(turn, *change)

	now := turn.batch.Now()
	for _, record := range change.Apps {
		t.putApp(record, now)
	}
	for _, ending := range change.Ended {
		t.sessionEnded(turn.batch, t.sessions[ending.Session.ID], ending.Reason)
	}
	for _, record := range change.RemovedApps {
		delete(t.apps, record.Name)
		delete(t.appsByID, record.ID)
	}
	for _, record := range change.Started {
		a := t.appsByID[record.AppID]
		s := &session{
			Session: record, app: a.Name, route: t.core.Session(record.ID), from: origin{address: record.Address},
			// Its client may need the three intervals to notice that a leader is gone.
			expires: now.Add(record.Grace + silentIntervals*record.Heartbeat),
		}
		t.sessions[s.ID], a.byToken[s.Token] = s, s
		if s.Sn != 0 {
			a.bySn[s.Sn] = s
		}
		t.publishRegister(turn.batch, s, "login", "")
	}
	if change.BansChanged {
		t.bans, t.recheck = newBlacklist(change.State.Bans()), now
	}
}

func (t *term) putApp(record *fsm.App, now time.Time) {
	a := t.apps[record.Name]
	if a == nil {
		perSecond := t.router.cfg.Limits.LoginsPerSecond
		a = &app{
			App: new(fsm.App), byToken: make(map[string]*session), bySn: make(map[uint8]*session),
			logins: rate.NewLimiter(rate.Limit(perSecond), 2*perSecond),
		}
		t.apps[record.Name], t.appsByID[record.ID] = a, a
	}
	if !bytes.Equal(a.PublicKey, record.PublicKey) || !bytes.Equal(a.PreviousKey, record.PreviousKey) ||
		!a.PreviousUntil.Equal(record.PreviousUntil) {
		t.recheck = now
	}
	a.App = record
}

func (t *term) sessionEnded(b *socket.Batch, s *session, reason string) {
	a := t.appsByID[s.AppID]
	delete(t.sessions, s.ID)
	delete(a.byToken, s.Token)
	delete(a.bySn, s.Sn)
	if reason == fsm.ReasonBanned || reason == fsm.ReasonRevoked {
		t.publishRegister(b, s, fsm.ReasonKicked, reason)
	} else {
		t.publishRegister(b, s, reason, "")
	}
	t.router.log.Debug("session ended", "app", s.app, "session", s.ID, "reason", reason)

	switch c := s.conn; {
	case c == nil:
	case reason == fsm.ReasonLogout && c.logoutAnswer != nil:
		c.sock.Close(closeReason(reason), c.logoutAnswer)
	case reason == fsm.ReasonLogout:
		c.goAway(wire.CodeExpired, "the session logged out on an earlier connection")
	case reason == fsm.ReasonBanned:
		c.goAway(reason, banMessage(t.bans.match(s.app, s.from.address, b.Now())))
	default:
		c.goAway(reason, endMessages[reason])
	}
}

var endMessages = map[string]string{
	fsm.ReasonExpired: "the session was without a connection for too long, or its instance number was taken",
	fsm.ReasonKicked:  "an admin ended the session",
	fsm.ReasonRevoked: "the app was removed, or the key that this session used no longer works",
}

// commit applies a command in this term. Its error is ready for a client.
func (t *term) commit(cmd fsm.Command) (fsm.Result, error) {
	ctx, cancel := context.WithTimeout(t.ctx, commitTimeout)
	defer cancel()
	cmd.Term, cmd.At = t.number, time.Now().UTC()
	result, err := t.router.cluster.Apply(ctx, cmd)
	if err == nil {
		err = t.follower.catchUp(ctx)
	}
	return result, clusterError(err)
}

// verify makes a read of the term's state linearizable.
func (t *term) verify() error {
	ctx, cancel := context.WithTimeout(t.ctx, commitTimeout)
	defer cancel()
	// The node may have lost this term and won another.
	err := t.router.cluster.Verify(ctx)
	if err == nil {
		err = t.follower.catchUp(ctx)
	}
	if view, _ := t.router.cluster.View(); err != nil || view.Leading != t.number {
		return errNoQuorum()
	}
	return nil
}

func errNoQuorum() *wire.Error {
	return wire.Errorf(wire.CodeUnavailable, "this node no longer leads, or reaches no quorum")
}

func clusterError(err error) error {
	var refusal *fsm.Error
	switch {
	case err == nil:
		return nil
	case errors.As(err, &refusal):
		return &wire.Error{Code: refusal.Code, Message: refusal.Message}
	case errors.Is(err, ErrNotLeader):
		return errNoQuorum()
	}
	return &wire.Error{
		Code: wire.CodeUnavailable, MaybeRan: true,
		Message: "the change may or may not have been made: " + err.Error(),
	}
}
